/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/alloc/allocator.h"

#include "engine/alloc/ceiling.h"
#include "engine/alloc/space.h"
#include "engine/device/outage.h"
#include "engine/journal/journal.h"
#include "engine/runtime/runtime.h"

#define RECENT_NS (100 * PAC_NS_PER_MS)

/* How many physical blocks are sure to be free after applying all entries and sealing. */
static uint64_t
spare_pblocks(const struct pac_allocator *allocator)
{
	return PAC_MIN(allocator->sb->layout.pblocks - allocator->sb->layout.blocks,
		       allocator->ceiling->allowance);
}

/* A crash may undo a growth. Data in the added blocks would then lie where no wipe looks. */
static bool
growth_is_unsealed(const struct pac_allocator *allocator)
{
	return PAC_MUTATE("growth-sealed-first", pac_growth_is_unsealed(allocator->sb), false);
}

/* Whether clients make large writes, and too few of the spare blocks are in free runs. */
static bool
runs_are_short(const struct pac_allocator *allocator, uint32_t share)
{
	return allocator->rt->now < allocator->large_writes_until &&
	       allocator->space->run_count * PAC_RUN_BLOCKS < spare_pblocks(allocator) / share;
}

bool
pac_alloc_wants_apply(const struct pac_allocator *allocator)
{
	return !STAILQ_EMPTY(&allocator->waiting) || runs_are_short(allocator, 4) ||
	       pac_ceiling_room(allocator->ceiling) < spare_pblocks(allocator) / 2;
}

bool
pac_alloc_wants_seal(const struct pac_allocator *allocator)
{
	uint64_t replaced = allocator->space->replaced_count;

	/* The blocks that the last seal released are still being freed. */
	if (allocator->space->unswept > 0) {
		return false;
	}
	if (!STAILQ_EMPTY(&allocator->waiting) && replaced > 0 &&
	    pac_pending_count(allocator->pending) == 0) {
		return true;
	}
	/* Otherwise large writes would go to holes, and their runs would be lost for good. */
	if (runs_are_short(allocator, 8) &&
	    allocator->space->replaced_runs * PAC_RUN_BLOCKS > spare_pblocks(allocator) / 8) {
		return true;
	}
	return pac_ceiling_room(allocator->ceiling) < spare_pblocks(allocator) / 4 &&
	       replaced > spare_pblocks(allocator) / 4;
}

/*
 * A hot logical block cycles through every physical block in a pool, and a flush makes the base
 * write each one back. So a pool of runs is only as large as a usual queue of such writes.
 */
static uint32_t
pool_size(uint32_t blocks)
{
	return pac_pool_kind(blocks) == PAC_POOL_RUNS ? PAC_MIN(32 * blocks, PAC_POOL_SIZE) :
							PAC_POOL_SIZE;
}

void
pac_alloc_refill(struct pac_allocator *allocator, const struct pac_op *op)
{
	enum pac_pool_kind kind = pac_pool_kind(op->count);
	struct pac_port *port = op->msg.port;
	/* A share of what is free, so that idle channels do not hold what others need. */
	uint32_t target = PAC_MIN(pool_size(op->count), pac_ceiling_room(allocator->ceiling) / 4);
	uint32_t count;
	uint64_t pblocks[PAC_POOL_SIZE];

	if (port == NULL || growth_is_unsealed(allocator) ||
	    PAC_MUTATE("freeze-stops-refills", pac_is_paused(allocator->rt, PAC_GATE_ALLOCATION),
		       false)) {
		return;
	}
	if (kind == PAC_POOL_RUNS) {
		allocator->large_writes_until = allocator->rt->now + RECENT_NS;
	}
	/* Reading the pool takes a cache line from its reactor, so do it seldom. */
	port->spent[kind] += op->count;
	if ((op->msg.type != PAC_MSG_PBLOCKS && port->spent[kind] < target / 8) ||
	    !STAILQ_EMPTY(&allocator->waiting)) {
		return;
	}
	port->spent[kind] = 0;

	count = pac_pool_count(&port->pools[kind]);
	if (count < target) {
		count = (target - count) / PAC_RUN_BLOCKS * PAC_RUN_BLOCKS;
		pac_ceiling_reserve(allocator->ceiling, kind, pblocks, count);
		pac_pool_add(&port->pools[kind], pblocks, count);
	}
}

void
pac_alloc_recall(struct pac_allocator *allocator, struct pac_port *port)
{
	uint64_t pblocks[PAC_POOL_SIZE];

	for (int kind = 0; kind < PAC_POOLS; kind++) {
		uint32_t count;

		while ((count = pac_pool_count(&port->pools[kind])) > 0) {
			PAC_PREEMPT(PAC_PREEMPT_WRITER);
			if (pac_pool_take(&port->pools[kind], pblocks, count)) {
				pac_space_give_back(allocator->space, pblocks, count);
			}
		}
	}
}

void
pac_alloc_recall_all(struct pac_allocator *allocator)
{
	for (struct pac_port *port = pac_load(&allocator->rt->shared.ports); port != NULL;
	     port = port->next) {
		PAC_OMIT("recall-when-short", pac_alloc_recall(allocator, port));
	}
}

static void
op_quarantine(void *arg, struct pac_op *op)
{
	struct pac_allocator *allocator = arg;

	op->has_pblocks = false;
	PAC_MUTATE("quarantine", pac_space_quarantine(allocator->space, op->pblocks, op->count),
		   pac_space_give_back(allocator->space, op->pblocks, op->count));
}

