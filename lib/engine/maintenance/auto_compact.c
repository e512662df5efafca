/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/maintenance/auto_compact.h"

#include "engine/alloc/allocator.h"
#include "engine/alloc/ceiling.h"
#include "engine/alloc/space.h"
#include "engine/commit/admit.h"
#include "engine/commit/checkpoint.h"
#include "engine/maintenance/reencrypt.h"
#include "engine/maintenance/scrub.h"
#include "engine/runtime/runtime.h"

/* Clients are quiet if they make no more requests than this in idle_ms. */
#define QUIET_REQUESTS 32
/* Clearing a window reads every leaf, so it takes a marked block for this many leaves. */
#define LEAVES_PER_MARKED_BLOCK 16

static void
marks_drop(struct pac_auto_compactor *compactor)
{
	pac_bitset_fini(&compactor->marks);
	compactor->marks = (struct pac_bitset){};
	compactor->chunks = compactor->marked = compactor->demand = compactor->allowance = 0;
}

void
pac_auto_compact_fini(struct pac_auto_compactor *compactor)
{
	marks_drop(compactor);
	pac_task_fini(&compactor->task);
}

/* Moving a clone's inherited blocks would turn reads into copies of the image that it shares. */
static bool
is_enabled(const struct pac_runtime *rt)
{
	return PAC_MUTATE("auto-compact-is-optional", rt->opts.tuning.auto_compact, true) &&
	       rt->sb->header.ancestors == 0 && !rt->opts.offline &&
	       rt->state == PAC_STATE_ONLINE && !rt->transitioning;
}

/* How many blocks may be moved now. */
static uint64_t
moves_left(struct pac_auto_compactor *compactor)
{
	uint64_t credit = compactor->rt->opts.limits.moves_per_block * compactor->sb->layout.blocks;
	uint64_t written = compactor->admission->confirmed - compactor->moved -
			   compactor->task.progress.rewritten_blocks;

	if (written > compactor->written) {
		compactor->debt -= PAC_MIN(written - compactor->written, compactor->debt);
		compactor->written = written;
	}
	return PAC_MIN(compactor->allowance, credit - PAC_MIN(compactor->debt, credit));
}

static void
moves_charge(struct pac_auto_compactor *compactor, uint64_t blocks)
{
	compactor->allowance -= PAC_MIN(blocks, compactor->allowance);
	compactor->debt += blocks;
}

static void
chunk_mark(struct pac_auto_compactor *compactor, uint64_t chunk)
{
	uint64_t chunks = PAC_DIV_UP(compactor->sb->header.blocks, PAC_CHUNK_BLOCKS);

	if (compactor->chunks == 0) {
		if (!pac_bitset_init(&compactor->marks, chunks)) {
			marks_drop(compactor);
			return;
		}
		compactor->chunks = chunks;
	}
	if (chunk >= compactor->chunks || !pac_bitset_add(&compactor->marks, chunk)) {
		return;
	}
	compactor->marked++;
	compactor->demand += PAC_CHUNK_BLOCKS;
	compactor->allowance += compactor->rt->opts.limits.moves_per_block * PAC_CHUNK_BLOCKS;
	if (compactor->state == PAC_AUTO_COMPACT_REST) {
		compactor->state = PAC_AUTO_COMPACT_CHOOSE;
		compactor->lead = PAC_NEVER;
		compactor->quiet = false;
		compactor->sampled_at = 0;
	}
}

void
pac_auto_compact_receive(struct pac_auto_compactor *compactor, struct pac_scatter_list *list)
{
	uint64_t head = list->head, tail;

	/* An exchange: either this sees the reactor's additions, or the reactor posts again. */
	(void)__atomic_exchange_n(&list->posted, false, __ATOMIC_ACQ_REL);
	for (tail = pac_load(&list->tail); head < tail && is_enabled(compactor->rt); head++) {
		chunk_mark(compactor, list->blocks[head % PAC_SCATTER_LIST] / PAC_CHUNK_BLOCKS);
	}
	pac_store(&list->head, tail);
}

/* Bit i: block i of a chunk and the next block are both stored, and are physical neighbours. */
static uint64_t
joins_find(const struct pac_entry *entries, uint64_t stored)
{
	uint64_t joins = 0;
	uint32_t i;

	PAC_FOREACH_BIT(i, stored & stored >> 1) {
		joins |= (uint64_t)(entries[i + 1].pblock == entries[i].pblock + 1) << i;
	}
	return joins;
}

/* The stored blocks of a chunk that are in no physical run of four or more. */
static uint64_t
loose_blocks(const struct pac_entry *entries, uint64_t stored)
{
	uint64_t joins = joins_find(entries, stored), starts = joins & joins >> 1 & joins >> 2;

	return stored & ~(starts | starts << 1 | starts << 2 | starts << 3);
}

