/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/maintenance/tune.h"

#include "engine/alloc/space.h"
#include "engine/commit/admit.h"
#include "engine/commit/checkpoint.h"
#include "engine/mapping/drain.h"
#include "engine/mapping/lookup.h"
#include "engine/merkle/tree.h"

static void step_enter(struct pac_tuner *tuner, enum pac_tuner_state state);

void
pac_tune_apply(struct pac_tuner *tuner)
{
	const struct pac_tuning *tuning = &tuner->rt->opts.tuning;

	bool splays = tuner->tree->kind->warm != NULL && tuning->splay_window &&
		      !tuner->rt->opts.read_only;

	pac_admit_set_watermarks(tuner->admission, tuning);
	pac_drain_restart_rate(tuner->drain);
	pac_store(&tuner->rt->shared.splay_odds,
		  splays ? (uint64_t)(tuning->splay_probability * 0x1p32) : 0);
}

/*
 * Each unsealed write replaces one place, and so may each entry that shares a pending node with
 * one. Discards have a limit of their own, which those that are pending may pass.
 */
uint32_t
pac_tune_max_replaced(const struct pac_tuner *tuner, const struct pac_tuning *tuning)
{
	return 2 * (tuner->rt->opts.limits.unsealed_blocks + tuning->queue_size) +
	       pac_admit_discard_limit(&tuner->rt->opts.limits) +
	       PAC_PARKED_LEAVES * PAC_LEAF_ENTRIES;
}

void
pac_tune_fini(struct pac_tuner *tuner)
{
	pac_cache_fini(&tuner->cache);
	memset(&tuner->cache, 0, sizeof(tuner->cache));
	pac_pending_fini(&tuner->new_pending);
}

static bool
tables_make(struct pac_tuner *tuner)
{
	return pac_tree_cache_init(tuner->tree, &tuner->sb->layout.tree, &tuner->cache,
				   tuner->tuning.cache_mib) &&
	       pac_pending_init(&tuner->new_pending, tuner->tuning.queue_size,
				tuner->sb->layout.leaves) &&
	       pac_space_reserve(tuner->space, pac_tune_max_replaced(tuner, &tuner->tuning));
}

static void
tuning_adopt(struct pac_tuner *tuner)
{
	tuner->rt->opts.tuning = tuner->tuning;
	pac_tune_apply(tuner);
}

static void
tuning_start(struct pac_tuner *tuner)
{
	const struct pac_tuning *old = &tuner->rt->opts.tuning, *tuning = &tuner->tuning;

	step_enter(tuner, PAC_TUNER_ANSWER);
	if (tuning->cache_mib == old->cache_mib && tuning->queue_size == old->queue_size) {
		tuning_adopt(tuner);
	} else if (tables_make(tuner)) {
		step_enter(tuner, PAC_TUNER_EMPTY);
	} else {
		pac_error_set(
			&tuner->err, PAC_E_NO_MEMORY,
			"there is not enough memory for that cache_mib and queue_size beside the "
			"present ones: choose less");
	}
}

void
pac_tune_request(struct pac_tuner *tuner, const struct pac_tuning *tuning, struct pac_request *req)
{
	assert(tuner->state == PAC_TUNER_IDLE);
	tuner->request = req;
	tuner->tuning = *tuning;
	tuner->err.code = 0;
	PAC_INJECT("tuning-is-checked", tuner->rt->opts.tuning.update_rate = tuning->update_rate);
	step_enter(tuner, pac_tuning_check(tuning, tuner->sb->header.tree, &tuner->err) == 0 ?
				  PAC_TUNER_QUEUED :
				  PAC_TUNER_ANSWER);
}

/* A running checkpoint is left to finish, since it writes the tree itself. */
static enum pac_step
tables_empty(struct pac_tuner *tuner)
{
	if (tuner->checkpointer->state != PAC_CHECKPOINT_IDLE ||
	    PAC_MUTATE("resize-waits-for-staged", pac_journal_staged(tuner->journal) > 0, false) ||
	    PAC_MUTATE("resize-waits-for-pending", pac_pending_count(tuner->pending) > 0, false)) {
		return PAC_STEP_WAIT;
	}
	return PAC_MUTATE("resize-waits-for-pages", pac_tree_save(tuner->tree), PAC_STEP_DONE);
}

static bool
tuning_obstructed(struct pac_tuner *tuner)
{
	const struct pac_error *obstacle = pac_checkpoint_obstacle(tuner->rt);

	if (obstacle != NULL) {
		tuner->err = *obstacle;
		step_enter(tuner, PAC_TUNER_ANSWER);
	}
	return obstacle != NULL;
}

static bool
queued_step(struct pac_tuner *tuner)
{
	if (pac_is_paused(tuner->rt, PAC_GATE_RECONFIGURE)) {
		return tuning_obstructed(tuner);
	}
	tuning_start(tuner);
	return true;
}

static bool
empty_step(struct pac_tuner *tuner)
{
	enum pac_step step;

	if (PAC_MUTATE("resize-gives-up", tuning_obstructed(tuner), false)) {
		return true;
	}
	step = tables_empty(tuner);
	if (step == PAC_STEP_DONE) {
		step_enter(tuner, PAC_TUNER_EXCHANGE);
	}
	return step != PAC_STEP_WAIT;
}

static bool
exchange_step(struct pac_tuner *tuner)
{
	if (!pac_lookups_have_ended(tuner->lookup)) {
		return false;
	}
	pac_tree_cache_exchange(tuner->tree, &tuner->cache);
	pac_pending_exchange(tuner->pending, &tuner->new_pending);
	tuning_adopt(tuner);

	step_enter(tuner, PAC_TUNER_ANSWER);
	return true;
}

static bool
answer_step(struct pac_tuner *tuner)
{
	struct pac_request *req = tuner->request;

	pac_tune_fini(tuner);
	step_enter(tuner, PAC_TUNER_IDLE);
	tuner->request = NULL;
	req->done(req->arg, tuner->err.code != 0 ? &tuner->err : NULL);
	return true;
}

static const struct {
	bool (*run)(struct pac_tuner *tuner);
	uint32_t pauses;
} g_steps[] = {
	[PAC_TUNER_QUEUED] = { queued_step, PAC_GATE_HEADER_UPDATES },
	[PAC_TUNER_EMPTY] = { empty_step, PAC_GATE_HEADER_UPDATES | PAC_GATE_CHANGES },
	[PAC_TUNER_EXCHANGE] = { exchange_step,
				 PAC_GATE_HEADER_UPDATES | PAC_GATE_CHANGES | PAC_GATE_LOOKUPS },
	[PAC_TUNER_ANSWER] = { answer_step, PAC_GATE_HEADER_UPDATES },
};

static void
step_enter(struct pac_tuner *tuner, enum pac_tuner_state state)
{
	tuner->state = state;
	pac_gate_hold(tuner->rt, &tuner->paused, g_steps[state].pauses);
}

bool
pac_tune_poll(struct pac_tuner *tuner)
{
	return tuner->state != PAC_TUNER_IDLE && g_steps[tuner->state].run(tuner);
}
