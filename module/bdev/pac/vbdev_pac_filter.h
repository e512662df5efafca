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

/*
 * How often to look for bdevs that need a filter, because SPDK announces neither a claim nor, with
 * auto-examine off, a bdev. The RPC server polls half as often, so there is a look before the
 * call of a client that has waited for the answer to its last one.
 */
#define VBDEV_PAC_FILTER_PERIOD_US 2000

/* A bdev has at most one filter of each kind. They run in this order. */
enum vbdev_pac_filter_kind {
	VBDEV_PAC_FILTER_STORE,
	VBDEV_PAC_FILTER_WRITES,
	VBDEV_PAC_FILTER_RAID,
	VBDEV_PAC_FILTER_SEARCH,
	VBDEV_PAC_FILTER_KINDS,
};

/* Returns false to fail the I/O. */
typedef bool (*vbdev_pac_filter_fn)(struct spdk_bdev_io *bdev_io);

/* It lasts until it is replaced, perhaps by NULL, or as long as the bdev. Returns 0 or -ENOMEM. */
int vbdev_pac_filter_set(struct spdk_bdev *bdev, enum vbdev_pac_filter_kind kind,
			 vbdev_pac_filter_fn filter);

/* Returns NULL if the bdev has no filter of this kind. */
vbdev_pac_filter_fn vbdev_pac_filter_get(const struct spdk_bdev *bdev,
					 enum vbdev_pac_filter_kind kind);

typedef void (*vbdev_pac_observer_fn)(struct spdk_bdev *bdev, bool success);

/*
 * For a filter, on the I/O's thread: call fn when the I/O ends, before its owner learns of that.
 * Returns false for lack of memory.
 */
bool vbdev_pac_filter_observe(struct spdk_bdev_io *bdev_io, vbdev_pac_observer_fn fn);

/* After the last bdev has been unregistered. */
void vbdev_pac_filter_fini(void);

#endif
