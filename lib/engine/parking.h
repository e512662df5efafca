/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Entries whose leaf is bad. The update thread owns this; reactors only read the table.
 *
 * A write completes before its leaf is read. If the leaf then proves bad, the entry can go nowhere,
 * and giving the leaf's other blocks up is for the operator alone: the fault may pass. So the entry
 * is parked. Lookups find it here, and every checkpoint carries it over: it goes into the journal
 * again, behind the cut, and the checkpoint's seal covers that record. It leaves when its leaf
 * loads.
 */

#ifndef PAC_PARKING_H
#define PAC_PARKING_H

#include "engine/pending.h"
#include "engine/sector.h"
#include "engine/step.h"

#define PAC_PARKED_LEAVES 16

struct pac_volume;

struct pac_parking {
	/* It has one generation, which is older than both of the pending table's. */
	struct pac_pending table;
	uint32_t leaves;
	/* The page that has most recently kept an entry from its leaf. */
	struct pac_bad_sector cause;

	/* While a checkpoint carries: the next leaf, and how many records that has taken. */
	uint64_t carry_leaf;
	uint32_t carried;
};

/* How many leaves may be parked. Each takes one record to carry. */
static inline uint32_t
pac_parking_limit(const struct pac_layout *layout)
{
	return PAC_MIN(PAC_PARKED_LEAVES, layout->journal_blocks / 8);
}

/* The journal blocks that are kept for carrying: for a checkpoint, and for the open after a crash.
 */
static inline uint32_t
pac_parking_reserve(const struct pac_layout *layout)
{
	return 2 * pac_parking_limit(layout);
}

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

/* Move a leaf's entries here from one generation of the pending table. False if there is no room.
 */
bool pac_parking_take(struct pac_volume *vol, uint64_t leaf, int generation);

/* Begin to carry, once the drain has ended. Returns false if the journal has no room. */
bool pac_parking_carry_begin(struct pac_volume *vol);

/* It is done when the records that stand for the parked entries are written and published. */
enum pac_step pac_parking_carry_step(struct pac_volume *vol);

/* The place map knows only the entries in the tree. */
void pac_parking_withhold_places(struct pac_volume *vol);

#endif
