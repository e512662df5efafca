/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Rebuilding the lost pages of the bitmaps. All three bitmaps follow from the tree, whose root is
 * trusted: the leaf bitmap from the branches, the allocation bitmap from the leaves, and the slot
 * bitmap from the slot in which each page matches its hash.
 *
 * The rebuilt pages are dirty, and the open's checkpoint stores them.
 */

#include "engine/merkle/frame.h"
#include "engine/volume/open.h"

enum pass {
	PASS_LEAF_BITMAP,
	PASS_OTHER_BITMAPS,
};

/* One leaf beneath each branch that the lost part of the leaf bitmap describes. */
static uint64_t
lost_branch_next(const struct pac_volume *vol, uint64_t leaf)
{
	leaf = PAC_DIV_UP(leaf, vol->sb.layout.fanout) * vol->sb.layout.fanout;
	while (leaf < vol->sb.layout.leaves &&
	       !pac_bitmap_has_lost(&vol->bitmaps[PAC_BITMAP_LEAVES], leaf)) {
		leaf += PAC_BITMAP_BITS - leaf % PAC_BITMAP_BITS;
	}
	return leaf;
}

static void
branch_visit(struct pac_volume *vol, uint64_t leaf, struct pac_frame *frame)
{
	const struct pac_cache *cache = &vol->tree.cache;
	const struct pac_frame *branch =
		pac_cache_find(cache, vol->sb.layout.tree.first[1] + leaf / vol->sb.layout.fanout);
	uint64_t count = PAC_MIN(vol->sb.layout.fanout, vol->sb.layout.leaves - leaf);

	if (branch == NULL || branch->state != PAC_FRAME_READY) {
		return;
	}
	/* Only the branch matters here. */
	vol->opening->walker.bad_leaves -= frame == NULL;
	for (uint32_t i = 0; i < count; i++) {
		if (!pac_hash_is_zero(&pac_cache_page(cache, branch)->children[i])) {
			pac_bitmap_set(&vol->bitmaps[PAC_BITMAP_LEAVES], leaf + i);
		}
	}
}

/* The fetch itself has found the slots of the leaf and of the pages above it. */
static void
leaf_visit(struct pac_volume *vol, uint64_t leaf, struct pac_frame *frame)
{
	struct pac_bitmap *pblocks = &vol->bitmaps[PAC_BITMAP_ALLOCATED];

	(void)leaf;
	for (uint32_t i = 0; frame != NULL && pblocks->damaged && i < PAC_LEAF_ENTRIES; i++) {
		uint64_t pblock = pac_cache_page(&vol->tree.cache, frame)->entries[i].pblock;

		if (pblock != 0 && pblock != PAC_PBLOCK_LOST) {
			pac_bitmap_set(pblocks, pblock - vol->sb.layout.first_pblock);
		}
	}
}

static struct pac_bad_sector
page_sector(struct pac_volume *vol, struct pac_bitmap *bitmap, uint64_t page)
{
	return (struct pac_bad_sector){ vol->sb.layout.meta, pac_bitmap_stored(bitmap, page).block,
					pac_bitset_has(&bitmap->unreadable, page) };
}

static bool
page_has_its_hash(struct pac_bitmap *bitmap, uint64_t page)
{
	struct pac_hash hash = pac_bitmap_stored(bitmap, page).hash;

	return pac_bitmap_verify(bitmap, page, &bitmap->pages[page], &hash);
}

/*
 * The slot bitmap's pages and the bitmaps' upper pages record slots that cannot be rebuilt: those
 * of empty pages, and of pages that are the same in both slots. So such a page may come out with
 * another hash, and is accepted if everything that it describes matches its own hash.
 */
static bool
page_is_whole(struct pac_volume *vol, struct pac_bitmap *bitmap, uint64_t page)
{
	return page_has_its_hash(bitmap, page) ||
	       (vol->opening->walker.bad_leaves == 0 &&
		(bitmap->id == PAC_BITMAP_SLOTS || page >= bitmap->shape->first[1]));
}

