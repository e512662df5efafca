/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "ut.h"
#include "engine/alloc/space.h"

#define PBLOCKS 1203
#define BATCH	40

enum state {
	FREE,
	RESERVED,
	NAMED,
	REPLACED,
	QUARANTINED
};

/* The state that each physical block should be in, and the record that replaced it. */
static uint8_t g_states[PBLOCKS];
static uint64_t g_replaced_by[PBLOCKS];
/* A discard replaced the physical block, and the base has not been told. */
static bool g_discarded[PBLOCKS];
static uint64_t g_seq, g_sealed;

static struct pac_layout g_layout;
static struct pac_space g_space;

static uint64_t
count_in(enum state state)
{
	uint64_t count = 0;

	for (uint64_t i = 0; i < PBLOCKS; i++) {
		count += g_states[i] == state;
	}
	return count;
}

static void
space_start(uint32_t used_percent)
{
	uint64_t used[PAC_DIV_UP(PBLOCKS, 64)] = {};

	for (uint64_t i = 0; i < PBLOCKS; i++) {
		g_states[i] = ut_random_below(100) < used_percent ? NAMED : FREE;
		used[i / 64] |= (uint64_t)(g_states[i] == NAMED) << i % 64;
	}
	memset(g_discarded, 0, sizeof(g_discarded));
	g_seq = g_sealed = 10;
	pac_layout_init(&g_layout, PBLOCKS - 100, PBLOCKS, 16, PAC_MAX_FANOUT, false);
	UT_REQUIRE(pac_space_init(&g_space, &g_layout, PBLOCKS));
	pac_space_start(&g_space, &g_layout, used, g_sealed);
}

/* The lowest aligned group of this many free physical blocks, or PBLOCKS. */
static uint64_t
lowest_free(uint32_t length)
{
	uint64_t i = 0;

	while (i + length <= PBLOCKS && !pac_is_zero(&g_states[i], length)) {
		i += length;
	}
	return i + length <= PBLOCKS ? i : PBLOCKS;
}

/* The lowest free block whose group of PAC_RUN_BLOCKS is partly taken, or else the lowest one. */
static uint64_t
lowest_hole(uint64_t high_water)
{
	for (uint64_t i = 0; i < PBLOCKS && i / 64 < PAC_DIV_UP(high_water, 64); i++) {
		uint64_t group = i - i % PAC_RUN_BLOCKS;

		if (pac_is_zero(&g_states[i], 1) &&
		    (group + PAC_RUN_BLOCKS > PBLOCKS ||
		     !pac_is_zero(&g_states[group], PAC_RUN_BLOCKS))) {
			return i;
		}
	}
	return lowest_free(1);
}

static void
reserve_random(void)
{
	enum pac_pool_kind kind = ut_random_below(PAC_POOLS);
	uint32_t count = ut_random_below(PAC_MIN(BATCH, g_space.free_count) + 1);
	uint64_t pblocks[BATCH], next = 0, run_left = 0, high_water = g_space.high_water;

	pac_space_reserve(&g_space, kind, pblocks, count);
	for (uint32_t i = 0; i < count; i++) {
		if (run_left == 0 && kind == PAC_POOL_RUNS &&
		    lowest_free(PAC_RUN_BLOCKS) < PBLOCKS) {
			next = lowest_free(PAC_RUN_BLOCKS);
			run_left = PAC_RUN_BLOCKS;
		}
		if (run_left > 0) {
			run_left--;
		} else {
			next = lowest_hole(high_water);
		}
		UT_REQUIRE(next < PBLOCKS && pblocks[i] == g_layout.first_pblock + next);
		g_states[next++] = RESERVED;
		high_water = PAC_MAX(high_water, next);
	}
}

/* Move some neighbouring physical blocks from one state to another, and return how many. */
static uint32_t
move_some(enum state from, enum state to, uint64_t pblocks[BATCH])
{
	uint32_t count = 0, most = ut_random_below(BATCH);

	for (uint64_t i = ut_random_below(PBLOCKS), n = 0; n < PBLOCKS && count < most; n++) {
		if (g_states[(i + n) % PBLOCKS] == from) {
			g_states[(i + n) % PBLOCKS] = to;
			pblocks[count++] = g_layout.first_pblock + (i + n) % PBLOCKS;
		}
	}
	return count;
}

/* The tree is updated late, so the record may be an earlier one, and sealed already. */
static void
replace_random(void)
{
	uint64_t pblocks[BATCH], seq = ++g_seq;
	uint32_t count;

	seq -= ut_random_below(4);
	count = move_some(NAMED, seq <= g_sealed ? FREE : REPLACED, pblocks);
	for (uint32_t i = 0; i < count; i++) {
		g_replaced_by[pblocks[i] - g_layout.first_pblock] = seq;
		pac_space_replace(&g_space, pblocks[i], seq, false);
	}
}

static void
free_where(enum state state)
{
	for (uint64_t i = 0; i < PBLOCKS; i++) {
		if (g_states[i] == state && (state != REPLACED || g_replaced_by[i] <= g_sealed)) {
			g_states[i] = FREE;
		}
	}
}

