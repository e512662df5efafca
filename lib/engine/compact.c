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

#include "engine/volume.h"

/* Each round reads the leaves again. */
#define MAX_ROUNDS 256

uint64_t
pac_compact_scattered(const struct pac_entry *entries, uint64_t stored)
{
	uint64_t scattered = 0;
	uint32_t i;

	for (uint64_t piece; stored != 0; stored &= ~piece) {
		piece = pac_first_piece(stored);
		PAC_FOREACH_BIT(i, piece & piece >> 1) {
			scattered |= entries[i + 1].place != entries[i].place + 1 ? piece : 0;
		}
	}
	return scattered;
}

static uint64_t
evacuate_choose(struct pac_volume *vol, uint64_t block, const struct pac_entry *entries,
		uint64_t stored)
{
	const struct pac_compaction *compaction = &vol->scrub.compaction;
	uint64_t inside = 0;
	uint32_t i;

	(void)block;
	PAC_FOREACH_BIT(i, pac_compact_scattered(entries, stored)) {
		uint64_t index = entries[i].place - vol->layout.first_place;

		inside |= (uint64_t)(index >= compaction->window && index < compaction->window_end)
			  << i;
	}
	return inside;
}

static uint64_t
fill_choose(struct pac_volume *vol, uint64_t block, const struct pac_entry *entries,
	    uint64_t stored)
{
	(void)vol, (void)block;
	return pac_compact_scattered(entries, stored);
}

static bool
fill_place(struct pac_volume *vol, uint64_t *places, uint32_t count)
{
	struct pac_compaction *compaction = &vol->scrub.compaction;
	bool found = pac_space_lend_fenced(&vol->space, &compaction->gaps[count], places, count);

	compaction->searching = !found && compaction->gaps[count] != PAC_BITSET_END;
	return found;
}

static const struct pac_sweep g_evacuate = {
	.kind = PAC_SWEEP_REWRITE,
	.choose = evacuate_choose,
};

static const struct pac_sweep g_fill = {
	.kind = PAC_SWEEP_REWRITE,
	.choose = fill_choose,
	.place = fill_place,
};

/* The places outside a window of this size hold the whole volume, with room for clients. */
static uint64_t
largest_window(const struct pac_volume *vol)
{
	uint64_t spare = vol->layout.places - vol->layout.blocks;

	return (spare - PAC_MIN(spare, PAC_MAX(spare / 4, 2 * PAC_CHANGE_BLOCKS))) / 64 * 64;
}

static uint64_t
used_places(const struct pac_volume *vol)
{
	return vol->layout.places - pac_space_available(&vol->space);
}

/* One that is larger than what is in use would only spread a thin base. */
static uint64_t
window_size(const struct pac_volume *vol)
{
	return PAC_MIN(largest_window(vol), used_places(vol) / 64 * 64 + 64);
}

int
pac_compact_check(const struct pac_volume *vol, struct pac_error *err)
{
	if (vol->opts.read_only) {
		return pac_error_set(err, PAC_E_READ_ONLY,
				     "the volume was opened with read_only: leave out compact");
	}
	if (used_places(vol) > MAX_ROUNDS * largest_window(vol)) {
		return pac_error_set(
			err, PAC_E_INVALID,
			"the volume has too little spare space to be compacted in "
			"reasonable time, which takes a spare_percent of 1 or more: leave "
			"out compact, or copy it with pacctl export and import");
	}
	return 0;
}

enum pac_step
pac_compact_step(struct pac_volume *vol)
{
	struct pac_compaction *compaction = &vol->scrub.compaction;
	struct pac_task *task = &vol->scrub.task;
	enum pac_step step = pac_task_step(vol, task);

	if (compaction->state == PAC_COMPACTION_FILL) {
		task->progress.done = PAC_MAX(task->progress.done, task->cursor);
	}
	task->failed |= vol->state != PAC_STATE_ONLINE;
	if (step != PAC_STEP_DONE || task->failed) {
		return step;
	}

	switch (compaction->state) {
	case PAC_COMPACTION_CHOOSE:
		compaction->window = compaction->window_end;
		compaction->window_end += window_size(vol);
		if (compaction->cursor >= task->end ||
		    compaction->window >= vol->layout.place_span ||
		    compaction->window == compaction->window_end || !task->options.compact) {
			return PAC_STEP_DONE;
		}
		/* The fence makes writes jump ahead, and a crash must not forget how far. */
		if (vol->anchored.reach < compaction->window_end) {
			vol->space.reach = PAC_MAX(vol->space.reach, compaction->window_end);
			pac_checkpoint_order(vol);
		}
		break;
	case PAC_COMPACTION_FENCE:
		if (vol->anchored.reach < compaction->window_end) {
			return PAC_STEP_WAIT;
		}
		if (!pac_space_fence(&vol->space, compaction->window,
				     compaction->window_end - compaction->window)) {
			return PAC_STEP_AGAIN;
		}
		pac_grant_recall_all(vol);
		pac_task_sweep(task, &g_evacuate, compaction->cursor, task->end);
		break;
	case PAC_COMPACTION_EVACUATE:
		vol->scrub.target = vol->checkpointer.wanted = vol->journal.published.position.seq;
		break;
	case PAC_COMPACTION_SETTLE:
		if (!pac_checkpoint_holds(vol, vol->scrub.target) || vol->space.unswept > 0) {
			return PAC_STEP_WAIT;
		}
		memset(compaction->gaps, 0, sizeof(compaction->gaps));
		pac_task_sweep(task, &g_fill, compaction->cursor, task->end);
		break;
	case PAC_COMPACTION_FILL:
		compaction->cursor = task->cursor;
		if (compaction->searching) {
			compaction->searching = false;
			pac_task_sweep(task, &g_fill, compaction->cursor, task->end);
			return PAC_STEP_AGAIN;
		}
		break;
	}
	compaction->state = (compaction->state + 1) % (PAC_COMPACTION_FILL + 1);
	return PAC_STEP_AGAIN;
}
