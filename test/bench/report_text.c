/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "report.h"

#include <inttypes.h>
#include <stdio.h>

#define HISTOGRAM_COLUMNS 8

static void
mean_print(int width, int precision, uint64_t sum, uint64_t count)
{
	if (count == 0) {
		printf(" %*s", width, "-");
	} else {
		printf(" %*.*f", width, precision, (double)sum / count);
	}
}

static void
costs_print(const struct report *report)
{
	uint32_t tree;

	printf("\n%-12s %18s %18s\n", "", "per update", "per verify");
	printf("%-12s %8s %9s %8s %9s %13s %8s\n", "tree", "hashes", "ns", "hashes", "ns",
	       "cache misses", "splays");
	PAC_FOREACH_BIT(tree, report->trees) {
		const struct cost *costs = report->results[tree].total;

		printf("%-12s", bench_tree_names[tree]);
		for (int type = 0; type < ACCESS_TYPES; type++) {
			mean_print(8, 2, costs[type].hashes, costs[type].accesses);
			mean_print(9, 0, costs[type].ns, costs[type].accesses);
		}
		printf(" %13" PRIu64 " %8" PRIu64 "\n",
		       costs[ACCESS_UPDATE].misses + costs[ACCESS_VERIFY].misses,
		       costs[ACCESS_UPDATE].splays + costs[ACCESS_VERIFY].splays);
	}
}

static void
ratio_print(const struct report *report, enum bench_tree other)
{
	const struct cost *dmt = &report->results[BENCH_DMT].total[ACCESS_UPDATE];
	const struct cost *base = &report->results[other].total[ACCESS_UPDATE];

	if (dmt->accesses > 0 && base->accesses > 0) {
		printf("dmt / %s, per update: %.3f in hashes, %.3f in time\n",
		       bench_tree_names[other], (double)dmt->hashes / base->hashes,
		       (double)dmt->ns / base->ns);
	}
}

static void
phases_print(const struct report *report)
{
	uint32_t tree;

	printf("\n%-17s", "hashes per update");
	PAC_FOREACH_BIT(tree, report->trees) {
		printf(" %12s", bench_tree_names[tree]);
	}
	for (uint32_t phase = 0; phase < report->trace->phase_count; phase++) {
		printf("\n%-17s", report->trace->phases[phase].name);
		PAC_FOREACH_BIT(tree, report->trees) {
			const struct cost *cost =
				&report->results[tree].phases[phase][ACCESS_UPDATE];

			mean_print(12, 2, cost->hashes, cost->accesses);
		}
	}
	putchar('\n');
}

static void
histogram_print(const char *name, const uint64_t histogram[REPLAY_DEPTHS])
{
	uint32_t printed = 0;

	for (uint32_t depth = 0; depth < REPLAY_DEPTHS; depth++) {
		if (histogram[depth] == 0) {
			continue;
		}
		if (printed++ % HISTOGRAM_COLUMNS == 0) {
			printf("\n%-12s", printed == 1 ? name : "");
		}
		printf(" %u:%" PRIu64, depth, histogram[depth]);
	}
}

static void
depths_print(const struct report *report)
{
	uint32_t tree;

	printf("\ndepth:accesses");
	PAC_FOREACH_BIT(tree, report->trees) {
		histogram_print(bench_tree_names[tree], report->results[tree].access_depths);
	}
	printf("\n\ndepth:leaves of the trace, at the end");
	PAC_FOREACH_BIT(tree, report->trees) {
		histogram_print(bench_tree_names[tree], report->results[tree].leaf_depths);
	}
	printf("\n\n");
}

void
report_text(const struct report *report)
{
	const struct subject_options *options = report->options;
	const struct trace *trace = report->trace;

	printf("== %s on %" PRIu64 " MiB: %" PRIu64 " I/Os after %" PRIu64 " of warm-up\n",
	       report->source, trace->size >> 20, trace->ios - trace->warmup_ios,
	       trace->warmup_ios);
	printf("%zu of %" PRIu64
	       " leaves accessed, %s filled; cache %u MiB; splay probability %g\n",
	       trace->leaf_count, trace_volume_leaves(trace), options->fill_all ? "all" : "those",
	       options->cache_mib, options->splay_probability);
	costs_print(report);
	ratio_print(report, BENCH_BINARY);
	ratio_print(report, BENCH_HOPT);
	if (trace->phase_count > 0) {
		phases_print(report);
	}
	depths_print(report);
}
