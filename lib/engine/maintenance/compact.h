/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Compaction moves the neighbouring logical blocks in each chunk into neighbouring physical blocks.
 *
 * A full, aged volume has no free runs to move them to, so compaction works in rounds, each on the
 * next window of the data area. A round isolates the window, moves the scattered blocks out, waits
 * for a checkpoint to free their physical blocks, and fills the gaps with chunks in order. Blocks
 * that are not scattered never move, and the others move twice on average.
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
	/* In blocks from the start of the data area. */
	uint64_t window;
	uint64_t window_end;
	/* For each length of run, where in the window the search for a gap continues. */
	uint64_t gaps[PAC_CHUNK_BLOCKS + 1];
	/* The fill has halted only because such a search takes more than a slice. */
	bool searching;
	/* The ticket for the checkpoint that frees the evacuated physical blocks. */
	uint64_t target;
};

/* A scrub resets the compaction before it verifies the data, and then notes each chunk. */
void pac_compact_reset(struct pac_compaction *compaction);
void pac_compact_note(struct pac_compaction *compaction, uint64_t block,
		      const struct pac_entry *entries, uint64_t stored);

/* Whether the volume can be compacted. Returns 0 or the code in err. */
int pac_compact_check(const struct pac_compaction *compaction, struct pac_error *err);

/* Once this is done, the caller ends the isolation of the last window. */
enum pac_step pac_compact_step(struct pac_compaction *compaction);

#endif
