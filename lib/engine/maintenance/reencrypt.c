/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/maintenance/reencrypt.h"

#include "engine/maintenance/header_update.h"
#include "engine/maintenance/leaf_sweep.h"
#include "engine/maintenance/wipe.h"
#include "engine/ondisk/keys.h"
#include "engine/runtime/runtime.h"

static uint64_t
previous_choose(void *arg, uint64_t block, const struct pac_entry *entries, uint64_t stored)
{
	const struct pac_reencryption *reenc = arg;
	const struct pac_keys *keys = reenc->sb->keys;
	uint64_t previous = 0;
	uint32_t i;

	(void)block;
	PAC_FOREACH_BIT(i, stored) {
		previous |= (uint64_t)pac_keys_is_previous(keys, entries[i].generation) << i;
	}
	return previous;
}

static const struct pac_sweep g_rewrite = {
	.kind = PAC_OP_REWRITE,
	.choose = previous_choose,
	.lists_bad = true,
};

void
pac_reencrypt_start(struct pac_reencryption *reenc)
{
	const struct pac_header *header = &reenc->sb->header;
	struct pac_task *task = &reenc->task;

	if (reenc->state != PAC_REENCRYPTION_IDLE) {
		PAC_OMIT("new-work-restarts", reenc->outdated = true);
		return;
	}
	reenc->outdated = false;
	pac_task_begin(task);
	pac_task_phase(task, "data", header->blocks);
	pac_task_sweep(task, &g_rewrite, reenc, 0, header->reencrypting ? header->blocks : 0);
	reenc->state = PAC_REENCRYPTION_DATA;
	reenc->name = header->reencrypting ? "re-encryption" : "the upgrade";
}

void
pac_reencrypt_resume(struct pac_reencryption *reenc)
{
	if (pac_reencrypt_is_owed(&reenc->sb->header) && reenc->state == PAC_REENCRYPTION_IDLE &&
	    reenc->rt->state == PAC_STATE_ONLINE) {
		pac_reencrypt_start(reenc);
	}
}

static void
reencryption_end(struct pac_reencryption *reenc, enum pac_task_state state)
{
	bool bad_blocks = reenc->task.progress.bad_blocks > 0;

	pac_task_end(&reenc->task, state);
	reenc->state = PAC_REENCRYPTION_IDLE;
	if (state == PAC_TASK_FINISHED) {
		pac_log(reenc->rt, PAC_LOG_NOTICE, "%s has finished", reenc->name);
	} else if (state == PAC_TASK_FAILED && reenc->sb->header.reencrypting) {
		pac_log(reenc->rt, PAC_LOG_ERROR,
			"re-encryption has failed, so the previous key stays in use: %s, then "
			"repeat the rekey",
			bad_blocks ? "write or discard the bad blocks that the stats list" :
				     "fix what last_error in the stats names");
	} else if (state == PAC_TASK_FAILED) {
		pac_log(reenc->rt, PAC_LOG_ERROR,
			"the upgrade is unfinished, so the base may still show entries: %s, then "
			"open the volume again",
			bad_blocks ? "give up the bad leaves with pacctl recover --mark-lost" :
				     "fix what last_error in the stats names");
	}
}

static void
drop_done(void *arg, const struct pac_error *err)
{
	struct pac_reencryption *reenc = arg;

	reenc->dropping = false;
	reenc->task.failed |= err != NULL && err->code == PAC_E_NO_MEMORY;
}

/*
 * Ask for the drop until the header has changed. An undecided update may still change it. No update
 * may come before the drop, because a rekey or an upgrade would bring work that is not done.
 */
static bool
drop_ask(struct pac_reencryption *reenc)
{
	if (pac_seal_blocking_error(reenc->rt) != NULL ||
	    reenc->header_updater->state != PAC_UPDATER_IDLE ||
	    PAC_MUTATE("drop-comes-first", !STAILQ_EMPTY(&reenc->header_updater->queue), false)) {
		return false;
	}
	reenc->dropping = true;
	reenc->drop.request = (struct pac_request){ .done = drop_done, .arg = reenc };
	pac_header_update_request(reenc->header_updater, &reenc->drop);
	return true;
}

/* Leave a state whose work has ended. Returns false if the next state has to wait. */
static bool
state_advance(struct pac_reencryption *reenc)
{
	if (reenc->state == PAC_REENCRYPTION_DROP) {
		return drop_ask(reenc);
	}
	if (reenc->state == PAC_REENCRYPTION_DATA) {
		pac_leaf_sweep_start(reenc->leaf_sweep);
		reenc->state = PAC_REENCRYPTION_LEAVES;
	} else if (reenc->state == PAC_REENCRYPTION_LEAVES) {
		pac_wiper_start(reenc->wiper);
		reenc->state = PAC_REENCRYPTION_WIPE;
	} else {
		reenc->state = PAC_REENCRYPTION_DROP;
	}
	return true;
}

bool
pac_reencrypt_poll(struct pac_reencryption *reenc)
{
	struct pac_task *task = &reenc->task;
	enum pac_step step;

	if (reenc->state == PAC_REENCRYPTION_IDLE || reenc->dropping) {
		return false;
	}
	task->halted |= reenc->rt->transitioning || reenc->outdated;
	if (reenc->state == PAC_REENCRYPTION_DATA) {
		step = pac_task_step(task);
		task->progress.done = PAC_MAX(task->progress.done, task->cursor);
	} else if (reenc->state == PAC_REENCRYPTION_LEAVES) {
		step = pac_leaf_sweep_step(reenc->leaf_sweep);
	} else {
		step = pac_wiper_step(reenc->wiper);
	}
	if (step != PAC_STEP_DONE) {
		return step == PAC_STEP_AGAIN;
	}

	if (!pac_reencrypt_is_owed(&reenc->sb->header)) {
		reencryption_end(reenc, PAC_TASK_FINISHED);
	} else if (reenc->rt->transitioning) {
		reencryption_end(reenc, PAC_TASK_STOPPED);
	} else if (reenc->outdated) {
		reenc->state = PAC_REENCRYPTION_IDLE;
		pac_reencrypt_start(reenc);
	} else if (task->failed ||
		   PAC_MUTATE("bad-blocks-keep-key", task->progress.bad_blocks > 0, false) ||
		   reenc->rt->state != PAC_STATE_ONLINE) {
		reencryption_end(reenc, PAC_TASK_FAILED);
	} else {
		return state_advance(reenc);
	}
	return true;
}