static uint64_t
marked_next(void *arg, uint64_t cursor)
{
	const struct pac_auto_compactor *compactor = arg;
	uint64_t chunk = pac_bitset_next(&compactor->marks, cursor / PAC_CHUNK_BLOCKS);

	return chunk != PAC_BITSET_END ? chunk * PAC_CHUNK_BLOCKS : chunk;
}

/* The groups of eight logical blocks that lie in three or more pieces. */
static uint64_t
fill_choose(void *arg, uint64_t block, const struct pac_entry *entries, uint64_t stored)
{
	struct pac_auto_compactor *compactor = arg;
	uint64_t breaks = stored & stored >> 1 & ~joins_find(entries, stored), chosen = 0, loose;

	(void)block;
	for (uint32_t i = 0; i < PAC_CHUNK_BLOCKS; i += PAC_RUN_BLOCKS) {
		if (PAC_MUTATE("auto-compact-spares-contiguous",
			       __builtin_popcountll(breaks & pac_mask(i, PAC_RUN_BLOCKS - 1)) >= 2,
			       true)) {
			chosen |= stored & pac_mask(i, PAC_RUN_BLOCKS);
		}
	}
	loose = chosen & loose_blocks(entries, stored);
	if (loose != 0) {
		compactor->lead =
			entries[__builtin_ctzll(loose)].pblock - compactor->sb->layout.first_pblock;
	}
	return chosen;
}

/* Whether there are free runs for count blocks, beside those that are kept for large writes. */
static bool
runs_suffice(const struct pac_auto_compactor *compactor, uint64_t count)
{
	uint64_t kept =
		PAC_MIN(pac_ceiling_window_limit(compactor->ceiling), compactor->demand) / 2;

	return compactor->space->run_count * PAC_RUN_BLOCKS >= kept + count &&
	       pac_ceiling_has_run(compactor->ceiling);
}

static bool
fill_reserve(void *arg, uint64_t *pblocks, uint32_t count)
{
	struct pac_auto_compactor *compactor = arg;

	if (!runs_suffice(compactor, count) || pac_ceiling_room(compactor->ceiling) < count ||
	    moves_left(compactor) < count || !STAILQ_EMPTY(&compactor->allocator->waiting) ||
	    pac_growth_is_unsealed(compactor->sb)) {
		return false;
	}
	moves_charge(compactor, count);
	pac_ceiling_reserve(compactor->ceiling, PAC_POOL_RUNS, pblocks, count);
	return true;
}

static uint64_t
evacuate_choose(void *arg, uint64_t block, const struct pac_entry *entries, uint64_t stored)
{
	const struct pac_auto_compactor *compactor = arg;
	uint64_t first = compactor->sb->layout.first_pblock + compactor->window, inside = 0;
	uint32_t i;

	(void)block;
	PAC_FOREACH_BIT(i, loose_blocks(entries, stored)) {
		inside |= (uint64_t)(entries[i].pblock - first < compactor->window_size) << i;
	}
	return inside;
}

static const struct pac_sweep g_fill = {
	.kind = PAC_OP_REWRITE,
	.choose = fill_choose,
	.reserve = fill_reserve,
	.next = marked_next,
};

static const struct pac_sweep g_evacuate = {
	.kind = PAC_OP_REWRITE,
	.choose = evacuate_choose,
};

static void
window_release(struct pac_auto_compactor *compactor)
{
	if (compactor->isolated) {
		compactor->isolated = false;
		pac_space_isolate(compactor->space, 0, 0);
	}
}

/* Marks that stay are worked on when another comes. */
static void
rest(struct pac_auto_compactor *compactor, bool keep_marks)
{
	window_release(compactor);
	pac_task_fini(&compactor->task);
	if (!keep_marks) {
		marks_drop(compactor);
	}
	compactor->state = PAC_AUTO_COMPACT_REST;
}

static void
settle_begin(struct pac_auto_compactor *compactor)
{
	compactor->target = pac_checkpoint_request(compactor->checkpointer);
	compactor->state = PAC_AUTO_COMPACT_SETTLE;
}

/* A window is charged in full, so that one which yields nothing still brings the end closer. */
static void
window_choose(struct pac_auto_compactor *compactor)
{
	uint64_t wanted =
		(compactor->marked * PAC_CHUNK_BLOCKS + compactor->demand / 2) / 64 * 64 + 64;
	uint64_t size = PAC_MIN(pac_ceiling_window_limit(compactor->ceiling), wanted);

	if (size == 0 || compactor->lead == PAC_NEVER ||
	    PAC_MUTATE("auto-compact-is-bounded", moves_left(compactor) < size, false)) {
		rest(compactor, false);
	} else if (compactor->demand * LEAVES_PER_MARKED_BLOCK <
		   compactor->ceiling->live / PAC_LEAF_ENTRIES) {
		rest(compactor, true);
	} else {
		moves_charge(compactor, size);
		compactor->window = compactor->lead / size * size;
		compactor->window_size = size;
		compactor->cursor = 0;
		compactor->state = PAC_AUTO_COMPACT_EVACUATE;
	}
}

