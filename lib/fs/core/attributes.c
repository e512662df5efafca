/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A file's status, and changes to it. */

#include "fs/core/data.h"
#include "fs/core/orphan.h"

int
pacfs_stat(struct pacfs *fs, uint64_t number, struct stat *status)
{
	struct pacfs_inode inode;
	int rc = pacfs_enter(fs, PACFS_READS, number, &inode);

	if (rc == 0) {
		pacfs_inode_describe(&inode, status);
	}
	return pacfs_leave(fs, rc);
}

static struct pacfs_time
time_choose(const struct pacfs_inode *inode, struct timespec time)
{
	return time.tv_nsec == UTIME_NOW ? inode->at.changed :
					   (struct pacfs_time){ time.tv_sec, time.tv_nsec };
}

static void
fields_set(struct pacfs_inode *inode, unsigned int fields, const struct stat *status)
{
	struct pacfs_attributes *at = &inode->at;

	pacfs_inode_stamp(inode, fields & PACFS_SET_SIZE);
	if (fields & PACFS_SET_MODE) {
		at->mode = (at->mode & S_IFMT) | (status->st_mode & ALLPERMS);
	}
	at->uid = fields & PACFS_SET_UID ? status->st_uid : at->uid;
	at->gid = fields & PACFS_SET_GID ? status->st_gid : at->gid;
	at->size = fields & PACFS_SET_SIZE ? (uint64_t)status->st_size : at->size;
	at->accessed =
		fields & PACFS_SET_ATIME ? time_choose(inode, status->st_atim) : at->accessed;
	at->modified =
		fields & PACFS_SET_MTIME ? time_choose(inode, status->st_mtim) : at->modified;
}

/*
 * The new size counts at once, and the blocks beyond it go afterwards. The last block keeps its old
 * tail until the file grows again, so this works on a full store, and on a damaged file.
 */
static int
file_shorten(struct pacfs *fs, struct pacfs_inode *inode)
{
	struct pacfs_key orphan = pacfs_orphan_key(inode->number);
	bool takes_long = inode->at.height > 0 && inode->at.links > 0;
	int rc = takes_long ? pacfs_catalog_look(&fs->catalog, orphan) : 0;

	inode->at.flags |= PACFS_INODE_RAGGED;
	rc = rc ?: pacfs_inode_put(fs, inode);
	if (rc == 0 && takes_long) {
		rc = pacfs_catalog_put(&fs->catalog, orphan, NULL, 0);
		pacfs_orphan_finish(fs, inode->number);
	} else if (rc == 0) {
		pacfs_data_trim(fs, inode);
	}
	return rc ?: pacfs_step(fs, PACFS_READS, inode->number, inode);
}

static int
inode_set(struct pacfs *fs, struct pacfs_inode *inode, unsigned int fields,
	  const struct stat *status)
{
	uint64_t old_size = inode->at.size;
	int rc = 0;

	if (fields & PACFS_SET_SIZE) {
		if (!S_ISREG(inode->at.mode)) {
			return S_ISDIR(inode->at.mode) ? -EISDIR : -EINVAL;
		}
		if ((uint64_t)status->st_size > PACFS_MAX_SIZE) {
			return -EFBIG;
		}
		rc = (uint64_t)status->st_size > old_size ? pacfs_data_settle(fs, inode) : 0;
	}
	if (rc != 0) {
		return rc;
	}
	fields_set(inode, fields, status);
	return inode->at.size < old_size ? file_shorten(fs, inode) : pacfs_inode_put(fs, inode);
}

/* This never makes the stored inode longer, so a full store allows it. */
int
pacfs_set(struct pacfs *fs, uint64_t number, unsigned int fields, struct stat *status)
{
	struct pacfs_inode inode;
	int rc = pacfs_enter(fs, PACFS_DELETES, number, &inode);

	rc = rc ?: inode_set(fs, &inode, fields, status);
	if (rc == 0) {
		pacfs_inode_describe(&inode, status);
	}
	return pacfs_leave(fs, rc);
}

int
pacfs_extend(struct pacfs *fs, uint64_t number, uint64_t size)
{
	const struct stat status = { .st_size = size };
	struct pacfs_inode inode;
	int rc = pacfs_enter(fs, PACFS_CHANGES, number, &inode);

	if (rc == 0 && size > inode.at.size) {
		rc = inode_set(fs, &inode, PACFS_SET_SIZE, &status);
	}
	return pacfs_leave(fs, rc);
}
