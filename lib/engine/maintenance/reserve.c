/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/maintenance/reserve.h"

#include "engine/alloc/unmap.h"
#include "engine/commit/checkpoint.h"
#include "engine/device/outage.h"
#include "engine/runtime/runtime.h"

/* A unit may not begin with a whole piece. */
#define UNIT_PIECES (PAC_UNMAP_BLOCKS / PAC_RESERVE_PIECE - 1)

/* A base may allocate a whole unit for one piece. So one is begun for so many that were used. */
#define USED_PER_UNIT 8

/* The units outside the reserve that are given back at a time. Most have no free place. */
#define LOW_UNITS 64

/* Where a unit starts, counted from the first place; or 0 if data has been that high. */
static uint64_t
unit_index(const struct pac_reserve *reserve, uint32_t unit)
{
	const struct pac_layout *layout = &reserve->sb->layout;
	uint64_t top = (layout->first_place + layout->place_span) / PAC_UNMAP_BLOCKS;
	uint64_t start = (top - PAC_MIN(top, unit + 1)) * PAC_UNMAP_BLOCKS;

	return start > layout->first_place + pac_space_high_water(reserve->space,
								  &reserve->sb->anchored) ?
		       start - layout->first_place :
		       0;
}

static void
piece_written(struct pac_disk_io *io, int status)
{
	struct pac_reserve *reserve = io->arg;

	if (status == 0) {
		PAC_MUTATE("reserve-gives-back",
			   pac_space_give_back(reserve->space, reserve->places, reserve->count),
			   pac_space_use(reserve->space, reserve->count));
	} else {
		pac_space_quarantine(reserve->space, reserve->places, reserve->count);
		reserve->resume_at = reserve->sb->anchored.checkpoint.number + 1;
	}
	reserve->count = 0;
}

static void
piece_fill(struct pac_reserve *reserve, uint32_t unit)
{
	uint64_t piece =
		PAC_DIV_UP(unit_index(reserve, unit), PAC_RESERVE_PIECE) + reserve->filled[unit]++;
	uint64_t place = reserve->sb->layout.first_place + piece * PAC_RESERVE_PIECE;

	reserve->count = pac_space_lend_group(reserve->space, place, reserve->places);
	if (reserve->count < PAC_RESERVE_PIECE) {
		piece_written(&reserve->io, 0);
	} else {
		pac_disk_transfer(reserve->disk, &reserve->io, PAC_DEV_WRITE, place,
				  reserve->filler, reserve->count);
	}
}

bool
pac_reserve_poll(struct pac_reserve *reserve)
{
	uint64_t blocks, pieces, units;

	if (reserve->filler == NULL || reserve->count > 0 || reserve->rt->transitioning ||
	    reserve->rt->phase != PAC_PHASE_SERVE || pac_change_refusal(reserve->rt) != 0 ||
	    reserve->outage->on || reserve->sb->anchored.checkpoint.number < reserve->resume_at ||
	    pac_growth_is_unsealed(reserve->sb) ||
	    pac_space_high_water(reserve->space, &reserve->sb->anchored) == 0) {
		return false;
	}
	/* The leaves, their branches, and then the maps and some records. */
	blocks = reserve->checkpointer->touched_count * 9 / 8 +
		 reserve->rt->opts.limits.spare_floor / 4;
	pieces = PAC_DIV_UP(blocks, PAC_RESERVE_PIECE);
	units = PAC_MAX(PAC_DIV_UP(pieces, UNIT_PIECES),
			pac_space_high_water(reserve->space, &reserve->sb->anchored) /
				(USED_PER_UNIT * PAC_UNMAP_BLOCKS));
	units = PAC_MIN(units, PAC_RESERVE_UNITS);
	if (reserve->span != reserve->sb->layout.place_span) {
		reserve->span = reserve->sb->layout.place_span;
		memset(reserve->filled, 0, sizeof(reserve->filled));
		reserve->pieces = 0;
	}
	if (pieces <= reserve->pieces && units <= reserve->units) {
		return false;
	}

	for (uint32_t unit = 0; unit < units && unit_index(reserve, unit) != 0; unit++) {
		if (reserve->filled[unit] < PAC_MIN(PAC_DIV_UP(pieces, units), UNIT_PIECES)) {
			reserve->io.arg = reserve;
			reserve->io.done = piece_written;
			piece_fill(reserve, unit);
			return true;
		}
	}
	reserve->pieces = pieces;
	reserve->units = units;
	return false;
}

/*
 * Have some more free places unmapped, unless the last ones still wait for that. An earlier owner
 * may have filled any unit.
 */
static void
units_release(void *arg)
{
	struct pac_reserve *reserve = arg;
	struct pac_space *space = reserve->space;
	uint64_t index;

	if (reserve->filler == NULL || !space->started || reserve->unmapper->count > 0 ||
	    pac_bitset_next(&space->discarded, 0) != PAC_BITSET_END) {
		return;
	}
	if (reserve->outage_number != reserve->outage->number) {
		reserve->outage_number = reserve->outage->number;
		reserve->released = 0;
	}
	while (reserve->released < PAC_RESERVE_UNITS) {
		reserve->pieces = reserve->filled[reserve->released] = 0;
		index = unit_index(reserve, reserve->released++);
		if (index != 0) {
			pac_space_discard(space, index, index + PAC_UNMAP_BLOCKS);
			return;
		}
	}
	index = (reserve->released - PAC_RESERVE_UNITS) * PAC_UNMAP_BLOCKS;
	reserve->released += LOW_UNITS;
	/* A unit that data has reached may still have pieces further up. */
	pac_space_discard(space, index,
			  PAC_MIN(PAC_MIN(index + LOW_UNITS * PAC_UNMAP_BLOCKS, space->span),
				  pac_space_high_water(reserve->space, &reserve->sb->anchored) +
					  PAC_UNMAP_BLOCKS));
}

bool
pac_reserve_init(struct pac_reserve *reserve)
{
	if (!reserve->rt->opts.discard_passdown) {
		return true;
	}
	reserve->outage->on_full = (struct pac_hook){ units_release, reserve };
	reserve->filler = pac_dma_alloc(reserve->rt, PAC_RESERVE_PIECE);
	if (reserve->filler != NULL) {
		memset(reserve->filler, PAC_FILLER, PAC_RESERVE_PIECE * PAC_BLOCK_SIZE);
	}
	return reserve->filler != NULL;
}

void
pac_reserve_fini(struct pac_reserve *reserve)
{
	pac_dma_free(reserve->rt, reserve->filler);
}
