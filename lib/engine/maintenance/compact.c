/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/maintenance/compact.h"

#include "engine/alloc/allocator.h"
#include "engine/alloc/space.h"
#include "engine/commit/checkpoint.h"
#include "engine/runtime/runtime.h"

/* Each round reads the leaves again, so a compaction that needs more rounds is refused. */
#define MAX_ROUNDS 256

/* A chunk's runs of stored blocks that are not physically contiguous, as a mask. */
static uint64_t
scattered_blocks(const struct pac_entry *entries, uint64_t stored)
{
	uint64_t scattered = 0;
	uint32_t i;

	for (uint64_t piece; stored != 0; stored &= ~piece) {
		piece = pac_first_run(stored);
		PAC_FOREACH_BIT(i, piece & piece >> 1) {
			scattered |= entries[i + 1].pblock != entries[i].pblock + 1 ? piece : 0;
		}
	}
	return scattered;
}

void
pac_compact_reset(struct pac_compaction *compaction)
{
	compaction->state = PAC_COMPACTION_CHOOSE;
	compaction->cursor = compaction->sb->header.blocks;
	compaction->window = compaction->window_end = 0;
	compaction->searching = false;
}

void
pac_compact_note(struct pac_compaction *compaction, uint64_t block, const struct pac_entry *entries,
		 uint64_t stored)
{
	if (block < compaction->cursor && scattered_blocks(entries, stored) != 0) {
		compaction->cursor = block;
	}
}

static uint64_t
evacuate_choose(void *arg, uint64_t block, const struct pac_entry *entries, uint64_t stored)
{
	const struct pac_compaction *compaction = arg;
	uint64_t inside = 0;
	uint32_t i;

	(void)block;
	PAC_FOREACH_BIT(i, scattered_blocks(entries, stored)) {
		uint64_t index = entries[i].pblock - compaction->sb->layout.first_pblock;
		bool in_window = index >= compaction->window && index < compaction->window_end;

		inside |= (uint64_t)in_window << i;
	}
	return inside;
}

static uint64_t
fill_choose(void *arg, uint64_t block, const struct pac_entry *entries, uint64_t stored)
{
	(void)arg, (void)block;
	return scattered_blocks(entries, stored);
}

static bool
fill_reserve(void *arg, uint64_t *pblocks, uint32_t count)
{
	struct pac_compaction *compaction = arg;
	bool found = pac_space_reserve_isolated(compaction->space, &compaction->gaps[count],
						pblocks, count);

	compaction->searching = !found && compaction->gaps[count] != PAC_BITSET_END;
	return found;
}

static const struct pac_sweep g_evacuate = {
	.kind = PAC_OP_REWRITE,
	.choose = evacuate_choose,
};

static const struct pac_sweep g_fill = {
	.kind = PAC_OP_REWRITE,
	.choose = fill_choose,
	.reserve = fill_reserve,
};

/* The physical blocks outside such a window can hold the whole volume, with room for clients. */
static uint64_t
largest_window(const struct pac_compaction *compaction)
{
	uint64_t spare = compaction->sb->layout.pblocks - compaction->sb->layout.blocks;

	return (spare - PAC_MIN(spare, PAC_MAX(spare / 4, 2 * PAC_CHANGE_BLOCKS))) / 64 * 64;
}

static uint64_t
used_pblocks(const struct pac_compaction *compaction)
{
	return compaction->sb->layout.pblocks - pac_space_available(compaction->space);
}

/* A window larger than the space in use would only make a thin base fill up more. */
static uint64_t
window_size(const struct pac_compaction *compaction)
{
	return PAC_MIN(largest_window(compaction), used_pblocks(compaction) / 64 * 64 + 64);
}

