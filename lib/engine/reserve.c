/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume.h"

/* A unit may not begin with a whole piece. */
#define UNIT_PIECES (PAC_UNMAP_BLOCKS / PAC_RESERVE_PIECE - 1)

/* A base may allocate a whole unit for one piece. So one is begun for so many that were used. */
#define USED_PER_UNIT 8

/* The units outside the reserve that are given back at a time. Most have no free place. */
#define LOW_UNITS 64

bool
pac_reserve_init(struct pac_volume *vol)
{
	struct pac_reserve *reserve = &vol->outage.reserve;

	if (!vol->opts.discard_passdown) {
		return true;
	}
	reserve->filler = pac_dma_alloc(vol, PAC_RESERVE_PIECE);
	if (reserve->filler != NULL) {
		memset(reserve->filler, PAC_WIPE_FILLER, PAC_RESERVE_PIECE * PAC_BLOCK_SIZE);
	}
	return reserve->filler != NULL;
}

void
pac_reserve_fini(struct pac_volume *vol)
{
	pac_dma_free(vol, vol->outage.reserve.filler);
}

/* Where a unit starts, counted from the first place; or 0 if data has been that high. */
static uint64_t
unit_index(const struct pac_volume *vol, uint32_t unit)
{
	const struct pac_layout *layout = &vol->layout;
	uint64_t top = (layout->first_place + layout->place_span) / PAC_UNMAP_BLOCKS;
	uint64_t start = (top - PAC_MIN(top, unit + 1)) * PAC_UNMAP_BLOCKS;

	return start > layout->first_place + pac_volume_reach(vol) ? start - layout->first_place :
								     0;
}

static void
piece_written(struct pac_disk_io *io, int status)
{
	struct pac_volume *vol = io->vol;
	struct pac_reserve *reserve = &vol->outage.reserve;

	if (status == 0) {
		PAC_MUTATE("reserve-gives-back",
			   pac_space_give_back(&vol->space, reserve->places, reserve->count),
			   pac_space_use(&vol->space, reserve->count));
	} else {
		pac_space_quarantine(&vol->space, reserve->places, reserve->count);
		reserve->resume_at = vol->stats.checkpoints + 1;
	}
	reserve->count = 0;
}

static void
piece_fill(struct pac_volume *vol, uint32_t unit)
{
	struct pac_reserve *reserve = &vol->outage.reserve;
	uint64_t piece =
		PAC_DIV_UP(unit_index(vol, unit), PAC_RESERVE_PIECE) + reserve->filled[unit]++;
	uint64_t place = vol->layout.first_place + piece * PAC_RESERVE_PIECE;

	reserve->count = pac_space_lend_group(&vol->space, place, reserve->places);
	if (reserve->count < PAC_RESERVE_PIECE) {
		piece_written(&reserve->io, 0);
	} else {
		pac_disk_transfer(vol, &reserve->io, PAC_DEV_WRITE, place, reserve->filler,
				  reserve->count);
	}
}

bool
pac_reserve_poll(struct pac_volume *vol)
{
	struct pac_reserve *reserve = &vol->outage.reserve;
	uint64_t blocks, pieces, units;

	if (reserve->filler == NULL || reserve->count > 0 || vol->done != NULL ||
	    vol->phase != PAC_PHASE_SERVE || pac_admit_refusal(vol) != 0 || vol->outage.on ||
	    vol->stats.checkpoints < reserve->resume_at ||
	    vol->layout.blocks != vol->header.blocks || pac_volume_reach(vol) == 0) {
		return false;
	}
	/* The leaves, their branches, and then the maps and some records. */
	blocks = vol->checkpointer.touched_count * 9 / 8 + vol->opts.limits.spare_floor / 4;
	pieces = PAC_DIV_UP(blocks, PAC_RESERVE_PIECE);
	units = PAC_MAX(PAC_DIV_UP(pieces, UNIT_PIECES),
			pac_volume_reach(vol) / (USED_PER_UNIT * PAC_UNMAP_BLOCKS));
	units = PAC_MIN(units, PAC_RESERVE_UNITS);
	if (reserve->span != vol->layout.place_span) {
		reserve->span = vol->layout.place_span;
		memset(reserve->filled, 0, sizeof(reserve->filled));
		reserve->pieces = 0;
	}
	if (pieces <= reserve->pieces && units <= reserve->units) {
		return false;
	}

	for (uint32_t unit = 0; unit < units && unit_index(vol, unit) != 0; unit++) {
		if (reserve->filled[unit] < PAC_MIN(PAC_DIV_UP(pieces, units), UNIT_PIECES)) {
			reserve->io.vol = vol;
			reserve->io.done = piece_written;
			piece_fill(vol, unit);
			return true;
		}
	}
	reserve->pieces = pieces;
	reserve->units = units;
	return false;
}

/* The unmapper skips those that are not free. */
static void
places_offer(struct pac_space *space, uint64_t index, uint64_t end)
{
	for (; index < end; index++) {
		pac_bitset_add(&space->discarded, index);
	}
}

/* An earlier owner may have filled any unit. */
void
pac_reserve_release(struct pac_volume *vol)
{
	struct pac_reserve *reserve = &vol->outage.reserve;
	struct pac_space *space = &vol->space;
	uint64_t index;

	if (reserve->filler == NULL || !space->started || vol->unmapper.count > 0 ||
	    pac_bitset_next(&space->discarded, 0) != PAC_BITSET_END) {
		return;
	}
	while (reserve->released < PAC_RESERVE_UNITS) {
		reserve->pieces = reserve->filled[reserve->released] = 0;
		index = unit_index(vol, reserve->released++);
		if (index != 0) {
			places_offer(space, index, index + PAC_UNMAP_BLOCKS);
			return;
		}
	}
	index = (reserve->released - PAC_RESERVE_UNITS) * PAC_UNMAP_BLOCKS;
	reserve->released += LOW_UNITS;
	/* A unit that data has reached may still have pieces further up. */
	places_offer(space, index,
		     PAC_MIN(PAC_MIN(index + LOW_UNITS * PAC_UNMAP_BLOCKS, space->span),
			     pac_volume_reach(vol) + PAC_UNMAP_BLOCKS));
}
