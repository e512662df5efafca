/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_write_block.h"
#include "vbdev_pac_filter.h"
#include "vbdev_pac_store_list.h"

static bool
changes_nothing(struct spdk_bdev_io *bdev_io)
{
	return bdev_io->type == SPDK_BDEV_IO_TYPE_READ ||
	       bdev_io->type == SPDK_BDEV_IO_TYPE_RESET || bdev_io->type == SPDK_BDEV_IO_TYPE_ABORT;
}

/* If it cannot erase a store that is deleted, lvol never lets go of the bdev. */
static bool
blocked(struct spdk_bdev_io *bdev_io)
{
	return changes_nothing(bdev_io) || vbdev_pac_store_is_erased_by(bdev_io);
}

static bool
moves_no_data(struct spdk_bdev_io *bdev_io)
{
	return changes_nothing(bdev_io) && bdev_io->type != SPDK_BDEV_IO_TYPE_READ;
}

static void
set_filter(struct spdk_bdev *bdev, vbdev_pac_filter_fn filter)
{
	if (!vbdev_pac_write_is_blocked(bdev) &&
	    vbdev_pac_filter_get(bdev, VBDEV_PAC_FILTER_WRITES) != filter &&
	    vbdev_pac_filter_set(bdev, VBDEV_PAC_FILTER_WRITES, filter) != 0) {
		spdk_bdev_unregister(bdev, NULL, NULL);
	}
}

bool
vbdev_pac_write_is_blocked(const struct spdk_bdev *bdev)
{
	return vbdev_pac_filter_get(bdev, VBDEV_PAC_FILTER_WRITES) == blocked;
}

void
vbdev_pac_write_block(struct spdk_bdev *bdev)
{
	set_filter(bdev, blocked);
}

void
vbdev_pac_write_hold(struct spdk_bdev *bdev, bool reads_too)
{
	set_filter(bdev, reads_too ? moves_no_data : changes_nothing);
}

void
vbdev_pac_write_end_hold(struct spdk_bdev *bdev)
{
	set_filter(bdev, NULL);
}
