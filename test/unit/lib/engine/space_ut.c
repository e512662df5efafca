/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "ut.h"
#include "engine/space.h"

#define PLACES 1003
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
	g_seq = g_sealed = 10;
	pac_layout_init(&g_layout, PLACES - 100, PLACES, 16, PAC_MAX_FANOUT, false);
	UT_REQUIRE(pac_space_init(&g_space, &g_layout, PLACES));
	pac_space_start(&g_space, used, g_sealed);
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

UT_SUITE(UT_TEST(test_matches_a_state_for_each_place),
	 UT_TEST(test_neighbours_wait_for_their_own_seals));
