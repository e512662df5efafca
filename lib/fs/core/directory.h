/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A directory's entries. Each has a serial number, which gives the order of a listing and never
 * changes, and a second item that leads from the name's hash to that number. A directory's size is
 * the number of its entries.
 *
 * The caller holds the lock, and puts the directory's inode after a change.
 */

#ifndef PACFS_DIRECTORY_H
#define PACFS_DIRECTORY_H

#include "fs/core/step.h"

/* A name in a directory, whether or not it is in use. */
struct pacfs_name {
	struct pacfs_inode *directory;
	uint64_t hash;
	/* 0 if the name is free. */
	uint64_t serial;
	struct pacfs_entry entry;
};

/* Also gets the inode, if the name is in use. */
int pacfs_name_find(struct pacfs *fs, struct pacfs_inode *directory, const char *text,
		    struct pacfs_name *name, struct pacfs_inode *inode);

/* Check that a free name can be added, and load what that needs. */
int pacfs_name_prepare(struct pacfs *fs, const struct pacfs_name *name);

/* Make a name lead to an inode, in place of any other. */
int pacfs_name_set(struct pacfs *fs, struct pacfs_name *name, const struct pacfs_inode *inode);
int pacfs_name_remove(struct pacfs *fs, const struct pacfs_name *name);

/* Get the next older entry than *serial, or for 0 the newest, and its serial. Ends with -ENOENT. */
int pacfs_entry_next(struct pacfs *fs, uint64_t directory, uint64_t *serial,
		     struct pacfs_entry *entry);

#endif
