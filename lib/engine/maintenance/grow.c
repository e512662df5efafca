/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Growth: a new region on the bases, and larger tables in memory. amend.c has the order. */

#include "engine/commit/checkpoint.h"
#include "engine/maintenance/amend.h"
#include "engine/maintenance/footprint.h"
#include "engine/mapping/parking.h"
#include "engine/merkle/tree.h"

void
pac_grow_free(struct pac_growth *growth)
{
	if (growth == NULL) {
		return;
	}
	for (int id = 0; id < PAC_MAPS; id++) {
		pac_map_fini(&growth->maps[id]);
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
tables_make(const struct pac_amender *amender, struct pac_growth *growth)
{
	const struct pac_layout *layout = &growth->layout;

	for (int id = 0; id < PAC_MAPS; id++) {
		if (!pac_map_init(&growth->maps[id], id, layout, amender->disk)) {
			return false;
		}
	}
	return pac_tree_cache_init(amender->tree, &layout->tree, &growth->cache,
				   amender->rt->opts.tuning.cache_mib) &&
	       pac_pending_init(&growth->pending, amender->pending->capacity, layout->leaves) &&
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
pac_grow_plan(struct pac_amender *amender, const struct pac_amendment *amendment,
	      struct pac_error *err)
{
	struct pac_growth *growth = amender->growth = pac_zalloc_lines(1, sizeof(*growth));
	struct pac_header *header = &amender->header;
	struct pac_options opts = amender->rt->opts;

	if (growth == NULL) {
		return no_memory(err);
	}
	opts.size_mib = amendment->size_mib;
	opts.spare_percent = header->spare_percent;
	if (pac_layout_plan_growth(&growth->layout, &amender->sb->layout, &opts,
				   amendment->dev_blocks, err) != 0) {
		return err->code;
	}
	if (growth->layout.blocks == header->blocks) {
		return 0;
	}
	/* The tables take memory only as they fill, so making them proves nothing. */
	if (pac_footprint_check(&growth->layout, &opts, &amender->rt->host, err) != 0) {
		return err->code;
	}
	if (!tables_make(amender, growth)) {
		return no_memory(err);
	}

	header->earlier[header->growths++] =
		(struct pac_size){ header->blocks, header->places, header->journal_blocks, 0 };
	header->blocks = growth->layout.blocks;
	header->places = growth->layout.places;
	header->journal_blocks = growth->layout.journal_blocks;
	return 0;
}

void
pac_grow_switch(struct pac_amender *amender, struct pac_growth *growth)
{
	for (int id = 0; id < PAC_MAPS; id++) {
		pac_map_enlarge(&amender->maps[id], &growth->maps[id]);
	}

	pac_checkpoint_grow(amender->checkpointer, &growth->touched);
	pac_parking_grow(amender->parking, &growth->parked);
	pac_pending_exchange(amender->pending, &growth->pending);
	pac_space_grow(amender->space, &growth->space, &growth->layout);
	pac_tree_grow(amender->tree, &growth->cache, &growth->moved, &amender->sb->layout,
		      &growth->layout);
}
