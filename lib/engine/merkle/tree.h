/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The Merkle tree's pages, between the cache and the base. The update thread owns the tree. Other
 * parts ask for leaves and change them. What differs between kinds of tree is in ondisk/branch.h.
 *
 * A cached page is trusted, and its parent stays cached. A changed page is hashed only when it is
 * written, unless pac_tree_rehash() is called sooner. Pages are written when the cache is short of
 * clean frames, and at a checkpoint. To hash an encrypted leaf is to encrypt it under a new nonce.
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
	 * A fetch walks from the root down to its leaf. These limits on walks and on dirty frames
	 * let every walk find frames for its whole path, so reads go on even when nothing can be
	 * written. Reactors read max_walking, which changes only with the cache.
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
	/* A splay, a repair or a renewal has changed the tree since the last checkpoint. */
	bool reshaped;
	uint64_t stamps;

	struct pac_loader loader;
	struct pac_rebuilder rebuilder;

	/* Blocks that a repair gave up, and that were not written since. Checkpoints store this. */
	uint64_t lost_blocks;
	uint64_t unverified_branches;
	uint64_t cache_misses;
	uint64_t splays;

	/* Called when a load has found damage that loses no data. */
	struct pac_hook on_damage;
	/* Called when a page is marked for repair by rewriting, which a checkpoint completes. */
	struct pac_hook on_repaired;
	/* Called just before a page is written to this slot. May be NULL. */
	void (*on_write)(void *arg, uint64_t page, bool slot);
	void *on_write_arg;
};

/* Returns false without memory. */
bool pac_tree_init(struct pac_tree *tree, uint32_t cache_mib);
void pac_tree_fini(struct pac_tree *tree);

/* Make a cache of the given size for a tree with this layout. Returns false without memory. */
bool pac_tree_cache_init(const struct pac_tree *tree, const struct pac_layout *layout,
			 struct pac_cache *cache, uint32_t cache_mib);

/* Exchange the tree's cache for an empty one. No page may be dirty, or in use by a reader. */
void pac_tree_cache_exchange(struct pac_tree *tree, struct pac_cache *cache);

/*
 * Exchange the cache and the set of moved pages for ones that suit a larger layout, and copy that
 * layout to *current. Call just after a checkpoint, and after enlarging the bitmaps.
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

/* Adjust the count of lost blocks, up or down. */
static inline void
pac_tree_count_lost(struct pac_tree *tree, int64_t change)
{
	tree->lost_blocks += change;
}

/* Bring the hashes from a cached leaf to the root up to date. */
void pac_tree_rehash(struct pac_tree *tree, struct pac_frame *leaf);

/* Note a sampled access to a cached leaf, which may lift it. Counts as a change to one leaf. */
void pac_tree_warm(struct pac_tree *tree, struct pac_frame *leaf);

/* How many nodes are above a cached leaf whose hash is not zero. */
uint32_t pac_tree_depth(struct pac_tree *tree, const struct pac_frame *leaf);

/* The block that holds a clean frame's page, or 0 if the page is zero and so is not stored. */
uint64_t pac_tree_stored_at(const struct pac_tree *tree, const struct pac_frame *frame);

/* Whether these are the bytes that a clean frame's page has on the base. */
bool pac_tree_matches(struct pac_tree *tree, const struct pac_frame *frame, const void *bytes);

/* Have a cached page written again. Counts as a change to one leaf. */
void pac_tree_touch(struct pac_tree *tree, struct pac_frame *frame);

/*
 * Have a cached leaf written again if it is under the previous volume key, or is yet to be
 * converted. Only for a tree with encrypted leaves. Counts as a change to one leaf.
 */
void pac_tree_renew(struct pac_tree *tree, struct pac_frame *leaf);

/* Write every dirty page. For a checkpoint, no leaf may change until the anchor holds the root. */
enum pac_step pac_tree_save(struct pac_tree *tree);

/* The anchor holds the saved root, so the slots that this root does not use are spare. */
void pac_tree_checkpointed(struct pac_tree *tree);

#endif
