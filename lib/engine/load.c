/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/frame.h"

#define SHAPE_ADVICE                                                                             \
	"a DMT of format 1 keeps no copy of a branch's shape: pacctl recover --accept-rollback " \
	"keeps the blocks beneath it, without proof that they are the latest"

#define BRANCH_ADVICE                                                                              \
	"a page beneath it or a map is damaged too: pacctl recover --accept-rollback --mark-lost " \
	"keeps what it can beneath it, without proof that those blocks are the latest"

static void page_arrived(struct pac_volume *vol, void *arg, uint64_t tag, const void *buf);

struct pac_bad_sector
pac_load_sector(const struct pac_volume *vol, const struct pac_frame *frame)
{
	return (struct pac_bad_sector){ vol->layout.meta, pac_frame_block(vol, frame),
					frame->unreadable };
}

static const char *
branch_advice(const struct pac_volume *vol, const char *otherwise)
{
	return vol->tree.kind->outline != NULL && vol->header.version < 2 ? SHAPE_ADVICE :
									    otherwise;
}

void
pac_load_refuse_branch(struct pac_volume *vol, const struct pac_bad_sector *bad)
{
	pac_volume_stop(vol, PAC_STATE_FAILED, PAC_E_BAD_PAGE,
			"a branch of the tree cannot be rebuilt: %s; %s",
			pac_sector_fault(vol, bad).text, branch_advice(vol, BRANCH_ADVICE));
}

static void
epoch_follow(struct pac_volume *vol)
{
	struct pac_loader *loader = &vol->tree.loader;

	if (loader->epoch != pac_flush_epoch(&vol->disk.flusher)) {
		loader->epoch = pac_flush_epoch(&vol->disk.flusher);
		loader->epoch_stamp = vol->tree.stamps;
	}
}

/* Whether a rewrite has ended since the page was read. It may have mended what was wrong. */
static bool
read_is_outdated(struct pac_volume *vol, const struct pac_frame *frame)
{
	epoch_follow(vol);
	return frame->stamp <= vol->tree.loader.epoch_stamp;
}

static void
page_read(struct pac_volume *vol, struct pac_frame *frame)
{
	epoch_follow(vol);
	frame->stamp = ++vol->tree.stamps;
	pac_disk_read(vol, vol->layout.meta, pac_frame_block(vol, frame), page_arrived, frame, 0);
}

static void
mending_ask(struct pac_volume *vol, struct pac_frame *frame)
{
	struct pac_loader *loader = &vol->tree.loader;

	if (loader->may_change) {
		pac_tree_touch(&vol->tree, frame);
	} else if (loader->to_mend_count < PAC_COUNTOF(loader->to_mend)) {
		frame->needs_mending = true;
		loader->to_mend[loader->to_mend_count++] = frame->page;
	}
}

bool
pac_load_mend(struct pac_volume *vol)
{
	struct pac_loader *loader = &vol->tree.loader;
	struct pac_frame *frame;

	if (loader->to_mend_count == 0) {
		return false;
	}
	frame = pac_cache_find(&vol->tree.cache, loader->to_mend[--loader->to_mend_count]);
	if (frame != NULL && frame->needs_mending) {
		pac_tree_touch(&vol->tree, frame);
		vol->tree.reshaped = true;
		if (vol->phase == PAC_PHASE_SERVE) {
			pac_checkpoint_order(vol);
		}
	}
	return true;
}

static void
page_repaired(struct pac_volume *vol, const struct pac_frame *frame)
{
	struct pac_bad_sector bad = pac_load_sector(vol, frame);

	pac_sector_repaired(vol, &bad,
			    frame->parent == NULL ? "the Merkle root" : "a branch of the tree");
	vol->stats.integrity_errors +=
		!bad.unreadable && pac_report_is_certain(vol) && !read_is_outdated(vol, frame);
	pac_scrub_note_repair(vol);
}

