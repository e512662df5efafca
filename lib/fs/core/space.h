/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What a writable mount finds out about the store's space. */

#ifndef PACFS_SPACE_H
#define PACFS_SPACE_H

#include "fs/core/state.h"

/* Learn which pages are in use. After a failure nothing may be written. */
int pacfs_space_load(struct pacfs *fs);

/* After a crash: remove from the store whatever the last seal does not name. */
void pacfs_space_recover(struct pacfs *fs);

#endif
