/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The model's record of the writes since the last restart, for model.c and recovery.c. */

#ifndef SIM_HISTORY_H
#define SIM_HISTORY_H

#include "model.h"

#define TICK_NEVER UINT32_MAX

/* Write 0 stands for the state at the restart: it ended before any other began, and is sealed. */
struct write {
	uint32_t start;
	uint32_t end;
	bool succeeded;
	bool sealed;
	bool atomic;
	bool remote;
	/* While a restart is judged: this write must be among those that survived. */
	bool kept;
	uint64_t lba;
	uint64_t count;
	uint32_t stamp;
};

/* What one write put in one cell. */
struct version {
	uint32_t write;
	uint32_t stamp;
	/* When a read first returned it. */
	uint32_t seen;
	/*
	 * When a read first showed that it had been replaced, and by which write if that is clear.
	 */
	uint32_t gone;
	uint32_t replaced_by;
};

/* In the order in which their writes started. Write 0 has several if the cell was unreadable. */
struct cell {
	struct version *versions;
	uint32_t count;
	uint32_t capacity;
};

struct history {
	struct cell cells[MODEL_MAX_CELLS];
	struct write *writes;
	uint32_t write_capacity;

	/* The fields from here on hold no memory. */
	uint32_t write_count;
	uint32_t now;
	uint32_t sealed_before;
	bool may_lose;
	bool postponed;
	bool damaged;
	bool has_unread_cells;
	uint32_t seal_rounds;
	uint32_t round_start;
};

extern struct history g_history;

#define NO_WRITE UINT32_MAX

/* A write that starts after this tick replaces the version. That holds for a failed one too. */
static inline uint32_t
history_ordered(const struct version *version)
{
	return PAC_MIN(g_history.writes[version->write].end, version->seen);
}

void history_add(struct cell *cell, uint32_t write, uint32_t stamp);

/* Forget every write but write 0. The caller has rewritten the cells. */
void history_restart(void);

/* With a trace, list the cell's versions. */
void history_trace(const struct cell *cell);

#endif