/* Nothing can stand in for the page. */
static void
page_fail(struct pac_volume *vol, struct pac_frame *frame)
{
	struct pac_loader *loader = &vol->tree.loader;
	uint64_t leaves = 1ULL << pac_level_shift(vol, frame->level);
	uint64_t block = pac_frame_index(vol, frame) * leaves * PAC_LEAF_ENTRIES;
	uint64_t count = PAC_MIN(leaves * PAC_LEAF_ENTRIES, vol->layout.blocks - block);
	struct pac_bad_sector bad = pac_load_sector(vol, frame);
	int status = -EIO;

	frame->damaged = true;
	if (frame->parent == NULL) {
		pac_sector_refuse(vol, &bad, "Merkle root",
				  branch_advice(vol, PAC_ROLLBACK_ADVICE));
	} else if (!frame->unreadable) {
		status = pac_report_violation(vol, block, count, true, bad.block);
	}

	if (!loader->gives_up) {
		pac_cache_settle(&vol->tree.cache, frame, status);
	} else if (frame->level > 0 && !vol->opts.accept_rollback) {
		pac_load_refuse_branch(vol, &bad);
		pac_cache_settle(&vol->tree.cache, frame, status);
	} else {
		loader->given_up = (pac_frame_index(vol, frame) + 1) * leaves;
		pac_frame_blank(vol, frame);
		pac_tree_touch(&vol->tree, frame);
	}
}

/*
 * The maps say which pages beneath a branch count, so they must be known. And a branch that is
 * taken on trust must be written at once, unless nothing ever is: its parent has another hash.
 */
static bool
trust_is_allowed(const struct pac_volume *vol, const struct pac_frame *frame)
{
	return vol->opts.accept_rollback && !vol->maps[PAC_MAP_PAGES].damaged &&
	       !vol->maps[PAC_MAP_LEAVES].damaged &&
	       (vol->opts.inspect || vol->tree.loader.may_change || frame->parent == NULL);
}

static void
branch_rebuilt(struct pac_volume *vol, struct pac_frame *frame, enum pac_rebuilt outcome,
	       const union pac_page *page)
{
	struct pac_tree *tree = &vol->tree;
	struct pac_bad_sector bad = pac_load_sector(vol, frame);

	tree->stirred = true;
	if (outcome == PAC_REBUILT_OUTAGE ||
	    (outcome == PAC_REBUILT_MISMATCH && pac_volume_may_be_taken(vol))) {
		pac_cache_settle(&tree->cache, frame, -EIO);
		return;
	}
	if (outcome == PAC_REBUILT_MISMATCH && read_is_outdated(vol, frame)) {
		tree->rebuilder.hopeless_until = 0;
		page_read(vol, frame);
		return;
	}
	if (outcome == PAC_REBUILT_VERIFIED) {
		page_repaired(vol, frame);
	} else if (page != NULL && trust_is_allowed(vol, frame)) {
		vol->stats.unverified_branches++;
		pac_report(vol, PAC_LOG_ERROR,
			   "a branch of the tree is made from the pages beneath it, on trust: %s",
			   pac_sector_fault(vol, &bad).text);
	} else {
		page_fail(vol, frame);
		return;
	}

	pac_store_words(pac_cache_page(&tree->cache, frame), page, PAC_BLOCK_SIZE);
	pac_frame_decode(vol, frame);
	if (frame->parent == NULL && tree->kind->outline != NULL) {
		tree->root_outline = tree->kind->outline(page);
	}
	pac_cache_settle(&tree->cache, frame, 0);
	mending_ask(vol, frame);
}

static void
page_reject(struct pac_volume *vol, struct pac_frame *frame)
{
	struct pac_map *slots = &vol->maps[PAC_MAP_PAGES];

	if (read_is_outdated(vol, frame)) {
		page_read(vol, frame);
		return;
	}
	if (vol->tree.loader.searches ||
	    PAC_MUTATE("remap-finds-slots", pac_map_has_lost(slots, frame->page), false)) {
		pac_map_toggle(slots, frame->page);
		frame->in_other_slot = !frame->in_other_slot;
	}
	if (frame->in_other_slot) {
		page_read(vol, frame);
	} else if (pac_volume_may_be_taken(vol)) {
		/* The page may be another owner's. If the lease comes back, it is read again. */
		vol->stats.io_errors++;
		pac_cache_settle(&vol->tree.cache, frame, -EIO);
	} else if (PAC_MUTATE("branches-are-rebuilt", frame->level > 0, false)) {
		pac_rebuild_start(vol, frame, branch_rebuilt);
	} else {
		page_fail(vol, frame);
	}
}

