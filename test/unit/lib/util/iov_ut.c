/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "ut.h"
#include "util/iov.h"

#define SIZE 200

static void
test_next_passes_over_empty_iovecs(void)
{
	uint8_t a[3], b[5];
	struct iovec iov[] = { { NULL, 0 }, { a, 3 }, { NULL, 0 }, { NULL, 0 }, { b, 5 } };
	struct pac_iov_cursor cursor = { .iov = iov };
	struct iovec span;

	span = pac_iov_next(&cursor, 2);
	CU_ASSERT(span.iov_base == a && span.iov_len == 2);
	span = pac_iov_next(&cursor, 100);
	CU_ASSERT(span.iov_base == a + 2 && span.iov_len == 1);
	span = pac_iov_next(&cursor, 100);
	CU_ASSERT(span.iov_base == b && span.iov_len == 5);
}

/* Each piece is an allocation of its own, so that ASan sees an overrun. */
static size_t
scatter_randomly(struct iovec *iov, const uint8_t *flat)
{
	size_t count = 0;

	for (size_t done = 0; done < SIZE; done += iov[count++].iov_len) {
		size_t len = ut_random_below(20) + count % 2;

		iov[count].iov_len = PAC_MIN(len, SIZE - done);
		iov[count].iov_base = malloc(iov[count].iov_len);
		UT_REQUIRE(iov[count].iov_base != NULL);
		memcpy(iov[count].iov_base, flat + done, iov[count].iov_len);
	}
	return count;
}

static void
apply_to_both(struct pac_iov_cursor *cursor, uint8_t *flat, size_t len)
{
	uint8_t bytes[SIZE];

	switch (ut_random_below(4)) {
	case 0:
		pac_iov_skip(cursor, len);
		break;
	case 1:
		pac_iov_zero(cursor, len);
		memset(flat, 0, len);
		break;
	case 2:
		ut_random_fill(flat, len);
		pac_iov_scatter(cursor, flat, len);
		break;
	default:
		pac_iov_gather(cursor, bytes, len);
		CU_ASSERT(memcmp(bytes, flat, len) == 0);
	}
}

static void
test_matches_a_flat_buffer(void)
{
	for (int round = 0; round < 500; round++) {
		struct iovec iov[2 * SIZE];
		struct pac_iov_cursor cursor = { .iov = iov };
		uint8_t flat[SIZE];
		size_t count;

		ut_random_fill(flat, SIZE);
		count = scatter_randomly(iov, flat);
		for (size_t done = 0, len; done < SIZE; done += len) {
			len = ut_random_below(SIZE - done + 1);
			apply_to_both(&cursor, flat + done, len);
		}
		for (size_t i = 0, done = 0; i < count; done += iov[i++].iov_len) {
			CU_ASSERT(memcmp(iov[i].iov_base, flat + done, iov[i].iov_len) == 0);
			free(iov[i].iov_base);
		}
	}
}

UT_SUITE(UT_TEST(test_next_passes_over_empty_iovecs), UT_TEST(test_matches_a_flat_buffer));
