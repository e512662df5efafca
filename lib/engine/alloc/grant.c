/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/alloc/grant.h"

#include "engine/alloc/ceiling.h"
#include "engine/alloc/space.h"
#include "engine/device/outage.h"
#include "engine/journal/journal.h"
#include "engine/runtime/runtime.h"

/* The places that are sure to come free with a drain and a seal. */
static uint64_t
spare_places(const struct pac_granter *granter)
{
	return PAC_MIN(granter->sb->layout.places - granter->sb->layout.blocks,
		       granter->ceiling->allowance);
}

/* A crash may take a growth back. Data in its places would then lie where no wipe looks. */
static bool
growth_is_unsealed(const struct pac_granter *granter)
{
	return PAC_MUTATE("growth-sealed-first", pac_growth_is_unsealed(granter->sb), false);
}

bool
pac_grant_wants_drain(const struct pac_granter *granter)
{
	return !STAILQ_EMPTY(&granter->waiting) ||
	       pac_ceiling_room(granter->ceiling) < spare_places(granter) / 2;
}

bool
pac_grant_wants_seal(const struct pac_granter *granter)
{
	uint64_t replaced = granter->space->replaced_count;

	/* The last seal's places are still being freed. */
	if (granter->space->unswept > 0) {
		return false;
	}
	if (!STAILQ_EMPTY(&granter->waiting) && replaced > 0 &&
	    pac_pending_count(granter->pending) == 0) {
		return true;
	}
	return pac_ceiling_room(granter->ceiling) < spare_places(granter) / 4 &&
	       replaced > spare_places(granter) / 4;
}

/*
 * A hot block goes round all the places in a stock, and a flush has to write each of them back. So
 * a stock of runs is only as large as a usual queue of such writes.
 */
static uint32_t
stock_size(uint32_t blocks)
{
	return pac_stock_kind(blocks) == PAC_STOCK_RUNS ? PAC_MIN(32 * blocks, PAC_STOCK_SIZE) :
							  PAC_STOCK_SIZE;
}

void
pac_grant_spent(struct pac_granter *granter, const struct pac_op *op)
{
	enum pac_stock_kind kind = pac_stock_kind(op->count);
	struct pac_port *port = op->msg.port;
	/* A share of what is free, so that idle channels do not hold what others need. */
	uint32_t target = PAC_MIN(stock_size(op->count), pac_ceiling_room(granter->ceiling) / 4),
		 count;
	uint64_t places[PAC_STOCK_SIZE];

	if (port == NULL || growth_is_unsealed(granter)) {
		return;
	}
	/* Looking at the stock takes a cache line from its reactor, so that is done seldom. */
	port->spent[kind] += op->count;
	if ((op->msg.type != PAC_MSG_PLACES && port->spent[kind] < target / 8) ||
	    !STAILQ_EMPTY(&granter->waiting)) {
		return;
	}
	port->spent[kind] = 0;

	count = pac_stock_count(&port->stocks[kind]);
	if (count < target) {
		count = (target - count) / PAC_RUN_BLOCKS * PAC_RUN_BLOCKS;
		pac_ceiling_lend(granter->ceiling, kind, places, count);
		pac_stock_add(&port->stocks[kind], places, count);
	}
}

void
pac_grant_recall(struct pac_granter *granter, struct pac_port *port)
{
	uint64_t places[PAC_STOCK_SIZE];

	for (int kind = 0; kind < PAC_STOCKS; kind++) {
		uint32_t count;

		while ((count = pac_stock_count(&port->stocks[kind])) > 0) {
			PAC_PREEMPT(PAC_PREEMPT_UPDATER);
			if (pac_stock_take(&port->stocks[kind], places, count)) {
				pac_space_give_back(granter->space, places, count);
			}
		}
	}
}

void
pac_grant_recall_all(struct pac_granter *granter)
{
	for (struct pac_port *port = pac_load(&granter->rt->shared.ports); port != NULL;
	     port = port->next) {
		PAC_OMIT("recall-when-short", pac_grant_recall(granter, port));
	}
}

static void
op_quarantine(void *arg, struct pac_op *op)
{
	struct pac_granter *granter = arg;

	op->has_places = false;
	PAC_MUTATE("quarantine", pac_space_quarantine(granter->space, op->places, op->count),
		   pac_space_give_back(granter->space, op->places, op->count));
}

void
pac_grant_write_failed(struct pac_granter *granter, struct pac_op *op)
{
	if (granter->disk->resetting) {
		STAILQ_INSERT_TAIL(&granter->failed, &op->msg, link);
		return;
	}
	op_quarantine(granter, op);
	pac_op_reply(granter->rt, op, -EIO);
}

