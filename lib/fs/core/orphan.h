/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The end of a file. Freeing one takes many steps, and one without a name may still be open. So the
 * catalog lists such a file as an orphan until the work is done, and a mount finishes any that is
 * left. The caller holds the lock.
 */

#ifndef PACFS_ORPHAN_H
#define PACFS_ORPHAN_H

#include "fs/core/step.h"

/* List a file that has lost its last name. Look for its orphan key first. */
int pacfs_orphan_add(struct pacfs *fs, uint64_t inode);

/* Free what a file has beyond its size, or all of a file without a name. Takes steps. */
int pacfs_orphan_finish(struct pacfs *fs, uint64_t inode);

/* Finish those that have no hold. One that cannot be finished stays for the next time. */
void pacfs_orphans_finish(struct pacfs *fs);

#endif