/* A bitmap that stays damaged is left to a repair, or has slots that are yet to be confirmed. */
static void
bitmap_judge(struct pac_volume *vol, struct pac_bitmap *bitmap)
{
	static const char *const names[PAC_BITMAPS] = { "slot bitmap", "leaf bitmap",
							"allocation bitmap" };
	static const char *const pages[PAC_BITMAPS] = { "a page of the slot bitmap",
							"a page of the leaf bitmap",
							"a page of the allocation bitmap" };
	struct pac_bad_sector bad;
	uint64_t page;

	for (page = 0; (page = pac_bitset_next(&bitmap->lost, page)) != PAC_BITSET_END; page++) {
		if (PAC_MUTATE("bitmap-rebuild-verified", page_is_whole(vol, bitmap, page), true)) {
			continue;
		}
		bad = page_sector(vol, bitmap, page);
		/* A read that fails is no sign of tampering, and may yet succeed. */
		if (!bad.unreadable && vol->opening->walker.last_bad.unreadable) {
			bad = vol->opening->walker.last_bad;
		}
		if (!vol->rt.opts.repair) {
			pac_sector_refuse(
				&vol->rt, &bad, names[bitmap->id],
				"since the tree that could rebuild it is damaged too, run "
				"pacctl recover --mark-lost, or " PAC_ROLLBACK_ADVICE);
		}
		return;
	}
	pac_bitmap_set_damaged(bitmap, false);
	for (page = 0; (page = pac_bitset_next(&bitmap->lost, page)) != PAC_BITSET_END; page++) {
		bad = page_sector(vol, bitmap, page);
		pac_sector_repaired(&vol->rt, &bad, pages[bitmap->id]);
		/* The old page must not come back after a crash: it may name reused slots. */
		if (bitmap->id == PAC_BITMAP_SLOTS && !page_has_its_hash(bitmap, page)) {
			pac_open_blank(vol, &bad);
			pac_bitmap_set_damaged(bitmap, true);
		}
	}
}

enum pac_step
pac_rebuild_bitmaps_step(struct pac_volume *vol)
{
	static const struct pac_walk branches = { lost_branch_next, branch_visit };
	static const struct pac_walk leaves = { pac_walk_stored, leaf_visit };
	struct pac_bitmap *bitmaps = vol->bitmaps;
	enum pac_step step = PAC_STEP_DONE;

	if (vol->opening->cursor.pass == PASS_LEAF_BITMAP) {
		if (bitmaps[PAC_BITMAP_LEAVES].damaged) {
			step = pac_walk_step(vol, &branches);
		}
		if (step == PAC_STEP_DONE) {
			bitmap_judge(vol, &bitmaps[PAC_BITMAP_LEAVES]);
			vol->opening->cursor.pass++;
		}
		return step == PAC_STEP_WAIT ? step : PAC_STEP_AGAIN;
	}

	/* Only a repair goes on without the leaf bitmap, and a repair visits every leaf. */
	if (bitmaps[PAC_BITMAP_LEAVES].damaged ||
	    (!bitmaps[PAC_BITMAP_SLOTS].damaged && !bitmaps[PAC_BITMAP_ALLOCATED].damaged)) {
		return PAC_STEP_DONE;
	}
	step = pac_walk_step(vol, &leaves);
	if (step == PAC_STEP_DONE) {
		bitmap_judge(vol, &bitmaps[PAC_BITMAP_SLOTS]);
		bitmap_judge(vol, &bitmaps[PAC_BITMAP_ALLOCATED]);
	}
	return step;
}

/* The leaves whose slot was lost, and one beneath each other branch. */
static uint64_t
unconfirmed_next(const struct pac_volume *vol, uint64_t leaf)
{
	bool lost = leaf < vol->sb.layout.leaves &&
		    pac_bitmap_has_lost(&vol->bitmaps[PAC_BITMAP_SLOTS], leaf);

	return lost ? pac_walk_stored(vol, leaf) : pac_walk_branches(vol, leaf);
}

static void
page_confirmed(void *arg, uint64_t tag, const void *buf)
{
	struct pac_volume *vol = arg;

	(void)tag, (void)buf;
	vol->opening->walker.in_flight--;
}

/*
 * Slot 0 is tried first. If both slots hold a page, slot 0 may be the spare one, which only a cache
 * or one leg of a mirror is known to have. So the page is written to slot 0 again, unchanged.
 */
static void
path_confirm(struct pac_volume *vol, uint64_t leaf, struct pac_frame *frame)
{
	const struct pac_bitmap *slots = &vol->bitmaps[PAC_BITMAP_SLOTS];
	union pac_page scratch;

	(void)leaf;
	for (; frame != NULL && frame->page >= vol->opening->confirmed[frame->level];
	     frame = frame->parent) {
		vol->opening->confirmed[frame->level] = frame->page + 1;
		if (pac_bitmap_has_lost(slots, frame->page) &&
		    !pac_bitmap_has(slots, frame->page) && !pac_frame_is_zero(&vol->tree, frame)) {
			vol->opening->walker.in_flight++;
			pac_disk_write(&vol->disk, vol->sb.layout.meta,
				       pac_frame_block(&vol->tree, frame),
				       pac_frame_encode(&vol->tree, frame, &scratch),
				       PAC_BLOCK_SIZE, page_confirmed, vol, 0);
		}
	}
}

enum pac_step
pac_rebuild_bitmaps_confirm(struct pac_volume *vol)
{
	static const struct pac_walk paths = { unconfirmed_next, path_confirm, true };

	return PAC_MUTATE("rebuild-confirms-slots", vol->bitmaps[PAC_BITMAP_SLOTS].damaged, false) ?
		       pac_walk_step(vol, &paths) :
		       PAC_STEP_DONE;
}