static void
page_arrived(struct pac_volume *vol, void *arg, uint64_t tag, const void *buf)
{
	struct pac_tree *tree = &vol->tree;
	struct pac_loader *loader = &tree->loader;
	struct pac_frame *frame = arg;
	union pac_page *page = pac_cache_page(&tree->cache, frame);

	(void)tag;
	tree->stirred = true;
	if (buf == NULL && vol->disk.outage) {
		pac_cache_settle(&tree->cache, frame, -EIO);
		return;
	}
	if (buf == NULL) {
		frame->unreadable = true;
		page_reject(vol, frame);
		return;
	}
	pac_store_words(page, buf, PAC_BLOCK_SIZE);
	if (pac_frame_is_zero(vol, frame) ||
	    PAC_MUTATE("malformed-is-refused", !pac_frame_decode(vol, frame),
		       (pac_frame_decode(vol, frame), false))) {
		page_reject(vol, frame);
		return;
	}
	if (pac_frame_outline(vol, frame) != NULL) {
		loader->outlines[loader->arrived_count] = tree->kind->outline(page);
	}
	loader->arrived[loader->arrived_count++] = frame;
}

struct pac_frame *
pac_load_page(struct pac_volume *vol, uint64_t page, uint32_t level, struct pac_frame *parent)
{
	struct pac_frame *frame = pac_cache_take(&vol->tree.cache, page, level, parent);

	frame->stamp = ++vol->tree.stamps;
	if (pac_hash_is_zero(pac_frame_hash(vol, frame))) {
		pac_frame_blank(vol, frame);
	} else {
		vol->stats.cache_misses++;
		page_read(vol, frame);
	}
	return frame;
}

/* Writing a branch puts its outline into its parent. After an upgrade, parents have none. */
static void
outline_check(struct pac_volume *vol, struct pac_frame *frame, const struct pac_outline *outline)
{
	struct pac_outline *kept = pac_frame_outline(vol, frame);

	if (kept == NULL || memcmp(kept, outline, sizeof(*kept)) == 0) {
		return;
	}
	if (frame->parent == NULL) {
		*kept = *outline;
		return;
	}
	if (!pac_is_zero(kept, sizeof(*kept))) {
		struct pac_bad_sector bad = { vol->layout.meta, pac_frame_block(vol, frame->parent),
					      false };

		pac_sector_repaired(vol, &bad, "the copy of a branch's shape");
		pac_scrub_note_repair(vol);
	}
	mending_ask(vol, frame);
}

/* The moment at which a page from the base becomes trusted. */
void
pac_load_verify(struct pac_volume *vol)
{
	struct pac_loader *loader = &vol->tree.loader;
	struct pac_hash_job jobs[PAC_HASH_BATCH];

	while (loader->arrived_count > 0) {
		uint32_t count = PAC_MIN(loader->arrived_count, PAC_HASH_BATCH);
		uint32_t first = loader->arrived_count -= count;
		struct pac_frame **frames = &loader->arrived[first];

		for (uint32_t i = 0; i < count; i++) {
			jobs[i] = pac_frame_job(vol, frames[i]);
		}
		pac_volume_hash(vol, jobs, count);
		for (uint32_t i = 0; i < count; i++) {
			if (PAC_MUTATE("verify-pages",
				       pac_page_verify(&jobs[i], pac_frame_hash(vol, frames[i]),
						       &vol->layout),
				       true)) {
				pac_cache_settle(&vol->tree.cache, frames[i], 0);
				outline_check(vol, frames[i], &loader->outlines[first + i]);
			} else {
				page_reject(vol, frames[i]);
			}
		}
	}
}

enum pac_step
pac_load_root(struct pac_volume *vol)
{
	const struct pac_shape *shape = &vol->layout.tree;
	struct pac_tree *tree = &vol->tree;
	bool progress;

	if (tree->top == NULL) {
		tree->root = vol->anchored.checkpoint.root;
		tree->top = pac_load_page(vol, pac_shape_pages(shape) - 1, shape->height - 1, NULL);
		tree->top->pins++;
	}
	pac_load_verify(vol);
	progress = pac_rebuild_poll(vol);

	if (tree->top->state == PAC_FRAME_LOADING) {
		return progress ? PAC_STEP_AGAIN : PAC_STEP_WAIT;
	}
	if (tree->top->status != 0) {
		pac_volume_stop_unreadable(vol);
	}
	return PAC_STEP_DONE;
}
