/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Repair, at the operator's request. The blocks beneath a page that is bad become lost: reading one
 * fails until it is written again, so none can be taken for zeroes.
 *
 * It changes the tree and the maps as the drain does, and the open's checkpoint stores the result.
 */

#include "engine/open.h"

enum untangle_pass {
	PASS_BEGIN,
	PASS_FIND,
	PASS_TRY,
	PASS_SETTLE,
};

static void
block_give_up(struct pac_volume *vol, struct pac_frame *leaf, uint32_t i)
{
	union pac_page *page = pac_tree_change_begin(&vol->tree, leaf);

	page->entries[i] = (struct pac_entry){ .place = PAC_PLACE_LOST };
	pac_tree_change_end(leaf);
}

static void
census_begin(struct pac_volume *vol)
{
	pac_map_clear(&vol->maps[PAC_MAP_PLACES]);
	vol->stats.lost_blocks = 0;
}

/* Enter a leaf's places in the map. One that is there already goes into contested, if given. */
static void
census_take(struct pac_volume *vol, const struct pac_frame *leaf, struct pac_bitset *contested)
{
	const union pac_page *page = pac_cache_page(&vol->tree.cache, leaf);
	struct pac_map *places = &vol->maps[PAC_MAP_PLACES];

	for (uint32_t i = 0; i < PAC_LEAF_ENTRIES; i++) {
		uint64_t place = page->entries[i].place, index = place - vol->layout.first_place;

		if (place == PAC_PLACE_LOST) {
			vol->stats.lost_blocks++;
		} else if (place != 0 && !pac_map_has(places, index)) {
			PAC_OMIT("repair-keeps-places", pac_map_toggle(places, index));
		} else if (place != 0 && contested != NULL) {
			pac_bitset_add(contested, index);
		}
	}
}

static void
leaf_repair(struct pac_volume *vol, uint64_t leaf, struct pac_frame *frame)
{
	uint64_t count = PAC_MIN(PAC_LEAF_ENTRIES, vol->layout.blocks - leaf * PAC_LEAF_ENTRIES);

	/* Only an outage keeps the loader from giving a page up. */
	if (frame == NULL) {
		pac_volume_stop_unreadable(vol);
		return;
	}
	for (uint32_t i = 0; leaf < vol->tree.loader.given_up && i < count; i++) {
		PAC_OMIT("repair-marks-lost", block_give_up(vol, frame, i));
	}
	census_take(vol, frame, NULL);
	if (pac_is_zero(pac_cache_page(&vol->tree.cache, frame), PAC_BLOCK_SIZE)) {
		pac_map_toggle(&vol->maps[PAC_MAP_LEAVES], leaf);
	}
}

static void
branch_visit(struct pac_volume *vol, uint64_t leaf, struct pac_frame *frame)
{
	(void)vol, (void)leaf, (void)frame;
}

/* Without the leaf map, any leaf may have had entries. */
static void
repair_begin(struct pac_volume *vol)
{
	struct pac_map *leaves = &vol->maps[PAC_MAP_LEAVES];

	for (uint64_t leaf = 0; leaves->damaged && leaf < vol->layout.leaves; leaf++) {
		if (pac_map_has_lost(leaves, leaf)) {
			pac_map_set(leaves, leaf);
		}
	}
	census_begin(vol);
}

enum pac_step
pac_repair_step(struct pac_volume *vol)
{
	static const struct pac_walk leaves = { pac_walk_stored, leaf_repair, PAC_WALK_GIVE_UP };
	static const struct pac_walk branches = { pac_walk_branches, branch_visit,
						  PAC_WALK_CHANGE };
	enum pac_step step = PAC_STEP_DONE;

	if (vol->opening->pass == 0) {
		vol->opening->pass++;
		/* A root that was taken on trust must not wait for its turn. */
		if (vol->tree.top->needs_mending) {
			pac_tree_touch(&vol->tree, vol->tree.top);
		}
		if (vol->opts.repair) {
			repair_begin(vol);
		}
	}
	if (vol->opts.repair) {
		step = pac_walk_step(vol, &leaves);
	} else if (vol->opts.visit_branches || vol->opts.accept_rollback) {
		step = pac_walk_step(vol, &branches);
	}
	if (step == PAC_STEP_DONE) {
		vol->tree.loader.searches = false;
		for (int id = 0; id < PAC_MAPS; id++) {
			vol->maps[id].damaged = false;
		}
	}
	return step;
}

static void
untangle_refuse(struct pac_volume *vol, const struct pac_bad_sector *bad)
{
	PAC_REFUSE(vol, PAC_E_BAD_PAGE,
		   "the tree is damaged too, since %s: run pacctl recover with both "
		   "--accept-rollback and --mark-lost",
		   pac_sector_fault(vol, bad).text);
}

static void
leaf_count(struct pac_volume *vol, uint64_t leaf, struct pac_frame *frame)
{
	struct pac_untangler *untangler = &vol->opening->untangler;
	uint64_t block = leaf * PAC_LEAF_ENTRIES;

	if (frame == NULL) {
		untangle_refuse(vol, &vol->opening->walker.last_bad);
		return;
	}
	for (; (block = pac_bitset_next(&untangler->losers, block)) / PAC_LEAF_ENTRIES == leaf;
	     block++) {
		block_give_up(vol, frame, block % PAC_LEAF_ENTRIES);
	}
	census_take(vol, frame, &untangler->contested);
}

