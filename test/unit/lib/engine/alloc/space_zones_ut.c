/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Volumes of several zones, with gaps between their regions. space_ut.c has one block's cycle. */

#include "ut.h"
#include "engine/alloc/space.h"

#define SPAN  (16 * PAC_ZONE_PBLOCKS)
#define BATCH 1024

static struct pac_layout g_layout;
static struct pac_space g_space;
/* Whether each physical block is free, or isolated. */
static bool g_free[SPAN];
static uint64_t g_window, g_window_end;

static void
region_free(uint32_t region)
{
	memset(&g_free[g_layout.regions[region].first_pblock - g_layout.first_pblock], true,
	       g_layout.regions[region].pblocks);
}

static void
layout_extend(void)
{
	uint64_t added = 1 + ut_random_below(4 * PAC_ZONE_PBLOCKS);

	pac_layout_extend(&g_layout, &(struct pac_size){ g_layout.blocks + added,
							 g_layout.pblocks + added, 16, 0 });
	region_free(g_layout.region_count - 1);
}

static void
space_start(void)
{
	static uint64_t used[SPAN / 64];
	uint64_t pblocks = 2000 + ut_random_below(4 * PAC_ZONE_PBLOCKS), next_used = 0;

	memset(used, 0, sizeof(used));
	memset(g_free, 0, sizeof(g_free));
	g_window = g_window_end = 0;
	pac_layout_init(&g_layout, pblocks - 100, pblocks, 16, PAC_MAX_FANOUT, false);
	region_free(0);
	layout_extend();
	for (int stretch = 0; stretch < 3; stretch++) {
		uint64_t first = stretch == 0 ? 0 : ut_random_below(g_layout.pblock_span);

		for (uint64_t i = first; i < first + PAC_ZONE_PBLOCKS - 3000; i++) {
			if (g_free[i] && ut_random_below(30) != 0) {
				g_free[i] = false;
				used[i / 64] |= 1ULL << i % 64;
			}
		}
	}
	UT_REQUIRE(pac_space_init(&g_space, &g_layout, SPAN));
	do {
		next_used = PAC_MAX(next_used, g_space.surveyed);
		while (next_used < g_space.span && !(used[next_used / 64] >> next_used % 64 & 1)) {
			next_used++;
		}
	} while (ut_random_below(8) != 0 && pac_space_survey(&g_space, &g_layout, used, next_used));
	pac_space_start(&g_space, &g_layout, used, 0);
}

static bool
is_isolated(uint64_t index)
{
	return index >= g_window && index < g_window_end;
}

static bool
are_free(uint64_t index, uint32_t count, bool isolated)
{
	for (uint64_t i = index; i < index + count; i++) {
		if (i >= SPAN || !g_free[i] || is_isolated(i) != isolated) {
			return false;
		}
	}
	return true;
}

static void
counts_check(void)
{
	uint64_t counts[2] = {}, runs = 0;

	for (uint64_t i = 0; i < g_space.span; i++) {
		counts[is_isolated(i)] += g_free[i];
		runs += i % PAC_RUN_BLOCKS == 0 && are_free(i, PAC_RUN_BLOCKS, false);
	}
	UT_REQUIRE(g_space.free_count == counts[0] && g_space.isolated_count == counts[1] &&
		   g_space.run_count == runs);
}

static void
pblocks_take(const uint64_t *pblocks, uint64_t index, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		UT_REQUIRE(pblocks[i] == g_layout.first_pblock + index + i);
		g_free[index + i] = false;
	}
}

/* Whether a block is free, in a group of PAC_RUN_BLOCKS that is not, below the high-water mark. */
static bool
is_hole(uint64_t index)
{
	return index / 64 < PAC_DIV_UP(g_space.high_water, 64) && are_free(index, 1, false) &&
	       !are_free(index - index % PAC_RUN_BLOCKS, PAC_RUN_BLOCKS, false);
}

static void
reserve_lowest(enum pac_pool_kind kind)
{
	uint32_t unit = kind == PAC_POOL_RUNS ? PAC_RUN_BLOCKS : 1;
	uint64_t pblocks[PAC_RUN_BLOCKS], index = 0, hole = 0;

	for (int n = 0; n < 8 * BATCH && g_space.run_count > 0; n += unit) {
		while (!are_free(index, unit, false)) {
			index += unit;
		}
		while (unit == 1 && hole < g_space.span && !is_hole(hole)) {
			hole++;
		}
		pac_space_reserve(&g_space, kind, pblocks, unit);
		if (unit == 1 && hole < g_space.span) {
			pblocks_take(pblocks, hole, 1);
		} else {
			pblocks_take(pblocks, index, unit);
			hole = index;
		}
	}
}

static void
reserve_isolated(void)
{
	uint32_t count = 1 + ut_random_below(32);
	uint64_t cursor = ut_random_below(g_window_end + 1), index = cursor, pblocks[32];

	while (index < g_window_end && !are_free(index, count, true)) {
		index++;
	}
	UT_REQUIRE(pac_space_reserve_isolated(&g_space, &cursor, pblocks, count) ==
		   (index < g_window_end));
	if (index < g_window_end) {
		pblocks_take(pblocks, index, count);
	}
}

