/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Walks over the leaves, for the steps of an open that deal with damage. */

#include "engine/volume/open.h"

uint64_t
pac_walk_stored(const struct pac_volume *vol, uint64_t leaf)
{
	return pac_bitmap_next(&vol->bitmaps[PAC_BITMAP_LEAVES], leaf, vol->sb.layout.leaves);
}

uint64_t
pac_walk_branches(const struct pac_volume *vol, uint64_t leaf)
{
	return pac_walk_stored(vol,
			       PAC_DIV_UP(leaf, vol->sb.layout.fanout) * vol->sb.layout.fanout);
}

static void
leaf_fetched(struct pac_fetch *fetch, int status)
{
	struct pac_volume *vol = fetch->arg;
	struct pac_walker *walker = &vol->opening->walker;

	walker->fetching &= ~(1ULL << (fetch - walker->fetches));
	if (status != 0 && !fetch->frame->damaged) {
		pac_stop_unreadable(&vol->rt);
	} else if (status != 0) {
		walker->last_bad = pac_load_sector(&vol->tree, fetch->frame);
		walker->last_bad_level = fetch->frame->level;
	}
	if (pac_can_write(&vol->rt)) {
		walker->bad_leaves += status != 0;
		walker->walk->visit(vol, fetch->leaf,
				    status == 0 ? pac_tree_leaf(&vol->tree, fetch->leaf) : NULL);
	}
}

static bool
fetch_is_allowed(const struct pac_volume *vol)
{
	const struct pac_walker *walker = &vol->opening->walker;

	if (walker->in_flight > 0 || !pac_can_write(&vol->rt)) {
		return false;
	}
	if (!walker->walk->serial) {
		return walker->fetching != UINT64_MAX;
	}
	return walker->fetching == 0 && pac_tree_can_change(&vol->tree, 1);
}

enum pac_step
pac_walk_step(struct pac_volume *vol, const struct pac_walk *walk)
{
	struct pac_walker *walker = &vol->opening->walker;
	bool progress;

	if (walker->walk == NULL) {
		*walker = (struct pac_walker){ .walk = walk };
		pac_load_set_mode(&vol->tree.loader, walk->loads);
	}
	progress = pac_tree_poll(&vol->tree);
	while (fetch_is_allowed(vol) &&
	       (walker->leaf = walk->next(vol, walker->leaf)) < vol->sb.layout.leaves) {
		uint32_t i = __builtin_ctzll(~walker->fetching);

		walker->fetching |= 1ULL << i;
		walker->fetches[i] = (struct pac_fetch){ .leaf = walker->leaf++,
							 .done = leaf_fetched,
							 .arg = vol };
		pac_tree_fetch(&vol->tree, &walker->fetches[i]);
		progress = true;
	}
	if (walker->leaf < vol->sb.layout.leaves || walker->fetching != 0 ||
	    walker->in_flight > 0) {
		return progress ? PAC_STEP_AGAIN : PAC_STEP_WAIT;
	}
	walker->walk = NULL;
	pac_load_set_mode(&vol->tree.loader, PAC_LOAD_NORMAL);
	return PAC_STEP_DONE;
}
