/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume.h"

static uint64_t
all_choose(struct pac_volume *vol, uint64_t block, const struct pac_entry *entries, uint64_t stored)
{
	struct pac_compaction *compaction = &vol->scrub.compaction;

	if (block < compaction->cursor && pac_compact_scattered(entries, stored) != 0) {
		compaction->cursor = block;
	}
	return stored;
}

static const struct pac_sweep g_verify = {
	.kind = PAC_SWEEP_VERIFY,
	.choose = all_choose,
	.lists_bad = true,
};

int
pac_volume_scrub_start(struct pac_volume *vol, const struct pac_scrub_options *opts,
		       struct pac_error *err)
{
	struct pac_task *task = &vol->scrub.task;

	if (vol->state >= PAC_STATE_FAILED || (opts->compact && vol->state != PAC_STATE_ONLINE)) {
		*err = vol->stats.last_error;
		return err->code;
	}
	if (opts->compact && pac_compact_check(vol, err) != 0) {
		return err->code;
	}
	if (!pac_task_equip(vol, task)) {
		return pac_error_set(
			err, PAC_E_NO_MEMORY,
			"there is no memory for a scrub's buffers: give the target more");
	}

	task->options = *opts;
	if (task->progress.state != PAC_TASK_RUNNING) {
		pac_task_begin(vol, task);
		pac_task_phase(task, "metadata", 1);
		vol->scrub.state = PAC_SCRUB_HALT;
	}
	return 0;
}

static void
scrub_end(struct pac_volume *vol, enum pac_task_state state)
{
	const struct pac_progress *progress = &vol->scrub.task.progress;

	pac_task_end(vol, &vol->scrub.task, state);
	vol->scrub.task.halted = true;
	vol->scrub.state = PAC_SCRUB_HALT;
	pac_report(vol, PAC_LOG_NOTICE,
		   "scrub %s: %" PRIu64 " blocks are good and %" PRIu64 " bad; %" PRIu64
		   " blocks of metadata were bad",
		   pac_task_state_name(state), progress->verified_blocks, progress->bad_blocks,
		   progress->bad_metadata);
}

void
pac_volume_scrub_stop(struct pac_volume *vol)
{
	if (vol->scrub.task.progress.state == PAC_TASK_RUNNING) {
		scrub_end(vol, PAC_TASK_STOPPED);
	}
}

void
pac_scrub_note_repair(struct pac_volume *vol)
{
	struct pac_progress *progress = &vol->scrub.task.progress;

	if (vol->scrub.state >= PAC_SCRUB_AUDIT) {
		progress->bad_metadata++;
		progress->mended_metadata += pac_volume_updates(vol);
	}
}

static enum pac_step
state_step(struct pac_volume *vol)
{
	struct pac_scrub *scrub = &vol->scrub;
	enum pac_step step;

	switch (scrub->state) {
	case PAC_SCRUB_HALT:
		step = pac_audit_step(vol, true);
		return step == PAC_STEP_DONE ? pac_task_step(vol, &scrub->task) : step;
	case PAC_SCRUB_AUDIT:
		return pac_audit_step(vol, false);
	case PAC_SCRUB_DATA:
		step = pac_task_step(vol, &scrub->task);
		scrub->task.progress.done = PAC_MAX(scrub->task.progress.done, scrub->task.cursor);
		return step;
	case PAC_SCRUB_COMPACT:
		return pac_compact_step(vol);
	case PAC_SCRUB_ANCHOR:
		return !(vol->swap.check_wanted || vol->swap.checking) ||
				       pac_seal_obstacle(vol) != NULL ?
			       PAC_STEP_DONE :
			       PAC_STEP_WAIT;
	default:
		return !pac_volume_updates(vol) || (pac_checkpoint_holds(vol, scrub->target) &&
						    !pac_checkpoint_is_ordered(vol) &&
						    vol->tree.loader.to_mend_count == 0) ?
			       PAC_STEP_DONE :
			       PAC_STEP_WAIT;
	}
}

static void
anchor_check_begin(struct pac_volume *vol)
{
	vol->scrub.restorations = vol->swap.restorations;
	vol->swap.check_wanted = true;
	vol->scrub.state = PAC_SCRUB_ANCHOR;
}

static void
anchor_check_end(struct pac_volume *vol)
{
	struct pac_progress *progress = &vol->scrub.task.progress;

	progress->mended_metadata = vol->swap.restorations - vol->scrub.restorations;
	progress->bad_metadata = progress->mended_metadata + vol->swap.overdue;
}

/* The journal is not read back. A checkpoint leaves nothing in it that is older than the scrub. */
static void
settle_begin(struct pac_volume *vol)
{
	pac_space_fence(&vol->space, 0, 0);
	vol->scrub.target = vol->checkpointer.wanted = vol->journal.published.position.seq;
	vol->scrub.state = PAC_SCRUB_SETTLE;
}

static void
state_advance(struct pac_volume *vol)
{
	struct pac_scrub *scrub = &vol->scrub;
	struct pac_task *task = &scrub->task;

	switch (scrub->state) {
	case PAC_SCRUB_HALT:
		pac_space_fence(&vol->space, 0, 0);
		scrub->state = PAC_SCRUB_IDLE;
		if (task->progress.state == PAC_TASK_RUNNING) {
			pac_task_begin(vol, task);
			pac_task_phase(task, "metadata", pac_audit_begin(vol));
			anchor_check_begin(vol);
		}
		break;
	case PAC_SCRUB_ANCHOR:
		anchor_check_end(vol);
		scrub->state = PAC_SCRUB_AUDIT;
		break;
	case PAC_SCRUB_AUDIT:
		scrub->compaction = (struct pac_compaction){ .cursor = vol->header.blocks };
		pac_task_phase(task, "data", vol->header.blocks);
		pac_task_sweep(task, &g_verify, 0, vol->header.blocks);
		scrub->state = PAC_SCRUB_DATA;
		break;
	case PAC_SCRUB_DATA:
		if (task->options.compact) {
			pac_task_phase(task, "compact", task->end);
			scrub->state = PAC_SCRUB_COMPACT;
		} else {
			settle_begin(vol);
		}
		break;
	case PAC_SCRUB_COMPACT:
		settle_begin(vol);
		break;
	default:
		scrub_end(vol, PAC_TASK_FINISHED);
	}
}

bool
pac_scrub_poll(struct pac_volume *vol)
{
	struct pac_scrub *scrub = &vol->scrub;
	enum pac_step step;

	if (scrub->state == PAC_SCRUB_IDLE) {
		return false;
	}
	if (vol->done != NULL) {
		pac_volume_scrub_stop(vol);
	}
	step = state_step(vol);
	if (scrub->state != PAC_SCRUB_HALT &&
	    (scrub->task.failed || vol->state >= PAC_STATE_FAILED)) {
		scrub_end(vol, PAC_TASK_FAILED);
	} else if (step == PAC_STEP_DONE) {
		state_advance(vol);
	} else {
		return step == PAC_STEP_AGAIN;
	}
	return true;
}
