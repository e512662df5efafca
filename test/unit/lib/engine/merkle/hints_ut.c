/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The packed table of hints, at every width of field. */

#include "ut.h"

#include "engine/merkle/hints.h"

#define ROWS 3

static struct pac_layout g_layout;
static struct pac_hints g_hints;
static union pac_page g_page;

static void
start(uint32_t bits)
{
	g_layout = (struct pac_layout){ .leaves = 100,
					.first_pblock = 4096,
					.pblock_span = (1ULL << bits) - 1 };
	UT_REQUIRE(pac_hints_init(&g_hints, &g_layout,
				  ROWS * 8 * (1 + PAC_DIV_UP(PAC_LEAF_ENTRIES * bits, 64))));
	CU_ASSERT(g_hints.rows == ROWS);
	for (uint32_t i = 0; i < PAC_LEAF_ENTRIES; i++) {
		g_page.entries[i].pblock =
			g_layout.first_pblock + ut_random_below(g_layout.pblock_span);
	}
	g_page.entries[0].pblock = g_layout.first_pblock;
	g_page.entries[1].pblock = 0;
	g_page.entries[2].pblock = PAC_PBLOCK_LOST;
	g_page.entries[PAC_LEAF_ENTRIES - 1].pblock =
		g_layout.first_pblock + g_layout.pblock_span - 1;
}

static void
test_a_kept_leaf_gives_each_place(void)
{
	for (uint32_t bits = 6; bits <= 40; bits++) {
		start(bits);
		for (uint64_t leaf = 0; leaf < ROWS; leaf++) {
			pac_hints_keep(&g_hints, leaf, &g_page);
		}
		for (uint32_t i = 3; i < PAC_LEAF_ENTRIES; i += 1 + ut_random_below(3)) {
			g_page.entries[i].pblock =
				g_layout.first_pblock + ut_random_below(g_layout.pblock_span);
			for (uint64_t leaf = 0; leaf < ROWS; leaf++) {
				pac_hints_set(&g_hints, leaf * PAC_LEAF_ENTRIES + i,
					      g_page.entries[i].pblock);
			}
		}
		for (uint64_t block = 0; block < ROWS * PAC_LEAF_ENTRIES; block++) {
			uint64_t pblock = g_page.entries[block % PAC_LEAF_ENTRIES].pblock;

			CU_ASSERT(pac_hints_find(&g_hints, block) ==
				  (pblock == PAC_PBLOCK_LOST ? 0 : pblock));
		}
		pac_hints_fini(&g_hints);
	}
}

static void
test_a_row_serves_one_leaf(void)
{
	start(20);
	pac_hints_keep(&g_hints, 0, &g_page);
	pac_hints_keep(&g_hints, ROWS, &g_page);
	CU_ASSERT(pac_hints_find(&g_hints, 0) == 0);
	pac_hints_set(&g_hints, 0, 0);
	CU_ASSERT(pac_hints_find(&g_hints, ROWS * PAC_LEAF_ENTRIES) == g_layout.first_pblock);
	pac_hints_set(&g_hints, ROWS * PAC_LEAF_ENTRIES, 0);
	CU_ASSERT(pac_hints_find(&g_hints, ROWS * PAC_LEAF_ENTRIES) == 0);
	pac_hints_fini(&g_hints);
}

UT_SUITE(UT_TEST(test_a_kept_leaf_gives_each_place), UT_TEST(test_a_row_serves_one_leaf));
