/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/maintenance/scrub.h"

#include "engine/alloc/space.h"
#include "engine/commit/checkpoint.h"
#include "engine/device/anchor_client.h"
#include "engine/maintenance/meta_scrub.h"
#include "engine/maintenance/compact.h"
#include "engine/merkle/tree.h"

#include <inttypes.h>

static uint64_t
all_choose(void *arg, uint64_t block, const struct pac_entry *entries, uint64_t stored)
{
	struct pac_scrub *scrub = arg;

	pac_compact_note(scrub->compaction, block, entries, stored);
	return stored;
}

static const struct pac_sweep g_verify = {
	.kind = PAC_OP_VERIFY,
	.choose = all_choose,
	.lists_bad = true,
};

static void
damage_found(void *arg)
{
	struct pac_scrub *scrub = arg;
	struct pac_progress *progress = &scrub->task.progress;

	if (scrub->state >= PAC_SCRUB_METADATA) {
		progress->bad_metadata++;
		progress->mended_metadata += pac_can_update_tree(scrub->rt);
	}
}

int
pac_scrub_start(struct pac_scrub *scrub, const struct pac_scrub_options *opts,
		struct pac_error *err)
{
	struct pac_task *task = &scrub->task;

	if (scrub->rt->state >= PAC_STATE_FAILED ||
	    (opts->compact && scrub->rt->state != PAC_STATE_ONLINE &&
	     !pac_serves_reads(scrub->rt))) {
		*err = scrub->rt->health.last_error;
		return err->code;
	}
	if (opts->compact && pac_compact_check(scrub->compaction, err) != 0) {
		return err->code;
	}
	if (!pac_task_init(task)) {
		return pac_error_set(
			err, PAC_E_NO_MEMORY,
			"there is no memory for a scrub's buffers: give the target more");
	}

	scrub->tree->on_damage = (struct pac_hook){ damage_found, scrub };
	task->options = *opts;
	if (task->progress.state != PAC_TASK_RUNNING) {
		pac_task_begin(task);
		pac_task_phase(task, "metadata", 1);
		scrub->state = PAC_SCRUB_HALT;
	}
	return 0;
}

static void
scrub_end(struct pac_scrub *scrub, enum pac_task_state state)
{
	const struct pac_progress *progress = &scrub->task.progress;

	pac_task_end(&scrub->task, state);
	scrub->task.halted = true;
	scrub->state = PAC_SCRUB_HALT;
	pac_log(scrub->rt, PAC_LOG_NOTICE,
		"scrub %s: %" PRIu64 " blocks are good and %" PRIu64 " bad; %" PRIu64
		" blocks of metadata were bad",
		pac_task_state_name(state), progress->verified_blocks, progress->bad_blocks,
		progress->bad_metadata);
}

void
pac_scrub_stop(struct pac_scrub *scrub)
{
	if (scrub->task.progress.state == PAC_TASK_RUNNING) {
		scrub_end(scrub, PAC_TASK_STOPPED);
	}
}

static enum pac_step
halt_run(struct pac_scrub *scrub)
{
	enum pac_step step = pac_meta_scrub_step(scrub->meta_scrub, true);

	return step == PAC_STEP_DONE ? pac_task_step(&scrub->task) : step;
}

/* A new scrub may have been waiting for the last one's I/O to end. */
static void
halt_end(struct pac_scrub *scrub)
{
	pac_space_isolate(scrub->space, 0, 0);
	scrub->state = PAC_SCRUB_IDLE;
	if (scrub->task.progress.state == PAC_TASK_RUNNING) {
		pac_task_begin(&scrub->task);
		pac_task_phase(&scrub->task, "metadata", pac_meta_scrub_begin(scrub->meta_scrub));
		scrub->restorations = scrub->anchor->restorations;
		pac_anchor_client_check_soon(scrub->anchor);
		scrub->state = PAC_SCRUB_ANCHOR;
	}
}

