/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * P2 and P3: is what a restart holds the sealed state plus a prefix of the later writes?
 *
 * The check finds the writes that must have survived: the sealed ones, those whose bytes were
 * found, and those that completed before any of these started. No cell may then hold a version
 * that one of them replaced. The set only grows by necessity, so a failure is never a false one.
 */

#include "config.h"
#include "history.h"

/* The writes that completed before this tick have survived. */
static uint32_t g_horizon;
static bool g_grew;

static void
raise_horizon(uint32_t tick)
{
	g_grew |= tick > g_horizon;
	g_horizon = PAC_MAX(g_horizon, tick);
}

static void
keep(struct write *write)
{
	g_grew |= !write->kept;
	write->kept = true;
	raise_horizon(write->start);
}

static void
keep_completed(void)
{
	for (uint32_t i = g_history.write_count; i-- > 0;) {
		struct write *write = &g_history.writes[i];

		if (write->sealed || (write->succeeded && write->end < g_horizon)) {
			keep(write);
		}
	}
}

/* The start of the cell's last write that is known to have survived. */
static uint32_t
cell_floor(const struct cell *cell)
{
	for (uint32_t i = cell->count; i-- > 0;) {
		const struct write *write = &g_history.writes[cell->versions[i].write];

		if (write->kept) {
			return write->start;
		}
	}
	return 0;
}

static bool
may_be_last(const struct version *version, uint32_t floor)
{
	return history_ordered(version) >= floor &&
	       (version->replaced_by == NO_WRITE || !g_history.writes[version->replaced_by].kept);
}

/* Find the writes that can have left the stamp in the cell, and draw what follows from that. */
static void
explain(const struct cell *cell, uint32_t stamp, const char *check, uint64_t lba)
{
	uint32_t floor = cell_floor(cell), sources = 0;
	struct write *earliest = NULL;

	for (uint32_t i = cell->count; i-- > 0;) {
		if (cell->versions[i].stamp == stamp && may_be_last(&cell->versions[i], floor)) {
			earliest = &g_history.writes[cell->versions[i].write];
			sources++;
		}
	}
	if (earliest == NULL) {
		history_trace(cell);
		sim_fail(check, "after a restart, block %" PRIu64 " has stamp %u", lba, stamp);
	}
	/* A large write may survive in part, and of several writes of zeroes any one will do. */
	if (sources == 1 && earliest->atomic) {
		keep(earliest);
	} else {
		raise_horizon(earliest->start);
	}
}

typedef void (*cell_check_fn)(const struct cell *cell, uint32_t stamp, const char *check,
			      uint64_t lba);

static void
check_cells(const uint32_t *found, cell_check_fn fn, const char *check)
{
	for (uint32_t w = 0; w < g_config.window_count; w++) {
		const struct sim_window *window = &g_config.windows[w];

		for (uint32_t i = 0; i < window->count; i++) {
			const struct cell *cell = &g_history.cells[window->before + i];
			uint32_t stamp = found[window->before + i];

			/*
			 * A block that a repair left unreadable and stale may come back as
			 * anything.
			 */
			if (stamp != MODEL_UNREAD && cell->versions[0].stamp != MODEL_UNREAD &&
			    (cell->count > 1 || cell->versions[0].stamp != stamp)) {
				fn(cell, stamp, check, window->first + i);
			}
		}
	}
}

static void
check_known(const struct cell *cell, uint32_t stamp, const char *check, uint64_t lba)
{
	for (uint32_t i = 0; i < cell->count; i++) {
		if (cell->versions[i].stamp == stamp) {
			return;
		}
	}
	history_trace(cell);
	sim_fail(check, "block %" PRIu64 " has stamp %u, which an earlier restart did not have",
		 lba, stamp);
}

static void
check_not_replaced(const struct cell *cell, uint32_t stamp, const char *check, uint64_t lba)
{
	uint32_t floor = cell_floor(cell);

	for (uint32_t i = 0; i < cell->count; i++) {
		if (cell->versions[i].stamp == stamp && may_be_last(&cell->versions[i], floor)) {
			return;
		}
	}
	history_trace(cell);
	sim_fail(check, "after a restart, block %" PRIu64 " is back at stamp %u", lba, stamp);
}

