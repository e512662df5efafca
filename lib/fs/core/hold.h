/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * What is kept in memory of a file that is open, or that has lost its last name. The kernel forgets
 * a file without a name once nothing refers to it. So no count of lookups is kept, and memory does
 * not grow with the kernel's cache. A forget may also undo one lookup alone, so opens are counted.
 */

#ifndef PACFS_HOLD_H
#define PACFS_HOLD_H

#include "fs/core/step.h"

struct pacfs_hold {
	struct pac_idmap_link id;
	uint64_t opens;
	/* The opens that may have a writable mapping. */
	uint64_t mappers;
	/* A read may have put a hole into the kernel's cache, where a mapping can fill it unseen.
	 */
	bool holes_are_cached;
	bool is_orphan;
	/* In blocks: where the latest read ended, and how far ahead of it the store was asked. */
	uint64_t read_end, prefetch_end;
};

/* These need the lock. The second adds a hold if there is none, and gives NULL without memory. */
struct pacfs_hold *pacfs_hold_find(struct pacfs *fs, uint64_t inode);
struct pacfs_hold *pacfs_hold_get(struct pacfs *fs, uint64_t inode);
void pacfs_hold_free(struct pacfs *fs, struct pacfs_hold *hold);

/* Count an open. Returns 0 or -ENOMEM. */
int pacfs_hold_open(struct pacfs *fs, uint64_t inode, enum pacfs_access access);

static inline bool
pacfs_is_sparse(const struct pacfs_inode *inode)
{
	return inode->at.blocks < PAC_DIV_UP(inode->at.size, PAC_BLOCK_SIZE) ||
	       inode->at.flags & PACFS_INODE_RAGGED;
}

#endif