static enum pac_step
anchor_run(struct pac_scrub *scrub)
{
	return pac_step_when(!(scrub->anchor->check_wanted || scrub->anchor->checking) ||
			     pac_seal_blocking_error(scrub->rt) != NULL);
}

static void
anchor_end(struct pac_scrub *scrub)
{
	struct pac_progress *progress = &scrub->task.progress;

	progress->mended_metadata = scrub->anchor->restorations - scrub->restorations;
	progress->bad_metadata = progress->mended_metadata + pac_anchor_is_overdue(scrub->rt);
	scrub->state = PAC_SCRUB_METADATA;
}

static enum pac_step
metadata_run(struct pac_scrub *scrub)
{
	return pac_meta_scrub_step(scrub->meta_scrub, false);
}

static void
data_begin(struct pac_scrub *scrub)
{
	pac_compact_reset(scrub->compaction);
	pac_task_phase(&scrub->task, "data", scrub->sb->header.blocks);
	pac_task_sweep(&scrub->task, &g_verify, scrub, 0, scrub->sb->header.blocks);
	scrub->state = PAC_SCRUB_DATA;
}

static enum pac_step
data_run(struct pac_scrub *scrub)
{
	enum pac_step step = pac_task_step(&scrub->task);

	scrub->task.progress.done = PAC_MAX(scrub->task.progress.done, scrub->task.cursor);
	return step;
}

/* The journal is not read back. A checkpoint leaves nothing in it that is older than the scrub. */
static void
settle_begin(struct pac_scrub *scrub)
{
	pac_space_isolate(scrub->space, 0, 0);
	scrub->target = pac_checkpoint_request(scrub->checkpointer);
	scrub->state = PAC_SCRUB_SETTLE;
}

static void
data_end(struct pac_scrub *scrub)
{
	if (scrub->task.options.compact) {
		pac_task_phase(&scrub->task, "compact", scrub->task.end);
		scrub->state = PAC_SCRUB_COMPACT;
	} else {
		settle_begin(scrub);
	}
}

static enum pac_step
compact_run(struct pac_scrub *scrub)
{
	return pac_compact_step(scrub->compaction);
}

static enum pac_step
settle_run(struct pac_scrub *scrub)
{
	return pac_step_when(!pac_can_update_tree(scrub->rt) ||
			     (pac_checkpoint_holds(scrub->checkpointer, scrub->target) &&
			      !pac_checkpoint_is_ordered(scrub->checkpointer) &&
			      scrub->tree->loader.to_repair_count == 0));
}

static void
settle_end(struct pac_scrub *scrub)
{
	scrub_end(scrub, PAC_TASK_FINISHED);
}

static const struct {
	enum pac_step (*run)(struct pac_scrub *scrub);
	void (*then)(struct pac_scrub *scrub);
} g_steps[] = {
	[PAC_SCRUB_HALT] = { halt_run, halt_end },
	[PAC_SCRUB_ANCHOR] = { anchor_run, anchor_end },
	[PAC_SCRUB_METADATA] = { metadata_run, data_begin },
	[PAC_SCRUB_DATA] = { data_run, data_end },
	[PAC_SCRUB_COMPACT] = { compact_run, settle_begin },
	[PAC_SCRUB_SETTLE] = { settle_run, settle_end },
};

bool
pac_scrub_poll(struct pac_scrub *scrub)
{
	enum pac_step step;

	if (scrub->state == PAC_SCRUB_IDLE) {
		return false;
	}
	if (scrub->rt->transitioning) {
		pac_scrub_stop(scrub);
	}
	step = g_steps[scrub->state].run(scrub);
	if (scrub->state != PAC_SCRUB_HALT &&
	    (scrub->task.failed || scrub->rt->state >= PAC_STATE_FAILED)) {
		scrub_end(scrub, PAC_TASK_FAILED);
	} else if (step == PAC_STEP_DONE) {
		g_steps[scrub->state].then(scrub);
	} else {
		return step == PAC_STEP_AGAIN;
	}
	return true;
}
