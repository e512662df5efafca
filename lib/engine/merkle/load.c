/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/merkle/load.h"

#include "engine/device/alarm.h"
#include "engine/device/flush.h"
#include "engine/merkle/frame.h"

#define SHAPE_ADVICE                                                                             \
	"a DMT of format 1 keeps no copy of a branch's shape: pacctl recover --accept-rollback " \
	"keeps the blocks beneath it, without proof that they are the latest"

#define BRANCH_ADVICE                                                                 \
	"a page beneath it or a bitmap is damaged too: "                              \
	"pacctl recover --accept-rollback --mark-lost keeps what it can beneath it, " \
	"without proof that those blocks are the latest"

static void page_arrived(void *arg, uint64_t tag, const void *buf);

struct pac_bad_sector
pac_load_sector(const struct pac_tree *tree, const struct pac_frame *frame)
{
	return (struct pac_bad_sector){ tree->sb->layout.meta, pac_frame_block(tree, frame),
					frame->unreadable };
}

static const char *
branch_advice(const struct pac_tree *tree, const char *otherwise)
{
	return tree->kind->outline != NULL && tree->sb->header.version < 2 ? SHAPE_ADVICE :
									     otherwise;
}

void
pac_load_refuse_branch(struct pac_tree *tree, const struct pac_bad_sector *bad)
{
	PAC_REFUSE(tree->rt, PAC_E_BAD_PAGE, "a branch of the tree cannot be rebuilt: %s; %s",
		   pac_sector_fault(tree->rt, bad).text, branch_advice(tree, BRANCH_ADVICE));
}

static void
rewrites_follow(struct pac_tree *tree)
{
	struct pac_loader *loader = &tree->loader;

	if (loader->rewrites != pac_flush_rewrites(tree->flusher)) {
		loader->rewrites = pac_flush_rewrites(tree->flusher);
		loader->rewrites_stamp = tree->stamps;
	}
}

/* Whether the flusher has ended a rewrite since the page was read, which may have repaired it. */
static bool
read_is_outdated(struct pac_tree *tree, const struct pac_frame *frame)
{
	rewrites_follow(tree);
	return frame->stamp <= tree->loader.rewrites_stamp;
}

static void
page_read(struct pac_tree *tree, struct pac_frame *frame)
{
	rewrites_follow(tree);
	frame->stamp = ++tree->stamps;
	pac_disk_read(tree->disk, tree->sb->layout.meta, pac_frame_block(tree, frame), page_arrived,
		      tree, frame - tree->cache.frames);
}

static void
repair_request(struct pac_tree *tree, struct pac_frame *frame)
{
	struct pac_loader *loader = &tree->loader;

	if (loader->mode >= PAC_LOAD_CHANGE) {
		pac_tree_touch(tree, frame);
	} else if (loader->to_repair_count < PAC_COUNTOF(loader->to_repair)) {
		frame->needs_repair = true;
		loader->to_repair[loader->to_repair_count++] = frame->page;
	}
}

bool
pac_load_repair(struct pac_tree *tree)
{
	struct pac_loader *loader = &tree->loader;
	struct pac_frame *frame;

	if (loader->to_repair_count == 0) {
		return false;
	}
	frame = pac_cache_find(&tree->cache, loader->to_repair[--loader->to_repair_count]);
	if (frame != NULL && frame->needs_repair) {
		pac_tree_touch(tree, frame);
		tree->reshaped = true;
		pac_hook_call(&tree->on_repaired);
	}
	return true;
}

static void
page_repaired(struct pac_tree *tree, const struct pac_frame *frame)
{
	struct pac_bad_sector bad = pac_load_sector(tree, frame);

	pac_sector_repaired(tree->rt, &bad,
			    frame->parent == NULL ? "the Merkle root" : "a branch of the tree");
	pac_alarm_count(tree->alarm, !bad.unreadable && pac_alarm_is_certain(tree->alarm) &&
					     !read_is_outdated(tree, frame));
	pac_hook_call(&tree->on_damage);
}

