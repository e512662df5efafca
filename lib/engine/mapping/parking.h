/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Entries whose leaf is bad. The update thread owns this; reactors only read the table.
 *
 * A write completes before its leaf is read. If the leaf then proves bad, the entry cannot be
 * applied. Only the operator may give up the leaf's other blocks, since the fault may pass. So the
 * entry is parked here, where lookups find it, until its leaf loads. Every checkpoint carries the
 * entry over: it is journaled again after the cut, and the checkpoint's seal covers that record.
 */

#ifndef PAC_PARKING_H
#define PAC_PARKING_H

#include "engine/journal/pending.h"
#include "engine/runtime/step.h"

struct pac_parking {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_journal *journal;
	struct pac_pending *pending;
	struct pac_space *space;

	/* Only batch 0 is used. Its entries are older than any in the pending table. */
	struct pac_pending table;
	uint32_t leaves;

	/* While a checkpoint carries entries: the next leaf, and the records appended so far. */
	uint64_t carry_leaf;
	uint32_t carried;
};

/* The first parked leaf from this one on, or PAC_BITSET_END. */
static inline uint64_t
pac_parking_next(const struct pac_parking *parking, uint64_t leaf)
{
	return parking->leaves > 0 ? pac_bitset_next(&parking->table.leaves[0], leaf) :
				     PAC_BITSET_END;
}

static inline bool
pac_parking_has(const struct pac_parking *parking, uint64_t leaf)
{
	return pac_parking_next(parking, leaf) == leaf;
}

/* Park a leaf's entries from one batch of the pending table. Returns false without room. */
bool pac_parking_take(struct pac_parking *parking, uint64_t leaf, int batch);

/* Remove the parked nodes of one leaf, once the leaf holds their entries. */
static inline void
pac_parking_release(struct pac_parking *parking, struct pac_pending_node **nodes, uint32_t count)
{
	pac_pending_retire(&parking->table, nodes, count);
	parking->leaves--;
}

/* Take over a set of leaves that suits a larger volume. */
static inline void
pac_parking_grow(struct pac_parking *parking, struct pac_bitset *leaves)
{
	pac_bitset_enlarge(&parking->table.leaves[0], leaves);
}

/* Begin to carry, once the old batch is applied. Returns false if the journal has no room. */
bool pac_parking_carry_begin(struct pac_parking *parking);

/* Carry one leaf. Done once all the carrying records are written and published. */
enum pac_step pac_parking_carry_step(struct pac_parking *parking);

/* Keep the parked entries' physical blocks from being allocated: the bitmap does not list them. */
void pac_parking_withhold_pblocks(struct pac_parking *parking);

#endif