static void
step_random(void)
{
	uint64_t pblocks[BATCH];

	switch (ut_random_below(12)) {
	case 0 ... 3:
		reserve_random();
		break;
	case 4 ... 5:
		pac_space_use(&g_space, move_some(RESERVED, NAMED, pblocks));
		break;
	case 6:
		pac_space_give_back(&g_space, pblocks, move_some(RESERVED, FREE, pblocks));
		break;
	case 7:
		pac_space_quarantine(&g_space, pblocks, move_some(RESERVED, QUARANTINED, pblocks));
		break;
	case 8 ... 9:
		replace_random();
		break;
	case 10:
		g_sealed += ut_random_below(g_seq - g_sealed + 1);
		pac_space_sealed(&g_space, g_sealed);
		free_where(REPLACED);
		break;
	default:
		pac_space_lift_quarantine(&g_space);
		free_where(QUARANTINED);
	}
}

static void
test_matches_a_state_for_each_pblock(void)
{
	for (uint32_t used_percent = 0; used_percent <= 100; used_percent += 20) {
		space_start(used_percent);
		for (int step = 0; step < 2000; step++) {
			step_random();
			UT_REQUIRE(g_space.free_count == count_in(FREE));
			UT_REQUIRE(g_space.reserved_count == count_in(RESERVED));
			UT_REQUIRE(g_space.replaced_count == count_in(REPLACED));
			UT_REQUIRE(g_space.quarantine_count == count_in(QUARANTINED));
		}
		pac_space_fini(&g_space);
	}
}

static void
test_neighbours_wait_for_their_own_seals(void)
{
	space_start(100);
	pac_space_replace(&g_space, g_layout.first_pblock, 11, false);
	pac_space_replace(&g_space, g_layout.first_pblock + 1, 12, false);
	CU_ASSERT(g_space.free_count == 0);
	pac_space_sealed(&g_space, 11);
	CU_ASSERT(g_space.free_count == 1);
	pac_space_sealed(&g_space, 12);
	CU_ASSERT(g_space.free_count == 2);
	pac_space_fini(&g_space);
}

static uint64_t
unit_of(uint64_t index)
{
	return (g_layout.first_pblock + index) / PAC_UNMAP_BLOCKS;
}

/* The free stretch around the lowest discarded physical block, within one unit of the base. */
static void
check_reserves_discarded(void)
{
	uint64_t pblocks[PAC_UNMAP_BLOCKS], first = 0, end;
	uint32_t count = pac_space_reserve_discarded(&g_space, pblocks);

	while (first < PBLOCKS && !(g_discarded[first] && g_states[first] == FREE)) {
		first++;
	}
	if (first == PBLOCKS) {
		UT_REQUIRE(count == 0);
		return;
	}
	for (end = first;
	     end < PBLOCKS && g_states[end] == FREE && unit_of(end) == unit_of(first);) {
		end++;
	}
	while (first > 0 && g_states[first - 1] == FREE && unit_of(first - 1) == unit_of(first)) {
		first--;
	}
	UT_REQUIRE(count == end - first);
	for (uint32_t i = 0; i < count; i++) {
		CU_ASSERT(pblocks[i] == g_layout.first_pblock + first + i);
		g_states[first + i] = RESERVED;
		g_discarded[first + i] = false;
	}
}

static void
test_discarded_pblocks_are_reserved_once_sealed(void)
{
	for (uint32_t used_percent = 1; used_percent <= 100; used_percent += 9) {
		uint64_t pblocks[BATCH];

		space_start(used_percent);
		for (uint64_t i = 0; i < PBLOCKS; i++) {
			if (g_states[i] == NAMED && ut_random_below(4) != 0) {
				g_states[i] = REPLACED;
				g_replaced_by[i] = g_sealed + ut_random_below(3);
				g_discarded[i] = ut_random_below(2);
				pac_space_replace(&g_space, g_layout.first_pblock + i,
						  g_replaced_by[i], g_discarded[i]);
			}
		}
		for (int seal = 0; seal < 3; seal++) {
			free_where(REPLACED);
			/* Some are written again before the base can be told. */
			reserve_random();
			pac_space_use(&g_space, move_some(RESERVED, NAMED, pblocks));
			for (int i = 0; i < PBLOCKS / 4; i++) {
				check_reserves_discarded();
			}
			CU_ASSERT(g_space.free_count == count_in(FREE));
			CU_ASSERT(g_space.reserved_count == count_in(RESERVED));
			pac_space_sealed(&g_space, ++g_sealed);
		}
		pac_space_fini(&g_space);
	}
}

static void
test_unmapped_pblocks_are_not_unmapped_again(void)
{
	uint64_t pblocks[PAC_UNMAP_BLOCKS], reserved = 0;
	uint32_t count, unmaps = 0;

	space_start(100);
	for (uint64_t i = 0; i < PBLOCKS; i++) {
		pac_space_replace(&g_space, g_layout.first_pblock + i, g_sealed, true);
	}
	while (unmaps < 10 && (count = pac_space_reserve_discarded(&g_space, pblocks)) > 0) {
		pac_space_give_back(&g_space, pblocks, count);
		reserved += count;
		unmaps++;
	}
	CU_ASSERT(unmaps == 2 && reserved == PBLOCKS && g_space.free_count == PBLOCKS);
	pac_space_fini(&g_space);
}

UT_SUITE(UT_TEST(test_matches_a_state_for_each_pblock),
	 UT_TEST(test_neighbours_wait_for_their_own_seals),
	 UT_TEST(test_discarded_pblocks_are_reserved_once_sealed),
	 UT_TEST(test_unmapped_pblocks_are_not_unmapped_again));