/* The page is bad, and cannot be rebuilt. */
static void
page_fail(struct pac_tree *tree, struct pac_frame *frame)
{
	uint64_t leaves = 1ULL << pac_level_shift(tree, frame->level);
	uint64_t block = pac_frame_index(tree, frame) * leaves * PAC_LEAF_ENTRIES;
	uint64_t count = PAC_MIN(leaves * PAC_LEAF_ENTRIES, tree->sb->layout.blocks - block);
	struct pac_bad_sector bad = pac_load_sector(tree, frame);
	int status = -EIO;

	frame->damaged = true;
	if (frame->parent == NULL) {
		pac_sector_refuse(tree->rt, &bad, "Merkle root",
				  branch_advice(tree, PAC_ROLLBACK_ADVICE));
	} else if (!frame->unreadable) {
		status = pac_alarm_violation(tree->alarm, block, count, true, bad.block);
	}

	if (tree->loader.mode != PAC_LOAD_GIVE_UP) {
		pac_cache_settle(&tree->cache, frame, status);
	} else if (frame->level > 0 && !tree->rt->opts.accept_rollback) {
		pac_load_refuse_branch(tree, &bad);
		pac_cache_settle(&tree->cache, frame, status);
	} else {
		tree->loader.given_up = (pac_frame_index(tree, frame) + 1) * leaves;
		pac_frame_blank(tree, frame);
		pac_tree_touch(tree, frame);
	}
}

/*
 * Whether a rebuilt branch that fails its hash may be taken on trust. The bitmaps must be whole, as
 * they say which pages lie beneath it. And the branch must be written at once, unless nothing is
 * ever written, because its parent holds a different hash.
 */
static bool
trust_is_allowed(const struct pac_tree *tree, const struct pac_frame *frame)
{
	return tree->rt->opts.accept_rollback && !tree->bitmaps[PAC_BITMAP_SLOTS].damaged &&
	       !tree->bitmaps[PAC_BITMAP_LEAVES].damaged &&
	       (tree->rt->opts.inspect || tree->loader.mode >= PAC_LOAD_CHANGE ||
		frame->parent == NULL);
}

static void
branch_rebuilt(struct pac_tree *tree, struct pac_frame *frame, enum pac_rebuilt outcome,
	       const union pac_page *page)
{
	struct pac_bad_sector bad = pac_load_sector(tree, frame);

	tree->runnable = true;
	if (outcome == PAC_REBUILT_OUTAGE ||
	    (outcome == PAC_REBUILT_MISMATCH && pac_may_be_taken(tree->rt))) {
		pac_cache_settle(&tree->cache, frame, -EIO);
		return;
	}
	if (outcome == PAC_REBUILT_MISMATCH && read_is_outdated(tree, frame)) {
		tree->rebuilder.hopeless_until = 0;
		page_read(tree, frame);
		return;
	}
	if (outcome == PAC_REBUILT_VERIFIED) {
		page_repaired(tree, frame);
	} else if (page != NULL && trust_is_allowed(tree, frame)) {
		tree->unverified_branches++;
		pac_log(tree->rt, PAC_LOG_ERROR,
			"a branch of the tree is made from the pages beneath it, on trust: %s",
			pac_sector_fault(tree->rt, &bad).text);
	} else {
		page_fail(tree, frame);
		return;
	}

	pac_store_words(pac_cache_page(&tree->cache, frame), page, PAC_BLOCK_SIZE);
	pac_frame_decode(tree, frame);
	if (frame->parent == NULL && tree->kind->outline != NULL) {
		tree->root_outline = tree->kind->outline(page);
	}
	pac_cache_settle(&tree->cache, frame, 0);
	repair_request(tree, frame);
}

static void
page_reject(struct pac_tree *tree, struct pac_frame *frame)
{
	struct pac_bitmap *slots = &tree->bitmaps[PAC_BITMAP_SLOTS];

	if (read_is_outdated(tree, frame)) {
		page_read(tree, frame);
		return;
	}
	if (tree->loader.searches ||
	    PAC_MUTATE("rebuild-finds-slots", pac_bitmap_has_lost(slots, frame->page), false)) {
		pac_bitmap_toggle(slots, frame->page);
		frame->in_other_slot = !frame->in_other_slot;
	}
	if (frame->in_other_slot) {
		page_read(tree, frame);
	} else if (pac_may_be_taken(tree->rt)) {
		/* The page may be another owner's. If the lease comes back, it is read again. */
		pac_count_io_errors(tree->rt, 1);
		pac_cache_settle(&tree->cache, frame, -EIO);
	} else if (PAC_MUTATE("branches-are-rebuilt", frame->level > 0, false)) {
		pac_rebuild_start(tree, frame, branch_rebuilt);
	} else {
		page_fail(tree, frame);
	}
}

/* The moment at which an encrypted leaf becomes trusted. */
static void
leaf_decrypt(struct pac_tree *tree, struct pac_frame *leaf, const void *buf)
{
	tree->rt->hashes++;
	if (pac_leaf_decrypt(tree->sb->meta_cipher, pac_frame_hash(tree, leaf), leaf->page, buf,
			     pac_cache_page(&tree->cache, leaf), &tree->sb->layout)) {
		pac_cache_settle(&tree->cache, leaf, 0);
	} else {
		page_reject(tree, leaf);
	}
}

