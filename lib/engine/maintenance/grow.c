/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Growth: a new region on the bases, and larger tables in memory. header_update.c drives it. */

#include "engine/commit/checkpoint.h"
#include "engine/maintenance/header_update.h"
#include "engine/maintenance/footprint.h"
#include "engine/mapping/parking.h"
#include "engine/merkle/tree.h"

void
pac_grow_free(struct pac_growth *growth)
{
	if (growth == NULL) {
		return;
	}
	for (int id = 0; id < PAC_BITMAPS; id++) {
		pac_bitmap_fini(&growth->bitmaps[id]);
	}
	pac_cache_fini(&growth->cache);
	pac_pending_fini(&growth->pending);
	pac_space_fini(&growth->space);
	pac_bitset_fini(&growth->moved);
	pac_bitset_fini(&growth->touched);
	pac_bitset_fini(&growth->parked);
	free(growth);
}

static bool
tables_make(const struct pac_header_updater *updater, struct pac_growth *growth)
{
	const struct pac_layout *layout = &growth->layout;

	for (int id = 0; id < PAC_BITMAPS; id++) {
		if (!pac_bitmap_init(&growth->bitmaps[id], id, layout, updater->disk)) {
			return false;
		}
	}
	return pac_tree_cache_init(updater->tree, layout, &growth->cache,
				   updater->tree->cache.mib) &&
	       pac_pending_init(&growth->pending, updater->pending->capacity, layout->leaves) &&
	       pac_space_init(&growth->space, layout, 0) &&
	       pac_bitset_init(&growth->moved, pac_shape_pages(&layout->tree)) &&
	       pac_bitset_init(&growth->touched, layout->leaves) &&
	       pac_bitset_init(&growth->parked, layout->leaves);
}

static int
no_memory(struct pac_error *err)
{
	return pac_error_set(err, PAC_E_NO_MEMORY,
			     "there is not enough memory for the larger volume's tables beside the "
			     "present ones: lower cache_mib, or give the target more");
}

int
pac_grow_plan(struct pac_header_updater *updater, const struct pac_header_update *update,
	      struct pac_error *err)
{
	struct pac_growth *growth = updater->growth = pac_zalloc_lines(1, sizeof(*growth));
	struct pac_header *header = &updater->header;
	struct pac_options opts = updater->rt->opts;

	if (growth == NULL) {
		return no_memory(err);
	}
	opts.size_mib = update->size_mib;
	opts.spare_percent = header->spare_percent;
	if (pac_layout_plan_growth(&growth->layout, &updater->sb->layout, &opts, update->dev_blocks,
				   err) != 0) {
		return err->code;
	}
	if (growth->layout.blocks == header->blocks) {
		return 0;
	}
	if (header->ancestors > 0 && header->growths == PAC_MAX_CLONE_GROWTHS) {
		return pac_error_set(
			err, PAC_E_INVALID,
			"the volume has grown %d times, which is the limit for a clone "
			"that shares its origin's key: re-encrypt it first",
			PAC_MAX_CLONE_GROWTHS);
	}
	/* Tables take memory only as they fill, so allocating them does not prove they fit. */
	if (pac_footprint_check(&growth->layout, &opts, &updater->rt->host, err) != 0) {
		return err->code;
	}
	if (!tables_make(updater, growth)) {
		return no_memory(err);
	}

	header->earlier[header->growths++] =
		(struct pac_size){ header->blocks, header->pblocks, header->journal_blocks, 0 };
	header->blocks = growth->layout.blocks;
	header->pblocks = growth->layout.pblocks;
	header->journal_blocks = growth->layout.journal_blocks;
	return 0;
}

void
pac_grow_switch(struct pac_header_updater *updater, struct pac_growth *growth)
{
	for (int id = 0; id < PAC_BITMAPS; id++) {
		pac_bitmap_enlarge(&updater->bitmaps[id], &growth->bitmaps[id]);
	}
	pac_checkpoint_grow(updater->checkpointer, &growth->touched);
	pac_parking_grow(updater->parking, &growth->parked);
	pac_pending_exchange(updater->pending, &growth->pending);
	pac_space_grow(updater->space, &growth->space, &growth->layout);
	pac_tree_grow(updater->tree, &growth->cache, &growth->moved, &updater->sb->layout,
		      &growth->layout);
}
