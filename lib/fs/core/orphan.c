/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/core/orphan.h"

#include "fs/core/data.h"
#include "fs/core/hold.h"

/* Without memory for the hold, the file is not open, and waits for pacfs_orphans_finish(). */
int
pacfs_orphan_add(struct pacfs *fs, uint64_t inode)
{
	struct pacfs_hold *hold = pacfs_hold_get(fs, inode);

	if (hold != NULL) {
		hold->is_orphan = true;
	}
	return pacfs_catalog_put(&fs->catalog, pacfs_orphan_key(inode), NULL, 0);
}

static int
inode_remove(struct pacfs *fs, struct pacfs_inode *inode)
{
	struct pacfs_key key = pacfs_key(inode->number, PACFS_XATTR, 0, 0);
	struct pacfs_key end = pacfs_key_after(inode->number, PACFS_XATTR);
	uint8_t piece[PACFS_XATTR_PIECE];
	int rc = inode->at.xattr_bytes > 0 ? 0 : -ENOENT;

	while (rc == 0) {
		rc = pacfs_catalog_next(&fs->catalog, &key, end, piece, sizeof(piece));
		rc = rc ?: pacfs_catalog_delete(&fs->catalog, key);
		rc = rc ?: pacfs_step(fs, PACFS_DELETES, inode->number, inode);
	}
	if (rc != -ENOENT) {
		return rc;
	}
	fs->record.inodes--;
	return pacfs_catalog_delete(&fs->catalog, pacfs_key(inode->number, PACFS_INODE, 0, 0));
}

int
pacfs_orphan_finish(struct pacfs *fs, uint64_t number)
{
	struct pacfs_inode inode;
	int rc = pacfs_step(fs, PACFS_DELETES, number, &inode);

	if (rc == 0 && inode.at.links == 0) {
		inode.at.size = 0;
	}
	rc = rc ?: pacfs_data_trim(fs, &inode);
	if (rc == 0 && inode.at.links == 0) {
		rc = inode_remove(fs, &inode);
	}
	fs->has_orphans |= rc != 0;
	return rc ?: pacfs_catalog_delete(&fs->catalog, pacfs_orphan_key(number));
}

void
pacfs_forget(struct pacfs *fs, uint64_t inode)
{
	struct pacfs_hold *hold;

	pthread_mutex_lock(&fs->lock);
	hold = pacfs_hold_find(fs, inode);
	if (hold != NULL && hold->opens == 0) {
		pacfs_hold_free(fs, hold);
		pacfs_orphan_finish(fs, inode);
	}
	pacfs_leave(fs, 0);
}

void
pacfs_orphans_finish(struct pacfs *fs)
{
	struct pacfs_key key = pacfs_orphan_key(0), end = pacfs_key_after(0, PACFS_ORPHAN);

	for (; pacfs_catalog_next(&fs->catalog, &key, end, NULL, 0) == 0; key.part++) {
		if (pacfs_hold_find(fs, pacfs_key_number(&key)) == NULL) {
			pacfs_orphan_finish(fs, pacfs_key_number(&key));
		}
	}
	fs->has_orphans = false;
}
