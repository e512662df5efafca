/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume.h"

static uint64_t
previous_choose(struct pac_volume *vol, uint64_t block, const struct pac_entry *entries,
		uint64_t stored)
{
	uint64_t previous = 0;
	uint32_t i;

	(void)block;
	PAC_FOREACH_BIT(i, stored) {
		previous |= (uint64_t)pac_keys_is_previous(vol->keys, entries[i].generation) << i;
	}
	return previous;
}

static const struct pac_sweep g_rewrite = {
	.kind = PAC_SWEEP_REWRITE,
	.choose = previous_choose,
	.lists_bad = true,
};

void
pac_reencrypt_start(struct pac_volume *vol)
{
	struct pac_task *task = &vol->reencryption.task;

	pac_task_begin(vol, task);
	pac_task_phase(task, "data", vol->header.blocks);
	pac_task_sweep(task, &g_rewrite, 0, vol->header.blocks);
	vol->reencryption.state = PAC_REENCRYPTION_DATA;
}

void
pac_reencrypt_resume(struct pac_volume *vol)
{
	if (vol->header.reencrypting && vol->reencryption.state == PAC_REENCRYPTION_IDLE &&
	    vol->state == PAC_STATE_ONLINE && !vol->opts.read_only) {
		pac_reencrypt_start(vol);
	}
}

static void
reencryption_end(struct pac_volume *vol, enum pac_task_state state)
{
	pac_task_end(vol, &vol->reencryption.task, state);
	vol->reencryption.state = PAC_REENCRYPTION_IDLE;
	if (state == PAC_TASK_FINISHED) {
		pac_report(vol, PAC_LOG_NOTICE, "re-encryption has finished");
	} else if (state == PAC_TASK_FAILED) {
		pac_report(vol, PAC_LOG_ERROR,
			   "re-encryption has failed, so the previous key stays in use: %s, then "
			   "repeat the rekey",
			   vol->reencryption.task.progress.bad_blocks > 0 ?
				   "write or discard the bad blocks that the stats list" :
				   "mend what last_error in the stats names");
	}
}

static void
drop_done(void *arg, const struct pac_error *err)
{
	struct pac_reencryption *reencryption = arg;

	reencryption->dropping = false;
	reencryption->task.failed |= err != NULL && err->code == PAC_E_NO_MEMORY;
}

/* Ask until the header has changed. An amendment that is undecided may yet change it. */
static bool
drop_ask(struct pac_volume *vol)
{
	struct pac_reencryption *reencryption = &vol->reencryption;

	if (pac_seal_obstacle(vol) != NULL || vol->amender.state != PAC_AMENDER_IDLE) {
		return false;
	}
	reencryption->dropping = true;
	reencryption->drop.request = (struct pac_request){ .done = drop_done, .arg = reencryption };
	pac_volume_amend(vol, &reencryption->drop);
	return true;
}

/* Leave a state whose work has ended. Returns false if it has to wait. */
static bool
state_advance(struct pac_volume *vol)
{
	struct pac_reencryption *reencryption = &vol->reencryption;

	switch (reencryption->state) {
	case PAC_REENCRYPTION_DATA:
		pac_wiper_start(vol);
		break;
	case PAC_REENCRYPTION_DROP:
		return drop_ask(vol);
	default:
		break;
	}
	reencryption->state++;
	return true;
}

bool
pac_reencrypt_poll(struct pac_volume *vol)
{
	struct pac_reencryption *reencryption = &vol->reencryption;
	struct pac_task *task = &reencryption->task;
	enum pac_step step;

	if (reencryption->state == PAC_REENCRYPTION_IDLE || reencryption->dropping) {
		return false;
	}
	task->halted |= vol->done != NULL;
	if (reencryption->state == PAC_REENCRYPTION_DATA) {
		step = pac_task_step(vol, task);
		task->progress.done = PAC_MAX(task->progress.done, task->cursor);
	} else {
		step = pac_wiper_step(vol);
	}
	if (step != PAC_STEP_DONE) {
		return step == PAC_STEP_AGAIN;
	}

	if (!vol->header.reencrypting) {
		reencryption_end(vol, PAC_TASK_FINISHED);
	} else if (vol->done != NULL) {
		reencryption_end(vol, PAC_TASK_STOPPED);
	} else if (task->failed ||
		   PAC_MUTATE("bad-blocks-keep-key", task->progress.bad_blocks > 0, false) ||
		   vol->state != PAC_STATE_ONLINE) {
		reencryption_end(vol, PAC_TASK_FAILED);
	} else {
		return state_advance(vol);
	}
	return true;
}
