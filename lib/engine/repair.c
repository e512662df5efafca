/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Repair, at the operator's request. The blocks beneath a page that fails verification become
 * lost: reading one fails until it is written again, so none can be taken for zeroes.
 *
 * It changes the tree and the maps as the drain does, and the open's checkpoint stores the result.
 */

#include "engine/open.h"

static void
leaf_give_up(struct pac_volume *vol, struct pac_frame *leaf)
{
	uint64_t count =
		PAC_MIN(PAC_LEAF_ENTRIES, vol->layout.blocks - leaf->page * PAC_LEAF_ENTRIES);
	union pac_page *page = pac_tree_change_begin(&vol->tree, leaf);

	for (uint32_t i = 0; i < count; i++) {
		page->entries[i].place = PAC_PLACE_LOST;
	}
	pac_tree_change_end(leaf);
}

static void
leaf_fetched(struct pac_volume *vol, struct pac_fetch *fetch, int status)
{
	struct pac_frame *leaf = pac_tree_leaf(&vol->tree, fetch->leaf);
	const union pac_page *page;

	vol->opening->repair.fetching = false;
	/* Giving blocks up for an error would make a passing fault a lasting loss. */
	if (status != 0) {
		pac_volume_stop_unreadable(vol);
		return;
	}
	if (fetch->leaf < vol->tree.given_up) {
		leaf_give_up(vol, leaf);
	}

	page = pac_cache_page(&vol->tree.cache, leaf);
	for (uint32_t i = 0; i < PAC_LEAF_ENTRIES; i++) {
		uint64_t place = page->entries[i].place;

		if (place == PAC_PLACE_LOST) {
			vol->stats.lost_blocks++;
		} else if (place != 0) {
			pac_map_toggle(&vol->maps[PAC_MAP_PLACES], place - vol->layout.first_place);
		}
	}
	if (pac_is_zero(page, sizeof(*page))) {
		pac_map_toggle(&vol->maps[PAC_MAP_LEAVES], fetch->leaf);
	}
	fetch->leaf++;
}

/* Without the leaf map, any leaf may have had entries. */
static void
repair_begin(struct pac_volume *vol)
{
	struct pac_map *leaves = &vol->maps[PAC_MAP_LEAVES];

	for (uint64_t leaf = 0; leaves->damaged && leaf < vol->layout.leaves; leaf++) {
		if (!pac_map_has(leaves, leaf)) {
			pac_map_toggle(leaves, leaf);
		}
	}
	pac_map_clear(&vol->maps[PAC_MAP_PLACES]);
	vol->stats.lost_blocks = 0;
	vol->opening->repair = (struct pac_repair){ .begun = true, .fetch.done = leaf_fetched };
}

enum pac_step
pac_repair_step(struct pac_volume *vol)
{
	struct pac_repair *repair = &vol->opening->repair;
	bool progress;

	if (!repair->begun) {
		repair_begin(vol);
	}
	progress = pac_tree_poll(vol);
	if (repair->fetching || !pac_volume_writes(vol) || !pac_tree_can_change(vol, 1)) {
		return progress ? PAC_STEP_AGAIN : PAC_STEP_WAIT;
	}

	repair->fetch.leaf =
		pac_map_next(&vol->maps[PAC_MAP_LEAVES], repair->fetch.leaf, vol->layout.leaves);
	if (repair->fetch.leaf == vol->layout.leaves) {
		vol->tree.repairing = false;
		return PAC_STEP_DONE;
	}
	repair->fetching = true;
	pac_tree_fetch(&vol->tree, &repair->fetch);
	return PAC_STEP_AGAIN;
}