static void
page_arrived(void *arg, uint64_t tag, const void *buf)
{
	struct pac_tree *tree = arg;
	struct pac_loader *loader = &tree->loader;
	struct pac_frame *frame = &tree->cache.frames[tag];
	union pac_page *page = pac_cache_page(&tree->cache, frame);

	tree->runnable = true;
	if (buf == NULL && pac_disk_is_down(tree->disk)) {
		pac_cache_settle(&tree->cache, frame, -EIO);
		return;
	}
	if (buf == NULL) {
		frame->unreadable = true;
		page_reject(tree, frame);
		return;
	}
	if (frame->level == 0 && !pac_leaf_is_clear(tree->sb->next_header, buf)) {
		leaf_decrypt(tree, frame, buf);
		return;
	}
	pac_store_words(page, buf, PAC_BLOCK_SIZE);
	if (pac_frame_is_zero(tree, frame) ||
	    PAC_MUTATE("malformed-is-refused", !pac_frame_decode(tree, frame),
		       (pac_frame_decode(tree, frame), false))) {
		page_reject(tree, frame);
		return;
	}
	if (pac_frame_outline(tree, frame) != NULL) {
		loader->outlines[loader->arrived_count] = tree->kind->outline(page);
	}
	loader->arrived[loader->arrived_count++] = frame;
}

struct pac_frame *
pac_load_page(struct pac_tree *tree, uint64_t page, uint32_t level, struct pac_frame *parent)
{
	struct pac_frame *frame = pac_cache_take(&tree->cache, page, level, parent);

	frame->stamp = ++tree->stamps;
	if (pac_hash_is_zero(pac_frame_hash(tree, frame))) {
		pac_frame_blank(tree, frame);
	} else {
		tree->cache_misses++;
		page_read(tree, frame);
	}
	return frame;
}

/* Repair a branch whose outline in its parent is wrong, or is missing as after an upgrade. */
static void
outline_check(struct pac_tree *tree, struct pac_frame *frame, const struct pac_outline *outline)
{
	struct pac_outline *kept = pac_frame_outline(tree, frame);

	if (kept == NULL || memcmp(kept, outline, sizeof(*kept)) == 0) {
		return;
	}
	if (frame->parent == NULL) {
		*kept = *outline;
		return;
	}
	if (!pac_is_zero(kept, sizeof(*kept))) {
		struct pac_bad_sector bad = { tree->sb->layout.meta,
					      pac_frame_block(tree, frame->parent), false };

		pac_sector_repaired(tree->rt, &bad, "the copy of a branch's shape");
		pac_hook_call(&tree->on_damage);
	}
	repair_request(tree, frame);
}

/* The moment at which any other page from the base becomes trusted. */
void
pac_load_verify(struct pac_tree *tree)
{
	struct pac_loader *loader = &tree->loader;
	struct pac_hash_request reqs[PAC_HASH_BATCH];

	while (loader->arrived_count > 0) {
		uint32_t count = PAC_MIN(loader->arrived_count, PAC_HASH_BATCH);
		uint32_t first = loader->arrived_count -= count;
		struct pac_frame **frames = &loader->arrived[first];

		for (uint32_t i = 0; i < count; i++) {
			reqs[i] = pac_frame_request(tree, frames[i]);
		}
		pac_hash_pages(tree->rt, reqs, count);
		for (uint32_t i = 0; i < count; i++) {
			if (PAC_MUTATE("verify-pages",
				       pac_page_verify(&reqs[i], pac_frame_hash(tree, frames[i]),
						       &tree->sb->layout),
				       true)) {
				pac_cache_settle(&tree->cache, frames[i], 0);
				outline_check(tree, frames[i], &loader->outlines[first + i]);
			} else {
				page_reject(tree, frames[i]);
			}
		}
	}
}

enum pac_step
pac_load_root(struct pac_tree *tree, const struct pac_outline *outline)
{
	const struct pac_shape *shape = &tree->sb->layout.tree;
	bool progress;

	if (tree->top == NULL) {
		tree->root = tree->sb->anchored.checkpoint.root;
		tree->root_outline = *outline;
		tree->lost_blocks = tree->sb->anchored.checkpoint.lost_blocks;
		tree->top =
			pac_load_page(tree, pac_shape_pages(shape) - 1, shape->height - 1, NULL);
		tree->top->pins++;
	}
	pac_load_verify(tree);
	progress = pac_rebuild_poll(tree);

	if (tree->top->state == PAC_FRAME_LOADING) {
		return progress ? PAC_STEP_AGAIN : PAC_STEP_WAIT;
	}
	if (tree->top->status != 0) {
		pac_stop_unreadable(tree->rt);
	}
	return PAC_STEP_DONE;
}
