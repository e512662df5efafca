/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The catalog: one B+ tree that holds every inode, name, extended attribute and record of space.
 * A node's parent holds the node's envelope, so the root's pointer authenticates all of it.
 *
 * A value is stored without its trailing zeroes, and is read back into zeroes. Reads return 0,
 * -ENOENT, -ENOMEM or -EIO.
 *
 * A failed change stops the file system, since it may be one part of a larger change. A change
 * cannot fail on a key that has been looked for since the cache's last trim. So look first.
 */

#ifndef PACFS_CATALOG_H
#define PACFS_CATALOG_H

#include "fs/store/cache.h"

struct pacfs_catalog {
	struct pacfs_cache *cache;
	struct pacfs_pointer root;
	/* Counts every put and delete. */
	uint64_t changes;
};

/* Load the root alone. */
int pacfs_catalog_check_root(struct pacfs_catalog *catalog);

int pacfs_catalog_get(struct pacfs_catalog *catalog, struct pacfs_key key, void *value,
		      size_t size);

/* Get the first item from *key on that comes before end, and set *key to its key. */
int pacfs_catalog_next(struct pacfs_catalog *catalog, struct pacfs_key *key, struct pacfs_key end,
		       void *value, size_t size);

/* The same for the last item before *key that is not before first. */
int pacfs_catalog_previous(struct pacfs_catalog *catalog, struct pacfs_key *key,
			   struct pacfs_key first, void *value, size_t size);

/* Load what a change of this key needs. Succeeds whether or not the key is there. */
int pacfs_catalog_look(struct pacfs_catalog *catalog, struct pacfs_key key);

int pacfs_catalog_put(struct pacfs_catalog *catalog, struct pacfs_key key, const void *value,
		      size_t size);

/* Succeeds if the key is not there. */
int pacfs_catalog_delete(struct pacfs_catalog *catalog, struct pacfs_key key);

/* Write the dirty nodes, and bring the root's hash up to date. A failure may be tried again. */
int pacfs_catalog_write(struct pacfs_catalog *catalog);

/* The key leads to the node. */
typedef int (*pacfs_visit_fn)(void *arg, uint64_t address, struct pacfs_key key);

/*
 * Visit every node's address. Loads only the nodes from this level up,
 * and trims the cache. Goes on after a failure, and returns the first.
 */
int pacfs_catalog_walk(struct pacfs_catalog *catalog, uint32_t lowest, pacfs_visit_fn visit,
		       void *arg);

/* Give new addresses to the nodes that lead to a key. */
int pacfs_catalog_move(struct pacfs_catalog *catalog, struct pacfs_key key);

#endif
