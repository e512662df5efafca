/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume.h"

/* The allowance is this part of the unsealed limit, and at least this part of the live blocks. */
#define SHARE 8

static uint64_t
places_taken(const struct pac_volume *vol)
{
	return vol->layout.places - pac_space_available(&vol->space);
}

/* No more than the live blocks: each entry that is not in the tree may yet replace a place. */
static uint64_t
live_blocks(const struct pac_volume *vol)
{
	const struct pac_space *space = &vol->space;
	uint64_t taken = places_taken(vol), others = space->lent_count + space->quarantine_count +
						     space->replaced_count + pac_admit_load(vol);

	return taken - PAC_MIN(others, taken);
}

/* It is never less than the spare places of a volume that is full. */
static uint64_t
allowance(const struct pac_volume *vol, uint64_t live)
{
	const struct pac_limits *limits = &vol->opts.limits;
	const struct pac_layout *layout = &vol->layout;
	uint64_t spare = layout->places - layout->blocks;
	uint64_t least = PAC_MAX(limits->unsealed_blocks / SHARE, limits->spare_floor);
	uint64_t share = PAC_MAX(live / SHARE, (uint64_t)((double)live / layout->blocks * spare));

	return least + share;
}

/* How many places lie before this index. After a growth, metadata lies between them. */
static uint64_t
places_before(const struct pac_layout *layout, uint64_t index)
{
	uint64_t end = layout->first_place + index, count = 0;

	for (uint32_t i = 0; i < layout->region_count && layout->regions[i].first_place < end;
	     i++) {
		count += PAC_MIN(end - layout->regions[i].first_place, layout->regions[i].places);
	}
	return count;
}

void
pac_ceiling_update(struct pac_volume *vol)
{
	struct pac_ceiling *ceiling = &vol->granter.ceiling;

	if (!vol->space.started) {
		return;
	}
	ceiling->live_next = PAC_MAX(ceiling->live_next, live_blocks(vol));
	ceiling->live = PAC_MAX(ceiling->live, ceiling->live_next);
	ceiling->places = ceiling->live + allowance(vol, ceiling->live);
	/* A place that was used before costs nothing more, unless the base has unmapped it. */
	if (!vol->opts.discard_passdown) {
		ceiling->places = PAC_MAX(ceiling->places,
					  places_before(&vol->layout, pac_volume_reach(vol)));
	}
	ceiling->allowance = ceiling->places - ceiling->live;
}

uint64_t
pac_ceiling_room(const struct pac_volume *vol)
{
	uint64_t most = vol->granter.ceiling.places;

	return PAC_MIN(PAC_MUTATE("ceiling", most - PAC_MIN(places_taken(vol), most), UINT64_MAX),
		       vol->space.free_count);
}

static bool
run_is_low(const struct pac_volume *vol)
{
	uint64_t run = pac_bitset_next(&vol->space.runs, 0), index = vol->space.first_blank;

	if (run != PAC_BITSET_END) {
		index = PAC_MIN(index, run * PAC_RUN_BLOCKS);
	}
	return index != PAC_BITSET_END &&
	       (index < pac_volume_reach(vol) ||
		places_before(&vol->layout, index) < vol->granter.ceiling.places);
}

void
pac_ceiling_lend(struct pac_volume *vol, enum pac_stock_kind kind, uint64_t *places, uint32_t count)
{
	while (kind == PAC_STOCK_RUNS && count > 0 &&
	       PAC_MUTATE("runs-beneath-ceiling", run_is_low(vol), true)) {
		uint32_t length = PAC_MIN(count, PAC_RUN_BLOCKS);

		pac_space_lend(&vol->space, PAC_STOCK_RUNS, places, length);
		places += length;
		count -= length;
	}
	pac_space_lend(&vol->space, PAC_STOCK_SINGLES, places, count);
}
