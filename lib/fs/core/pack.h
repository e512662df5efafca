/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Moving pages out of the end of an area that is mostly spare, so that it can shrink. */

#ifndef PACFS_PACK_H
#define PACFS_PACK_H

#include "fs/core/state.h"

/*
 * With the lock held and all sealed. Unless is_closing is set, other calls go on in between, and
 * the packing ends when they change something. It may then leave its own moves unsealed.
 */
void pacfs_pack(struct pacfs *fs, bool is_closing);

#endif
