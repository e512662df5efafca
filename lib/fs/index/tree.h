/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Each file's Merkle tree. Its leaves hold the blocks' entries, and its branches are of one of a
 * volume's kinds. The tree grows by getting a new root above the old one, and is cut by losing
 * pages, so no hash ever changes for a change of size alone.
 *
 * A change only marks its path as dirty. Hashes are computed when the pages are written.
 */

#ifndef PACFS_TREE_H
#define PACFS_TREE_H

#include "fs/store/cache.h"

struct pacfs_inode {
	uint64_t number;
	struct pacfs_attributes at;
};

struct pacfs_trees {
	struct pacfs_cache *cache;
	const struct pac_tree_kind *kind;
	struct pac_hasher *hasher;
	/* Hash the path at each change, as the papers' baselines do. */
	bool eager;
	/* Accesses are sampled with a probability of odds / 2^32. */
	uint64_t odds;
	uint64_t rng;

	uint64_t hashes, splays;
	/* The leaves that changes have reached, and the nodes that were above them. */
	uint64_t updates, update_depths;
};

/* The entries of any blocks. A hole's is zero. Returns 0, -ENOMEM or -EIO. */
int pacfs_tree_get(struct pacfs_trees *trees, const struct pacfs_inode *inode, uint64_t first,
		   uint32_t count, struct pac_entry *entries);

/*
 * Replace entries that have been got since the cache's last trim, and change the inode to match.
 * Entries beyond the inode's own make a tree. Fails only once the file system has stopped.
 */
int pacfs_tree_set(struct pacfs_trees *trees, struct pacfs_inode *inode, uint64_t first,
		   uint32_t count, const struct pac_entry *entries);

/*
 * Advance *block to the first block from there on that has data, or that is a hole. If no more
 * blocks have data, that is PAC_MAX_BLOCKS. Trims the cache.
 */
int pacfs_tree_seek(struct pacfs_trees *trees, const struct pacfs_inode *inode, bool data,
		    uint64_t *block);

/*
 * If *leaf or a page above it lies at an address from boundary on, give them all new addresses,
 * change the inode to match, and return 1. Otherwise return 0. Either way advance *leaf, past a
 * whole hole or a page that cannot be read. Returns -ENOENT if the tree ends before *leaf, and -EIO
 * once the file system has stopped.
 */
int pacfs_tree_move(struct pacfs_trees *trees, struct pacfs_inode *inode, uint64_t boundary,
		    uint64_t *leaf);

/* Free all pages that can be found, but not the blocks, and leave the inode with no entry. */
void pacfs_tree_drop(struct pacfs_trees *trees, struct pacfs_inode *inode);

/* Write a tree's dirty pages. The inode's root may have a new hash even after a failure. */
int pacfs_tree_write(struct pacfs_trees *trees, struct pacfs_inode *inode);

#endif