static void
reset_done(void *arg, int status)
{
	struct pac_granter *granter = arg;

	granter->reset_failed = status != 0;
	if (PAC_MUTATE("reset-must-succeed", status == 0, true)) {
		pac_space_lift_quarantine(granter->space);
	} else {
		/* They may need the places in quarantine. */
		pac_outage_pause_ops(granter->outage, &granter->waiting);
	}
}

void
pac_grant_reset(struct pac_granter *granter, struct pac_request *req)
{
	granter->reset_failed = false;
	if (granter->space->quarantine_count > 0) {
		pac_disk_reset(granter->disk, PAC_DEV_DATA);
	}
	STAILQ_INSERT_TAIL(&granter->resets, req, link);
}

static bool
resets_finish(struct pac_granter *granter)
{
	static const struct pac_error failure = { PAC_E_IO, "the base failed a reset" };
	struct pac_request *req = STAILQ_FIRST(&granter->resets);

	if (!granter->disk->resetting && !STAILQ_EMPTY(&granter->failed)) {
		while (!STAILQ_EMPTY(&granter->failed)) {
			pac_grant_write_failed(granter, pac_op_of(pac_msg_pop(&granter->failed)));
		}
		return true;
	}
	if (req == NULL || pac_disk_reset_pending(granter->disk)) {
		return false;
	}
	STAILQ_REMOVE_HEAD(&granter->resets, link);
	req->done(req->arg, granter->reset_failed ? &failure : NULL);
	return true;
}

static bool
waiting_serve(struct pac_granter *granter)
{
	struct pac_msg_queue *waiting = &granter->waiting;
	bool progress = false;

	while (!STAILQ_EMPTY(waiting) && !growth_is_unsealed(granter) &&
	       pac_op_of(STAILQ_FIRST(waiting))->count <= pac_ceiling_room(granter->ceiling)) {
		struct pac_op *op = pac_op_of(pac_msg_pop(waiting));

		pac_ceiling_lend(granter->ceiling, pac_stock_kind(op->count), op->places,
				 op->count);
		op->has_places = true;
		pac_grant_spent(granter, op);
		pac_op_reply(granter->rt, op, 0);
		progress = true;
	}
	return progress;
}

/* Whether waiting writes depend on the places of failed ones. */
static bool
quarantine_starves(const struct pac_granter *granter)
{
	const struct pac_space *space = granter->space;

	if (space->quarantine_count > spare_places(granter) / 2) {
		return true;
	}
	return space->quarantine_count > 0 && space->lent_count == 0 &&
	       space->replaced_count == 0 && pac_pending_count(granter->pending) == 0 &&
	       pac_journal_staged(granter->journal) == 0;
}

bool
pac_grant_poll(struct pac_granter *granter)
{
	struct pac_msg_queue *waiting = &granter->waiting;
	bool progress = resets_finish(granter);

	pac_ceiling_update(granter->ceiling);
	if (STAILQ_EMPTY(waiting)) {
		return progress;
	}
	if (pac_change_refusal(granter->rt) != 0) {
		return pac_ops_fail(granter->rt, waiting, pac_change_refusal(granter->rt));
	}
	if (waiting_serve(granter)) {
		return true;
	}

	pac_grant_recall_all(granter);
	if (waiting_serve(granter) ||
	    (pac_anchor_is_overdue(granter->rt) && pac_ops_fail(granter->rt, waiting, -EIO))) {
		return true;
	}
	if (quarantine_starves(granter) && !pac_disk_reset_pending(granter->disk)) {
		pac_disk_reset(granter->disk, PAC_DEV_DATA);
		return true;
	}
	return progress;
}

bool
pac_grant_has_strays_on(const struct pac_granter *granter, enum pac_dev dev)
{
	return granter->disk->write_failed[dev] ||
	       (dev == PAC_DEV_DATA && granter->space->quarantine_count > 0);
}

bool
pac_grant_has_stray_writes(const struct pac_granter *granter)
{
	return pac_grant_has_strays_on(granter, PAC_DEV_DATA) ||
	       pac_grant_has_strays_on(granter, PAC_DEV_META);
}

void
pac_grant_fence_strays(struct pac_granter *granter)
{
	for (int dev = 0; dev < PAC_DEVS; dev++) {
		if (pac_grant_has_strays_on(granter, dev)) {
			pac_disk_reset(granter->disk, dev);
		}
	}
}

static void
op_fail(void *arg, struct pac_op *op)
{
	pac_grant_write_failed(arg, op);
}

static void
strays_fence(void *arg)
{
	pac_grant_fence_strays(arg);
}

void
pac_grant_init(struct pac_granter *granter)
{
	granter->outage->on_write = (struct pac_outage_hooks){ op_quarantine, op_fail, reset_done,
							       strays_fence, granter };
	STAILQ_INIT(&granter->waiting);
	STAILQ_INIT(&granter->failed);
	STAILQ_INIT(&granter->resets);
}
