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
 * How often to scan for bdevs that need a filter. SPDK announces no claims and, with auto-examine
 * off, no new bdevs. The RPC server polls half as often, so a scan always runs between the reply to
 * one RPC and the same client's next RPC.
 */
#define VBDEV_PAC_FILTER_PERIOD_US 2000

/* A bdev has at most one filter of each kind. They run in this order. */
enum vbdev_pac_filter_kind {
	VBDEV_PAC_FILTER_PAUSE,
	VBDEV_PAC_FILTER_STORE,
	VBDEV_PAC_FILTER_HALT,
	VBDEV_PAC_FILTER_HALTED_LVOL,
	VBDEV_PAC_FILTER_WRITES,
	VBDEV_PAC_FILTER_RAID,
	VBDEV_PAC_FILTER_SEARCH,
	VBDEV_PAC_FILTER_KINDS,
};

/*
 * Returns false to fail the I/O. A pause returns false if it keeps the I/O, to submit it later, and
 * a halt if it has completed the I/O.
 */
typedef bool (*vbdev_pac_filter_fn)(struct spdk_bdev_io *bdev_io);

/* Set or, with NULL, clear a filter. It lasts as long as the bdev. Returns 0 or -ENOMEM. */
int vbdev_pac_filter_set(struct spdk_bdev *bdev, enum vbdev_pac_filter_kind kind,
			 vbdev_pac_filter_fn filter);

/* Returns NULL if the bdev has no filter of this kind. */
vbdev_pac_filter_fn vbdev_pac_filter_get(const struct spdk_bdev *bdev,
					 enum vbdev_pac_filter_kind kind);

typedef void (*vbdev_pac_observer_fn)(struct spdk_bdev *bdev, bool success);

/*
 * Call from a filter: fn runs when the I/O completes, before the submitter's callback. Returns
 * false if out of memory.
 */
bool vbdev_pac_filter_observe(struct spdk_bdev_io *bdev_io, vbdev_pac_observer_fn fn);

/* After the last bdev has been unregistered. */
void vbdev_pac_filter_fini(void);

#endif
