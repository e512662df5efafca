/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/maintenance/reconfigure.h"

#include "engine/alloc/space.h"
#include "engine/commit/admit.h"
#include "engine/commit/checkpoint.h"
#include "engine/mapping/apply.h"
#include "engine/mapping/lookup.h"
#include "engine/merkle/tree.h"

/* How long the room for a larger cache must last, in units of idle_ms. */
#define GROW_AFTER_IDLES 3

static void step_enter(struct pac_reconfig *reconfig, enum pac_reconfig_state state);

static void
memory_claim(struct pac_reconfig *reconfig)
{
	reconfig->claimed_blocks = reconfig->sb->layout.blocks;
	pac_budget_claim(&reconfig->claim, &reconfig->sb->layout, &reconfig->rt->opts);
}

static uint32_t
cache_mib_for(const struct pac_reconfig *reconfig, const struct pac_tuning *tuning)
{
	return tuning->cache_mib ?: pac_budget_grant(&reconfig->sb->layout, reconfig->memory_limit);
}

uint32_t
pac_reconfig_init(struct pac_reconfig *reconfig)
{
	const struct pac_host *host = &reconfig->rt->host;

	reconfig->memory_limit = host->memory_limit != NULL ? host->memory_limit() : UINT64_MAX;
	memory_claim(reconfig);
	return reconfig->cache_mib = cache_mib_for(reconfig, &reconfig->rt->opts.tuning);
}

void
pac_reconfig_apply(struct pac_reconfig *reconfig)
{
	const struct pac_tuning *tuning = &reconfig->rt->opts.tuning;
	bool splays = reconfig->tree->kind->warm != NULL && tuning->splay_window &&
		      !reconfig->rt->opts.read_only;

	pac_admit_set_watermarks(reconfig->admission, tuning);
	pac_apply_restart_rate(reconfig->applier);
	pac_store(&reconfig->rt->shared.splay_odds,
		  splays ? (uint64_t)(tuning->splay_probability * 0x1p32) : 0);
}

/*
 * Each unsealed write replaces one physical block, and so may each entry that shares a pending node
 * with such a write. Discards have a limit of their own, which pending discards may exceed.
 */
uint32_t
pac_reconfig_max_replaced(const struct pac_reconfig *reconfig, const struct pac_tuning *tuning)
{
	return 2 * (reconfig->rt->opts.limits.unsealed_blocks + tuning->queue_size) +
	       pac_admit_discard_limit(&reconfig->rt->opts.limits) +
	       PAC_PARKED_LEAVES * PAC_LEAF_ENTRIES;
}

static void
tables_free(struct pac_reconfig *reconfig)
{
	pac_cache_fini(&reconfig->cache);
	memset(&reconfig->cache, 0, sizeof(reconfig->cache));
	pac_pending_fini(&reconfig->new_pending);
}

void
pac_reconfig_fini(struct pac_reconfig *reconfig)
{
	tables_free(reconfig);
	pac_budget_claim(&reconfig->claim, NULL, NULL);
}

/* A volume with read_only never applies its journal, so it keeps its pending table. */
static bool
tables_make(struct pac_reconfig *reconfig)
{
	if (!pac_tree_cache_init(reconfig->tree, &reconfig->sb->layout, &reconfig->cache,
				 reconfig->cache_mib)) {
		return false;
	}
	if (pac_serves_reads(reconfig->rt)) {
		return true;
	}
	return pac_pending_init(&reconfig->new_pending, reconfig->tuning.queue_size,
				reconfig->sb->layout.leaves) &&
	       pac_space_expand(reconfig->space,
				pac_reconfig_max_replaced(reconfig, &reconfig->tuning));
}

static void
tuning_adopt(struct pac_reconfig *reconfig)
{
	reconfig->rt->opts.tuning = reconfig->tuning;
	memory_claim(reconfig);
	pac_reconfig_apply(reconfig);
}

static void
tuning_start(struct pac_reconfig *reconfig)
{
	const struct pac_tuning *old = &reconfig->rt->opts.tuning, *tuning = &reconfig->tuning;

	step_enter(reconfig, PAC_RECONFIG_ANSWER);
	reconfig->cache_mib = cache_mib_for(reconfig, tuning);
	if (reconfig->cache_mib == reconfig->tree->cache.mib &&
	    tuning->queue_size == old->queue_size) {
		tuning_adopt(reconfig);
	} else if (tables_make(reconfig)) {
		step_enter(reconfig, pac_serves_reads(reconfig->rt) ? PAC_RECONFIG_EXCHANGE :
								      PAC_RECONFIG_EMPTY);
	} else {
		pac_error_set(&reconfig->err, PAC_E_NO_MEMORY,
			      "there is not enough memory for that cache_mib and queue_size beside "
			      "the present ones: choose less");
	}
}

static void
change_begin(struct pac_reconfig *reconfig, const struct pac_tuning *tuning)
{
	reconfig->serving = reconfig->request != NULL;
	reconfig->tuning = *tuning;
	reconfig->err.code = 0;
	PAC_INJECT("tuning-is-checked",
		   reconfig->rt->opts.tuning.update_rate = tuning->update_rate);
	step_enter(reconfig,
		   pac_tuning_check(tuning, reconfig->sb->header.tree, &reconfig->err) == 0 ?
			   PAC_RECONFIG_QUEUED :
			   PAC_RECONFIG_ANSWER);
}

void
pac_reconfig_request(struct pac_reconfig *reconfig, const struct pac_tuning *tuning,
		     struct pac_request *req)
{
	assert(reconfig->request == NULL);
	reconfig->request = req;
	reconfig->asked = *tuning;
}

