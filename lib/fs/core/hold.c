/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/core/hold.h"

struct pacfs_hold *
pacfs_hold_find(struct pacfs *fs, uint64_t inode)
{
	return (struct pacfs_hold *)pac_idmap_find(&fs->holds, inode);
}

struct pacfs_hold *
pacfs_hold_get(struct pacfs *fs, uint64_t inode)
{
	struct pacfs_hold *hold = pacfs_hold_find(fs, inode);

	if (hold == NULL && (hold = calloc(1, sizeof(*hold))) != NULL) {
		pac_idmap_add(&fs->holds, &hold->id, inode);
	}
	return hold;
}

void
pacfs_hold_free(struct pacfs *fs, struct pacfs_hold *hold)
{
	pac_idmap_remove(&fs->holds, &hold->id);
	free(hold);
}

int
pacfs_hold_open(struct pacfs *fs, uint64_t inode, enum pacfs_access access)
{
	struct pacfs_hold *hold = pacfs_hold_get(fs, inode);

	if (hold == NULL) {
		return -ENOMEM;
	}
	hold->opens++;
	hold->mappers += access == PACFS_OPEN_MAPPABLE;
	return 0;
}

int
pacfs_hold(struct pacfs *fs, uint64_t number, enum pacfs_access access, bool *keeps_cache)
{
	struct pacfs_inode inode;
	int rc = pacfs_enter(fs, PACFS_READS, number, &inode);

	*keeps_cache = rc == 0 && !(access == PACFS_OPEN_MAPPABLE && pacfs_is_sparse(&inode));
	return pacfs_leave(fs, rc ?: pacfs_hold_open(fs, number, access));
}

void
pacfs_unhold(struct pacfs *fs, uint64_t inode, enum pacfs_access access)
{
	struct pacfs_hold *hold;

	pthread_mutex_lock(&fs->lock);
	hold = pacfs_hold_find(fs, inode);
	if (hold != NULL) {
		hold->mappers -= access == PACFS_OPEN_MAPPABLE;
		if (--hold->opens == 0 && !hold->is_orphan) {
			pacfs_hold_free(fs, hold);
		}
	}
	pthread_mutex_unlock(&fs->lock);
}
