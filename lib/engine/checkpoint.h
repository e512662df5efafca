/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A checkpoint puts the records up to a cut into the tree and the maps, and writes those to
 * their spare slots. The next seal then carries it to the anchor, which frees the journal up to
 * the cut. It needs no places, and journal space only to carry parked entries. The update thread
 * owns this.
 */

#ifndef PAC_CHECKPOINT_H
#define PAC_CHECKPOINT_H

#include "engine/record.h"
#include "util/bitset.h"

struct pac_volume;

/* After the drain, and until the anchor has the checkpoint, no leaf changes. */
enum pac_checkpoint_state {
	PAC_CHECKPOINT_IDLE,
	PAC_CHECKPOINT_DRAIN,
	PAC_CHECKPOINT_CARRY,
	PAC_CHECKPOINT_TREE,
	PAC_CHECKPOINT_MAPS,
	PAC_CHECKPOINT_MARKER,
	PAC_CHECKPOINT_READY,
};

struct pac_checkpointer {
	enum pac_checkpoint_state state;
	struct pac_checkpoint next;
	/* The latest record that somebody waits to see in a checkpoint. */
	uint64_t wanted;
	/* The number of a checkpoint that is to be made even if there is no record for it. */
	uint64_t ordered;
	/* If only carried records follow the anchor's cut, the last of them; else 0. */
	uint64_t settled;
	/* When the timer first saw a change since the last cut, or 0. */
	uint64_t changed_at;

	/* The leaves with an entry since the last cut, which recovery would have to rewrite. */
	struct pac_bitset touched;
	uint64_t touched_count;
};

/* Take the cut at the last published record. */
void pac_checkpoint_begin(struct pac_volume *vol);

/* Ask for a checkpoint that begins from now on. */
void pac_checkpoint_order(struct pac_volume *vol);

/* Whether the anchor has yet to take one that was asked for so. */
bool pac_checkpoint_is_ordered(const struct pac_volume *vol);

/* Whether the anchor's checkpoint, with what it has carried, holds the records up to seq. */
bool pac_checkpoint_holds(const struct pac_volume *vol, uint64_t seq);

/* Whether another checkpoint would store nothing new. */
bool pac_checkpoint_is_current(const struct pac_volume *vol);

bool pac_checkpoint_poll(struct pac_volume *vol);
void pac_checkpoint_acknowledged(struct pac_volume *vol);

/* Why a checkpoint cannot be had now, or NULL. */
const struct pac_error *pac_checkpoint_obstacle(const struct pac_volume *vol);

/* Write a checkpoint's marker. */
void pac_checkpoint_mark(struct pac_volume *vol, const struct pac_checkpoint *checkpoint);

static inline void
pac_checkpoint_touch(struct pac_checkpointer *checkpointer, const struct pac_change *change)
{
	uint64_t last = (change->block + change->count - 1) / PAC_LEAF_ENTRIES;

	for (uint64_t leaf = change->block / PAC_LEAF_ENTRIES; leaf <= last; leaf++) {
		checkpointer->touched_count += pac_bitset_add(&checkpointer->touched, leaf);
	}
}

#endif
