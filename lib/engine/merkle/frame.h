/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* How a cached page relates to its parent, its slots and its hash. Private to this folder. */

#ifndef PAC_FRAME_H
#define PAC_FRAME_H

#include "engine/merkle/bitmap.h"
#include "engine/merkle/tree.h"
#include "engine/ondisk/leaf.h"

/* A page of this level has 2^shift leaves beneath it. */
static inline uint32_t
pac_level_shift(const struct pac_tree *tree, uint32_t level)
{
	return level * __builtin_ctz(tree->sb->layout.fanout);
}

/* The block of the slot that holds a page. */
static inline uint64_t
pac_page_block(const struct pac_tree *tree, uint64_t page)
{
	return pac_shape_block(&tree->sb->layout.tree, page,
			       pac_bitmap_has(&tree->bitmaps[PAC_BITMAP_SLOTS], page));
}

/* The outlines of a page's children. The cache must keep outlines, and the level be 2 or more. */
static inline struct pac_outline *
pac_outlines_of(const struct pac_tree *tree, const struct pac_cache *cache, uint64_t page)
{
	return &cache->outlines[(page - tree->sb->layout.tree.first[2]) * tree->sb->layout.fanout];
}

/* Whether the pages of a level store the outlines of their children. */
static inline bool
pac_level_has_outlines(const struct pac_tree *tree, uint32_t level)
{
	return level >= 2 && tree->kind->outline != NULL && tree->sb->header.version >= 2;
}

/* Describe the branch at this position. The caller fills in page, state and outlines. */
static inline struct pac_branch
pac_branch_at(struct pac_tree *tree, uint32_t level, uint64_t index)
{
	const struct pac_shape *shape = &tree->sb->layout.tree;

	return (struct pac_branch){
		.level = level,
		.index = index,
		.width = level + 1 < shape->height ? tree->sb->layout.fanout :
						     shape->first[level] - shape->first[level - 1],
		.arity = tree->sb->header.arity,
		.hasher = tree->sb->tree_hasher,
		.hash_count = &tree->rt->hashes,
	};
}

static inline uint64_t
pac_frame_index(const struct pac_tree *tree, const struct pac_frame *frame)
{
	return frame->page - tree->sb->layout.tree.first[frame->level];
}

/* Which of its parent's children a frame's page is. */
static inline uint32_t
pac_frame_child(const struct pac_tree *tree, const struct pac_frame *frame)
{
	return pac_frame_index(tree, frame) & (tree->sb->layout.fanout - 1);
}

static inline uint64_t
pac_frame_block(const struct pac_tree *tree, const struct pac_frame *frame)
{
	return pac_page_block(tree, frame->page);
}

static inline struct pac_branch
pac_frame_branch(struct pac_tree *tree, const struct pac_frame *frame)
{
	struct pac_branch branch = pac_branch_at(tree, frame->level, pac_frame_index(tree, frame));

	branch.page = pac_cache_page(&tree->cache, frame);
	branch.state = pac_cache_state(&tree->cache, frame);
	if (pac_level_has_outlines(tree, frame->level)) {
		branch.outlines = pac_outlines_of(tree, &tree->cache, frame->page);
	}
	return branch;
}

/* Whether a page has no entry or child, and so has the zero hash. */
static inline bool
pac_page_is_zero(const struct pac_tree *tree, const union pac_page *page, uint32_t level)
{
	return pac_is_zero(page, level == 0 ? PAC_BLOCK_SIZE :
					      tree->sb->layout.fanout * sizeof(struct pac_hash));
}

static inline bool
pac_frame_is_zero(const struct pac_tree *tree, const struct pac_frame *frame)
{
	return pac_page_is_zero(tree, pac_cache_page(&tree->cache, frame), frame->level);
}

static inline bool
pac_frame_decode(struct pac_tree *tree, const struct pac_frame *frame)
{
	struct pac_branch branch;

	if (frame->level == 0) {
		return true;
	}
	branch = pac_frame_branch(tree, frame);
	return tree->kind->decode(&branch);
}

/* Where the trusted hash of a frame's page is kept. */
static inline struct pac_hash *
pac_frame_hash(struct pac_tree *tree, const struct pac_frame *frame)
{
	if (frame->parent == NULL) {
		return &tree->root;
	}
	return &pac_cache_page(&tree->cache, frame->parent)->children[pac_frame_child(tree, frame)];
}

/* Where the outline of a frame's page is kept, or NULL if none is. */
static inline struct pac_outline *
pac_frame_outline(struct pac_tree *tree, const struct pac_frame *frame)
{
	if (frame->parent == NULL) {
		return tree->kind->outline != NULL ? &tree->root_outline : NULL;
	}
	if (!pac_level_has_outlines(tree, frame->parent->level)) {
		return NULL;
	}
	return pac_outlines_of(tree, &tree->cache, frame->parent->page) +
	       pac_frame_child(tree, frame);
}

/* The request for the last step in hashing a page, which is neither zero nor encrypted. */
static inline struct pac_hash_request
pac_frame_request(struct pac_tree *tree, const struct pac_frame *frame)
{
	struct pac_branch branch;

	if (frame->level == 0) {
		return pac_page_request(PAC_DOMAIN_TREE, 0, frame->page,
					pac_cache_page(&tree->cache, frame));
	}
	branch = pac_frame_branch(tree, frame);
	/* cppcheck-suppress returnDanglingLifetime ; the request points into the cache */
	return tree->kind->prepare(&branch);
}

/* Whether a frame's page is encrypted when it is next written. */
static inline bool
pac_frame_encrypts(const struct pac_tree *tree, const struct pac_frame *frame)
{
	return frame->level == 0 && pac_leaves_are_encrypted(tree->sb);
}

/* For a page that encrypts, and is not stale: whether it still has the hash of a clear leaf. */
static inline bool
pac_frame_is_unconverted(struct pac_tree *tree, const struct pac_frame *frame)
{
	struct pac_hash_request req;

	if (!tree->sb->next_header->converting) {
		return false;
	}
	req = pac_frame_request(tree, frame);
	pac_hash_pages(tree->rt, &req, 1);
	return pac_hash_equal(&req.hash, pac_frame_hash(tree, frame));
}

/*
 * A frame's page as the base stores it, which may be made in scratch. A page that encrypts must be
 * neither stale nor zero, and keeps its nonce.
 */
static inline const union pac_page *
pac_frame_encode(struct pac_tree *tree, const struct pac_frame *frame, union pac_page *scratch)
{
	const union pac_page *page = pac_cache_page(&tree->cache, frame);

	if (frame->level > 0) {
		struct pac_branch branch = pac_frame_branch(tree, frame);

		tree->kind->encode(&branch, scratch);
	} else if (pac_frame_encrypts(tree, frame) && !pac_frame_is_unconverted(tree, frame)) {
		bool unchanged = pac_leaf_repeat(tree->sb->meta_cipher, pac_frame_hash(tree, frame),
						 frame->page, page, scratch);

		assert(unchanged);
	} else {
		return page;
	}
	return scratch;
}

/* End a frame's loading with a page of zeroes. */
static inline void
pac_frame_blank(struct pac_tree *tree, struct pac_frame *frame)
{
	static const union pac_page zero;

	pac_store_words(pac_cache_page(&tree->cache, frame), &zero, sizeof(zero));
	pac_frame_decode(tree, frame);
	pac_cache_settle(&tree->cache, frame, 0);
}

#endif
