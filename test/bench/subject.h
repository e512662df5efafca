/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A tree under measurement. An update hashes the leaf and each node above it. A verify costs
 * nothing if the leaf is cached. Either also pays for the pages that it loads, and for a splay.
 */

#ifndef PAC_BENCH_SUBJECT_H
#define PAC_BENCH_SUBJECT_H

#include "engine/pac.h"
#include "trace.h"

struct subject_options {
	uint32_t cache_mib;
	double splay_probability;
	uint64_t seed;
	/* Every leaf is written before the replay, not only those of the trace. */
	bool fill_all;
};

struct subject {
	void (*access)(struct subject *subject, const struct access *access);
	/* How many nodes are above trace.leaves[slot]. It may load pages. */
	uint32_t (*depth)(struct subject *subject, uint32_t slot);
	void (*free)(struct subject *subject);
	/* Its counters. */
	const uint64_t *hashes;
	const uint64_t *misses;
	const uint64_t *splays;
};

/* One of the engine's trees, filled, and with an empty cache. */
struct subject *subject_engine(const struct trace *trace, const struct subject_options *options,
			       enum pac_tree_type tree, uint32_t arity);

/*
 * H-OPT: the fixed binary tree whose updates hash least on the counted part of this trace. It
 * keeps no order, and its cache has no limit: a leaf misses once, and a node never.
 */
struct subject *subject_huffman(const struct trace *trace, const struct subject_options *options);

#endif
