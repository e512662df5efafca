/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/maintenance/headroom.h"

#include "engine/alloc/unmap.h"
#include "engine/commit/checkpoint.h"
#include "engine/device/outage.h"
#include "engine/runtime/runtime.h"

/* A unit may start in the middle of a piece, which costs one piece. */
#define UNIT_PIECES (PAC_UNMAP_BLOCKS / PAC_HEADROOM_PIECE - 1)

/* A base may allocate a whole unit for one piece, so begin one unit per this many used by data. */
#define USED_PER_UNIT 8

/* How many units below the headroom are unmapped at a time. Most of them have no free block. */
#define LOW_UNITS 64

static uint64_t
high_water(const struct pac_headroom *headroom)
{
	return pac_space_high_water(headroom->space, &headroom->sb->anchored);
}

/* Where a unit starts in the data area, or 0 if allocation has reached the unit. */
static uint64_t
unit_index(const struct pac_headroom *headroom, uint32_t unit)
{
	uint64_t first = headroom->sb->layout.first_pblock;
	uint64_t top = (first + headroom->sb->layout.pblock_span) / PAC_UNMAP_BLOCKS;
	uint64_t start = (top - PAC_MIN(top, unit + 1)) * PAC_UNMAP_BLOCKS;

	return start > first + high_water(headroom) ? start - first : 0;
}

static void
piece_written(struct pac_disk_io *io, int status)
{
	struct pac_headroom *headroom = io->arg;

	if (status == 0) {
		PAC_MUTATE("headroom-gives-back",
			   pac_space_give_back(headroom->space, headroom->pblocks, headroom->count),
			   pac_space_use(headroom->space, headroom->count));
	} else {
		pac_space_quarantine(headroom->space, headroom->pblocks, headroom->count);
		headroom->resume_at = headroom->sb->anchored.checkpoint.number + 1;
	}
	headroom->count = 0;
}

static void
piece_fill(struct pac_headroom *headroom, uint32_t unit)
{
	uint64_t piece = PAC_DIV_UP(unit_index(headroom, unit), PAC_HEADROOM_PIECE) +
			 headroom->filled[unit]++;
	uint64_t pblock = headroom->sb->layout.first_pblock + piece * PAC_HEADROOM_PIECE;

	headroom->count = pac_space_reserve_group(headroom->space, pblock, headroom->pblocks);
	if (headroom->count < PAC_HEADROOM_PIECE) {
		piece_written(&headroom->io, 0);
	} else {
		pac_disk_transfer(headroom->disk, &headroom->io, PAC_DEV_WRITE, pblock,
				  headroom->filler, headroom->count);
	}
}

bool
pac_headroom_poll(struct pac_headroom *headroom)
{
	struct pac_runtime *rt = headroom->rt;
	uint64_t blocks, pieces, units;

	if (headroom->filler == NULL || headroom->count > 0 || rt->transitioning ||
	    rt->phase != PAC_PHASE_SERVE || pac_change_refusal(rt) != 0 || headroom->outage->on ||
	    headroom->sb->anchored.checkpoint.number < headroom->resume_at ||
	    pac_is_paused(rt, PAC_GATE_ALLOCATION) || pac_growth_is_unsealed(headroom->sb) ||
	    high_water(headroom) == 0) {
		return false;
	}
	/* The touched leaves, their branches, and then the bitmaps and some records. */
	blocks = headroom->checkpointer->touched_count * 9 / 8 + rt->opts.limits.spare_floor / 4;
	pieces = PAC_DIV_UP(blocks, PAC_HEADROOM_PIECE);
	units = PAC_MAX(PAC_DIV_UP(pieces, UNIT_PIECES),
			high_water(headroom) / (USED_PER_UNIT * PAC_UNMAP_BLOCKS));
	units = PAC_MIN(units, PAC_HEADROOM_UNITS);
	if (headroom->span != headroom->sb->layout.pblock_span) {
		headroom->span = headroom->sb->layout.pblock_span;
		memset(headroom->filled, 0, sizeof(headroom->filled));
		headroom->pieces = 0;
	}
	if (pieces <= headroom->pieces && units <= headroom->units) {
		return false;
	}

	for (uint32_t unit = 0; unit < units && unit_index(headroom, unit) != 0; unit++) {
		if (headroom->filled[unit] < PAC_MIN(PAC_DIV_UP(pieces, units), UNIT_PIECES)) {
			headroom->io.arg = headroom;
			headroom->io.done = piece_written;
			piece_fill(headroom, unit);
			return true;
		}
	}
	headroom->pieces = pieces;
	headroom->units = units;
	return false;
}

/*
 * Queue more free physical blocks for unmapping, unless the last ones are still queued. Every unit
 * is released, because an earlier owner may have filled any of them.
 */
static void
units_release(void *arg)
{
	struct pac_headroom *headroom = arg;
	struct pac_space *space = headroom->space;
	uint64_t index;

	if (headroom->filler == NULL || !space->started || headroom->unmapper->count > 0 ||
	    pac_bitset_next(&space->discarded, 0) != PAC_BITSET_END) {
		return;
	}
	if (headroom->outage_number != headroom->outage->number) {
		headroom->outage_number = headroom->outage->number;
		headroom->released = 0;
	}
	while (headroom->released < PAC_HEADROOM_UNITS) {
		headroom->pieces = headroom->filled[headroom->released] = 0;
		index = unit_index(headroom, headroom->released++);
		if (index != 0) {
			pac_space_request_unmap(space, index, index + PAC_UNMAP_BLOCKS);
			return;
		}
	}
	index = (headroom->released - PAC_HEADROOM_UNITS) * PAC_UNMAP_BLOCKS;
	headroom->released += LOW_UNITS;
	/* A unit that data has reached may still have filled pieces further up. */
	pac_space_request_unmap(space, index,
				PAC_MIN(PAC_MIN(index + LOW_UNITS * PAC_UNMAP_BLOCKS, space->span),
					high_water(headroom) + PAC_UNMAP_BLOCKS));
}

bool
pac_headroom_init(struct pac_headroom *headroom)
{
	if (!headroom->rt->opts.discard_passdown) {
		return true;
	}
	headroom->outage->on_full = (struct pac_hook){ units_release, headroom };
	headroom->filler = pac_dma_alloc(headroom->rt, PAC_HEADROOM_PIECE);
	if (headroom->filler != NULL) {
		memset(headroom->filler, PAC_FILLER, PAC_HEADROOM_PIECE * PAC_BLOCK_SIZE);
	}
	return headroom->filler != NULL;
}

void
pac_headroom_fini(struct pac_headroom *headroom)
{
	pac_dma_free(headroom->rt, headroom->filler);
}
