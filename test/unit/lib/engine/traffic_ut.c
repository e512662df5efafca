/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The buckets of the latency histograms. */

#include "ut.h"

#include "engine/traffic.h"

static bool
falls_in(uint64_t latency_ns, uint32_t bucket)
{
	struct pac_traffic traffic = {};

	pac_traffic_add(&traffic, 0, latency_ns);
	return traffic.latency.buckets[bucket] == 1 && pac_histogram_count(&traffic.latency) == 1;
}

static void
test_a_bucket_includes_its_bound(void)
{
	CU_ASSERT(falls_in(0, 0));
	for (uint32_t bucket = 0; bucket < PAC_LATENCY_BOUNDS; bucket++) {
		CU_ASSERT(falls_in(pac_histogram_bound_us(bucket) * 1000, bucket));
		CU_ASSERT(falls_in(pac_histogram_bound_us(bucket) * 1000 + 1, bucket + 1));
	}
	CU_ASSERT(falls_in(UINT64_MAX, PAC_LATENCY_BOUNDS));
}

static void
test_a_merge_keeps_every_count(void)
{
	struct pac_traffic total = {}, part = {};

	pac_traffic_add(&total, 512, 9000);
	pac_traffic_add(&part, 4096, 10000);
	pac_traffic_add(&part, 0, 100000000000);
	pac_traffic_merge(&total, &part);
	CU_ASSERT(total.bytes == 4608 && total.latency.sum_ns == 100000019000);
	CU_ASSERT(total.latency.buckets[1] == 2 && total.latency.buckets[PAC_LATENCY_BOUNDS] == 1);
}

UT_SUITE(UT_TEST(test_a_bucket_includes_its_bound), UT_TEST(test_a_merge_keeps_every_count));
