/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/core/orphan.h"

#include "fs/core/data.h"

/*
 * The kernel forgets a file without a name once nothing refers to it. So no count of lookups is
 * kept, and memory does not grow with the kernel's cache. A forget may also undo one lookup alone,
 * so the opens are counted.
 */
struct hold {
	struct pac_idmap_link id;
	uint64_t opens;
	bool is_orphan;
};

static struct hold *
hold_find(struct pacfs *fs, uint64_t inode)
{
	return (struct hold *)pac_idmap_find(&fs->holds, inode);
}

static struct hold *
hold_get(struct pacfs *fs, uint64_t inode)
{
	struct hold *hold = hold_find(fs, inode);

	if (hold == NULL && (hold = calloc(1, sizeof(*hold))) != NULL) {
		pac_idmap_add(&fs->holds, &hold->id, inode);
	}
	return hold;
}

static void
hold_free(struct pacfs *fs, struct hold *hold)
{
	pac_idmap_remove(&fs->holds, &hold->id);
	free(hold);
}

int
pacfs_hold_add(struct pacfs *fs, uint64_t inode)
{
	struct hold *hold = hold_get(fs, inode);

	if (hold == NULL) {
		return -ENOMEM;
	}
	hold->opens++;
	return 0;
}

int
pacfs_hold(struct pacfs *fs, uint64_t number)
{
	struct pacfs_inode inode;

	return pacfs_leave(fs, pacfs_enter(fs, PACFS_READS, number, &inode) ?:
				       pacfs_hold_add(fs, number));
}

void
pacfs_unhold(struct pacfs *fs, uint64_t inode)
{
	struct hold *hold;

	pthread_mutex_lock(&fs->lock);
	hold = hold_find(fs, inode);
	if (hold != NULL && --hold->opens == 0 && !hold->is_orphan) {
		hold_free(fs, hold);
	}
	pthread_mutex_unlock(&fs->lock);
}

/* Without memory for the hold, the file waits for the unmount. */
int
pacfs_orphan_add(struct pacfs *fs, uint64_t inode)
{
	struct hold *hold = hold_get(fs, inode);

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
	return rc ?: pacfs_catalog_delete(&fs->catalog, pacfs_orphan_key(number));
}

void
pacfs_forget(struct pacfs *fs, uint64_t inode)
{
	struct hold *hold;

	pthread_mutex_lock(&fs->lock);
	hold = hold_find(fs, inode);
	if (hold != NULL && hold->opens == 0) {
		hold_free(fs, hold);
		pacfs_orphan_finish(fs, inode);
	}
	pacfs_leave(fs, 0);
}

void
pacfs_orphans_finish(struct pacfs *fs)
{
	struct pacfs_key key = pacfs_orphan_key(0), end = pacfs_key_after(0, PACFS_ORPHAN);

	for (; pacfs_catalog_next(&fs->catalog, &key, end, NULL, 0) == 0; key.part++) {
		pacfs_orphan_finish(fs, pacfs_key_number(&key));
	}
}
