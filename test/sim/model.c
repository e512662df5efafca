/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The history of each cell, and P1. */

#include "config.h"
#include "history.h"

#define PLAIN_FIELDS (sizeof(struct history) - offsetof(struct history, write_count))

struct model_state {
	uint8_t fields[PLAIN_FIELDS];
	uint32_t cells;
	uint32_t counts[MODEL_MAX_CELLS];
	/* The versions of each cell in turn follow the writes. */
	struct write writes[];
};

struct history g_history;

void
history_add(struct cell *cell, uint32_t write, uint32_t stamp)
{
	SIM_RESERVE(cell->versions, cell->count, cell->capacity);
	cell->versions[cell->count++] =
		(struct version){ write, stamp, TICK_NEVER, TICK_NEVER, NO_WRITE };
}

void
history_restart(void)
{
	SIM_RESERVE(g_history.writes, 0, g_history.write_capacity);
	g_history.writes[0] = (struct write){ .succeeded = true, .sealed = true };
	g_history.write_count = 1;
	g_history.now = 0;
	g_history.sealed_before = 0;
	g_history.may_lose = g_history.postponed = false;
	g_history.seal_rounds = 0;
	g_history.round_start = 0;
}

void
history_trace(const struct cell *cell)
{
	for (uint32_t i = 0; i < cell->count; i++) {
		const struct version *version = &cell->versions[i];
		const struct write *write = &g_history.writes[version->write];

		SIM_TRACE("  stamp %u: ticks %u to %d, %s%s, seen at %d, gone at %d",
			  version->stamp, write->start, (int)write->end,
			  write->succeeded ? "completed" : "in doubt",
			  write->kept ? ", must survive" : "", (int)version->seen,
			  (int)version->gone);
	}
}

struct model_state *
model_save(void)
{
	size_t size = sizeof(struct model_state) + g_history.write_count * sizeof(struct write);
	struct model_state *state;
	struct version *versions;

	for (uint32_t i = 0; i < g_config.cells; i++) {
		size += g_history.cells[i].count * sizeof(*versions);
	}
	state = sim_realloc(NULL, size);
	memcpy(state->fields, &g_history.write_count, PLAIN_FIELDS);
	memcpy(state->writes, g_history.writes, g_history.write_count * sizeof(struct write));
	versions = (struct version *)(state->writes + g_history.write_count);
	state->cells = g_config.cells;
	for (uint32_t i = 0; i < state->cells; i++) {
		state->counts[i] = g_history.cells[i].count;
		memcpy(versions, g_history.cells[i].versions, state->counts[i] * sizeof(*versions));
		versions += state->counts[i];
	}
	return state;
}

/* The history's arrays never shrink, so they have room for what they once held. */
void
model_restore(const struct model_state *state)
{
	const struct version *versions;

	memcpy(&g_history.write_count, state->fields, PLAIN_FIELDS);
	memcpy(g_history.writes, state->writes, g_history.write_count * sizeof(struct write));
	versions = (const struct version *)(state->writes + g_history.write_count);
	for (uint32_t i = 0; i < state->cells; i++) {
		g_history.cells[i].count = state->counts[i];
		memcpy(g_history.cells[i].versions, versions, state->counts[i] * sizeof(*versions));
		versions += state->counts[i];
	}
}

void
model_adopt(const uint32_t *found)
{
	for (uint32_t i = 0; i < g_config.cells; i++) {
		g_history.cells[i].count = 0;
		history_add(&g_history.cells[i], 0, found[i]);
	}
	g_history.has_unread_cells = false;
	history_restart();
}

void
model_reset(void)
{
	static const uint32_t blank[MODEL_MAX_CELLS];

	model_adopt(blank);
	model_heal();
}

void
model_blank(uint32_t first, uint32_t end)
{
	for (uint32_t i = first; i < end; i++) {
		g_history.cells[i].count = 0;
		history_add(&g_history.cells[i], 0, 0);
	}
}

uint32_t
model_tick(void)
{
	return ++g_history.now;
}

/* The first window that ends after the block. */
static const struct sim_window *
find_window(uint64_t lba)
{
	uint32_t low = 0, high = g_config.window_count;

	while (low < high) {
		uint32_t middle = (low + high) / 2;

		if (g_config.windows[middle].first + g_config.windows[middle].count <= lba) {
			low = middle + 1;
		} else {
			high = middle;
		}
	}
	return &g_config.windows[low];
}

uint32_t
model_cell(uint64_t lba)
{
	const struct sim_window *window = find_window(lba);

	if (window == g_config.windows + g_config.window_count || lba < window->first) {
		return MODEL_NO_CELL;
	}
	return window->before + (lba - window->first);
}

