/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/maintenance/reencrypt.h"

#include "engine/maintenance/header_update.h"
#include "engine/maintenance/wipe.h"
#include "engine/ondisk/keys.h"
#include "engine/runtime/runtime.h"

static uint64_t
previous_choose(void *arg, uint64_t block, const struct pac_entry *entries, uint64_t stored)
{
	const struct pac_reencryption *reencryption = arg;
	uint64_t previous = 0;
	uint32_t i;

	(void)block;
	PAC_FOREACH_BIT(i, stored) {
		previous |= (uint64_t)pac_keys_is_previous(reencryption->sb->keys,
							   entries[i].generation)
			    << i;
	}
	return previous;
}

static const struct pac_sweep g_rewrite = {
	.kind = PAC_OP_REWRITE,
	.choose = previous_choose,
	.lists_bad = true,
};

void
pac_reencrypt_start(struct pac_reencryption *reencryption)
{
	struct pac_task *task = &reencryption->task;

	pac_task_begin(task);
	pac_task_phase(task, "data", reencryption->sb->header.blocks);
	pac_task_sweep(task, &g_rewrite, reencryption, 0, reencryption->sb->header.blocks);
	reencryption->state = PAC_REENCRYPTION_DATA;
}

void
pac_reencrypt_resume(struct pac_reencryption *reencryption)
{
	if (reencryption->sb->header.reencrypting && reencryption->state == PAC_REENCRYPTION_IDLE &&
	    reencryption->rt->state == PAC_STATE_ONLINE && !reencryption->rt->opts.read_only) {
		pac_reencrypt_start(reencryption);
	}
}

static void
reencryption_end(struct pac_reencryption *reencryption, enum pac_task_state state)
{
	pac_task_end(&reencryption->task, state);
	reencryption->state = PAC_REENCRYPTION_IDLE;
	if (state == PAC_TASK_FINISHED) {
		pac_log(reencryption->rt, PAC_LOG_NOTICE, "re-encryption has finished");
	} else if (state == PAC_TASK_FAILED) {
		pac_log(reencryption->rt, PAC_LOG_ERROR,
			"re-encryption has failed, so the previous key stays in use: %s, then "
			"repeat the rekey",
			reencryption->task.progress.bad_blocks > 0 ?
				"write or discard the bad blocks that the stats list" :
				"fix what last_error in the stats names");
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
drop_ask(struct pac_reencryption *reencryption)
{
	if (pac_seal_blocking_error(reencryption->rt) != NULL ||
	    reencryption->header_updater->state != PAC_UPDATER_IDLE) {
		return false;
	}
	reencryption->dropping = true;
	reencryption->drop.request = (struct pac_request){ .done = drop_done, .arg = reencryption };
	pac_header_update_request(reencryption->header_updater, &reencryption->drop);
	return true;
}

/* Leave a state whose work has ended. Returns false if it has to wait. */
static bool
state_advance(struct pac_reencryption *reencryption)
{
	if (reencryption->state == PAC_REENCRYPTION_DROP) {
		return drop_ask(reencryption);
	}
	if (reencryption->state == PAC_REENCRYPTION_DATA) {
		pac_wiper_start(reencryption->wiper);
		reencryption->state = PAC_REENCRYPTION_WIPE;
	} else {
		reencryption->state = PAC_REENCRYPTION_DROP;
	}
	return true;
}

bool
pac_reencrypt_poll(struct pac_reencryption *reencryption)
{
	struct pac_task *task = &reencryption->task;
	enum pac_step step;

	if (reencryption->state == PAC_REENCRYPTION_IDLE || reencryption->dropping) {
		return false;
	}
	task->halted |= reencryption->rt->transitioning;
	if (reencryption->state == PAC_REENCRYPTION_DATA) {
		step = pac_task_step(task);
		task->progress.done = PAC_MAX(task->progress.done, task->cursor);
	} else {
		step = pac_wiper_step(reencryption->wiper);
	}
	if (step != PAC_STEP_DONE) {
		return step == PAC_STEP_AGAIN;
	}

	if (!reencryption->sb->header.reencrypting) {
		reencryption_end(reencryption, PAC_TASK_FINISHED);
	} else if (reencryption->rt->transitioning) {
		reencryption_end(reencryption, PAC_TASK_STOPPED);
	} else if (task->failed ||
		   PAC_MUTATE("bad-blocks-keep-key", task->progress.bad_blocks > 0, false) ||
		   reencryption->rt->state != PAC_STATE_ONLINE) {
		reencryption_end(reencryption, PAC_TASK_FAILED);
	} else {
		return state_advance(reencryption);
	}
	return true;
}
