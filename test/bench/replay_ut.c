/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The hash counts that the trees promise, at the default splay probability. */

#include "replay.h"
#include "ut.h"

#define MAX_WEIGHTS 8

static const struct subject_options g_options = {
	.cache_mib = 64,
	.splay_probability = 0.01,
	.seed = 1,
	.fill_all = true,
};

static struct trace g_trace;
static struct result g_result;

/* On 1 GiB, which is 2,731 leaves. */
static void
generate(enum workload_type type, uint64_t warmup_ios, uint64_t ios)
{
	const struct workload workload = { type, 2.5, ios, 1, 1 };

	g_trace = (struct trace){ .size = 1ULL << 30, .warmup_ios = warmup_ios };
	trace_generate(&g_trace, &workload);
}

static double
hashes_each(const struct cost *cost)
{
	return (double)cost->hashes / cost->accesses;
}

static double
update_hashes(enum bench_tree tree)
{
	replay(&g_trace, &g_options, tree, &g_result);
	return hashes_each(&g_result.total[ACCESS_UPDATE]);
}

static void
test_zipf(void)
{
	double binary, dmt;

	generate(WORKLOAD_ZIPF, 20000, 20000);
	binary = update_hashes(BENCH_BINARY);
	dmt = update_hashes(BENCH_DMT);
	CU_ASSERT(dmt <= binary / 2);
	CU_ASSERT(update_hashes(BENCH_HOPT) <= dmt);
	trace_free(&g_trace);
}

static void
test_uniform(void)
{
	double binary, dmt;

	generate(WORKLOAD_UNIFORM, 0, 30000);
	binary = update_hashes(BENCH_BINARY);
	dmt = update_hashes(BENCH_DMT);
	CU_ASSERT(dmt <= 1.06 * binary);
	CU_ASSERT(update_hashes(BENCH_HOPT) <= PAC_MIN(dmt, binary));
	trace_free(&g_trace);
}

/* A balanced binary tree of this size takes 13 hashes, whatever the load. */
static void
test_the_dmt_adapts_again(void)
{
	double first[4], last[4];

	generate(WORKLOAD_MOVING, 0, 60000);
	update_hashes(BENCH_DMT);
	for (int load = 0; load < 4; load++) {
		first[load] = hashes_each(&g_result.phases[4 * load][ACCESS_UPDATE]);
		last[load] = hashes_each(&g_result.phases[4 * load + 3][ACCESS_UPDATE]);
		CU_ASSERT(last[load] < first[load]);
		CU_ASSERT(last[load] <= (load == 2 ? 1.06 * 13 : 13 / 2.0));
	}
	CU_ASSERT(first[1] > last[0] + 1);
	trace_free(&g_trace);
}

/* A miss, and then an update and a verify of the same leaf, on 1 GiB. */
static void
test_what_is_counted(void)
{
	static const uint32_t depths[BENCH_TREES] = { 12, 6, 4, 3, 3, 2, 2, 2, 0 };
	struct subject_options options = g_options;

	options.fill_all = false;
	g_trace = (struct trace){ .size = 1ULL << 30 };
	trace_add(&g_trace, ACCESS_VERIFY, 0, 1);
	trace_add(&g_trace, ACCESS_UPDATE, 0, 1);
	trace_add(&g_trace, ACCESS_VERIFY, 0, 1);
	trace_finish(&g_trace);

	for (enum bench_tree tree = 0; tree < BENCH_TREES; tree++) {
		const struct cost *update = &g_result.total[ACCESS_UPDATE];
		const struct cost *verify = &g_result.total[ACCESS_VERIFY];

		replay(&g_trace, &options, tree, &g_result);
		CU_ASSERT(update->accesses == 1 && verify->accesses == 2);
		CU_ASSERT(update->hashes == 1 + depths[tree] && update->misses == 0);
		CU_ASSERT(verify->misses >= 1 && verify->hashes >= verify->misses);
		CU_ASSERT(verify->hashes <= update->hashes);
		CU_ASSERT(g_result.access_depths[depths[tree]] == 3);
		CU_ASSERT(g_result.leaf_depths[depths[tree]] == 1);
	}
	trace_free(&g_trace);
}

/* The least sum of weight times depth, over every binary tree on a set of leaves. */
static uint64_t
least_cost(const uint64_t *weights, uint32_t set)
{
	uint64_t least = UINT64_MAX, sum = 0;
	uint32_t rest = set & (set - 1), leaf;

	if (rest == 0) {
		return 0;
	}
	for (uint32_t part = rest; part != 0; part = (part - 1) & rest) {
		uint64_t cost = least_cost(weights, part) + least_cost(weights, set & ~part);

		least = PAC_MIN(least, cost);
	}
	PAC_FOREACH_BIT(leaf, set) {
		sum += weights[leaf];
	}
	return least + sum;
}

static void
test_huffman_matches_brute_force(void)
{
	for (int round = 0; round < 300; round++) {
		uint32_t leaves = 1 + ut_random_below(MAX_WEIGHTS), filled = 0;
		struct subject_options options = { .fill_all = round % 2 };
		const struct cost *update = &g_result.total[ACCESS_UPDATE];
		uint64_t weights[MAX_WEIGHTS] = {};

		g_trace = (struct trace){ .size = leaves * TRACE_LEAF_BYTES };
		for (uint32_t leaf = 0; leaf < leaves; leaf++) {
			uint64_t reads = leaf == 0 ? 1 : ut_random_below(2) * ut_random_below(50);

			weights[leaf] = ut_random_below(1 << ut_random_below(7));
			for (uint64_t i = 0; i < weights[leaf] + reads; i++) {
				trace_add(&g_trace,
					  i < weights[leaf] ? ACCESS_UPDATE : ACCESS_VERIFY,
					  leaf * TRACE_LEAF_BYTES, 1);
			}
			filled |= (uint32_t)(options.fill_all || weights[leaf] + reads > 0) << leaf;
		}
		trace_finish(&g_trace);
		replay(&g_trace, &options, BENCH_HOPT, &g_result);
		CU_ASSERT(update->hashes ==
			  least_cost(weights, filled) + update->accesses + update->misses);
		trace_free(&g_trace);
	}
}

UT_SUITE(UT_TEST(test_what_is_counted), UT_TEST(test_huffman_matches_brute_force),
	 UT_TEST(test_zipf), UT_TEST(test_uniform), UT_TEST(test_the_dmt_adapts_again));
