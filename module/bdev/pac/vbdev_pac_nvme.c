/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_nvme.h"

#define MARK_MAGIC "bdev_pac"

struct mark {
	char magic[8];
	uint64_t connection;
};

static uint64_t g_last_connection;

bool
vbdev_pac_nvme_is_leaving(const struct spdk_bdev *bdev)
{
	return bdev->internal.status != SPDK_BDEV_STATUS_READY &&
	       strcmp(spdk_bdev_get_module_name(bdev), "nvme") == 0;
}

struct spdk_nvme_ns *
vbdev_pac_nvme_namespace(struct spdk_bdev *bdev)
{
	if (vbdev_pac_nvme_is_leaving(bdev)) {
		return NULL;
	}
	/* As spdk_bdev_get_module_ctx(), for a bdev that another module has open. */
	return bdev->fn_table->get_module_ctx(bdev->ctxt);
}

bool
vbdev_pac_nvme_is_connected(struct spdk_bdev *bdev)
{
	struct spdk_nvme_ns *ns = vbdev_pac_nvme_namespace(bdev);

	return ns != NULL && spdk_nvme_ctrlr_get_admin_qp_failure_reason(
				     spdk_nvme_ns_get_ctrlr(ns)) == SPDK_NVME_QPAIR_FAILURE_NONE;
}

/*
 * bdev_nvme reports no reconnect, and a restarted target may reuse the controller id. But each
 * reset overwrites the driver's copy of the Identify data before any I/O queue is created. So a
 * mark in that copy lasts exactly as long as the connection. The mark is at the end of the
 * vendor-specific area, which the driver does not use. Unlike setting a feature and reading it
 * back, this works with every controller, and adds no admin command to a flush.
 */
uint64_t
vbdev_pac_nvme_connection(struct spdk_nvme_ctrlr *ctrlr)
{
	const struct spdk_nvme_ctrlr_data *data = spdk_nvme_ctrlr_get_data(ctrlr);
	struct mark mark;
	uint8_t *at = (uint8_t *)data->vs + sizeof(data->vs) - sizeof(mark);

	memcpy(&mark, at, sizeof(mark));
	if (memcmp(mark.magic, MARK_MAGIC, sizeof(mark.magic)) != 0) {
		memcpy(mark.magic, MARK_MAGIC, sizeof(mark.magic));
		mark.connection = ++g_last_connection;
		memcpy(at, &mark, sizeof(mark));
	}
	return mark.connection;
}
