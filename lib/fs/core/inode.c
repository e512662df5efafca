/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/core/inode.h"

int
pacfs_inode_get(struct pacfs *fs, uint64_t number, struct pacfs_inode *inode)
{
	int rc = pacfs_catalog_get(&fs->catalog, pacfs_key(number, PACFS_INODE, 0, 0), &inode->at,
				   sizeof(inode->at));

	inode->number = number;
	if (rc != 0) {
		return rc == -ENOENT ? -ESTALE : rc;
	}
	return pacfs_attributes_are_valid(&inode->at) ? 0 : -EIO;
}

int
pacfs_inode_put(struct pacfs *fs, const struct pacfs_inode *inode)
{
	return pacfs_catalog_put(&fs->catalog, pacfs_key(inode->number, PACFS_INODE, 0, 0),
				 &inode->at, sizeof(inode->at));
}

static struct timespec
time_of(struct pacfs_time time)
{
	return (struct timespec){ time.seconds, time.nanoseconds };
}

void
pacfs_inode_describe(const struct pacfs_inode *inode, struct stat *status)
{
	const struct pacfs_attributes *at = &inode->at;

	*status = (struct stat){
		.st_ino = inode->number,
		.st_mode = at->mode,
		.st_nlink = at->links,
		.st_uid = at->uid,
		.st_gid = at->gid,
		.st_rdev = S_ISDIR(at->mode) ? 0 : at->device,
		.st_size = S_ISDIR(at->mode) ? PAC_BLOCK_SIZE : at->size,
		.st_blksize = PAC_BLOCK_SIZE,
		.st_blocks = at->blocks * (PAC_BLOCK_SIZE / 512),
		.st_atim = time_of(at->accessed),
		.st_mtim = time_of(at->modified),
		.st_ctim = time_of(at->changed),
	};
}

void
pacfs_inode_stamp(struct pacfs_inode *inode, bool contents)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	inode->at.changed = (struct pacfs_time){ now.tv_sec, now.tv_nsec };
	if (contents) {
		inode->at.modified = inode->at.changed;
	}
}

uint64_t
pacfs_name_hash(struct pacfs *fs, const char *name)
{
	struct pac_hash_request req = { .domain = PACFS_DOMAIN_NAME,
					.data = name,
					.length = strlen(name) };
	uint64_t hash;

	pac_hasher_run(fs->hasher, &req, 1);
	memcpy(&hash, &req.hash, sizeof(hash));
	return hash & PACFS_NUMBER_MASK;
}