/* Where two small writes overlap, the same one wins throughout. */
static void
check_overlap(const struct write *a, const struct write *b, const uint32_t *found)
{
	uint64_t end = PAC_MIN(a->lba + a->count, b->lba + b->count);
	bool a_wins = false, b_wins = false;

	for (uint64_t lba = PAC_MAX(a->lba, b->lba); lba < end; lba++) {
		uint32_t stamp = found[model_cell(lba)];

		a_wins |= stamp == a->stamp;
		b_wins |= stamp == b->stamp;
	}
	SIM_CHECK(!a_wins || !b_wins, "P3-atomic", "the writes with stamps %u and %u are mixed",
		  a->stamp, b->stamp);
}

static bool
is_kept_data(const struct write *write)
{
	return write->kept && write->atomic && write->stamp != 0;
}

static void
check_overlaps(const uint32_t *found)
{
	const struct write *end = g_history.writes + g_history.write_count;

	for (const struct write *a = g_history.writes; a < end; a++) {
		for (const struct write *b = a + 1; is_kept_data(a) && b < end && b->start < a->end;
		     b++) {
			if (is_kept_data(b)) {
				check_overlap(a, b, found);
			}
		}
	}
}

static void
count_survivors(void)
{
	for (uint32_t i = 1; i < g_history.write_count; i++) {
		const struct write *write = &g_history.writes[i];

		if (write->succeeded && !write->sealed && write->end > g_history.sealed_before) {
			*(write->kept ? &g_count.unsealed_kept : &g_count.unsealed_dropped) += 1;
		}
	}
}

/* A cell that could not be read keeps every version that it may hold. */
static void
collapse(struct cell *cell, uint32_t stamp)
{
	uint32_t count = cell->count, floor;

	if (stamp != MODEL_UNREAD) {
		cell->count = 0;
		history_add(cell, 0, stamp);
		return;
	}
	floor = cell_floor(cell);
	cell->count = 0;
	for (uint32_t i = 0; i < count; i++) {
		if (may_be_last(&cell->versions[i], floor)) {
			history_add(cell, 0, cell->versions[i].stamp);
		}
	}
	g_history.has_unread_cells = true;
}

/* The clients with a completed write that began after every write of this stamp had ended. */
static uint32_t
cell_losers(const struct cell *cell, uint32_t stamp)
{
	uint32_t latest = 0, losers = 0;

	for (uint32_t i = 0; i < cell->count; i++) {
		if (cell->versions[i].stamp == stamp) {
			latest = PAC_MAX(latest, history_ordered(&cell->versions[i]));
		}
	}
	for (uint32_t i = 0; i < cell->count; i++) {
		const struct write *write = &g_history.writes[cell->versions[i].write];

		if (write->succeeded && write->start > latest) {
			losers |= write->remote ? MODEL_REMOTE : MODEL_LOCAL;
		}
	}
	return losers;
}

uint32_t
model_recover(const uint32_t *found)
{
	uint32_t losers = 0;

	check_cells(found, check_known, "P3-came-back");

	g_horizon = g_history.sealed_before;
	keep_completed();
	check_cells(found, check_not_replaced, "P2-seal");

	if (!g_history.may_lose) {
		g_horizon = TICK_NEVER;
		keep_completed();
		check_cells(found, check_not_replaced, "P3-kill");
	}

	do {
		g_grew = false;
		check_cells(found, explain, "P3-prefix");
		keep_completed();
	} while (g_grew);
	check_overlaps(found);
	count_survivors();

	g_history.has_unread_cells = false;
	for (uint32_t i = 0; i < g_config.cells; i++) {
		if (g_history.cells[i].count > 1 && found[i] != MODEL_UNREAD) {
			losers |= cell_losers(&g_history.cells[i], found[i]);
		}
		collapse(&g_history.cells[i], found[i]);
	}
	history_restart();
	return losers;
}
