/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "ut.h"
#include "util/bitset.h"

static uint64_t
plain_next(const uint8_t *plain, uint64_t size, uint64_t from)
{
	const uint8_t *found = from < size ? memchr(plain + from, 1, size - from) : NULL;

	return found != NULL ? (uint64_t)(found - plain) : PAC_BITSET_END;
}

static void
change_both(struct pac_bitset *set, uint8_t *plain, uint64_t size)
{
	uint64_t member = ut_random_below(4) ? ut_random_below(size) : size - 1;
	uint64_t word = member / 64, bits = ut_random_below(2) ? ut_random() & ut_random() : 0;

	switch (ut_random_below(4)) {
	case 0:
		CU_ASSERT(pac_bitset_add(set, member) == !plain[member]);
		plain[member] = 1;
		break;
	case 1:
		if (word == size / 64) {
			bits &= pac_mask(0, size % 64);
		}
		pac_bitset_put_word(set, word, bits);
		CU_ASSERT(pac_bitset_word(set, word) == bits);
		for (uint64_t i = word * 64; i < PAC_MIN(size, word * 64 + 64); i++) {
			plain[i] = bits >> i % 64 & 1;
		}
		break;
	default:
		/* Remove a member if there is one, so that words and summaries become empty. */
		member = PAC_MIN(plain_next(plain, size, member), size - 1);
		pac_bitset_remove(set, member);
		plain[member] = 0;
	}
}

static void
test_matches_a_plain_array(void)
{
	static const uint64_t sizes[] = { 1, 63, 64, 65, 4095, 4096, 4097, 262144, 262145 };

	for (size_t i = 0; i < PAC_COUNTOF(sizes); i++) {
		uint64_t size = sizes[i];
		uint8_t *plain = calloc(size, 1);
		struct pac_bitset set;

		UT_REQUIRE(plain != NULL && pac_bitset_init(&set, size));
		for (int step = 1; step <= 4000; step++) {
			uint64_t from = ut_random_below(size);

			change_both(&set, plain, size);
			CU_ASSERT(pac_bitset_has(&set, from) == plain[from]);
			CU_ASSERT(pac_bitset_next(&set, from) == plain_next(plain, size, from));
			CU_ASSERT(pac_bitset_next(&set, 0) == plain_next(plain, size, 0));
			CU_ASSERT(pac_bitset_next(&set, size) == PAC_BITSET_END);
			if (step % 200 == 0) {
				pac_bitset_empty(&set);
				memset(plain, 0, size);
			}
		}
		pac_bitset_fini(&set);
		free(plain);
	}
}

static void
test_members_beyond_32_bits(void)
{
	uint64_t last = (1ULL << 32) + 5;
	struct pac_bitset set = {};

	pac_bitset_fini(&set);
	UT_REQUIRE(pac_bitset_init(&set, last + 1));
	CU_ASSERT(pac_bitset_add(&set, last));
	CU_ASSERT(!pac_bitset_has(&set, 5));
	CU_ASSERT(pac_bitset_next(&set, 0) == last);
	pac_bitset_fini(&set);
}

static void
test_enlarging_keeps_the_members(void)
{
	struct pac_bitset set, larger;

	UT_REQUIRE(pac_bitset_init(&set, 10));
	for (uint64_t size = 10; size < 1ULL << 32; size *= 200) {
		pac_bitset_add(&set, size - 1);
		UT_REQUIRE(pac_bitset_init(&larger, size * 200));
		pac_bitset_enlarge(&set, &larger);
		pac_bitset_fini(&larger);
		pac_bitset_add(&set, size * 200 - 2);
		CU_ASSERT(pac_bitset_next(&set, size / 200) == size - 1);
		CU_ASSERT(pac_bitset_next(&set, size) == size * 200 - 2);
		pac_bitset_remove(&set, size * 200 - 2);
	}
	pac_bitset_empty(&set);
	CU_ASSERT(pac_bitset_next(&set, 0) == PAC_BITSET_END);
	pac_bitset_fini(&set);
}

UT_SUITE(UT_TEST(test_matches_a_plain_array), UT_TEST(test_members_beyond_32_bits),
	 UT_TEST(test_enlarging_keeps_the_members));