uint32_t
model_write_start(uint64_t lba, uint64_t count, uint32_t stamp, bool remote)
{
	const struct sim_window *window = find_window(lba);
	uint32_t number = g_history.write_count++;

	SIM_RESERVE(g_history.writes, number, g_history.write_capacity);
	g_history.writes[number] = (struct write){
		.start = model_tick(),
		.end = TICK_NEVER,
		.atomic = count * g_config.block_size <= PAC_ATOMIC_BYTES,
		.remote = remote,
		.lba = lba,
		.count = count,
		.stamp = stamp,
	};
	for (; window < g_config.windows + g_config.window_count && window->first < lba + count;
	     window++) {
		uint64_t end = PAC_MIN(lba + count, window->first + window->count);

		for (uint64_t i = PAC_MAX(lba, window->first); i < end; i++) {
			history_add(&g_history.cells[window->before + (i - window->first)], number,
				    stamp);
		}
	}
	return number;
}

void
model_write_end(uint32_t number, bool succeeded, bool sealed)
{
	struct write *write = &g_history.writes[number];

	write->end = model_tick();
	write->succeeded = succeeded;
	write->sealed = succeeded && sealed;
}

void
model_seal(uint32_t tick)
{
	if (g_history.postponed) {
		return;
	}
	g_history.sealed_before = PAC_MAX(g_history.sealed_before, tick);

	for (uint32_t i = g_history.write_count - 1;
	     g_history.writes[i].start > g_history.round_start; i--) {
		const struct write *write = &g_history.writes[i];

		if (write->stamp != 0 && write->count != 0 && write->succeeded &&
		    write->end < tick) {
			g_history.seal_rounds++;
			g_history.round_start = model_tick();
		}
	}
}

bool
model_sealed_twice(void)
{
	return g_history.seal_rounds >= 2;
}

/* A read that starts after this tick returns the version or a later one. */
static uint32_t
applied(const struct version *version)
{
	const struct write *write = &g_history.writes[version->write];

	return write->succeeded ? PAC_MIN(write->end, version->seen) : version->seen;
}

void
model_read(uint64_t lba, uint32_t stamp, uint32_t start, uint32_t end)
{
	uint32_t index = model_cell(lba);
	struct version *source = NULL;
	uint32_t floor = 0, sources = 0, possible = 0;
	struct cell *cell;

	if (index == MODEL_NO_CELL) {
		SIM_CHECK(stamp == 0, "P1-read", "block %" PRIu64 " was never written, but has %u",
			  lba, stamp);
		return;
	}
	cell = &g_history.cells[index];

	/* Whatever ended before the start of a write that the read must see is out of date. */
	for (uint32_t i = cell->count; i-- > 0;) {
		struct version *version = &cell->versions[i];

		if (history_ordered(version) >= floor && version->gone > start) {
			possible++;
			if (version->stamp == stamp) {
				source = version;
				sources++;
			}
		}
		if (applied(version) < start) {
			floor = PAC_MAX(floor, g_history.writes[version->write].start);
		}
	}
	if (source == NULL) {
		history_trace(cell);
		sim_fail("P1-read", "a read of block %" PRIu64 " from tick %u returned stamp %u",
			 lba, start, stamp);
	}
	if (sources == 1) {
		source->seen = PAC_MIN(source->seen, end);
	}
	if (possible == 1) {
		return;
	}

	g_count.concurrent_reads++;
	for (uint32_t i = 0; i < cell->count; i++) {
		struct version *version = &cell->versions[i];

		if (version->stamp != stamp && version->gone == TICK_NEVER &&
		    applied(version) < start) {
			version->gone = end;
			version->replaced_by = sources == 1 ? source->write : NO_WRITE;
		}
	}
}

void
model_read_all(const uint32_t *found)
{
	uint32_t start = model_tick(), end = model_tick();

	for (uint32_t w = 0; w < g_config.window_count && !g_history.postponed; w++) {
		const struct sim_window *window = &g_config.windows[w];

		for (uint32_t i = 0; i < window->count; i++) {
			if (found[window->before + i] != MODEL_UNREAD) {
				model_read(window->first + i, found[window->before + i], start,
					   end);
			}
		}
	}
}

void
model_allow_loss(void)
{
	g_history.may_lose = true;
}

bool
model_may_lose(void)
{
	return g_history.may_lose;
}

void
model_postpone(void)
{
	g_history.postponed = true;
}

void
model_damage(void)
{
	g_history.damaged = true;
	g_sim.excuses |= SIM_EXCUSE_LIE;
	model_allow_loss();
}

void
model_heal(void)
{
	g_history.damaged = false;
}

bool
model_is_damaged(void)
{
	return g_history.damaged;
}

bool
model_is_certain(void)
{
	return g_history.write_count == 1 && !g_history.has_unread_cells;
}
