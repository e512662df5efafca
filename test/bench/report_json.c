/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* One object on one line. Costs are totals, beside the number of accesses that they are of. */

#include "report.h"

#include <inttypes.h>
#include <stdio.h>

static void
costs_print(const struct cost costs[ACCESS_TYPES])
{
	static const char *const names[ACCESS_TYPES] = { "update", "verify" };

	for (int type = 0; type < ACCESS_TYPES; type++) {
		const struct cost *cost = &costs[type];

		printf(", \"%s\": {\"accesses\": %" PRIu64 ", \"hashes\": %" PRIu64
		       ", \"ns\": %" PRIu64 ", \"cache_misses\": %" PRIu64 ", \"splays\": %" PRIu64
		       "}",
		       names[type], cost->accesses, cost->hashes, cost->ns, cost->misses,
		       cost->splays);
	}
}

static void
histogram_print(const char *name, const uint64_t histogram[REPLAY_DEPTHS])
{
	const char *comma = "";

	printf(", \"%s\": {", name);
	for (uint32_t depth = 0; depth < REPLAY_DEPTHS; depth++) {
		if (histogram[depth] != 0) {
			printf("%s\"%u\": %" PRIu64, comma, depth, histogram[depth]);
			comma = ", ";
		}
	}
	putchar('}');
}

static void
result_print(const struct trace *trace, const char *name, const struct result *result)
{
	printf("{\"tree\": \"%s\"", name);
	costs_print(result->total);
	histogram_print("access_depths", result->access_depths);
	histogram_print("leaf_depths", result->leaf_depths);
	printf(", \"phases\": [");
	for (uint32_t phase = 0; phase < trace->phase_count; phase++) {
		printf("%s{\"phase\": \"%s\"", phase > 0 ? ", " : "", trace->phases[phase].name);
		costs_print(result->phases[phase]);
		putchar('}');
	}
	printf("]}");
}

void
report_json(const struct report *report)
{
	const struct subject_options *options = report->options;
	const struct trace *trace = report->trace;
	const char *comma = "";
	uint32_t tree;

	printf("{\"source\": \"%s\", \"size_mib\": %" PRIu64 ", \"ios\": %" PRIu64
	       ", \"warmup_ios\": %" PRIu64,
	       report->source, trace->size >> 20, trace->ios - trace->warmup_ios,
	       trace->warmup_ios);
	printf(", \"leaves\": %" PRIu64 ", \"leaves_accessed\": %zu, \"fill\": \"%s\"",
	       trace_volume_leaves(trace), trace->leaf_count, options->fill_all ? "all" : "trace");
	printf(", \"cache_mib\": %u, \"splay_probability\": %g, \"seed\": %" PRIu64
	       ", \"trees\": [",
	       options->cache_mib, options->splay_probability, options->seed);
	PAC_FOREACH_BIT(tree, report->trees) {
		printf("%s", comma);
		result_print(trace, bench_tree_names[tree], &report->results[tree]);
		comma = ", ";
	}
	printf("]}\n");
}
