/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Halts an lvol store above a volume once its metadata could not be written. lvol then frees the
 * cluster that it was recording, but leaves it in its lvol. If the volume recovered, writes to that
 * cluster would be lost at the next load, and another lvol would get the cluster too.
 *
 * All I/O of a halted store fails, so its next load finds what a power loss would have left.
 */

#ifndef SPDK_VBDEV_PAC_STORE_HALT_H
#define SPDK_VBDEV_PAC_STORE_HALT_H

#include "spdk/bdev_module.h"

/* Call from a filter, with each I/O to a store's bdev. Returns false if out of memory. */
bool vbdev_pac_store_halt_watch(struct spdk_bdev_io *bdev_io);

#endif
