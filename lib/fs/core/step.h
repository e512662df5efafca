/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A call is made of steps, each of which leaves the file system whole. Only between two steps is
 * the cache trimmed, written back or sealed.
 */

#ifndef PACFS_STEP_H
#define PACFS_STEP_H

#include "fs/core/inode.h"

enum pacfs_intent {
	PACFS_READS,
	PACFS_CHANGES,
	/* A change that takes no more space than it frees. A full store allows it. */
	PACFS_DELETES,
};

/* Make room for a step, and get an inode for it. Other copies of inodes are stale afterwards. */
int pacfs_step(struct pacfs *fs, enum pacfs_intent intent, uint64_t number,
	       struct pacfs_inode *inode);

/* Take the lock, even if this fails, and begin the first step. */
int pacfs_enter(struct pacfs *fs, enum pacfs_intent intent, uint64_t number,
		struct pacfs_inode *inode);

/* Release the lock. Returns rc. */
int pacfs_leave(struct pacfs *fs, int rc);

/* Between two steps, on a full store: seal, and give back all free space. */
int pacfs_reclaim(struct pacfs *fs);

#endif
