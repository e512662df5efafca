/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/commit/publish.h"

#include "engine/alloc/reuse.h"
#include "engine/alloc/space.h"
#include "engine/commit/checkpoint.h"
#include "engine/commit/owner.h"
#include "engine/commit/seal.h"
#include "engine/device/flush.h"
#include "engine/runtime/runtime.h"

void
pac_publish_init(struct pac_publisher *publisher)
{
	STAILQ_INIT(&publisher->waiting);
}

void
pac_publish_wait(struct pac_publisher *publisher, struct pac_op *op, int status)
{
	op->ticket.status = status;
	op->ticket.seq = pac_journal_last(publisher->journal);
	STAILQ_INSERT_TAIL(&publisher->waiting, &op->ticket, link);
}

/*
 * A power loss may bring back the old records, and the write with them. That is harmless, since
 * the write may take effect at any time, unless a change behind it has the same blocks: the two
 * would then be in another order than clients saw. In that case the new records are flushed first.
 */
void
pac_publish_withdraw(struct pac_publisher *publisher, struct pac_op *op)
{
	struct pac_journal *journal = publisher->journal;

	STAILQ_REMOVE(&publisher->waiting, &op->ticket, pac_msg, link);
	op->announcement = PAC_ANNOUNCEMENT_NONE;
	publisher->withdrawals++;
	pac_journal_withdraw(journal, op->ticket.seq, op->entries[0].pblock);
	if (op->ticket.seq <= journal->closed.seq &&
	    PAC_MUTATE("overlap-flushes-first",
		       pac_journal_staged_blocks(journal, op->block, op->count) != 0, false)) {
		publisher->barrier = PAC_MAX(publisher->barrier, op->ticket.seq);
		publisher->barrier_flush = 0;
	}
}

/* Withdraw the unconfirmed writes of the records up to last. */
static void
unconfirmed_withdraw(struct pac_publisher *publisher, uint64_t last)
{
	struct pac_msg *ticket = STAILQ_FIRST(&publisher->waiting), *next;

	for (; ticket != NULL && ticket->seq <= last; ticket = next) {
		next = STAILQ_NEXT(ticket, link);
		if (pac_op_of_ticket(ticket)->announcement == PAC_ANNOUNCEMENT_JOURNALED) {
			pac_publish_withdraw(publisher, pac_op_of_ticket(ticket));
		}
	}
}

/* One slow write, or one stalled reactor, holds up the changes behind it for a limited time. */
static bool
laggards_withdraw(struct pac_publisher *publisher, uint64_t ready)
{
	struct pac_runtime *rt = publisher->rt;

	if (publisher->lagging <= ready) {
		publisher->lagging = publisher->journal->written;
		publisher->lag_since = rt->now;
	}
	if (publisher->lagging <= ready ||
	    PAC_MUTATE(
		    "laggards-are-withdrawn",
		    !pac_is_due(rt, publisher->lag_since + rt->opts.limits.data_lag_us * 1000ULL),
		    true)) {
		return false;
	}
	unconfirmed_withdraw(publisher, publisher->lagging);
	publisher->lagging = 0;
	return true;
}

static bool
barrier_step(struct pac_publisher *publisher)
{
	if (publisher->barrier == 0 || publisher->journal->written < publisher->barrier) {
		return false;
	}
	if (publisher->barrier_flush == 0) {
		publisher->barrier_flush = pac_flush(publisher->flusher);
	} else if (pac_flush_has_ended(publisher->flusher, publisher->barrier_flush)) {
		publisher->barrier = 0;
	} else {
		return false;
	}
	return true;
}

void
pac_publish_record(struct pac_publisher *publisher, const struct pac_record *record)
{
	const struct pac_change *change = NULL;
	bool early = pac_reuse_is_early(publisher->reuse);
	struct pac_overridden old;

	while ((change = pac_record_next(record, change)) != NULL) {
		bool zero = change->type == PAC_CHANGE_ZERO;

		pac_pending_put(publisher->pending, change->block, change->count,
				zero ? NULL : change->entries, record->seq,
				PAC_MUTATE("running-seal-claims",
					   publisher->sealer->target.position.seq,
					   publisher->sb->anchored.sealed.seq),
				&old);
		for (uint32_t i = 0; i < old.count; i++) {
			/* No seal will hold an unclaimed entry, so its block can go at once. */
			uint64_t free_at = early && old.unclaimed >> i & 1 ? 0 : record->seq;

			if (free_at == 0 && publisher->space->started) {
				PAC_OMIT("reset-skips-freed",
					 pac_flush_note_freed(publisher->flusher, old.pblocks[i]));
			}
			pac_note_sectors_harmless(publisher->rt, PAC_DEV_DATA, old.pblocks[i], 1);
			PAC_OMIT("override-frees",
				 pac_space_replace(publisher->space, old.pblocks[i], free_at,
						   zero && publisher->rt->opts.discard_passdown));
		}
		pac_checkpoint_touch(publisher->checkpointer, change);
	}
}