void
pac_alloc_write_failed(struct pac_allocator *allocator, struct pac_op *op)
{
	if (allocator->disk->resetting) {
		STAILQ_INSERT_TAIL(&allocator->failed, &op->msg, link);
		return;
	}
	op_quarantine(allocator, op);
	pac_op_reply(allocator->rt, op, -EIO);
}

static void
reset_done(void *arg, int status)
{
	struct pac_allocator *allocator = arg;

	allocator->reset_failed = status != 0;
	if (PAC_MUTATE("reset-must-succeed", status == 0, true)) {
		pac_space_lift_quarantine(allocator->space);
	} else {
		/* The waiting writes may need the quarantined blocks. */
		pac_outage_pause_ops(allocator->outage, &allocator->waiting);
	}
}

void
pac_alloc_reset(struct pac_allocator *allocator, struct pac_request *req)
{
	allocator->reset_failed = false;
	if (allocator->space->quarantine_count > 0) {
		pac_disk_reset(allocator->disk, PAC_DEV_DATA);
	}
	STAILQ_INSERT_TAIL(&allocator->resets, req, link);
}

static bool
resets_finish(struct pac_allocator *allocator)
{
	static const struct pac_error failure = { PAC_E_IO, "the base failed a reset" };
	struct pac_request *req = STAILQ_FIRST(&allocator->resets);
	struct pac_msg_queue *failed = &allocator->failed;

	if (!allocator->disk->resetting && !STAILQ_EMPTY(failed)) {
		while (!STAILQ_EMPTY(failed)) {
			pac_alloc_write_failed(allocator, pac_op_of(pac_msg_pop(failed)));
		}
		return true;
	}
	if (req == NULL || pac_disk_reset_pending(allocator->disk)) {
		return false;
	}
	STAILQ_REMOVE_HEAD(&allocator->resets, link);
	req->done(req->arg, allocator->reset_failed ? &failure : NULL);
	return true;
}

static bool
waiting_serve(struct pac_allocator *allocator)
{
	struct pac_msg_queue *waiting = &allocator->waiting;
	bool progress = false;

	while (!STAILQ_EMPTY(waiting) && !growth_is_unsealed(allocator) &&
	       pac_op_of(STAILQ_FIRST(waiting))->count <= pac_ceiling_room(allocator->ceiling)) {
		struct pac_op *op = pac_op_of(pac_msg_pop(waiting));

		pac_ceiling_reserve(allocator->ceiling, pac_pool_kind(op->count), op->pblocks,
				    op->count);
		op->has_pblocks = true;
		pac_alloc_refill(allocator, op);
		pac_op_reply(allocator->rt, op, 0);
		progress = true;
	}
	return progress;
}

/* Whether the waiting writes depend on the quarantined blocks. */
static bool
quarantine_starves(const struct pac_allocator *allocator)
{
	const struct pac_space *space = allocator->space;

	if (space->quarantine_count > spare_pblocks(allocator) / 2) {
		return true;
	}
	return space->quarantine_count > 0 && space->reserved_count == 0 &&
	       space->replaced_count == 0 && pac_pending_count(allocator->pending) == 0 &&
	       pac_journal_staged(allocator->journal) == 0;
}

bool
pac_alloc_poll(struct pac_allocator *allocator)
{
	struct pac_msg_queue *waiting = &allocator->waiting;
	bool progress = resets_finish(allocator);

	pac_ceiling_update(allocator->ceiling);
	if (STAILQ_EMPTY(waiting)) {
		return progress;
	}
	if (pac_change_refusal(allocator->rt) != 0) {
		return pac_ops_fail(allocator->rt, waiting, pac_change_refusal(allocator->rt));
	}
	if (PAC_MUTATE("freeze-holds-writes", pac_is_paused(allocator->rt, PAC_GATE_ALLOCATION),
		       false)) {
		return progress;
	}
	if (waiting_serve(allocator)) {
		return true;
	}

	pac_alloc_recall_all(allocator);
	if (waiting_serve(allocator) ||
	    (pac_anchor_is_overdue(allocator->rt) && pac_ops_fail(allocator->rt, waiting, -EIO))) {
		return true;
	}
	if (quarantine_starves(allocator) && !pac_disk_reset_pending(allocator->disk)) {
		pac_disk_reset(allocator->disk, PAC_DEV_DATA);
		return true;
	}
	return progress;
}

bool
pac_alloc_has_late_writes_on(const struct pac_allocator *allocator, enum pac_dev dev)
{
	return allocator->disk->write_failed[dev] ||
	       (dev == PAC_DEV_DATA && allocator->space->quarantine_count > 0);
}

bool
pac_alloc_has_late_writes(const struct pac_allocator *allocator)
{
	return pac_alloc_has_late_writes_on(allocator, PAC_DEV_DATA) ||
	       pac_alloc_has_late_writes_on(allocator, PAC_DEV_META);
}

void
pac_alloc_cancel_late_writes(struct pac_allocator *allocator)
{
	for (int dev = 0; dev < PAC_DEVS; dev++) {
		if (pac_alloc_has_late_writes_on(allocator, dev)) {
			pac_disk_reset(allocator->disk, dev);
		}
	}
}

static void
op_fail(void *arg, struct pac_op *op)
{
	pac_alloc_write_failed(arg, op);
}

static void
late_writes_cancel(void *arg)
{
	pac_alloc_cancel_late_writes(arg);
}

void
pac_alloc_init(struct pac_allocator *allocator)
{
	allocator->outage->on_write = (struct pac_outage_hooks){ op_quarantine, op_fail, reset_done,
								 late_writes_cancel, allocator };
	STAILQ_INIT(&allocator->waiting);
	STAILQ_INIT(&allocator->failed);
	STAILQ_INIT(&allocator->resets);
}
