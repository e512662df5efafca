/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "replay.h"

#include "host.h"

const char *const bench_tree_names[BENCH_TREES] = {
	"balanced-2",  "balanced-4",   "balanced-8", "balanced-16", "balanced-32",
	"balanced-64", "balanced-128", "dmt",	     "h-opt",
};

static struct subject *
subject_create(const struct trace *trace, const struct subject_options *options,
	       enum bench_tree tree)
{
	switch (tree) {
	case BENCH_HOPT:
		return subject_huffman(trace, options);
	case BENCH_DMT:
		return subject_engine(trace, options, PAC_TREE_DMT, 2);
	default:
		return subject_engine(trace, options, PAC_TREE_BALANCED, 2u << tree);
	}
}

static struct cost
access_measure(struct subject *subject, const struct access *access)
{

	uint64_t hashes = *subject->hashes, misses = *subject->misses, splays = *subject->splays;
	uint64_t start = host_now_ns();

	subject->access(subject, access);
	return (struct cost){
		.ns = host_now_ns() - start,
		.accesses = 1,
		.hashes = *subject->hashes - hashes,
		.misses = *subject->misses - misses,
		.splays = *subject->splays - splays,
	};
}

static void
cost_add(struct cost *sum, const struct cost *cost)
{
	sum->accesses += cost->accesses;
	sum->hashes += cost->hashes;
	sum->misses += cost->misses;
	sum->splays += cost->splays;
	sum->ns += cost->ns;
}

static void
depth_count(uint64_t histogram[REPLAY_DEPTHS], struct subject *subject, uint32_t slot)
{
	uint32_t depth = subject->depth(subject, slot);

	assert(depth < REPLAY_DEPTHS);
	histogram[depth]++;
}

void
replay(const struct trace *trace, const struct subject_options *options, enum bench_tree tree,
       struct result *result)
{
	struct subject *subject = subject_create(trace, options, tree);
	uint32_t phase = 0;

	*result = (struct result){};
	for (size_t i = 0; i < trace->count; i++) {
		const struct access *access = &trace->accesses[i];
		struct cost cost = access_measure(subject, access);

		if (i < trace->first_counted) {
			continue;
		}
		while (phase + 1 < trace->phase_count && trace->phases[phase + 1].first <= i) {
			phase++;
		}
		cost_add(&result->total[access->type], &cost);
		cost_add(&result->phases[phase][access->type], &cost);
		depth_count(result->access_depths, subject, access->slot);
	}
	for (size_t slot = 0; slot < trace->leaf_count; slot++) {
		depth_count(result->leaf_depths, subject, slot);
	}
	subject->free(subject);
}