static bool
groups_publish(struct pac_publisher *publisher, uint64_t last)
{
	const struct pac_mark *published = &publisher->journal->published;

	if (published->position.seq >= last) {
		return false;
	}
	while (published->position.seq < last) {
		const struct pac_group *group = pac_journal_take(publisher->journal);

		if (!group->carries) {
			pac_publish_record(publisher, &group->record);
		}
	}
	pac_store(&publisher->rt->shared.published_entries, published->entries);
	return true;
}

/*
 * With update_mode=sync: whether published entries have yet to reach the tree. Nothing more is
 * published meanwhile, so that the wait ends. Writes do not wait for a tree that cannot be updated,
 * nor while a checkpoint waits for the journal to carry parked entries.
 */
static bool
root_lags(const struct pac_publisher *publisher)
{
	return publisher->rt->opts.update_mode == PAC_UPDATE_SYNC &&
	       pac_pending_count(publisher->pending) > 0 &&
	       PAC_MUTATE("sync-spares-stuck-tree", pac_can_update_tree(publisher->rt), true) &&
	       publisher->checkpointer->state != PAC_CHECKPOINT_CARRY;
}

static bool
ops_answer(struct pac_publisher *publisher)
{
	struct pac_msg *ticket;
	bool progress = false;

	while ((ticket = STAILQ_FIRST(&publisher->waiting)) != NULL &&
	       ticket->seq <= publisher->journal->published.position.seq) {
		struct pac_op *op = pac_op_of_ticket(ticket);

		STAILQ_REMOVE_HEAD(&publisher->waiting, link);
		if (ticket->status == 0 && ticket->port != NULL && !op->durable) {
			PAC_OMIT("witness-writes",
				 pac_owner_note_write(publisher->owner, ticket->seq));
		}
		op->announcement = PAC_ANNOUNCEMENT_NONE;
		pac_op_reply(publisher->rt, op, ticket->status);
		progress = true;
	}
	return progress;
}

static bool
ops_fail(struct pac_publisher *publisher)
{
	bool any = !STAILQ_EMPTY(&publisher->waiting);
	struct pac_msg *ticket;

	unconfirmed_withdraw(publisher, UINT64_MAX);
	PAC_OMIT("zero-after-failed", publisher->abandoned = pac_journal_last(publisher->journal));
	while ((ticket = pac_msg_pop(&publisher->waiting)) != NULL) {
		struct pac_op *op = pac_op_of_ticket(ticket);

		/* The record stays in the journal, and has the physical blocks. */
		PAC_OMIT("failed-write-keeps-pblocks",
			 op->has_pblocks &= op->announcement != PAC_ANNOUNCEMENT_CONFIRMED);
		op->announcement = PAC_ANNOUNCEMENT_NONE;
		pac_op_reply(publisher->rt, op, -EIO);
	}
	return any;
}

bool
pac_publish_poll(struct pac_publisher *publisher)
{
	struct pac_journal *journal = publisher->journal;
	bool write_back = publisher->rt->opts.write_mode == PAC_WRITE_BACK, progress;
	uint64_t ready = pac_journal_ready(journal);

	if (!pac_can_write(publisher->rt) || publisher->rt->lease.lapsed ||
	    PAC_MUTATE("outage-fails-writes", pac_base_is_overdue(publisher->rt), false)) {
		return ops_fail(publisher);
	}
	if (laggards_withdraw(publisher, ready) || barrier_step(publisher)) {
		return true;
	}

	/* An overdue anchor may hold up the tree, so the wait ends: the journal has the writes. */
	if (PAC_MUTATE("sync-keeps-waiting", root_lags(publisher), false) &&
	    PAC_MUTATE("sync-spares-overdue", !pac_anchor_is_overdue(publisher->rt), true)) {
		return false;
	}
	progress = ops_answer(publisher);
	if (publisher->barrier == 0) {
		progress |= groups_publish(publisher, PAC_MUTATE("publish-after-record", write_back,
								 journal->unconfirmed == 0) ?
							      journal->closed.seq :
							      ready);
	}
	if (PAC_MUTATE("sync-waits", !root_lags(publisher), true)) {
		progress |= ops_answer(publisher);
	}
	return progress;
}
