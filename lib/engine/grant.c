/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume.h"

void
pac_grant_init(struct pac_granter *granter)
{
	STAILQ_INIT(&granter->waiting);
	STAILQ_INIT(&granter->failed);
	STAILQ_INIT(&granter->resets);
}

/* The places that are sure to come free with a drain and a seal. */
static uint64_t
spare_places(const struct pac_volume *vol)
{
	return PAC_MIN(vol->layout.places - vol->layout.blocks, vol->granter.ceiling.allowance);
}

/* A crash may take a growth back. Data in its places would then lie where no wipe looks. */
static bool
growth_is_unsealed(const struct pac_volume *vol)
{
	return PAC_MUTATE("growth-sealed-first", vol->layout.blocks != vol->header.blocks, false);
}

bool
pac_grant_wants_drain(const struct pac_volume *vol)
{
	return !STAILQ_EMPTY(&vol->granter.waiting) ||
	       pac_ceiling_room(vol) < spare_places(vol) / 2;
}

bool
pac_grant_wants_seal(const struct pac_volume *vol)
{
	uint64_t replaced = vol->space.replaced_count;

	/* The last seal's places are still being freed. */
	if (vol->space.unswept > 0) {
		return false;
	}
	if (!STAILQ_EMPTY(&vol->granter.waiting) && replaced > 0 &&
	    pac_pending_count(&vol->pending) == 0) {
		return true;
	}
	return pac_ceiling_room(vol) < spare_places(vol) / 4 && replaced > spare_places(vol) / 4;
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
pac_grant_spent(struct pac_volume *vol, const struct pac_op *op)
{
	enum pac_stock_kind kind = pac_stock_kind(op->count);
	struct pac_channel *ch = op->msg.channel;
	/* A share of what is free, so that idle channels do not hold what others need. */
	uint32_t target = PAC_MIN(stock_size(op->count), pac_ceiling_room(vol) / 4), count;
	uint64_t places[PAC_STOCK_SIZE];

	if (ch == NULL || growth_is_unsealed(vol)) {
		return;
	}
	/* Looking at the stock takes a cache line from its reactor, so that is done seldom. */
	ch->spent[kind] += op->count;
	if ((op->msg.type != PAC_MSG_PLACES && ch->spent[kind] < target / 8) ||
	    !STAILQ_EMPTY(&vol->granter.waiting)) {
		return;
	}
	ch->spent[kind] = 0;

	count = pac_stock_count(&ch->stocks[kind]);
	if (count < target) {
		count = (target - count) / PAC_RUN_BLOCKS * PAC_RUN_BLOCKS;
		pac_ceiling_lend(vol, kind, places, count);
		pac_stock_add(&ch->stocks[kind], places, count);
	}
}

void
pac_grant_recall(struct pac_volume *vol, struct pac_channel *ch)
{
	uint64_t places[PAC_STOCK_SIZE];

	for (int kind = 0; kind < PAC_STOCKS; kind++) {
		uint32_t count;

		while ((count = pac_stock_count(&ch->stocks[kind])) > 0) {
			PAC_PREEMPT(PAC_PREEMPT_UPDATER);
			if (pac_stock_take(&ch->stocks[kind], places, count)) {
				pac_space_give_back(&vol->space, places, count);
			}
		}
	}
}

void
pac_grant_recall_all(struct pac_volume *vol)
{
	for (struct pac_channel *ch = pac_load(&vol->shared.channels); ch != NULL; ch = ch->next) {
		PAC_OMIT("recall-when-short", pac_grant_recall(vol, ch));
	}
}

void
pac_grant_write_failed(struct pac_volume *vol, struct pac_op *op)
{
	if (vol->disk.resetting) {
		STAILQ_INSERT_TAIL(&vol->granter.failed, &op->msg, link);
		return;
	}
	op->has_places = false;
	PAC_MUTATE("quarantine", pac_space_quarantine(&vol->space, op->places, op->count),
		   pac_space_give_back(&vol->space, op->places, op->count));
	pac_op_reply(vol, op, -EIO);
}

void
pac_grant_reset_done(struct pac_volume *vol, int status)
{
	vol->granter.reset_failed = status != 0;
	if (PAC_MUTATE("reset-must-succeed", status == 0, true)) {
		pac_space_lift_quarantine(&vol->space);
	} else {
		pac_ops_fail(vol, &vol->granter.waiting, -EIO);
	}
}

void
pac_volume_reset(struct pac_volume *vol, struct pac_request *req)
{
	vol->granter.reset_failed = false;
	if (vol->space.quarantine_count > 0) {
		pac_disk_reset(vol, PAC_DEV_DATA);
	}
	STAILQ_INSERT_TAIL(&vol->granter.resets, req, link);
}

static bool
resets_finish(struct pac_volume *vol)
{
	static const struct pac_error failure = { PAC_E_IO, "the base failed a reset" };
	struct pac_granter *granter = &vol->granter;
	struct pac_request *req = STAILQ_FIRST(&granter->resets);

	if (!vol->disk.resetting && !STAILQ_EMPTY(&granter->failed)) {
		while (!STAILQ_EMPTY(&granter->failed)) {
			pac_grant_write_failed(vol, pac_op_of(pac_msg_pop(&granter->failed)));
		}
		return true;
	}
	if (req == NULL || pac_disk_reset_pending(&vol->disk)) {
		return false;
	}
	STAILQ_REMOVE_HEAD(&granter->resets, link);
	req->done(req->arg, granter->reset_failed ? &failure : NULL);
	return true;
}

static bool
waiting_serve(struct pac_volume *vol)
{
	struct pac_msg_queue *waiting = &vol->granter.waiting;
	bool progress = false;

	while (!STAILQ_EMPTY(waiting) && !growth_is_unsealed(vol) &&
	       pac_op_of(STAILQ_FIRST(waiting))->count <= pac_ceiling_room(vol)) {
		struct pac_op *op = pac_op_of(pac_msg_pop(waiting));

		pac_ceiling_lend(vol, pac_stock_kind(op->count), op->places, op->count);
		op->has_places = true;
		pac_grant_spent(vol, op);
		pac_op_reply(vol, op, 0);
		progress = true;
	}
	return progress;
}

/* Whether waiting writes depend on the places of failed ones. */
static bool
quarantine_starves(const struct pac_volume *vol)
{
	const struct pac_space *space = &vol->space;

	if (space->quarantine_count > spare_places(vol) / 2) {
		return true;
	}
	return space->quarantine_count > 0 && space->lent_count == 0 &&
	       space->replaced_count == 0 && pac_pending_count(&vol->pending) == 0 &&
	       pac_journal_staged(&vol->journal) == 0;
}

bool
pac_grant_poll(struct pac_volume *vol)
{
	struct pac_msg_queue *waiting = &vol->granter.waiting;
	bool progress = resets_finish(vol);

	pac_ceiling_update(vol);
	if (STAILQ_EMPTY(waiting)) {
		return progress;
	}
	if (pac_admit_refusal(vol) != 0) {
		return pac_ops_fail(vol, waiting, pac_admit_refusal(vol));
	}
	if (waiting_serve(vol)) {
		return true;
	}

	pac_grant_recall_all(vol);
	if (waiting_serve(vol) || (vol->swap.overdue && pac_ops_fail(vol, waiting, -EIO))) {
		return true;
	}
	if (quarantine_starves(vol) && !pac_disk_reset_pending(&vol->disk)) {
		pac_disk_reset(vol, PAC_DEV_DATA);
		return true;
	}
	return progress;
}