/*
 * A default cache shrinks at once. It grows only when the room has lasted, so that a neighbour that
 * is opened again, or that fails to open, does not empty the cache time after time.
 */
static bool
cache_is_due(struct pac_reconfig *reconfig)
{
	struct pac_runtime *rt = reconfig->rt;
	uint32_t mib = cache_mib_for(reconfig, &rt->opts.tuning);

	if (mib <= reconfig->cache_mib) {
		reconfig->grow_at = 0;
		return mib < reconfig->cache_mib;
	}
	if (reconfig->grow_at == 0) {
		reconfig->grow_at =
			rt->now + GROW_AFTER_IDLES * 1000000ULL * rt->opts.limits.idle_ms;
	}
	return pac_is_due(rt, reconfig->grow_at);
}

static bool
idle_step(struct pac_reconfig *reconfig)
{
	const struct pac_runtime *rt = reconfig->rt;

	if (reconfig->claimed_blocks != reconfig->sb->layout.blocks) {
		memory_claim(reconfig);
	}
	if (reconfig->request != NULL) {
		change_begin(reconfig, &reconfig->asked);
	} else if (PAC_MUTATE("cache-follows-budget", cache_is_due(reconfig), false) &&
		   rt->phase == PAC_PHASE_SERVE && !rt->transitioning &&
		   (pac_checkpoint_blocking_error(rt) == NULL || pac_serves_reads(rt))) {
		change_begin(reconfig, &rt->opts.tuning);
	}
	return reconfig->state != PAC_RECONFIG_IDLE;
}

/* A running checkpoint is left to finish, since it writes the tree itself. */
static enum pac_step
tables_empty(struct pac_reconfig *reconfig)
{
	if (reconfig->checkpointer->state != PAC_CHECKPOINT_IDLE ||
	    PAC_MUTATE("resize-waits-for-staged", pac_journal_staged(reconfig->journal) > 0,
		       false) ||
	    PAC_MUTATE("resize-waits-for-pending", pac_pending_count(reconfig->pending) > 0,
		       false)) {
		return PAC_STEP_WAIT;
	}
	return PAC_MUTATE("resize-waits-for-pages", pac_tree_save(reconfig->tree), PAC_STEP_DONE);
}

static bool
tuning_blocked(struct pac_reconfig *reconfig)
{
	const struct pac_error *blocking = pac_checkpoint_blocking_error(reconfig->rt);

	if (blocking != NULL) {
		reconfig->err = *blocking;
		reconfig->cache_mib = reconfig->tree->cache.mib;
		step_enter(reconfig, PAC_RECONFIG_ANSWER);
	}
	return blocking != NULL;
}

static bool
queued_step(struct pac_reconfig *reconfig)
{
	if (pac_is_paused(reconfig->rt, PAC_GATE_RECONFIGURE)) {
		return tuning_blocked(reconfig);
	}
	tuning_start(reconfig);
	return true;
}

static bool
empty_step(struct pac_reconfig *reconfig)
{
	enum pac_step step;

	if (PAC_MUTATE("resize-gives-up", tuning_blocked(reconfig), false)) {
		return true;
	}
	step = tables_empty(reconfig);
	if (step == PAC_STEP_DONE) {
		step_enter(reconfig, PAC_RECONFIG_EXCHANGE);
	}
	return step != PAC_STEP_WAIT;
}

static bool
exchange_step(struct pac_reconfig *reconfig)
{
	if (!pac_lookups_have_ended(reconfig->lookup)) {
		return false;
	}
	pac_tree_cache_exchange(reconfig->tree, &reconfig->cache);
	if (!reconfig->rt->opts.read_only) {
		pac_pending_exchange(reconfig->pending, &reconfig->new_pending);
	}
	tuning_adopt(reconfig);
	step_enter(reconfig, PAC_RECONFIG_ANSWER);
	return true;
}

static bool
answer_step(struct pac_reconfig *reconfig)
{
	struct pac_request *req = reconfig->request;

	tables_free(reconfig);
	step_enter(reconfig, PAC_RECONFIG_IDLE);
	if (reconfig->serving) {
		reconfig->cache_mib = reconfig->tree->cache.mib;
		reconfig->request = NULL;
		req->done(req->arg, reconfig->err.code != 0 ? &reconfig->err : NULL);
	}
	return true;
}

static const struct {
	bool (*run)(struct pac_reconfig *reconfig);
	uint32_t pauses;
} g_steps[] = {
	[PAC_RECONFIG_IDLE] = { idle_step, 0 },
	[PAC_RECONFIG_QUEUED] = { queued_step, PAC_GATE_HEADER_UPDATES },
	[PAC_RECONFIG_EMPTY] = { empty_step, PAC_GATE_HEADER_UPDATES | PAC_GATE_CHANGES },
	[PAC_RECONFIG_EXCHANGE] = { exchange_step,
				    PAC_GATE_HEADER_UPDATES | PAC_GATE_CHANGES | PAC_GATE_LOOKUPS },
	[PAC_RECONFIG_ANSWER] = { answer_step, PAC_GATE_HEADER_UPDATES },
};

static void
step_enter(struct pac_reconfig *reconfig, enum pac_reconfig_state state)
{
	reconfig->state = state;
	pac_gate_hold(reconfig->rt, &reconfig->paused, g_steps[state].pauses);
}

bool
pac_reconfig_poll(struct pac_reconfig *reconfig)
{
	return g_steps[reconfig->state].run(reconfig);
}
