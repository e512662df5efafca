/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A checkpoint puts the records up to a cut into the tree and the bitmaps, and writes the changed
 * pages to their spare slots. The next seal carries the checkpoint to the anchor, which frees the
 * journal up to the cut. A checkpoint needs no physical blocks, and needs journal space only to
 * carry parked entries. The update thread owns this.
 */

#ifndef PAC_CHECKPOINT_H
#define PAC_CHECKPOINT_H

#include "engine/journal/journal.h"
#include "engine/runtime/step.h"

/* From the end of PAC_CHECKPOINT_APPLY until the anchor has the checkpoint, no leaf changes. */
enum pac_checkpoint_state {
	PAC_CHECKPOINT_IDLE,
	PAC_CHECKPOINT_APPLY,
	PAC_CHECKPOINT_CARRY,
	PAC_CHECKPOINT_TREE,
	PAC_CHECKPOINT_BITMAPS,
	PAC_CHECKPOINT_CKPT_RECORD,
	PAC_CHECKPOINT_READY,
};

struct pac_checkpointer {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_disk *disk;
	struct pac_bitmap *bitmaps;
	struct pac_tree *tree;
	struct pac_journal *journal;
	struct pac_space *space;
	struct pac_parking *parking;
	struct pac_applier *applier;

	/* Called when the anchor has taken a checkpoint, before the tree changes again. */
	struct pac_hook on_stored;

	enum pac_checkpoint_state state;
	uint32_t paused;
	struct pac_checkpoint next;
	/* The latest record that somebody waits to see in a checkpoint. */
	uint64_t wanted;
	/* The number of a checkpoint that is to be made even if there is no record for it. */
	uint64_t ordered;
	/* If the only records after the anchored cut carry parked entries, the last one; else 0. */
	uint64_t settled;
	/* When the timer first saw a change since the last cut, or 0. */
	uint64_t changed_at;
	/* The journal's count of entries at the last cut. A withdrawn one touches no leaf. */
	uint64_t cut_entries;

	/* The leaves with an entry since the last cut, which recovery would have to rewrite. */
	struct pac_bitset touched;
	uint64_t touched_count;

	/* The anchor has taken a checkpoint since the open began. */
	bool has_checkpointed;
	uint64_t checkpoints;
};

/* Returns false without memory. */
bool pac_checkpoint_init(struct pac_checkpointer *checkpointer);
void pac_checkpoint_fini(struct pac_checkpointer *checkpointer);
bool pac_checkpoint_poll(struct pac_checkpointer *checkpointer);

/* Begin an open's checkpoint, which gives the journal a new epoch. */
void pac_checkpoint_begin_epoch(struct pac_checkpointer *checkpointer);

/* Ask for a checkpoint of the records up to seq. */
static inline void
pac_checkpoint_want(struct pac_checkpointer *checkpointer, uint64_t seq)
{
	checkpointer->wanted = PAC_MAX(checkpointer->wanted, seq);
}

/* Ask for a checkpoint of all that is published. Returns a ticket for pac_checkpoint_holds(). */
static inline uint64_t
pac_checkpoint_request(struct pac_checkpointer *checkpointer)
{
	return checkpointer->wanted = checkpointer->journal->published.position.seq;
}

/* Take over a set of leaves that suits a larger volume. */
static inline void
pac_checkpoint_grow(struct pac_checkpointer *checkpointer, struct pac_bitset *touched)
{
	pac_bitset_enlarge(&checkpointer->touched, touched);
}

/* Order a checkpoint that begins after this call, even if there is no new record. */
void pac_checkpoint_order(struct pac_checkpointer *checkpointer);

/* Whether the anchor has yet to take the checkpoint that pac_checkpoint_order() asked for. */
bool pac_checkpoint_is_ordered(const struct pac_checkpointer *checkpointer);

/* Whether the anchor's checkpoint, with what it has carried, holds the records up to seq. */
bool pac_checkpoint_holds(const struct pac_checkpointer *checkpointer, uint64_t seq);

/* Whether another checkpoint would store nothing new. */
bool pac_checkpoint_is_current(const struct pac_checkpointer *checkpointer);

void pac_checkpoint_acknowledged(struct pac_checkpointer *checkpointer);

/* Write a checkpoint's record to the header area. */
void pac_checkpoint_write_record(struct pac_checkpointer *checkpointer,
				 const struct pac_checkpoint *checkpoint);

/* For an unfinished clone: write the snapshot's checkpoint record as its origin would have. */
void pac_checkpoint_write_origin_record(struct pac_checkpointer *checkpointer,
					const struct pac_seal *snapshot, struct pac_hasher *hasher);

static inline void
pac_checkpoint_touch(struct pac_checkpointer *checkpointer, const struct pac_change *change)
{
	uint64_t last = (change->block + change->count - 1) / PAC_LEAF_ENTRIES;

	for (uint64_t leaf = change->block / PAC_LEAF_ENTRIES; leaf <= last; leaf++) {
		checkpointer->touched_count += pac_bitset_add(&checkpointer->touched, leaf);
	}
}

#endif
