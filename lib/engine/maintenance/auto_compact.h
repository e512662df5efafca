/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Compaction in idle time. The update thread owns this.
 *
 * Channels report the chunks in which a large read or write was scattered, and these are marked.
 * While clients are quiet, the marked chunks are rewritten into free runs. When the runs give out,
 * the compactor clears a window of the data area: it isolates the window, moves the loose blocks in
 * it to holes elsewhere, and waits for a checkpoint to free their places. Some runs are left over,
 * for large writes.
 *
 * Two limits bound the extra writes. Each marked block earns moves_per_block moves. And the credit
 * for all moves starts at that many times the volume's size, and is refilled only by clients'
 * writes.
 */

#ifndef PAC_AUTO_COMPACT_H
#define PAC_AUTO_COMPACT_H

#include "engine/maintenance/task.h"
#include "engine/runtime/dispatch.h"
#include "util/bitset.h"

enum pac_auto_compact_state {
	PAC_AUTO_COMPACT_REST,
	PAC_AUTO_COMPACT_CHOOSE,
	PAC_AUTO_COMPACT_FILL,
	PAC_AUTO_COMPACT_EVACUATE,
	PAC_AUTO_COMPACT_SETTLE,
};

struct pac_auto_compactor {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_space *space;
	struct pac_ceiling *ceiling;
	struct pac_allocator *allocator;
	struct pac_admission *admission;
	struct pac_checkpointer *checkpointer;
	struct pac_scrub *scrub;
	struct pac_reencryption *reencryption;
	struct pac_task task;

	enum pac_auto_compact_state state;
	/* The marked chunks, and how many the set has room for: 0 while it has no memory. */
	struct pac_bitset marks;
	uint64_t chunks;
	uint64_t marked;
	/* How many blocks were marked since the set was made, and the moves that they have left. */
	uint64_t demand;
	uint64_t allowance;

	/* The moves that clients' writes have not made up for, and the written blocks counted. */
	uint64_t debt;
	uint64_t written;
	/* Blocks moved by sweeps that have ended. */
	uint64_t moved;

	/* The last sample of clients' activity, and whether they were quiet before it too. */
	uint64_t sampled_at;
	uint64_t activity;
	bool quiet;

	/* A loose block of a marked chunk, as an index in the data area; or PAC_NEVER. */
	uint64_t lead;
	uint64_t window;
	uint64_t window_size;
	bool isolated;
	/* Where the evacuation goes on. */
	uint64_t cursor;
	/* The ticket for the checkpoint that frees the places of the moved blocks. */
	uint64_t target;
};

void pac_auto_compact_fini(struct pac_auto_compactor *compactor);

/* Take a PAC_MSG_SCATTERED. */
void pac_auto_compact_receive(struct pac_auto_compactor *compactor, struct pac_scatter_list *list);

/* Poll this before a scrub and a re-encryption, which need the window to themselves. */
bool pac_auto_compact_poll(struct pac_auto_compactor *compactor);

#endif
