/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Carries out the repairs of vbdev_pac_blobstore.h, before lvol loads a store from a volume. */

#ifndef SPDK_VBDEV_PAC_STORE_REPAIR_H
#define SPDK_VBDEV_PAC_STORE_REPAIR_H

#include "spdk/bdev.h"

/* bdev is NULL if it has gone, or if a repair may be needed and has failed. The log says why. */
typedef void (*vbdev_pac_store_repair_fn)(void *ctx, struct spdk_bdev *bdev);

/*
 * On the app thread. Changes nothing unless the bdev holds a store, and has no other writer. done
 * may be called before this returns.
 */
void vbdev_pac_store_repair(struct spdk_bdev *bdev, vbdev_pac_store_repair_fn done, void *ctx);

#endif
