/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A filter sees each I/O to a bdev before the bdev's module does, whoever has the bdev open. The
 * bdev layer has no such hook, so a filtered bdev gets a copy of its table of functions. A bdev
 * that never had a filter pays nothing.
 *
 * These functions belong to the app thread. A filter runs on the thread that submits the I/O.
 */

#ifndef SPDK_VBDEV_PAC_FILTER_H
#define SPDK_VBDEV_PAC_FILTER_H

#include "spdk/bdev_module.h"

/* A bdev has at most one filter of each kind. */
enum vbdev_pac_filter_kind {
	VBDEV_PAC_FILTER_WRITES,
	VBDEV_PAC_FILTER_RAID,
	VBDEV_PAC_FILTER_KINDS,
};

/* Returns false to fail the I/O. */
typedef bool (*vbdev_pac_filter_fn)(struct spdk_bdev_io *bdev_io);

/* It lasts until it is replaced, or as long as the bdev. Returns 0 or -ENOMEM. */
int vbdev_pac_filter_set(struct spdk_bdev *bdev, enum vbdev_pac_filter_kind kind,
			 vbdev_pac_filter_fn filter);

/* Returns NULL if the bdev has no filter of this kind. */
vbdev_pac_filter_fn vbdev_pac_filter_get(const struct spdk_bdev *bdev,
					 enum vbdev_pac_filter_kind kind);

/* After the last bdev has been unregistered. */
void vbdev_pac_filter_fini(void);

#endif