static void
claim_arrived(struct pac_volume *vol, void *arg, uint64_t block, const void *buf)
{
	struct pac_untangler *untangler = arg;
	uint8_t copy[PAC_BLOCK_SIZE];
	int rc = buf == NULL ? -EBADMSG :
			       pac_cipher_verify(vol->opening->replay.cipher, &untangler->entry,
						 block, memcpy(copy, buf, sizeof(copy)));

	vol->opening->walker.in_flight--;
	if (buf == NULL && vol->disk.outage) {
		pac_volume_stop_unreadable(vol);
	} else if (rc == -EBADMSG) {
		pac_bitset_add(&untangler->losers, block);
	} else if (rc != 0) {
		pac_volume_stop_no_memory(vol);
	}
}

/* Read the leaf's next block with a contested place, and come back for the others. */
static void
leaf_try(struct pac_volume *vol, uint64_t leaf, struct pac_frame *frame)
{
	struct pac_untangler *untangler = &vol->opening->untangler;

	if (frame == NULL) {
		untangle_refuse(vol, &vol->opening->walker.last_bad);
		return;
	}
	untangler->block = PAC_MAX(untangler->block, leaf * PAC_LEAF_ENTRIES);
	while (untangler->block / PAC_LEAF_ENTRIES == leaf) {
		uint64_t block = untangler->block++, place;

		untangler->entry =
			pac_cache_page(&vol->tree.cache, frame)->entries[block % PAC_LEAF_ENTRIES];
		place = untangler->entry.place;
		if (place != 0 && place != PAC_PLACE_LOST &&
		    pac_bitset_has(&untangler->contested, place - vol->layout.first_place)) {
			vol->opening->walker.in_flight++;
			vol->opening->walker.leaf = leaf;
			pac_disk_read(vol, PAC_DEV_DATA, place, claim_arrived, untangler, block);
			return;
		}
	}
}

static enum pac_step
untangle_begin(struct pac_volume *vol)
{
	struct pac_untangler *untangler = &vol->opening->untangler;

	if (!pac_volume_updates(vol) || vol->parking.leaves > 0) {
		untangle_refuse(vol, &vol->parking.cause);
	} else if (!pac_bitset_init(&untangler->contested, vol->layout.place_span) ||
		   !pac_bitset_init(&untangler->losers, vol->layout.blocks)) {
		pac_volume_stop_no_memory(vol);
	}
	return PAC_STEP_DONE;
}

/*
 * A stale entry may name a place that another block has had since. Overwriting the stale block
 * would then free the other one's place. The data's tag shows whose it is.
 */
enum pac_step
pac_repair_untangle(struct pac_volume *vol)
{
	static const struct pac_walk count = { pac_walk_stored, leaf_count, PAC_WALK_CHANGE };
	static const struct pac_walk try = { pac_walk_stored, leaf_try, PAC_WALK_SERIAL };
	struct pac_opening *opening = vol->opening;
	enum pac_step step;

	if (vol->stats.unknown_records + vol->stats.unverified_branches == 0) {
		return PAC_STEP_DONE;
	}
	step = opening->pass == PASS_BEGIN ?
		       untangle_begin(vol) :
		       pac_walk_step(vol, opening->pass == PASS_TRY ? &try : &count);
	if (step != PAC_STEP_DONE || !pac_volume_writes(vol) || opening->pass == PASS_SETTLE ||
	    (opening->pass == PASS_FIND &&
	     pac_bitset_next(&opening->untangler.contested, 0) == PAC_BITSET_END)) {
		return step;
	}
	if (++opening->pass != PASS_TRY) {
		census_begin(vol);
	}
	return PAC_STEP_AGAIN;
}

static void
branch_check(struct pac_volume *vol, uint64_t leaf, struct pac_frame *frame)
{
	(void)leaf;
	if (frame == NULL && vol->opening->walker.last_bad_level > 0) {
		pac_load_refuse_branch(vol, &vol->opening->walker.last_bad);
	}
}

static void
leaf_check(struct pac_volume *vol, uint64_t leaf, struct pac_frame *frame)
{
	(void)leaf;
	if (frame == NULL && vol->opening->walker.last_bad_level == 0) {
		untangle_refuse(vol, &vol->opening->walker.last_bad);
	}
}

enum pac_step
pac_repair_check(struct pac_volume *vol)
{
	static const struct pac_walk branches = { pac_walk_branches, branch_check,
						  PAC_WALK_PARALLEL };
	static const struct pac_walk leaves = { pac_walk_stored, leaf_check, PAC_WALK_PARALLEL };
	const struct pac_options *opts = &vol->opts;

	if ((opts->repair || opts->visit_branches) && !opts->accept_rollback) {
		return pac_walk_step(vol, &branches);
	}
	if (!opts->repair && !opts->inspect &&
	    vol->stats.unknown_records + vol->stats.unverified_branches > 0) {
		return pac_walk_step(vol, &leaves);
	}
	return PAC_STEP_DONE;
}