static void
fill_end(struct pac_auto_compactor *compactor, uint64_t moved)
{
	uint64_t end = PAC_DIV_UP(compactor->task.cursor, PAC_CHUNK_BLOCKS), chunk;

	while ((chunk = pac_bitset_next(&compactor->marks, 0)) < end) {
		uint64_t bits = pac_bitset_word(&compactor->marks, chunk / 64);
		uint64_t done = end / 64 > chunk / 64 ? bits : bits & pac_mask(0, end % 64);

		compactor->marked -= __builtin_popcountll(done);
		pac_bitset_put_word(&compactor->marks, chunk / 64, bits & ~done);
	}
	if (moved > 0) {
		settle_begin(compactor);
	} else if (compactor->marked == 0 || !compactor->quiet) {
		compactor->state = PAC_AUTO_COMPACT_CHOOSE;
	} else {
		window_choose(compactor);
	}
}

static void
sweep_end(struct pac_auto_compactor *compactor)
{
	struct pac_task *task = &compactor->task;
	uint64_t moved = pac_task_take_rewritten(task);

	compactor->moved += moved;
	if (task->failed) {
		rest(compactor, false);
	} else if (compactor->state == PAC_AUTO_COMPACT_FILL) {
		fill_end(compactor, moved);
	} else if ((compactor->cursor = task->cursor) >= task->end) {
		settle_begin(compactor);
	}
}

static bool
choose_step(struct pac_auto_compactor *compactor)
{
	struct pac_task *task = &compactor->task;

	if (compactor->marked == 0 || !pac_task_init(task)) {
		rest(compactor, false);
		return true;
	}
	pac_task_begin(task);
	pac_task_sweep(task, &g_fill, compactor, 0,
		       PAC_MIN(compactor->chunks * PAC_CHUNK_BLOCKS, compactor->sb->header.blocks));
	compactor->lead = PAC_NEVER;
	compactor->state = PAC_AUTO_COMPACT_FILL;
	return true;
}

static bool
evacuate_step(struct pac_auto_compactor *compactor)
{
	compactor->isolated = true;
	if (pac_space_isolate(compactor->space, compactor->window, compactor->window_size)) {
		pac_alloc_recall_all(compactor->allocator);
		pac_task_sweep(&compactor->task, &g_evacuate, compactor, compactor->cursor,
			       compactor->sb->header.blocks);
	}
	return true;
}

static bool
settle_step(struct pac_auto_compactor *compactor)
{
	if (!pac_checkpoint_holds(compactor->checkpointer, compactor->target) ||
	    compactor->space->unswept > 0) {
		return false;
	}
	window_release(compactor);
	compactor->state = PAC_AUTO_COMPACT_CHOOSE;
	return true;
}

/* Busy clients are looked at only once in idle_ms, since a look takes a cache line from each. */
static void
clients_watch(struct pac_auto_compactor *compactor)
{
	struct pac_runtime *rt = compactor->rt;
	uint64_t period = rt->opts.limits.idle_ms * PAC_NS_PER_MS, activity;
	bool first = compactor->sampled_at == 0;

	if (!first && !pac_is_due(rt, compactor->sampled_at + period) && !compactor->quiet) {
		return;
	}
	activity = pac_clients_activity(rt);
	compactor->quiet = !first && activity - compactor->activity <= QUIET_REQUESTS;
	if (!compactor->quiet || rt->now >= compactor->sampled_at + period) {
		compactor->activity = activity;
		compactor->sampled_at = rt->now;
		pac_wake_at(rt, rt->now + period);
	}
}

bool
pac_auto_compact_poll(struct pac_auto_compactor *compactor)
{
	static bool (*const steps[])(struct pac_auto_compactor *) = {
		[PAC_AUTO_COMPACT_CHOOSE] = choose_step,
		[PAC_AUTO_COMPACT_EVACUATE] = evacuate_step,
		[PAC_AUTO_COMPACT_SETTLE] = settle_step,
	};
	struct pac_task *task = &compactor->task;
	bool enabled;

	if (compactor->state == PAC_AUTO_COMPACT_REST) {
		return false;
	}
	enabled = is_enabled(compactor->rt);
	if (!enabled || pac_seal_blocking_error(compactor->rt) != NULL ||
	    PAC_MUTATE("auto-compact-gives-way",
		       compactor->scrub->state != PAC_SCRUB_IDLE ||
			       compactor->reencryption->state != PAC_REENCRYPTION_IDLE,
		       false)) {
		compactor->quiet = false;
		compactor->sampled_at = 0;
	} else {
		clients_watch(compactor);
	}
	if (!compactor->quiet) {
		pac_task_halt(task);
		window_release(compactor);
	}
	if (task->sweep != NULL) {
		enum pac_step step = pac_task_step(task);

		if (step == PAC_STEP_DONE) {
			sweep_end(compactor);
		}
		return step != PAC_STEP_WAIT;
	}
	if (!enabled) {
		rest(compactor, false);
		return true;
	}
	return compactor->quiet && steps[compactor->state](compactor);
}
