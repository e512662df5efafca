/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What an application that restores and keeps a config needs to know. It runs on the app thread. */

#include "vbdev_pac_app.h"
#include "vbdev_pac_examine.h"
#include "vbdev_pac_impostor.h"
#include "vbdev_pac_volume.h"

const struct vbdev_pac_app_ops *g_pac_app_ops;

void
vbdev_pac_set_app_ops(const struct vbdev_pac_app_ops *ops)
{
	g_pac_app_ops = ops;
}

void
vbdev_pac_config_changed(void)
{
	if (g_pac_app_ops != NULL) {
		g_pac_app_ops->config_changed();
	}
}

enum vbdev_pac_presence
vbdev_pac_get_presence(const char *bdev_name)
{
	struct spdk_bdev *bdev = spdk_bdev_get_by_name(bdev_name);
	const struct vbdev_pac *pac;
	struct spdk_uuid uuid;
	bool is_uuid = spdk_uuid_parse(&uuid, bdev_name) == 0;

	if (bdev == NULL || bdev->internal.status != SPDK_BDEV_STATUS_READY) {
		return VBDEV_PAC_ABSENT;
	}
	TAILQ_FOREACH(pac, &g_pac_volumes, link) {
		if (bdev == &pac->disk.bdev) {
			return pac->stopping		     ? VBDEV_PAC_ABSENT :
			       pac->state == VBDEV_PAC_SERVE ? VBDEV_PAC_PRESENT :
							       VBDEV_PAC_UNCHECKED;
		}
		if (strcmp(bdev_name, pac->config.name) == 0 ||
		    (is_uuid && spdk_uuid_compare(&uuid, &pac->disk.bdev.uuid) == 0)) {
			return VBDEV_PAC_ABSENT;
		}
	}
	/* A bdev above a volume is no impostor, so it need not wait for a disk that hangs. */
	return vbdev_pac_examine_is_busy() && !vbdev_pac_is_protected(bdev) ? VBDEV_PAC_UNCHECKED :
									      VBDEV_PAC_PRESENT;
}

bool
vbdev_pac_name_is_protected(const char *bdev_name)
{
	struct spdk_bdev *bdev = spdk_bdev_get_by_name(bdev_name);

	return bdev != NULL && vbdev_pac_is_protected(bdev);
}

bool
vbdev_pac_expects_bdevs(void)
{
	const struct vbdev_pac *pac;

	TAILQ_FOREACH(pac, &g_pac_volumes, link) {
		if (pac->refusal.code != 0 || pac->stopping || pac->state == VBDEV_PAC_SERVE) {
			continue;
		}
		if (pac->state != VBDEV_PAC_WAIT || vbdev_pac_is_due_to_open(pac)) {
			return true;
		}
	}
	return vbdev_pac_examine_is_busy();
}

/* A controller "Nvme0" makes the bdev "Nvme0n1". */
static bool
lacks_base_from(const struct vbdev_pac *pac, const char *name)
{
	for (int dev = 0; dev < PAC_DEVS && pac->config.base_names[dev] != NULL; dev++) {
		const char *base = pac->config.base_names[dev];
		size_t length = strlen(name);

		if (spdk_bdev_get_by_name(base) == NULL && strncmp(base, name, length) == 0 &&
		    (base[length] == '\0' || (base[length] == 'n' && isdigit(base[length + 1])))) {
			return true;
		}
	}
	return false;
}

void
vbdev_pac_explain_missing(const char *name, bool is_key, const char *cause)
{
	struct vbdev_pac *pac;

	TAILQ_FOREACH(pac, &g_pac_volumes, link) {
		if (pac->state != VBDEV_PAC_WAIT) {
			continue;
		}
		if (is_key && strcmp(pac->config.key_name, name) == 0) {
			pac_error_set(&pac->missing, PAC_E_NO_KEY, "%s", cause);
		} else if (!is_key && lacks_base_from(pac, name)) {
			pac_error_set(&pac->missing, PAC_E_NO_DEVICE,
				      "its base, '%s', cannot be attached: %s", name, cause);
		} else {
			continue;
		}
		pac->open_err_time = pac->open_err_time ?: time(NULL);
	}
}

void
vbdev_pac_forget_missing(void)
{
	struct vbdev_pac *pac;

	TAILQ_FOREACH(pac, &g_pac_volumes, link) {
		pac->missing.code = 0;
	}
}
