/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Lists the lvol stores safely. lvol frees a store as it begins to unload or erase it, but keeps it
 * listed until that I/O has ended, and bdev_lvol_get_lvstores then reads freed memory. So this file
 * watches the stores' bdevs, and returns a cached list at such times. The cache is refreshed
 * whenever a store is created or renamed.
 *
 * These functions belong to the app thread, unless they say otherwise.
 */

#ifndef SPDK_VBDEV_PAC_STORE_LIST_H
#define SPDK_VBDEV_PAC_STORE_LIST_H

#include "vbdev_pac_lvol.h"

#include "spdk/bdev_module.h"

/* Returns 0 or -ENOMEM. */
int vbdev_pac_store_list_init(struct spdk_bdev_module *lvol);
void vbdev_pac_store_list_fini(void);

/* On any thread: whether this is the write with which lvol deletes a store. */
bool vbdev_pac_store_is_erased_by(const struct spdk_bdev_io *bdev_io);

/* The bdev of a store that may be on its way out, or NULL if the stores can be listed now. */
struct spdk_bdev *vbdev_pac_store_list_leaving(void);

/* The stores, or those that remain of the last list. Valid until the next call or poll. */
const struct vbdev_pac_lvol_stores *vbdev_pac_store_list(void);

/* On any thread: whether lvol has claimed the bdev. */
bool vbdev_pac_store_is_on(struct spdk_bdev *bdev);

/* Whether lvol has been told to unload any store that is on the bdev. */
bool vbdev_pac_store_is_unloading(const struct spdk_bdev *bdev);

#endif
