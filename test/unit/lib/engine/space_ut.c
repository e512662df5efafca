/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "ut.h"
#include "engine/alloc/space.h"

#define PLACES 1203
#define BATCH  40

enum state {
	FREE,
	LENT,
	NAMED,
	REPLACED,
	QUARANTINED
};

/* The state that each place should be in, and the record that replaced it. */
static uint8_t g_states[PLACES];
static uint64_t g_replaced_by[PLACES];
/* A discard replaced the place, and the base has not been told. */
static bool g_discarded[PLACES];
static uint64_t g_seq, g_sealed;

static struct pac_layout g_layout;
static struct pac_space g_space;

static uint64_t
count_in(enum state state)
{
	uint64_t count = 0;

	for (uint64_t i = 0; i < PLACES; i++) {
		count += g_states[i] == state;
	}
	return count;
}

static void
space_start(uint32_t used_percent)
{
	uint64_t used[PAC_DIV_UP(PLACES, 64)] = {};

	for (uint64_t i = 0; i < PLACES; i++) {
		g_states[i] = ut_random_below(100) < used_percent ? NAMED : FREE;
		used[i / 64] |= (uint64_t)(g_states[i] == NAMED) << i % 64;
	}
	memset(g_discarded, 0, sizeof(g_discarded));
	g_seq = g_sealed = 10;
	pac_layout_init(&g_layout, PLACES - 100, PLACES, 16, PAC_MAX_FANOUT, false);
	UT_REQUIRE(pac_space_init(&g_space, &g_layout, PLACES));
	pac_space_start(&g_space, &g_layout, used, g_sealed);
}

/* The lowest aligned group of this many free places, or PLACES. */
static uint64_t
lowest_free(uint32_t length)
{
	uint64_t i = 0;

	while (i + length <= PLACES && !pac_is_zero(&g_states[i], length)) {
		i += length;
	}
	return i + length <= PLACES ? i : PLACES;
}

static void
lend_random(void)
{
	enum pac_stock_kind kind = ut_random_below(PAC_STOCKS);
	uint32_t count = ut_random_below(PAC_MIN(BATCH, g_space.free_count) + 1);
	uint64_t places[BATCH], next = 0, run_left = 0;

	pac_space_lend(&g_space, kind, places, count);
	for (uint32_t i = 0; i < count; i++) {
		if (run_left == 0 && kind == PAC_STOCK_RUNS &&
		    lowest_free(PAC_RUN_BLOCKS) < PLACES) {
			next = lowest_free(PAC_RUN_BLOCKS);
			run_left = PAC_RUN_BLOCKS;
		}
		if (run_left > 0) {
			run_left--;
		} else {
			next = lowest_free(1);
		}
		UT_REQUIRE(next < PLACES && places[i] == g_layout.first_place + next);
		g_states[next++] = LENT;
	}
}

/* Move some neighbouring places from one state to another, and return how many. */
static uint32_t
move_some(enum state from, enum state to, uint64_t places[BATCH])
{
	uint32_t count = 0, most = ut_random_below(BATCH);

	for (uint64_t i = ut_random_below(PLACES), n = 0; n < PLACES && count < most; n++) {
		if (g_states[(i + n) % PLACES] == from) {
			g_states[(i + n) % PLACES] = to;
			places[count++] = g_layout.first_place + (i + n) % PLACES;
		}
	}
	return count;
}

/* The tree is updated late, so the record may be an earlier one, and sealed already. */
static void
replace_random(void)
{
	uint64_t places[BATCH], seq = ++g_seq;
	uint32_t count;

	seq -= ut_random_below(4);
	count = move_some(NAMED, seq <= g_sealed ? FREE : REPLACED, places);
	for (uint32_t i = 0; i < count; i++) {
		g_replaced_by[places[i] - g_layout.first_place] = seq;
		pac_space_replace(&g_space, places[i], seq, false);
	}
}

static void
free_where(enum state state)
{
	for (uint64_t i = 0; i < PLACES; i++) {
		if (g_states[i] == state && (state != REPLACED || g_replaced_by[i] <= g_sealed)) {
			g_states[i] = FREE;
		}
	}
}

