/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A scrub: the audit, a sweep that verifies the data, and perhaps a compaction. */

#ifndef PAC_SCRUB_H
#define PAC_SCRUB_H

#include "engine/audit.h"
#include "engine/task.h"

enum pac_compaction_state {
	PAC_COMPACTION_CHOOSE,
	PAC_COMPACTION_FENCE,
	PAC_COMPACTION_EVACUATE,
	PAC_COMPACTION_SETTLE,
	PAC_COMPACTION_FILL,
};

struct pac_compaction {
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
};

enum pac_scrub_state {
	PAC_SCRUB_IDLE,
	PAC_SCRUB_HALT, /* the I/O of a scrub that was stopped ends; another may be waiting */
	PAC_SCRUB_ANCHOR,
	PAC_SCRUB_AUDIT,
	PAC_SCRUB_DATA,
	PAC_SCRUB_COMPACT,
	PAC_SCRUB_SETTLE,
};

struct pac_scrub {
	enum pac_scrub_state state;
	struct pac_task task;
	/* The anchor's count when its check began. */
	uint64_t restorations;
	struct pac_audit audit;
	struct pac_compaction compaction;
	/* The last record that the final checkpoint has to hold. */
	uint64_t target;
};

bool pac_scrub_poll(struct pac_volume *vol);

/* Loading a page has found damage that costs nothing. A scrub that is running counts it. */
void pac_scrub_note_repair(struct pac_volume *vol);

/* compact.c */

/* The stored blocks of a chunk whose stored neighbours do not all have neighbouring places. */
uint64_t pac_compact_scattered(const struct pac_entry *entries, uint64_t stored);

/* Whether the volume can be compacted. Returns 0 or the code in err. */
int pac_compact_check(const struct pac_volume *vol, struct pac_error *err);

/* It starts with the state and the window at zero. The caller lifts the fence afterwards. */
enum pac_step pac_compact_step(struct pac_volume *vol);

#endif
