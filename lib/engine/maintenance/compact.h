/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Compaction gives the stored neighbours in each chunk neighbouring places.
 *
 * An aged volume that is full has no free runs to move them to, so it works in rounds, each on the
 * next window of places. It fences the window off, moves the scattered blocks out of it, waits
 * until a checkpoint has freed their places, and fills the gaps with chunks in order. Blocks that
 * are not scattered never move, and the others move twice on average.
 */

#ifndef PAC_COMPACT_H
#define PAC_COMPACT_H

#include "engine/maintenance/task.h"

enum pac_compaction_state {
	PAC_COMPACTION_CHOOSE,
	PAC_COMPACTION_ISOLATE,
	PAC_COMPACTION_EVACUATE,
	PAC_COMPACTION_SETTLE,
	PAC_COMPACTION_FILL,
};

struct pac_compaction {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_space *space;
	struct pac_allocator *allocator;
	struct pac_checkpointer *checkpointer;
	struct pac_task *task;

	enum pac_compaction_state state;
	/* No chunk before this one is scattered. */
	uint64_t cursor;
	/* Counted from the first place. */
	uint64_t window;
	uint64_t window_end;
	/* For each length, where in the window the search for a gap goes on. */
	uint64_t gaps[PAC_CHUNK_BLOCKS + 1];
	/* The fill has halted only because such a search takes more than a slice. */
	bool searching;
	/* The ticket for the checkpoint that frees the evacuated places. */
	uint64_t target;
};

/* A scrub begins to verify the data, and shows each chunk to the second function. */
void pac_compact_reset(struct pac_compaction *compaction);
void pac_compact_note(struct pac_compaction *compaction, uint64_t block,
		      const struct pac_entry *entries, uint64_t stored);

/* Whether the volume can be compacted. Returns 0 or the code in err. */
int pac_compact_check(const struct pac_compaction *compaction, struct pac_error *err);

/* The caller lifts the fence afterwards. */
enum pac_step pac_compact_step(struct pac_compaction *compaction);

#endif
