/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume.h"

void
pac_tune_apply(struct pac_volume *vol)
{
	const struct pac_tuning *tuning = &vol->opts.tuning;
	struct pac_admission *admission = &vol->admission;
	bool splays = vol->tree.kind->warm != NULL && tuning->splay_window && !vol->opts.read_only;

	/* The largest change must fit between the watermarks. */
	admission->high =
		PAC_MAX(tuning->queue_size * tuning->high_watermark / 100, PAC_CHANGE_BLOCKS);
	admission->low = PAC_MIN(tuning->queue_size * tuning->low_watermark / 100,
				 admission->high - PAC_CHANGE_BLOCKS);
	vol->drain.due = 0;
	pac_store(&vol->shared.splay_odds,
		  splays ? (uint64_t)(tuning->splay_probability * 0x1p32) : 0);
}

/*
 * Each unsealed write replaces one place, and so may each entry that shares a pending node with
 * one. Discards have a limit of their own, which those that are pending may pass.
 */
uint32_t
pac_tune_max_replaced(const struct pac_volume *vol, const struct pac_tuning *tuning)
{
	return 2 * (vol->opts.limits.unsealed_blocks + tuning->queue_size) +
	       pac_admit_discard_limit(&vol->opts.limits) + PAC_PARKED_LEAVES * PAC_LEAF_ENTRIES;
}

void
pac_tune_fini(struct pac_tuner *tuner)
{
	pac_cache_fini(&tuner->cache);
	memset(&tuner->cache, 0, sizeof(tuner->cache));
	pac_pending_fini(&tuner->pending);
}

static bool
tables_make(struct pac_volume *vol)
{
	struct pac_tuner *tuner = &vol->tuner;

	return pac_tree_cache_init(vol, &vol->layout.tree, &tuner->cache,
				   tuner->tuning.cache_mib) &&
	       pac_pending_init(&tuner->pending, tuner->tuning.queue_size, vol->layout.leaves) &&
	       pac_space_reserve(&vol->space, pac_tune_max_replaced(vol, &tuner->tuning));
}

static void
tuning_adopt(struct pac_volume *vol)
{
	vol->opts.tuning = vol->tuner.tuning;
	pac_tune_apply(vol);
}

static void
tuning_start(struct pac_volume *vol)
{
	const struct pac_tuning *old = &vol->opts.tuning, *tuning = &vol->tuner.tuning;
	struct pac_tuner *tuner = &vol->tuner;

	tuner->state = PAC_TUNER_ANSWER;
	if (tuning->cache_mib == old->cache_mib && tuning->queue_size == old->queue_size) {
		tuning_adopt(vol);
	} else if (tables_make(vol)) {
		tuner->state = PAC_TUNER_EMPTY;
	} else {
		pac_error_set(
			&tuner->err, PAC_E_NO_MEMORY,
			"there is not enough memory for that cache_mib and queue_size beside the "
			"present ones: choose less");
	}
}

void
pac_volume_tune(struct pac_volume *vol, const struct pac_tuning *tuning, struct pac_request *req)
{
	struct pac_tuner *tuner = &vol->tuner;

	assert(tuner->state == PAC_TUNER_IDLE);
	tuner->request = req;
	tuner->tuning = *tuning;
	tuner->err.code = 0;
	PAC_INJECT("tuning-is-checked", vol->opts.tuning.update_rate = tuning->update_rate);
	tuner->state = pac_tuning_check(tuning, vol->header.tree, &tuner->err) == 0 ?
			       PAC_TUNER_QUEUED :
			       PAC_TUNER_ANSWER;
}

/* A running checkpoint is left to finish, since it writes the tree itself. */
static enum pac_step
tables_empty(struct pac_volume *vol)
{
	if (vol->checkpointer.state != PAC_CHECKPOINT_IDLE ||
	    PAC_MUTATE("resize-waits-for-staged", pac_journal_staged(&vol->journal) > 0, false) ||
	    PAC_MUTATE("resize-waits-for-pending", pac_pending_count(&vol->pending) > 0, false)) {
		return PAC_STEP_WAIT;
	}
	return PAC_MUTATE("resize-waits-for-pages", pac_tree_save(vol), PAC_STEP_DONE);
}

static void
tables_exchange(struct pac_volume *vol)
{
	pac_tree_cache_exchange(vol, &vol->tuner.cache);
	pac_pending_exchange(&vol->pending, &vol->tuner.pending);
	tuning_adopt(vol);
}

static bool
tuning_obstructed(struct pac_volume *vol)
{
	const struct pac_error *obstacle = pac_checkpoint_obstacle(vol);

	if (obstacle != NULL) {
		vol->tuner.err = *obstacle;
		vol->tuner.state = PAC_TUNER_ANSWER;
	}
	return obstacle != NULL;
}

bool
pac_tune_poll(struct pac_volume *vol)
{
	struct pac_tuner *tuner = &vol->tuner;
	struct pac_request *req = tuner->request;
	enum pac_step step;

	switch (tuner->state) {
	case PAC_TUNER_QUEUED:
		if (vol->amender.state != PAC_AMENDER_IDLE) {
			return tuning_obstructed(vol);
		}
		tuning_start(vol);
		return true;
	case PAC_TUNER_EMPTY:
		if (PAC_MUTATE("resize-gives-up", tuning_obstructed(vol), false)) {
			return true;
		}
		step = tables_empty(vol);
		if (step == PAC_STEP_DONE) {
			pac_lookups_hold(vol, true);
			tuner->state = PAC_TUNER_EXCHANGE;
		}
		return step != PAC_STEP_WAIT;
	case PAC_TUNER_EXCHANGE:
		if (!pac_lookups_have_ended(vol)) {
			return false;
		}
		tables_exchange(vol);
		pac_lookups_hold(vol, false);
		tuner->state = PAC_TUNER_ANSWER;
		return true;
	case PAC_TUNER_ANSWER:
		pac_tune_fini(tuner);
		tuner->state = PAC_TUNER_IDLE;
		tuner->request = NULL;
		req->done(req->arg, tuner->err.code != 0 ? &tuner->err : NULL);
		return true;
	default:
		return false;
	}
}
