/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* One trace through one tree, and what it cost. */

#ifndef PAC_BENCH_REPLAY_H
#define PAC_BENCH_REPLAY_H

#include "subject.h"

/* A DMT stays within 64. Huffman's weights grow as Fibonacci's numbers, so it stays within this. */
#define REPLAY_DEPTHS 192

enum bench_tree {
	BENCH_BINARY, /* and the balanced trees of each greater arity, in order */
	BENCH_DMT = 7,
	BENCH_HOPT,
	BENCH_TREES,
};

extern const char *const bench_tree_names[BENCH_TREES];

struct cost {
	uint64_t accesses;
	uint64_t hashes;
	uint64_t misses;
	uint64_t splays;
	uint64_t ns;
};

struct result {
	struct cost total[ACCESS_TYPES];
	struct cost phases[TRACE_MAX_PHASES][ACCESS_TYPES];
	/* The counted accesses, by their leaf's depth just afterwards. */
	uint64_t access_depths[REPLAY_DEPTHS];
	/* The trace's leaves, by their depth at the end. */
	uint64_t leaf_depths[REPLAY_DEPTHS];
};

void replay(const struct trace *trace, const struct subject_options *options, enum bench_tree tree,
	    struct result *result);

#endif