int
pac_compact_check(const struct pac_compaction *compaction, struct pac_error *err)
{
	if (compaction->rt->opts.read_only) {
		return pac_error_set(err, PAC_E_READ_ONLY,
				     "the volume was opened with read_only: leave out compact");
	}
	if (used_pblocks(compaction) > MAX_ROUNDS * largest_window(compaction)) {
		return pac_error_set(err, PAC_E_INVALID,
				     "the volume has too little spare space to be compacted in "
				     "reasonable time, which takes a spare_percent of 1 or more: "
				     "leave out compact, or copy it with pacctl export and import");
	}
	return 0;
}

static void
sweep_start(struct pac_compaction *compaction, const struct pac_sweep *sweep)
{
	struct pac_task *task = compaction->task;

	pac_task_sweep(task, sweep, compaction, compaction->cursor, task->end);
}

static enum pac_step
window_choose(struct pac_compaction *compaction)
{
	compaction->window = compaction->window_end;
	compaction->window_end += window_size(compaction);
	if (compaction->cursor >= compaction->task->end ||
	    compaction->window >= compaction->sb->layout.pblock_span ||
	    compaction->window == compaction->window_end || !compaction->task->options.compact) {
		return PAC_STEP_DONE;
	}
	/* Isolation makes writes jump past the window, and a crash must not forget how far. */
	if (compaction->sb->anchored.high_water < compaction->window_end) {
		pac_space_raise_high_water(compaction->space, compaction->window_end);
		pac_checkpoint_order(compaction->checkpointer);
	}
	compaction->state = PAC_COMPACTION_ISOLATE;
	return PAC_STEP_AGAIN;
}

static enum pac_step
window_isolate(struct pac_compaction *compaction)
{
	if (compaction->sb->anchored.high_water < compaction->window_end) {
		return PAC_STEP_WAIT;
	}
	if (pac_space_isolate(compaction->space, compaction->window,
			      compaction->window_end - compaction->window)) {
		pac_alloc_recall_all(compaction->allocator);
		sweep_start(compaction, &g_evacuate);
		compaction->state = PAC_COMPACTION_EVACUATE;
	}
	return PAC_STEP_AGAIN;
}

static enum pac_step
window_evacuated(struct pac_compaction *compaction)
{
	compaction->target = pac_checkpoint_request(compaction->checkpointer);
	compaction->state = PAC_COMPACTION_SETTLE;
	return PAC_STEP_AGAIN;
}

static enum pac_step
window_settle(struct pac_compaction *compaction)
{
	if (!pac_checkpoint_holds(compaction->checkpointer, compaction->target) ||
	    compaction->space->unswept > 0) {
		return PAC_STEP_WAIT;
	}
	memset(compaction->gaps, 0, sizeof(compaction->gaps));
	sweep_start(compaction, &g_fill);
	compaction->state = PAC_COMPACTION_FILL;
	return PAC_STEP_AGAIN;
}

static enum pac_step
window_filled(struct pac_compaction *compaction)
{
	compaction->cursor = compaction->task->cursor;
	if (compaction->searching) {
		compaction->searching = false;
		sweep_start(compaction, &g_fill);
	} else {
		compaction->state = PAC_COMPACTION_CHOOSE;
	}
	return PAC_STEP_AGAIN;
}

/* Each step runs once the sweep that is under way, if any, has ended. */
static enum pac_step (*const g_steps[])(struct pac_compaction *compaction) = {
	[PAC_COMPACTION_CHOOSE] = window_choose,      [PAC_COMPACTION_ISOLATE] = window_isolate,
	[PAC_COMPACTION_EVACUATE] = window_evacuated, [PAC_COMPACTION_SETTLE] = window_settle,
	[PAC_COMPACTION_FILL] = window_filled,
};

enum pac_step
pac_compact_step(struct pac_compaction *compaction)
{
	struct pac_task *task = compaction->task;
	enum pac_step step = pac_task_step(task);

	if (compaction->state == PAC_COMPACTION_FILL) {
		task->progress.done = PAC_MAX(task->progress.done, task->cursor);
	}
	task->failed |= compaction->rt->state != PAC_STATE_ONLINE;
	return step != PAC_STEP_DONE || task->failed ? step :
						       g_steps[compaction->state](compaction);
}
