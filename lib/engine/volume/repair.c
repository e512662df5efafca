/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Repair, at the operator's request. The blocks beneath a bad page become lost: reading one fails
 * until it is written again, so none can be mistaken for zeroes.
 *
 * A repair changes the tree and the bitmaps as apply.c does, and the open's checkpoint stores them.
 */

#include "engine/ondisk/keys.h"
#include "engine/volume/open.h"

enum conflicts_pass {
	PASS_BEGIN,
	PASS_FIND,
	PASS_TRY,
	PASS_SETTLE,
};

static void
block_give_up(struct pac_volume *vol, struct pac_frame *leaf, uint32_t i)
{
	union pac_page *page = pac_tree_change_begin(&vol->tree, leaf);

	page->entries[i] = (struct pac_entry){ .pblock = PAC_PBLOCK_LOST };
	pac_tree_change_end(leaf);
}

static void
recount_begin(struct pac_volume *vol)
{
	pac_bitmap_clear(&vol->bitmaps[PAC_BITMAP_ALLOCATED]);
	pac_tree_count_lost(&vol->tree, -vol->tree.lost_blocks);
}

/* Set a leaf's physical blocks in the bitmap. Any that is set already joins contested, if given. */
static void
recount_leaf(struct pac_volume *vol, const struct pac_frame *leaf, struct pac_bitset *contested)
{
	const union pac_page *page = pac_cache_page(&vol->tree.cache, leaf);
	struct pac_bitmap *pblocks = &vol->bitmaps[PAC_BITMAP_ALLOCATED];

	for (uint32_t i = 0; i < PAC_LEAF_ENTRIES; i++) {
		uint64_t pblock = page->entries[i].pblock;
		uint64_t index = pblock - vol->sb.layout.first_pblock;

		if (pblock == PAC_PBLOCK_LOST) {
			pac_tree_count_lost(&vol->tree, 1);
		} else if (pblock != 0 && !pac_bitmap_has(pblocks, index)) {
			PAC_OMIT("repair-keeps-pblocks", pac_bitmap_toggle(pblocks, index));
		} else if (pblock != 0 && contested != NULL) {
			pac_bitset_add(contested, index);
		}
	}
}

static void
leaf_repair(struct pac_volume *vol, uint64_t leaf, struct pac_frame *frame)
{
	uint64_t count = PAC_MIN(PAC_LEAF_ENTRIES, vol->sb.layout.blocks - leaf * PAC_LEAF_ENTRIES);

	/* Only an outage keeps the loader from giving a page up. */
	if (frame == NULL) {
		pac_stop_unreadable(&vol->rt);
		return;
	}
	for (uint32_t i = 0; leaf < vol->tree.loader.given_up && i < count; i++) {
		PAC_OMIT("repair-marks-lost", block_give_up(vol, frame, i));
	}
	recount_leaf(vol, frame, NULL);
	if (pac_is_zero(pac_cache_page(&vol->tree.cache, frame), PAC_BLOCK_SIZE)) {
		pac_bitmap_toggle(&vol->bitmaps[PAC_BITMAP_LEAVES], leaf);
	}
}

/* Loading a branch is what repairs it, so the visit has nothing to do. */
static void
branch_visit(struct pac_volume *vol, uint64_t leaf, struct pac_frame *frame)
{
	(void)vol, (void)leaf, (void)frame;
}

/* Where the leaf bitmap is lost, any leaf may have had entries. */
static void
repair_begin(struct pac_volume *vol)
{
	struct pac_bitmap *leaves = &vol->bitmaps[PAC_BITMAP_LEAVES];

	for (uint64_t leaf = 0; leaves->damaged && leaf < vol->sb.layout.leaves; leaf++) {
		if (pac_bitmap_has_lost(leaves, leaf)) {
			pac_bitmap_set(leaves, leaf);
		}
	}
	recount_begin(vol);
}

enum pac_step
pac_repair_step(struct pac_volume *vol)
{
	static const struct pac_walk leaves = { pac_walk_stored, leaf_repair, true,
						PAC_LOAD_GIVE_UP };
	static const struct pac_walk branches = { pac_walk_branches, branch_visit, true,
						  PAC_LOAD_CHANGE };
	enum pac_step step = PAC_STEP_DONE;

	if (vol->opening->cursor.pass == 0) {
		vol->opening->cursor.pass++;
		/* A root that was taken on trust is rewritten without waiting for its turn. */
		if (vol->tree.top->needs_repair) {
			pac_tree_touch(&vol->tree, vol->tree.top);
		}
		if (vol->rt.opts.repair) {
			repair_begin(vol);
		}
	}
	if (vol->rt.opts.repair) {
		step = pac_walk_step(vol, &leaves);
	} else if (vol->rt.opts.visit_branches || vol->rt.opts.accept_rollback) {
		step = pac_walk_step(vol, &branches);
	}
	if (step == PAC_STEP_DONE) {
		pac_load_stop_searching(&vol->tree.loader);
		for (int id = 0; id < PAC_BITMAPS; id++) {
			pac_bitmap_set_damaged(&vol->bitmaps[id], false);
		}
	}
	return step;
}

static void
conflicts_refuse(struct pac_volume *vol, const struct pac_bad_sector *bad)
{
	PAC_REFUSE(&vol->rt, PAC_E_BAD_PAGE,
		   "the tree is damaged too, since %s: run pacctl recover with both "
		   "--accept-rollback and --mark-lost",
		   pac_sector_fault(&vol->rt, bad).text);
}

