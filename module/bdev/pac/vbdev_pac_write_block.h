/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Make every write to another module's bdev fail, whoever has it open. SPDK cannot be told to
 * unload an lvol store, and with auto-examine off it announces no new lvol. But a store that cannot
 * write to its disk makes no lvol, and takes no plaintext. It can still be deleted.
 *
 * These functions belong to the app thread.
 */

#ifndef SPDK_VBDEV_PAC_WRITE_BLOCK_H
#define SPDK_VBDEV_PAC_WRITE_BLOCK_H

#include "spdk/bdev_module.h"

/* It lasts as long as the bdev. If memory is lacking, the bdev is unregistered instead. */
void vbdev_pac_write_block(struct spdk_bdev *bdev);

bool vbdev_pac_write_is_blocked(const struct spdk_bdev *bdev);

/* The same for a while, which does not count as a block. Neither changes a bdev that is blocked. */
void vbdev_pac_write_hold(struct spdk_bdev *bdev, bool reads_too);
void vbdev_pac_write_end_hold(struct spdk_bdev *bdev);

#endif
