/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The lvol stores of this process. A store that has no lvol shows in no bdev, and SPDK has no
 * function that lists stores. So this makes the call bdev_lvol_get_lvstores on a private socket,
 * which is also how SPDK makes the calls of a config.
 */

#ifndef SPDK_VBDEV_PAC_LVOL_H
#define SPDK_VBDEV_PAC_LVOL_H

#include "spdk/bdev.h"

struct vbdev_pac_lvol_store {
	char *name;
	char *uuid;
	struct spdk_bdev *base;
};

struct vbdev_pac_lvol_stores {
	bool known;
	size_t count;
	struct vbdev_pac_lvol_store *each;
};

/*
 * Blocks the app thread for about a millisecond. A failure is logged, and leaves an empty list with
 * known false. Use vbdev_pac_store_list(), which knows when this call is safe.
 */
void vbdev_pac_lvol_stores_load(struct vbdev_pac_lvol_stores *stores);
void vbdev_pac_lvol_stores_free(struct vbdev_pac_lvol_stores *stores);

/* The store on this bdev, or NULL. */
const struct vbdev_pac_lvol_store *
vbdev_pac_lvol_store_on(const struct vbdev_pac_lvol_stores *stores, const struct spdk_bdev *base);

#endif
