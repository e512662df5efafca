/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_export.h"
#include "vbdev_pac_stack.h"

#include "spdk/json.h"
#include "spdk/nvmf.h"
#include "spdk/thread.h"
#include "spdk/vhost.h"

/* SPDK has this header only if it was built with vfio-user. */
struct spdk_vfu_endpoint *spdk_vfu_get_endpoint_by_name(const char *name);

/* Programs such as bdevperf and fio load the module without these. */
#pragma weak spdk_nvmf_tgt_create
#pragma weak spdk_vfu_get_endpoint_by_name
#pragma weak spdk_vhost_dev_find
#pragma weak spdk_vhost_scsi_config_json

static TAILQ_HEAD(, vbdev_pac_export) g_exports = TAILQ_HEAD_INITIALIZER(g_exports);

/* Only the saved config tells vhost-scsi from vhost-blk. If that fails, assume SCSI. */
static bool
is_vhost_scsi(const char *controller)
{
	struct vbdev_pac_description config;
	struct spdk_json_write_ctx *w = vbdev_pac_description_begin(&config);
	bool scsi = true;

	if (w != NULL) {
		spdk_vhost_scsi_config_json(w);
		scsi = !vbdev_pac_description_end(&config, w);
	}
	for (ssize_t i = 1; i < config.count && !scsi; i++) {
		scsi = config.values[i - 1].type == SPDK_JSON_VAL_NAME &&
		       spdk_json_strequal(&config.values[i - 1], "ctrlr") &&
		       spdk_json_strequal(&config.values[i], controller);
	}
	vbdev_pac_description_free(&config);
	return scsi;
}

static bool
starts_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

static enum vbdev_pac_export_kind
kind_by_name(const char *thread_name)
{
	if (starts_with(thread_name, "nvmf_tgt_poll_group_")) {
		return VBDEV_PAC_EXPORT_NVMF;
	}
	if (starts_with(thread_name, "iscsi_poll_group_")) {
		return VBDEV_PAC_EXPORT_ISCSI;
	}
	return spdk_nvmf_tgt_create != NULL ? VBDEV_PAC_EXPORT_OTHER : VBDEV_PAC_EXPORT_LOCAL;
}

/* A virtio device's thread has the name that the operator gave the device, which may be any. */
static enum vbdev_pac_export_kind
kind_on_app_thread(const char *thread_name)
{
	if (spdk_vhost_dev_find != NULL && spdk_vhost_dev_find(thread_name) != NULL) {
		return is_vhost_scsi(thread_name) ? VBDEV_PAC_EXPORT_VIRTIO_SCSI :
						    VBDEV_PAC_EXPORT_LOCAL;
	}
	/* vfio-user does not reveal whether a device is virtio-blk or virtio-scsi. */
	if (spdk_vfu_get_endpoint_by_name != NULL &&
	    spdk_vfu_get_endpoint_by_name(thread_name) != NULL) {
		return VBDEV_PAC_EXPORT_VIRTIO_SCSI;
	}
	return kind_by_name(thread_name);
}

static void
export_add(void *ctx)
{
	struct vbdev_pac_export *export = ctx;

	if (export->kind == VBDEV_PAC_EXPORT_UNKNOWN) {
		__atomic_store_n(&export->kind, kind_on_app_thread(export->thread_name),
				 __ATOMIC_RELAXED);
	}
	TAILQ_INSERT_TAIL(&g_exports, export, link);
}

static void
export_remove(void *ctx)
{
	struct vbdev_pac_export *export = ctx;

	TAILQ_REMOVE(&g_exports, export, link);
	free(export);
}

struct vbdev_pac_export *
vbdev_pac_export_open(const struct spdk_bdev *bdev)
{
	const char *name = spdk_thread_get_name(spdk_get_thread());
	size_t size = strlen(name) + 1;
	struct vbdev_pac_export *export = calloc(1, sizeof(*export) + size);

	if (export == NULL) {
		return NULL;
	}
	export->bdev = bdev;
	memcpy(export->thread_name, name, size);
	if (spdk_thread_is_app_thread(NULL)) {
		export->kind = VBDEV_PAC_EXPORT_LOCAL;
	} else if (spdk_vhost_dev_find == NULL && spdk_vfu_get_endpoint_by_name == NULL) {
		export->kind = kind_by_name(name);
	}
	spdk_thread_send_msg(spdk_thread_get_app_thread(), export_add, export);
	return export;
}

void
vbdev_pac_export_close(struct vbdev_pac_export *export)
{
	spdk_thread_send_msg(spdk_thread_get_app_thread(), export_remove, export);
}

bool
vbdev_pac_export_exists(const struct spdk_bdev *bdev, enum vbdev_pac_export_kind kind)
{
	const struct vbdev_pac_export *export;

	TAILQ_FOREACH(export, &g_exports, link) {
		if (export->bdev == bdev && export->kind == kind) {
			return true;
		}
	}
	return false;
}