static void
reserve_group(void)
{
	uint64_t first = ut_random_below(g_space.span) / 32 * 32, pblocks[32];
	uint32_t count = pac_space_reserve_group(&g_space, g_layout.first_pblock + first, pblocks),
		 n = 0;

	for (uint64_t i = first; i < first + 32; i++) {
		if (g_free[i]) {
			pblocks_take(&pblocks[n++], i, 1);
		}
	}
	UT_REQUIRE(count == n);
}

static void
window_move(void)
{
	g_window = ut_random_below(g_space.span) / 64 * 64;
	g_window_end = g_window + ut_random_below(2 * PAC_ZONE_PBLOCKS) / 64 * 64;
	while (!pac_space_isolate(&g_space, g_window, g_window_end - g_window)) {
	}
	g_window_end = PAC_MIN(g_window_end, PAC_DIV_UP(g_space.span, 64) * 64);
}

/* More runs than one slice frees. */
static void
replace_and_seal(void)
{
	uint64_t seq = g_space.sealed_seq + 1;

	for (int i = 0; i < 20000; i++) {
		uint64_t index = ut_random_below(g_space.span);

		if (!g_free[index] &&
		    pac_layout_has_pblock(&g_layout, g_layout.first_pblock + index)) {
			g_free[index] = true;
			pac_space_replace(&g_space, g_layout.first_pblock + index, seq, false);
		}
	}
	pac_space_sealed(&g_space, seq);
	while (pac_space_poll(&g_space)) {
	}
	UT_REQUIRE(g_space.replaced_count == 0);
}

static void
grow(void)
{
	struct pac_space larger;

	layout_extend();
	UT_REQUIRE(pac_space_init(&larger, &g_layout, 0));
	pac_space_grow(&g_space, &larger, &g_layout);
	pac_space_fini(&larger);
}

static void
test_matches_a_flag_for_each_pblock(void)
{
	for (int round = 0; round < 12; round++) {
		space_start();
		for (int step = 0; step < 12; step++) {
			uint64_t index = ut_random_below(g_space.span);

			counts_check();
			pac_space_withhold(&g_space, g_layout.first_pblock + index);
			g_free[index] = false;
			reserve_lowest(step % PAC_POOLS);
			reserve_group();
			reserve_isolated();
			if (step % 3 == 1) {
				window_move();
			} else if (step % 6 == 2) {
				replace_and_seal();
			} else if (step == 5) {
				grow();
			}
		}
		pac_space_fini(&g_space);
	}
}

static void
test_a_full_list_makes_room_from_what_is_sealed(void)
{
	static uint64_t used[PAC_ZONE_PBLOCKS / 64];
	const uint32_t most = PAC_ZONE_PBLOCKS / 4;

	memset(used, 0xff, sizeof(used));
	pac_layout_init(&g_layout, PAC_ZONE_PBLOCKS - 100, PAC_ZONE_PBLOCKS, 16, PAC_MAX_FANOUT,
			false);
	UT_REQUIRE(pac_space_init(&g_space, &g_layout, most));
	pac_space_start(&g_space, &g_layout, used, 0);
	for (uint64_t i = 0; i < 2 * most; i++) {
		if (i == most) {
			pac_space_sealed(&g_space, 1);
			CU_ASSERT(g_space.free_count > 0 && g_space.free_count < most);
		}
		pac_space_replace(&g_space, g_layout.first_pblock + 2 * i, 1 + i / most, false);
	}
	while (pac_space_poll(&g_space)) {
	}
	CU_ASSERT(g_space.free_count == most && g_space.replaced_count == most);
	CU_ASSERT(pac_bitset_next(&g_space.free, 2 * most) == PAC_BITSET_END);
	pac_space_fini(&g_space);
}

/* A window of several slices. Every other physical block is free, and the last four together. */
static void
test_a_large_window_is_isolated_and_searched_in_slices(void)
{
	const uint64_t span = 1u << 23;
	uint64_t *used = malloc(span / 8), cursor = 0, pblocks[4];
	uint32_t isolations = 1, searches = 1;

	UT_REQUIRE(used != NULL);
	memset(used, 0xaa, span / 8);
	used[span / 64 - 1] >>= 4;
	pac_layout_init(&g_layout, span - 100, span, 16, PAC_MAX_FANOUT, false);
	UT_REQUIRE(pac_space_init(&g_space, &g_layout, 0));
	pac_space_start(&g_space, &g_layout, used, 0);

	for (; !pac_space_isolate(&g_space, 0, span); isolations++) {
	}
	CU_ASSERT(isolations > 2 && g_space.free_count == 0 &&
		  g_space.isolated_count == span / 2 + 2);
	for (; !pac_space_reserve_isolated(&g_space, &cursor, pblocks, 4); searches++) {
		UT_REQUIRE(cursor != PAC_BITSET_END && searches < 100);
	}
	CU_ASSERT(searches > 2 && pblocks[0] == g_layout.first_pblock + span - 4);
	CU_ASSERT(!pac_space_reserve_isolated(&g_space, &cursor, pblocks, 4) &&
		  cursor == PAC_BITSET_END);
	pac_space_fini(&g_space);
	free(used);
}

UT_SUITE(UT_TEST(test_a_large_window_is_isolated_and_searched_in_slices),
	 UT_TEST(test_matches_a_flag_for_each_pblock),
	 UT_TEST(test_a_full_list_makes_room_from_what_is_sealed));