static void
leaf_count(struct pac_volume *vol, uint64_t leaf, struct pac_frame *frame)
{
	struct pac_conflicts *conflicts = &vol->opening->conflicts;
	uint64_t block = leaf * PAC_LEAF_ENTRIES;

	if (frame == NULL) {
		conflicts_refuse(vol, &vol->opening->walker.last_bad);
		return;
	}
	for (; (block = pac_bitset_next(&conflicts->losers, block)) / PAC_LEAF_ENTRIES == leaf;
	     block++) {
		block_give_up(vol, frame, block % PAC_LEAF_ENTRIES);
	}
	recount_leaf(vol, frame, &conflicts->contested);
}

static void
claim_arrived(void *arg, uint64_t block, const void *buf)
{
	struct pac_volume *vol = arg;
	struct pac_conflicts *conflicts = &vol->opening->conflicts;
	uint8_t copy[PAC_BLOCK_SIZE];
	int rc = buf == NULL ? -EBADMSG :
			       pac_cipher_verify(vol->opening->replay.cipher, &conflicts->entry,
						 block, memcpy(copy, buf, sizeof(copy)));

	vol->opening->walker.in_flight--;
	if (buf == NULL && pac_disk_is_down(&vol->disk)) {
		pac_stop_unreadable(&vol->rt);
	} else if (rc == -EBADMSG) {
		pac_bitset_add(&conflicts->losers, block);
	} else if (rc != 0) {
		pac_stop_no_memory(&vol->rt);
	}
}

/* Read the leaf's next block whose physical block is contested, and come back for the others. */
static void
leaf_try(struct pac_volume *vol, uint64_t leaf, struct pac_frame *frame)
{
	struct pac_conflicts *conflicts = &vol->opening->conflicts;

	if (frame == NULL) {
		conflicts_refuse(vol, &vol->opening->walker.last_bad);
		return;
	}
	conflicts->block = PAC_MAX(conflicts->block, leaf * PAC_LEAF_ENTRIES);
	while (conflicts->block / PAC_LEAF_ENTRIES == leaf) {
		uint64_t block = conflicts->block++, pblock;

		conflicts->entry =
			pac_cache_page(&vol->tree.cache, frame)->entries[block % PAC_LEAF_ENTRIES];
		pblock = conflicts->entry.pblock;
		if (pblock != 0 && pblock != PAC_PBLOCK_LOST &&
		    pac_bitset_has(&conflicts->contested, pblock - vol->sb.layout.first_pblock)) {
			vol->opening->walker.in_flight++;
			vol->opening->walker.leaf = leaf;
			pac_disk_read(&vol->disk, PAC_DEV_DATA, pblock, claim_arrived, vol, block);
			return;
		}
	}
}

static enum pac_step
conflicts_begin(struct pac_volume *vol)
{
	struct pac_conflicts *conflicts = &vol->opening->conflicts;

	if (!pac_can_update_tree(&vol->rt) || vol->parking.leaves > 0) {
		conflicts_refuse(vol, &vol->applier.last_bad);
	} else if (!pac_bitset_init(&conflicts->contested, vol->sb.layout.pblock_span) ||
		   !pac_bitset_init(&conflicts->losers, vol->sb.layout.blocks)) {
		pac_stop_no_memory(&vol->rt);
	}
	return PAC_STEP_DONE;
}

/*
 * A stale entry may name a physical block that another block has used since. Overwriting the stale
 * block would then free the other block's data. The tag shows which block the data belongs to.
 */
enum pac_step
pac_repair_conflicts(struct pac_volume *vol)
{
	static const struct pac_walk count = { pac_walk_stored, leaf_count, true, PAC_LOAD_CHANGE };
	static const struct pac_walk try = { pac_walk_stored, leaf_try, true };
	struct pac_opening *opening = vol->opening;
	enum pac_step step;

	if (!pac_volume_may_be_stale(vol)) {
		return PAC_STEP_DONE;
	}
	step = opening->cursor.pass == PASS_BEGIN ?
		       conflicts_begin(vol) :
		       pac_walk_step(vol, opening->cursor.pass == PASS_TRY ? &try : &count);
	if (step != PAC_STEP_DONE || !pac_can_write(&vol->rt) ||
	    opening->cursor.pass == PASS_SETTLE ||
	    (opening->cursor.pass == PASS_FIND &&
	     pac_bitset_next(&opening->conflicts.contested, 0) == PAC_BITSET_END)) {
		return step;
	}
	if (++opening->cursor.pass != PASS_TRY) {
		recount_begin(vol);
	}
	return PAC_STEP_AGAIN;
}

static void
branch_check(struct pac_volume *vol, uint64_t leaf, struct pac_frame *frame)
{
	(void)leaf;
	if (frame == NULL && vol->opening->walker.last_bad_level > 0) {
		pac_load_refuse_branch(&vol->tree, &vol->opening->walker.last_bad);
	}
}

static void
leaf_check(struct pac_volume *vol, uint64_t leaf, struct pac_frame *frame)
{
	(void)leaf;
	if (frame == NULL && vol->opening->walker.last_bad_level == 0) {
		conflicts_refuse(vol, &vol->opening->walker.last_bad);
	}
}

enum pac_step
pac_repair_check(struct pac_volume *vol)
{
	static const struct pac_walk branches = { pac_walk_branches, branch_check };
	static const struct pac_walk leaves = { pac_walk_stored, leaf_check };
	const struct pac_options *opts = &vol->rt.opts;

	if ((opts->repair || opts->visit_branches) && !opts->accept_rollback) {
		return pac_walk_step(vol, &branches);
	}
	if (!opts->repair && !opts->inspect && pac_volume_may_be_stale(vol)) {
		return pac_walk_step(vol, &leaves);
	}
	return PAC_STEP_DONE;
}
