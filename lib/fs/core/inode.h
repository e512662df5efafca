/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Inodes. No copy is kept apart from the catalog: a call gets one, changes it and puts it back. */

#ifndef PACFS_INODE_H
#define PACFS_INODE_H

#include "fs/core/state.h"

/* Fails with -ESTALE if there is no such inode. */
int pacfs_inode_get(struct pacfs *fs, uint64_t number, struct pacfs_inode *inode);
int pacfs_inode_put(struct pacfs *fs, const struct pacfs_inode *inode);

void pacfs_inode_describe(const struct pacfs_inode *inode, struct stat *status);

/* Set the time of the last change to now, and with contents that of the last modification too. */
void pacfs_inode_stamp(struct pacfs_inode *inode, bool contents);

/* The number in the key of a name. It is keyed, so that nobody can choose names that collide. */
uint64_t pacfs_name_hash(struct pacfs *fs, const char *name);

static inline struct pacfs_key
pacfs_orphan_key(uint64_t inode)
{
	return pacfs_key(0, PACFS_ORPHAN, inode, 0);
}

#endif
