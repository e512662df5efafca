/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/alloc/ceiling.h"

#include "engine/alloc/space.h"
#include "engine/journal/journal.h"
#include "engine/runtime/runtime.h"

/* The allowance is at least 1/SHARE of the unsealed limit, plus 1/SHARE of the live blocks. */
#define SHARE 8

static uint64_t
pblocks_taken(const struct pac_ceiling *ceiling)
{
	return ceiling->sb->layout.pblocks - pac_space_available(ceiling->space);
}

/* A lower bound: each entry that is not in the tree may yet replace a physical block. */
static uint64_t
live_blocks(const struct pac_ceiling *ceiling)
{
	const struct pac_space *space = ceiling->space;
	uint64_t taken = pblocks_taken(ceiling);
	uint64_t others = space->reserved_count + space->quarantine_count + space->replaced_count +
			  pac_journal_backlog(ceiling->journal, ceiling->pending);

	return taken - PAC_MIN(others, taken);
}

/* On a full volume, the allowance covers at least all the spare blocks. */
static uint64_t
allowance(const struct pac_ceiling *ceiling, uint64_t live)
{
	const struct pac_limits *limits = &ceiling->rt->opts.limits;
	const struct pac_layout *layout = &ceiling->sb->layout;
	uint64_t spare = layout->pblocks - layout->blocks;
	uint64_t least = PAC_MAX(limits->unsealed_blocks / SHARE, limits->spare_floor);
	uint64_t share = PAC_MAX(live / SHARE, (uint64_t)((double)live / layout->blocks * spare));

	return least + share;
}

/* How many physical blocks lie before index. After a growth, metadata lies among them. */
static uint64_t
pblocks_before(const struct pac_layout *layout, uint64_t index)
{
	uint64_t end = layout->first_pblock + index, count = 0;

	for (uint32_t i = 0; i < layout->region_count && layout->regions[i].first_pblock < end;
	     i++) {
		count += PAC_MIN(end - layout->regions[i].first_pblock, layout->regions[i].pblocks);
	}
	return count;
}

void
pac_ceiling_update(struct pac_ceiling *ceiling)
{
	if (!ceiling->space->started) {
		return;
	}
	ceiling->live_next = PAC_MAX(ceiling->live_next, live_blocks(ceiling));
	ceiling->live = PAC_MAX(ceiling->live, ceiling->live_next);
	ceiling->pblocks = ceiling->live + allowance(ceiling, ceiling->live);
	/* A block that was used before costs nothing more, unless the base has unmapped it. */
	if (!ceiling->rt->opts.discard_passdown) {
		uint64_t mark = pac_space_high_water(ceiling->space, &ceiling->sb->anchored);
		uint64_t used_before = pblocks_before(&ceiling->sb->layout, mark);

		ceiling->pblocks = PAC_MAX(ceiling->pblocks, used_before);
	}
	ceiling->allowance = ceiling->pblocks - ceiling->live;
}

uint64_t
pac_ceiling_window_limit(const struct pac_ceiling *ceiling)
{
	const struct pac_layout *layout = &ceiling->sb->layout;
	uint64_t spare = PAC_MIN(layout->pblocks - layout->blocks, ceiling->allowance);

	return PAC_MIN(spare / 2, spare - PAC_MIN(spare, 2 * PAC_CHANGE_BLOCKS)) / 64 * 64;
}

/* Writes skip isolated blocks, and so reach higher: up to the limit, those count as taken. */
uint64_t
pac_ceiling_room(const struct pac_ceiling *ceiling)
{
	uint64_t taken = pblocks_taken(ceiling), isolated = ceiling->space->isolated_count, room;

	if (isolated > 0) {
		taken += PAC_MIN(isolated, pac_ceiling_window_limit(ceiling));
	}
	room = ceiling->pblocks - PAC_MIN(taken, ceiling->pblocks);
	return PAC_MIN(PAC_MUTATE("ceiling", room, UINT64_MAX), ceiling->space->free_count);
}

bool
pac_ceiling_has_run(const struct pac_ceiling *ceiling)
{
	uint64_t run = pac_space_lowest_run(ceiling->space), index = ceiling->space->first_blank;

	if (run != PAC_BITSET_END) {
		index = PAC_MIN(index, run * PAC_RUN_BLOCKS);
	}
	return index != PAC_BITSET_END &&
	       (index < pac_space_high_water(ceiling->space, &ceiling->sb->anchored) ||
		pblocks_before(&ceiling->sb->layout, index) < ceiling->pblocks);
}

void
pac_ceiling_reserve(struct pac_ceiling *ceiling, enum pac_pool_kind kind, uint64_t *pblocks,
		    uint32_t count)
{
	while (kind == PAC_POOL_RUNS && count > 0 &&
	       PAC_MUTATE("runs-beneath-ceiling", pac_ceiling_has_run(ceiling), true)) {
		uint32_t length = PAC_MIN(count, PAC_RUN_BLOCKS);

		pac_space_reserve(ceiling->space, PAC_POOL_RUNS, pblocks, length);
		pblocks += length;
		count -= length;
	}
	pac_space_reserve(ceiling->space, PAC_POOL_SINGLES, pblocks, count);
}
