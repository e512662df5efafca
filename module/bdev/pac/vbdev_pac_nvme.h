/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The driver's objects behind a bdev of bdev_nvme. All of it runs on the app thread. */

#ifndef SPDK_VBDEV_PAC_NVME_H
#define SPDK_VBDEV_PAC_NVME_H

#include "spdk/bdev_module.h"
#include "spdk/nvme.h"

/*
 * Whether this is a bdev of bdev_nvme that is being removed. A reset may then have freed its
 * namespace, which bdev_nvme would still describe and hand out.
 */
bool vbdev_pac_nvme_is_leaving(const struct spdk_bdev *bdev);

/* The namespace on the bdev's first path, or NULL while it is gone. Valid until the next poll. */
struct spdk_nvme_ns *vbdev_pac_nvme_namespace(struct spdk_bdev *bdev);

/* Whether the controller on the bdev's first path has an admin queue that works. */
bool vbdev_pac_nvme_is_connected(struct spdk_bdev *bdev);

/*
 * A number that stays the same until the controller is reset or reconnected, by
 * anyone, and that has changed before any I/O completes afterwards. Never 0, and never repeated.
 */
uint64_t vbdev_pac_nvme_connection(struct spdk_nvme_ctrlr *ctrlr);

#endif
