/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Making, moving and removing names. Each call loads all that it needs before it changes anything.
 */

#include "fs/core/data.h"
#include "fs/core/directory.h"
#include "fs/core/hold.h"
#include "fs/core/orphan.h"

#include <stdio.h>

#define MAX_LINKS INT32_MAX

static void
inode_new(struct pacfs *fs, const struct pacfs_inode *directory, const struct pacfs_new *how,
	  struct pacfs_inode *inode)
{
	bool is_directory = S_ISDIR(how->mode), inherits = directory->at.mode & S_ISGID;

	*inode = (struct pacfs_inode){
		.number = fs->record.last_inode + 1,
		.at.mode = how->mode | (inherits && is_directory ? S_ISGID : 0),
		.at.uid = how->uid,
		.at.gid = inherits ? directory->at.gid : how->gid,
		.at.links = 1 + is_directory,
		.at.size = how->target != NULL ? strlen(how->target) : 0,
		.at.parent = is_directory ? directory->number : 0,
		.at.layout = PACFS_INODE_LAYOUT,
		.at.device = is_directory ? 0 : how->device,
	};
	pacfs_inode_stamp(inode, true);
	inode->at.accessed = inode->at.changed;
}

static int
file_make(struct pacfs *fs, struct pacfs_inode *directory, const char *text,
	  const struct pacfs_new *how, struct pacfs_inode *inode)
{
	struct pacfs_name name;
	int rc =
		pacfs_name_find(fs, directory, text, &name, inode) ?: pacfs_name_prepare(fs, &name);

	inode_new(fs, directory, how, inode);
	rc = rc ?: inode->at.size < PATH_MAX ? 0 : -ENAMETOOLONG;
	rc = rc ?: directory->at.links < MAX_LINKS ? 0 : -EMLINK;
	rc = rc ?: pacfs_catalog_look(&fs->catalog, pacfs_key(inode->number, PACFS_INODE, 0, 0));
	if (rc == 0 && inode->at.size > 0) {
		rc = pacfs_data_write(fs, inode, (const uint8_t *)how->target, inode->at.size, 0);
	} else if (rc == 0 && how->access != PACFS_CLOSED) {
		rc = pacfs_hold_open(fs, inode->number, how->access);
	}
	if (rc != 0) {
		return rc;
	}
	fs->record.last_inode++;
	fs->record.inodes++;
	rc = pacfs_inode_put(fs, inode) ?: pacfs_name_set(fs, &name, inode);
	return rc ?: pacfs_inode_put(fs, directory);
}

int
pacfs_make(struct pacfs *fs, uint64_t number, const char *text, const struct pacfs_new *how,
	   struct stat *status)
{
	struct pacfs_inode directory, inode;
	int rc = pacfs_enter(fs, PACFS_CHANGES, number, &directory);

	rc = rc ?: file_make(fs, &directory, text, how, &inode);
	if (rc == -ENOSPC && how->target != NULL) {
		rc = pacfs_reclaim(fs) ?: pacfs_step(fs, PACFS_CHANGES, number, &directory);
		rc = rc ?: file_make(fs, &directory, text, how, &inode);
	}
	if (rc == 0) {
		pacfs_inode_describe(&inode, status);
	}
	return pacfs_leave(fs, rc);
}

static int
link_add(struct pacfs *fs, struct pacfs_inode *directory, const char *text, uint64_t number,
	 struct stat *status)
{
	struct pacfs_inode inode;
	struct pacfs_name name;
	int rc = pacfs_name_find(fs, directory, text, &name, &inode) ?:
								       pacfs_name_prepare(fs, &name);

	rc = rc ?: pacfs_inode_get(fs, number, &inode);
	if (rc != 0 || S_ISDIR(inode.at.mode)) {
		return rc ?: -EPERM;
	}
	if (inode.at.links == 0 || inode.at.links == MAX_LINKS) {
		return inode.at.links == 0 ? -ENOENT : -EMLINK;
	}
	inode.at.links++;
	pacfs_inode_stamp(&inode, false);
	pacfs_inode_describe(&inode, status);
	rc = pacfs_inode_put(fs, &inode) ?: pacfs_name_set(fs, &name, &inode);
	return rc ?: pacfs_inode_put(fs, directory);
}

int
pacfs_link(struct pacfs *fs, uint64_t inode, uint64_t number, const char *text, struct stat *status)
{
	struct pacfs_inode directory;
	int rc = pacfs_enter(fs, PACFS_CHANGES, number, &directory);

	return pacfs_leave(fs, rc ?: link_add(fs, &directory, text, inode, status));
}

/* Check that a file can lose a name, to a call that is meant for a directory or is not. */
static int
link_drop_prepare(struct pacfs *fs, const struct pacfs_inode *inode, bool for_directory)
{
	if (S_ISDIR(inode->at.mode) != for_directory) {
		return for_directory ? -ENOTDIR : -EISDIR;
	}
	if (for_directory && inode->at.size > 0) {
		return -ENOTEMPTY;
	}
	return pacfs_catalog_look(&fs->catalog, pacfs_orphan_key(inode->number));
}

