/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The Merkle tree's pages, between the cache and the base. The update thread owns it. The rest
 * of the engine asks for leaves and changes them; branch.h has what differs between trees.
 *
 * A cached page is trusted, and so its parent stays cached. A changed page is hashed only when
 * it is written, which is when the cache is short of clean frames, and at a checkpoint, unless
 * pac_tree_rehash() is called sooner.
 */

#ifndef PAC_TREE_H
#define PAC_TREE_H

#include "engine/merkle/load.h"
#include "engine/merkle/rebuild.h"
#include "util/bitset.h"

struct pac_tree {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_disk *disk;
	struct pac_flusher *flusher;
	struct pac_alarm *alarm;
	struct pac_bitmap *bitmaps;

	struct pac_cache cache;

	const struct pac_tree_kind *kind;
	struct pac_frame *top;
	/* Up to date whenever no page is dirty. */
	struct pac_hash root;
	struct pac_outline root_outline;

	/*
	 * Only so many fetches walk at once, and only so many frames are dirty, that each walk
	 * finds a frame for its whole path. So reads go on even when nothing can be written.
	 * Reactors read max_walking, which changes only with the cache.
	 */
	uint32_t max_walking;
	uint32_t max_dirty;

	STAILQ_HEAD(, pac_fetch) queued;
	struct pac_fetch *walks[PAC_DISK_READS];
	uint32_t walking;
	bool runnable; /* some walk can move */

	uint32_t dirty;
	uint32_t writing;
	/* Dirty pages that can be written: none of their children is dirty. Oldest first. */
	TAILQ_HEAD(, pac_frame) writable;
	/* Pages that have moved to their other slot since the last checkpoint. */
	struct pac_bitset moved;
	/* A splay or a mending has changed the tree since the last checkpoint. */
	bool reshaped;
	uint64_t stamps;

	struct pac_loader loader;
	struct pac_rebuilder rebuilder;

	/* Entries that a repair gave up, and that were not written since. Checkpoints store this.
	 */
	uint64_t lost_blocks;
	uint64_t unverified_branches;
	uint64_t cache_misses;
	uint64_t splays;

	/* Loading a page has found damage that costs nothing. */
	struct pac_hook on_damage;
	/* Such a page has been marked for writing, which takes a checkpoint to complete. */
	struct pac_hook on_repaired;
	/* A page is about to be written to this slot. May be NULL. */
	void (*on_write)(void *arg, uint64_t page, bool slot);
	void *on_write_arg;
};

/* Returns false without memory. */
bool pac_tree_init(struct pac_tree *tree);
void pac_tree_fini(struct pac_tree *tree);

/* Make a cache of the given size for a tree of this shape. Returns false without memory. */
bool pac_tree_cache_init(const struct pac_tree *tree, const struct pac_shape *shape,
			 struct pac_cache *cache, uint32_t cache_mib);

/* Exchange the tree's cache for an empty one. No page is dirty, and nobody is reading any. */
void pac_tree_cache_exchange(struct pac_tree *tree, struct pac_cache *cache);

/*
 * The same, just after a checkpoint, for a cache and a set of moved pages that suit a larger
 * layout. That layout replaces the current one midway. The maps have been enlarged already.
 */
void pac_tree_grow(struct pac_tree *tree, struct pac_cache *cache, struct pac_bitset *moved,
		   struct pac_layout *current, const struct pac_layout *layout);

bool pac_tree_poll(struct pac_tree *tree);

void pac_tree_fetch(struct pac_tree *tree, struct pac_fetch *fetch);

/* A leaf's frame if it is cached and verified, else NULL. */
struct pac_frame *pac_tree_leaf(const struct pac_tree *tree, uint64_t leaf);

/* Whether this many more leaves may be changed now. If not, polling makes room for one. */
bool pac_tree_can_change(const struct pac_tree *tree, uint32_t leaves);

/* Reactors ignore the leaf between these calls. Change it with pac_store_words(). */
union pac_page *pac_tree_change_begin(struct pac_tree *tree, struct pac_frame *leaf);
void pac_tree_change_end(struct pac_frame *leaf);

/* So many more entries are lost, or with a negative number so many fewer. */
static inline void
pac_tree_count_lost(struct pac_tree *tree, int64_t change)
{
	tree->lost_blocks += change;
}

/* Bring the hashes from a cached leaf to the root up to date. */
void pac_tree_rehash(struct pac_tree *tree, struct pac_frame *leaf);

/* A sampled access to a cached leaf, which may lift it. It counts as a change to one leaf. */
void pac_tree_warm(struct pac_tree *tree, struct pac_frame *leaf);

/* How many nodes are above a cached leaf whose hash is not zero. */
uint32_t pac_tree_depth(struct pac_tree *tree, const struct pac_frame *leaf);

/* The block that holds a clean frame's page, or 0 if the page is zero and so is not stored. */
uint64_t pac_tree_stored_at(const struct pac_tree *tree, const struct pac_frame *frame);

/* Whether these are the bytes that a clean frame's page has on the base. */
bool pac_tree_matches(struct pac_tree *tree, const struct pac_frame *frame, const void *bytes);

/* Have a cached page written again. It counts as a change to one leaf. */
void pac_tree_touch(struct pac_tree *tree, struct pac_frame *frame);

/* Write every dirty page. For a checkpoint, no leaf may change until the anchor holds the root. */
enum pac_step pac_tree_save(struct pac_tree *tree);

/* The anchor holds the saved root, so the slots that it does not use are spare. */
void pac_tree_checkpointed(struct pac_tree *tree);

#endif
