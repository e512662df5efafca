/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/mapping/parking.h"

#include "engine/alloc/space.h"
#include "engine/journal/journal.h"
#include "engine/runtime/runtime.h"

/* A leaf is carried in pieces of this size, so that no run is too long for one change. */
#define PIECE_BLOCKS 32

/* The entry in the bad leaf keeps its physical block, so each parked entry takes a spare one. */
static bool
has_room(const struct pac_parking *parking, uint64_t leaf, struct pac_pending_node **nodes,
	 uint32_t count)
{
	const struct pac_layout *layout = &parking->sb->layout;
	uint64_t entries = pac_pending_count(&parking->table), unknown;
	struct pac_entry scratch[PAC_NODE_BLOCKS];

	for (uint32_t n = 0; n < count; n++) {
		entries += __builtin_popcountll(pac_pending_read(
			&parking->table, nodes[n]->block, nodes[n]->mask, scratch, &unknown));
	}
	return 2 * entries + PAC_CHANGE_BLOCKS <= layout->pblocks - layout->blocks &&
	       (pac_parking_has(parking, leaf) || parking->leaves < pac_parking_limit(layout));
}

static void
node_park(struct pac_parking *parking, const struct pac_pending_node *node)
{
	struct pac_overridden old;
	uint32_t i;

	PAC_FOREACH_BIT(i, node->mask) {
		pac_pending_put(&parking->table, node->block + i, 1, &node->entries[i], node->seq,
				node->seq, &old);
		if (old.count > 0) {
			pac_note_sectors_harmless(parking->rt, PAC_DEV_DATA, old.pblocks[0], 1);
			pac_space_replace(parking->space, old.pblocks[0], node->seq,
					  node->entries[i].pblock == 0 &&
						  parking->rt->opts.discard_passdown);
		}
	}
}

bool
pac_parking_take(struct pac_parking *parking, uint64_t leaf, int batch)
{
	struct pac_pending_node *nodes[PAC_LEAF_NODES];
	uint32_t count = pac_pending_find(parking->pending, batch, leaf, nodes);

	if (!has_room(parking, leaf, nodes, count)) {
		return false;
	}
	parking->leaves += !pac_parking_has(parking, leaf);
	/* A lookup that misses an entry in the pending table finds it here next. */
	for (uint32_t n = 0; n < count; n++) {
		node_park(parking, nodes[n]);
	}
	pac_pending_retire(parking->pending, nodes, count);
	return true;
}

bool
pac_parking_carry_begin(struct pac_parking *parking)
{
	uint64_t used =
		pac_journal_last(parking->journal) - parking->sb->anchored.checkpoint.cut.seq;

	parking->carry_leaf = parking->carried = 0;
	return used + parking->leaves <= parking->sb->layout.journal_blocks;
}

/* Blocks that changed since the cut are left out: each has a newer record after the cut. */
static void
piece_append(const struct pac_parking *parking, struct pac_record *record, uint64_t block)
{
	struct pac_entry entries[PIECE_BLOCKS], newer[PIECE_BLOCKS];
	uint64_t all = pac_mask(0, PIECE_BLOCKS), zeroes = 0, unknown, mask;
	uint32_t i;

	mask = all & ~pac_pending_read(&parking->table, block, all, entries, &unknown);
	mask = PAC_MUTATE("carry-spares-published",
			  pac_pending_read(parking->pending, block, mask, newer, &unknown), mask) &
	       ~PAC_MUTATE("carry-spares-staged",
			   pac_journal_staged_blocks(parking->journal, block, PIECE_BLOCKS), 0);
	PAC_FOREACH_BIT(i, mask) {
		zeroes |= (uint64_t)(entries[i].pblock == 0) << i;
	}
	while (mask != 0) {
		uint32_t first = __builtin_ctzll(mask);
		bool zero = zeroes >> first & 1;
		uint64_t run = pac_first_run(mask & (zero ? zeroes : ~zeroes));

		pac_record_append(record, block + first, __builtin_popcountll(run),
				  zero ? NULL : &entries[first]);
		mask &= ~run;
	}
}

enum pac_step
pac_parking_carry_step(struct pac_parking *parking)
{
	uint64_t leaf = pac_parking_next(parking, parking->carry_leaf);
	const struct pac_journal *journal = parking->journal;
	struct pac_record record;

	if (leaf == PAC_BITSET_END) {
		return PAC_MIN(journal->written, journal->published.position.seq) >=
				       PAC_MUTATE("carry-is-sealed", journal->carried, 0) ?
			       PAC_STEP_DONE :
			       PAC_STEP_WAIT;
	}
	/* A newer change stands in for a parked entry, so it must be past withdrawal. */
	if (PAC_MUTATE("carry-after-confirmation", journal->unconfirmed > 0, false)) {
		return PAC_STEP_WAIT;
	}
	record.length = 0;
	for (uint32_t offset = 0; offset < PAC_LEAF_ENTRIES; offset += PIECE_BLOCKS) {
		PAC_OMIT("parked-are-carried",
			 piece_append(parking, &record, leaf * PAC_LEAF_ENTRIES + offset));
	}
	if (!pac_journal_carry(parking->journal, &record)) {
		return PAC_STEP_WAIT;
	}
	parking->carry_leaf = leaf + 1;
	parking->carried++;
	return PAC_STEP_AGAIN;
}

void
pac_parking_withhold_pblocks(struct pac_parking *parking)
{
	struct pac_pending_node *nodes[PAC_LEAF_NODES];
	uint32_t i;

	for (uint64_t leaf = 0; (leaf = pac_parking_next(parking, leaf)) != PAC_BITSET_END;
	     leaf++) {
		for (uint32_t n = pac_pending_find(&parking->table, 0, leaf, nodes); n-- > 0;) {
			PAC_FOREACH_BIT(i, nodes[n]->mask) {
				if (nodes[n]->entries[i].pblock != 0) {
					pac_space_withhold(parking->space,
							   nodes[n]->entries[i].pblock);
				}
			}
		}
	}
}
