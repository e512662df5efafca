/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Finding the latest entry of a block: the newest pending one, a parked one, or its leaf's. */

#ifndef PAC_LOOKUP_H
#define PAC_LOOKUP_H

#include "engine/runtime/op.h"

/* How far ahead of a sequential read leaves are fetched: 6 MiB of data. */
#define PAC_PREFETCH_LEAVES 16

struct pac_lookup {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_flusher *flusher;
	struct pac_alarm *alarm;
	struct pac_bitmap *bitmaps;
	struct pac_tree *tree;
	struct pac_pending *pending;
	struct pac_reuse *reuse;
	struct pac_parking *parking;
	struct pac_applier *applier;

	/* Only the update thread uses these. A bit for each element of prefetches in use. */
	uint64_t prefetching PAC_OWN_LINE;
	struct pac_fetch prefetches[PAC_PREFETCH_LEAVES];
	uint64_t prefetched;
};

/*
 * On any thread: for each bit i of want, find the entry of block + i. Returns the bits left for the
 * update thread. On the update thread, these are the blocks whose leaf must be fetched.
 */
uint64_t pac_lookup(const struct pac_lookup *lookup, uint64_t block, uint64_t want,
		    struct pac_entry *entries);

/*
 * On any thread, after pac_lookup(): set op->pblocks to where the op's blocks probably are. Returns
 * the blocks that have such a place, or 0 if none of the missing ones has.
 */
uint64_t pac_lookup_hints(const struct pac_lookup *lookup, struct pac_op *op);

/* On any thread: whether a sequential read that has reached block will soon miss a leaf. */
bool pac_lookup_wants_prefetch(const struct pac_lookup *lookup, uint64_t block);

/* Answer a PAC_MSG_LOOKUP. */
void pac_lookup_serve(struct pac_lookup *lookup, struct pac_op *op);

/* The first leaf from this one up to limit that may have a published entry, else limit. */
uint64_t pac_lookup_next_leaf(const struct pac_lookup *lookup, uint64_t leaf, uint64_t limit);

/* As pac_volume_skip_blank(). */
uint64_t pac_lookup_skip_blank(const struct pac_lookup *lookup, uint64_t block);

/* With PAC_GATE_LOOKUPS paused: whether all lookups have ended, so that the tables may move. */
bool pac_lookups_have_ended(struct pac_lookup *lookup);

#endif
