/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "ut.h"
#include "engine/merkle/bitmap.h"

#define BITS 1000

static struct pac_layout g_layout;

static void
test_shift_matches_a_plain_array(void)
{
	pac_layout_init(&g_layout, 100000, 110000, 16, PAC_MAX_FANOUT, false);
	for (int round = 0; round < 1000; round++) {
		uint64_t first = ut_random_below(300), end = first + ut_random_below(300);
		uint64_t shift =
			ut_random_below(2) ? ut_random_below(300) : 64 * ut_random_below(3);
		/* The bits lie on both sides of the end of a page. */
		uint64_t base = PAC_BITMAP_BITS - 320;
		bool plain[BITS] = {};
		struct pac_bitmap bitmap;

		UT_REQUIRE(pac_bitmap_init(&bitmap, PAC_BITMAP_ALLOCATED, &g_layout, NULL));
		for (uint64_t i = 0; i < BITS; i++) {
			if ((i < end || i >= end + shift) && ut_random_below(2)) {
				pac_bitmap_toggle(&bitmap, base + i);
				plain[i >= first && i < end ? i + shift : i] = true;
			}
		}
		pac_bitmap_shift(&bitmap, base + first, base + end, shift);
		for (uint64_t i = 0, next = 0; i < BITS; i++) {
			for (next = PAC_MAX(next, i); next < BITS && !plain[next]; next++) {
			}
			UT_REQUIRE(pac_bitmap_next(&bitmap, base + i, base + BITS) == base + next);
		}
		pac_bitmap_fini(&bitmap);
	}
}

UT_SUITE(UT_TEST(test_shift_matches_a_plain_array));