static int
link_drop(struct pacfs *fs, struct pacfs_inode *inode)
{
	inode->at.links = S_ISDIR(inode->at.mode) ? 0 : inode->at.links - 1;
	pacfs_inode_stamp(inode, false);
	return pacfs_inode_put(fs, inode)   ?:
		       inode->at.links == 0 ? pacfs_orphan_add(fs, inode->number) :
					      0;
}

int
pacfs_unlink(struct pacfs *fs, uint64_t number, const char *text, bool is_directory)
{
	struct pacfs_inode directory, inode;
	struct pacfs_name name;
	int rc = pacfs_enter(fs, PACFS_DELETES, number, &directory);

	rc = rc ?: pacfs_name_find(fs, &directory, text, &name, &inode);
	rc = rc ?: name.serial != 0 ? link_drop_prepare(fs, &inode, is_directory) : -ENOENT;
	rc = rc ?: pacfs_name_remove(fs, &name);
	rc = rc ?: pacfs_inode_put(fs, &directory);
	return pacfs_leave(fs, rc ?: link_drop(fs, &inode));
}

/* One end of a rename. */
struct end {
	struct pacfs_name name;
	struct pacfs_inode inode;
};

/* Fails with error if the end's file is a directory that holds the other end. */
static int
nesting_check(struct pacfs *fs, const struct end *end, const struct end *other, int error)
{
	struct pacfs_inode above = *other->name.directory;
	int rc = 0;

	if (end->name.serial == 0 || !S_ISDIR(end->inode.at.mode) ||
	    end->name.directory == other->name.directory) {
		return 0;
	}
	while (rc == 0 && above.number != PACFS_ROOT_INODE && above.at.links > 0) {
		rc = above.number == end->inode.number ?
			     error :
			     pacfs_inode_get(fs, above.at.parent, &above);
	}
	return rc;
}

static int
rename_check(struct pacfs *fs, const struct end *source, const struct end *target,
	     unsigned int flags)
{
	bool exchanges = flags == RENAME_EXCHANGE, replaces = target->name.serial != 0;

	if (flags != 0 && flags != RENAME_NOREPLACE && !exchanges) {
		return -EINVAL;
	}
	if (source->name.serial == 0 || (exchanges && !replaces)) {
		return -ENOENT;
	}
	if (flags == RENAME_NOREPLACE && replaces) {
		return -EEXIST;
	}
	return nesting_check(fs, source, target, -EINVAL) ?:
		       nesting_check(fs, target, source, exchanges ? -EINVAL : -ENOTEMPTY);
}

static int
file_move(struct pacfs *fs, struct pacfs_inode *inode, struct pacfs_name *name)
{
	if (S_ISDIR(inode->at.mode)) {
		inode->at.parent = name->directory->number;
	}
	pacfs_inode_stamp(inode, false);
	return pacfs_inode_put(fs, inode) ?: pacfs_name_set(fs, name, inode);
}

static int
rename_apply(struct pacfs *fs, struct end *source, struct end *target, bool exchanges)
{
	bool replaces = target->name.serial != 0;
	int rc = 0;

	if (replaces && source->inode.number == target->inode.number) {
		return 0;
	}
	if (!exchanges) {
		rc = replaces ?
			     link_drop_prepare(fs, &target->inode, S_ISDIR(source->inode.at.mode)) :
			     pacfs_name_prepare(fs, &target->name);
	}
	rc = rc ?: file_move(fs, &source->inode, &target->name);
	if (exchanges) {
		rc = rc ?: file_move(fs, &target->inode, &source->name);
	} else {
		rc = rc ?: pacfs_name_remove(fs, &source->name);
		rc = rc ?: replaces ? link_drop(fs, &target->inode) : 0;
	}
	rc = rc ?: pacfs_inode_put(fs, source->name.directory);
	return rc ?: pacfs_inode_put(fs, target->name.directory);
}

int
pacfs_rename(struct pacfs *fs, uint64_t from, const char *text, uint64_t to, const char *new_text,
	     unsigned int flags)
{
	struct pacfs_inode first = {}, second = {}, *directory = from == to ? &first : &second;
	struct end source, target;
	int rc = pacfs_enter(fs, PACFS_CHANGES, from, &first);

	rc = rc ?: pacfs_inode_get(fs, to, directory);
	rc = rc ?: pacfs_name_find(fs, &first, text, &source.name, &source.inode);
	rc = rc ?: pacfs_name_find(fs, directory, new_text, &target.name, &target.inode);
	rc = rc ?: rename_check(fs, &source, &target, flags);
	return pacfs_leave(fs, rc ?: rename_apply(fs, &source, &target, flags == RENAME_EXCHANGE));
}
