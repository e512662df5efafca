/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Sealing: write the dirty pages, sync the store, and put the catalog's root in the anchor. The
 * caller holds the lock, and has put back every inode that it changed.
 */

#ifndef PACFS_SEAL_H
#define PACFS_SEAL_H

#include "fs/core/state.h"

/* Write every dirty page. This changes the roots in inodes, so copies of those go stale. */
int pacfs_write_back(struct pacfs *fs);

/*
 * Seal all changes so far. Unless keeps_lock is set, other calls go on while this one waits for the
 * disk and the anchor. Returns 0, -ENOSPC or -EIO.
 */
int pacfs_seal(struct pacfs *fs, bool keeps_lock);

static inline bool
pacfs_is_unsealed(const struct pacfs *fs)
{
	return fs->catalog.changes != fs->sealer.sealed_changes || fs->objects.stale_count > 0;
}

static inline bool
pacfs_has_much_unsealed(const struct pacfs *fs)
{
	return fs->store.blocks_written - fs->sealer.began_blocks >=
		       fs->opts.limits.unsealed_blocks ||
	       fs->store.dirty_count >= PACFS_STORE_HANDLES / 2;
}

/* Whether this file system's anchor needs no lease, or the lease holds. May wait for it. */
bool pacfs_has_lease(void *fs);

/* The same, and whether it has not stopped. */
bool pacfs_is_alive(struct pacfs *fs);

#endif
