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

/* Block writes for as long as the bdev exists. If out of memory, unregisters the bdev. */
void vbdev_pac_write_block(struct spdk_bdev *bdev);

bool vbdev_pac_write_is_blocked(const struct spdk_bdev *bdev);

/* Fail I/O temporarily, which does not count as blocked. Neither affects a blocked bdev. */
void vbdev_pac_write_hold(struct spdk_bdev *bdev, bool reads_too);
void vbdev_pac_write_end_hold(struct spdk_bdev *bdev);

#endif