static void
step_random(void)
{
	uint64_t places[BATCH];

	switch (ut_random_below(12)) {
	case 0 ... 3:
		lend_random();
		break;
	case 4 ... 5:
		pac_space_use(&g_space, move_some(LENT, NAMED, places));
		break;
	case 6:
		pac_space_give_back(&g_space, places, move_some(LENT, FREE, places));
		break;
	case 7:
		pac_space_quarantine(&g_space, places, move_some(LENT, QUARANTINED, places));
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
test_matches_a_state_for_each_place(void)
{
	for (uint32_t used_percent = 0; used_percent <= 100; used_percent += 20) {
		space_start(used_percent);
		for (int step = 0; step < 2000; step++) {
			step_random();
			UT_REQUIRE(g_space.free_count == count_in(FREE));
			UT_REQUIRE(g_space.lent_count == count_in(LENT));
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
	pac_space_replace(&g_space, g_layout.first_place, 11, false);
	pac_space_replace(&g_space, g_layout.first_place + 1, 12, false);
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
	return (g_layout.first_place + index) / PAC_UNMAP_BLOCKS;
}

/* The whole free stretch around the lowest discarded place, within one unit of the base. */
static void
check_lends_discarded(void)
{
	uint64_t places[PAC_UNMAP_BLOCKS], first = 0, end;
	uint32_t count = pac_space_lend_discarded(&g_space, places);

	while (first < PLACES && !(g_discarded[first] && g_states[first] == FREE)) {
		first++;
	}
	if (first == PLACES) {
		UT_REQUIRE(count == 0);
		return;
	}
	for (end = first;
	     end < PLACES && g_states[end] == FREE && unit_of(end) == unit_of(first);) {
		end++;
	}
	while (first > 0 && g_states[first - 1] == FREE && unit_of(first - 1) == unit_of(first)) {
		first--;
	}
	UT_REQUIRE(count == end - first);
	for (uint32_t i = 0; i < count; i++) {
		CU_ASSERT(places[i] == g_layout.first_place + first + i);
		g_states[first + i] = LENT;
		g_discarded[first + i] = false;
	}
}

static void
test_discarded_places_are_lent_once_sealed(void)
{
	for (uint32_t used_percent = 1; used_percent <= 100; used_percent += 9) {
		uint64_t places[BATCH];

		space_start(used_percent);
		for (uint64_t i = 0; i < PLACES; i++) {
			if (g_states[i] == NAMED && ut_random_below(4) != 0) {
				g_states[i] = REPLACED;
				g_replaced_by[i] = g_sealed + ut_random_below(3);
				g_discarded[i] = ut_random_below(2);
				pac_space_replace(&g_space, g_layout.first_place + i,
						  g_replaced_by[i], g_discarded[i]);
			}
		}
		for (int seal = 0; seal < 3; seal++) {
			free_where(REPLACED);
			/* Some are written again before the base can be told. */
			lend_random();
			pac_space_use(&g_space, move_some(LENT, NAMED, places));
			for (int i = 0; i < PLACES / 4; i++) {
				check_lends_discarded();
			}
			CU_ASSERT(g_space.free_count == count_in(FREE));
			CU_ASSERT(g_space.lent_count == count_in(LENT));
			pac_space_sealed(&g_space, ++g_sealed);
		}
		pac_space_fini(&g_space);
	}
}

static void
test_unmapped_places_are_not_unmapped_again(void)
{
	uint64_t places[PAC_UNMAP_BLOCKS], lent = 0;
	uint32_t count, unmaps = 0;

	space_start(100);
	for (uint64_t i = 0; i < PLACES; i++) {
		pac_space_replace(&g_space, g_layout.first_place + i, g_sealed, true);
	}
	while (unmaps < 10 && (count = pac_space_lend_discarded(&g_space, places)) > 0) {
		pac_space_give_back(&g_space, places, count);
		lent += count;
		unmaps++;
	}
	CU_ASSERT(unmaps == 2 && lent == PLACES && g_space.free_count == PLACES);
	pac_space_fini(&g_space);
}

UT_SUITE(UT_TEST(test_matches_a_state_for_each_place),
	 UT_TEST(test_neighbours_wait_for_their_own_seals),
	 UT_TEST(test_discarded_places_are_lent_once_sealed),
	 UT_TEST(test_unmapped_places_are_not_unmapped_again));
