/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_write_block.h"
#include "vbdev_pac_filter.h"

static bool
changes_nothing(struct spdk_bdev_io *bdev_io)
{
	return bdev_io->type == SPDK_BDEV_IO_TYPE_READ ||
	       bdev_io->type == SPDK_BDEV_IO_TYPE_RESET || bdev_io->type == SPDK_BDEV_IO_TYPE_ABORT;
}

bool
vbdev_pac_write_is_blocked(const struct spdk_bdev *bdev)
{
	return vbdev_pac_filter_get(bdev, VBDEV_PAC_FILTER_WRITES) != NULL;
}

void
vbdev_pac_write_block(struct spdk_bdev *bdev)
{
	if (vbdev_pac_filter_set(bdev, VBDEV_PAC_FILTER_WRITES, changes_nothing) != 0) {
		spdk_bdev_unregister(bdev, NULL, NULL);
	}
}
