/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/commit/admit.h"

#include "engine/alloc/allocator.h"
#include "engine/alloc/reuse.h"
#include "engine/alloc/space.h"
#include "engine/commit/checkpoint.h"
#include "engine/commit/publish.h"
#include "engine/commit/seal.h"
#include "engine/device/flush.h"
#include "engine/mapping/lookup.h"
#include "engine/mapping/parking.h"
#include "engine/ondisk/keys.h"
#include "engine/runtime/runtime.h"

#define MAX_CHANGED_AT 65536

#define ZERO_PIECE_BLOCKS  32
#define ZERO_TURN_PIECES   16
#define ZERO_SEARCH_LEAVES 65536

enum verdict {
	VERDICT_TAKEN, /* the op is answered, or the publisher will answer it */
	VERDICT_BLOCKED, /* there is no room, and nothing may overtake the op */
	VERDICT_DEFERRED, /* the op overlaps a range lock */
	VERDICT_UNFINISHED, /* a zeroing has had its turn */
};

bool
pac_admit_init(struct pac_admission *admission)
{
	uint32_t size = 1;

	STAILQ_INIT(&admission->announced);
	STAILQ_INIT(&admission->queue);
	STAILQ_INIT(&admission->zeroings);
	STAILQ_INIT(&admission->deferred);

	if (admission->sb->header.block_size == PAC_BLOCK_SIZE) {
		return true;
	}
	while (size < PAC_MIN(admission->sb->layout.blocks, MAX_CHANGED_AT)) {
		size *= 2;
	}
	admission->changed_mask = size - 1;
	admission->changed_at = calloc(size, sizeof(*admission->changed_at));
	return admission->changed_at != NULL;
}

void
pac_admit_fini(struct pac_admission *admission)
{
	free(admission->changed_at);
}

void
pac_admit_set_watermarks(struct pac_admission *admission, const struct pac_tuning *tuning)
{
	/* The largest change must fit between the watermarks. */
	admission->high =
		PAC_MAX(tuning->queue_size * tuning->high_watermark / 100, PAC_CHANGE_BLOCKS);
	admission->low = PAC_MIN(tuning->queue_size * tuning->low_watermark / 100,
				 admission->high - PAC_CHANGE_BLOCKS);
}

void
pac_admit_announce(struct pac_admission *admission, struct pac_op *op)
{
	pac_prefetch(&op->block, pac_op_request_size(op->count));
	op->announcement = PAC_ANNOUNCEMENT_QUEUED;
	STAILQ_INSERT_TAIL(&admission->announced, &op->ticket, link);
}

void
pac_admit_withdraw(struct pac_admission *admission, struct pac_op *op)
{
	if (op->announcement == PAC_ANNOUNCEMENT_QUEUED) {
		op->announcement = PAC_ANNOUNCEMENT_NONE;
		STAILQ_REMOVE(&admission->announced, &op->ticket, pac_msg, link);
	} else if (op->announcement == PAC_ANNOUNCEMENT_JOURNALED) {
		pac_publish_withdraw(admission->publisher, op);
	}
}

/* Whether a base may have lost the op's data. */
static bool
data_met_reset(const struct pac_admission *admission, const struct pac_op *op)
{
	return op->resets != pac_load(&admission->rt->shared.resets);
}

/* The write is in the journal, and its data is on the base. */
static void
data_account(struct pac_admission *admission, struct pac_op *op)
{
	admission->confirmed += op->count;
	pac_flush_note_data(admission->flusher, op->block, op->count, op->entries);
	pac_reuse_note_write(admission->reuse, op->entries, op->count);
	pac_space_use(admission->space, op->count);
	pac_alloc_refill(admission->allocator, op);
}

void
pac_admit_receive(struct pac_admission *admission, struct pac_op *op)
{
	bool large = op->msg.type == PAC_MSG_ZERO && op->count > ZERO_PIECE_BLOCKS;

	if (op->announcement == PAC_ANNOUNCEMENT_JOURNALED &&
	    PAC_MUTATE("reset-withdraws-write", !data_met_reset(admission, op), true)) {
		op->announcement = PAC_ANNOUNCEMENT_CONFIRMED;
		pac_journal_confirm(admission->journal, op->ticket.seq);

		data_account(admission, op);
		return;
	}
	pac_admit_withdraw(admission, op);
	STAILQ_INSERT_TAIL(large ? &admission->zeroings : &admission->queue, &op->msg, link);
}

/* An upper bound on the unsealed blocks of data, up to the given count of journal entries. */
static uint64_t
unsealed_writes(const struct pac_admission *admission, uint64_t entries)
{
	return PAC_MIN(admission->written - admission->sealer->sealed_written,
		       entries - admission->sealer->sealed_entries);
}

static bool
discards_are_at_limit(const struct pac_admission *admission)
{
	return admission->space->replaced_length >=
	       pac_admit_discard_limit(&admission->rt->opts.limits);
}

bool
pac_admit_wants_seal(const struct pac_admission *admission)
{
	return unsealed_writes(admission, admission->journal->published.entries) >=
		       admission->rt->opts.limits.unsealed_blocks ||
	       (PAC_MUTATE("discard-limit-seals", discards_are_at_limit(admission), false) &&
		admission->space->unswept == 0);
}

/* Recovery must read the data of every unsealed write. Discards only leave blocks to be freed. */
static bool
change_needs_seal(const struct pac_admission *admission, uint32_t count,
		  const struct pac_entry *entries)
{
	if (entries == NULL) {
		return discards_are_at_limit(admission);
	}
	return unsealed_writes(admission, admission->journal->entries) + count >
	       PAC_MUTATE("unsealed-limit", 2 * admission->rt->opts.limits.unsealed_blocks,
			  UINT32_MAX);
}

static bool
change_append(struct pac_admission *admission, uint64_t block, uint32_t count,
	      const struct pac_entry *entries)
{
	struct pac_journal *journal = admission->journal;

	if (!admission->throttled &&
	    pac_journal_backlog(journal, admission->pending) + count > admission->high) {
		admission->throttled = true;
		admission->throttles++;
	}
	if (admission->throttled ||
	    PAC_MUTATE("resize-holds-writes", pac_is_paused(admission->rt, PAC_GATE_CHANGES),
		       false) ||
	    PAC_MUTATE("overdue-seal-waits", pac_seal_is_overdue(admission->sealer), false) ||
	    change_needs_seal(admission, count, entries) ||
	    !pac_journal_append(journal, block, count, entries)) {
		return false;
	}

	admission->written += entries != NULL ? count : 0;
	for (uint32_t i = 0; admission->changed_at != NULL && i < count; i++) {
		admission->changed_at[(block + i) & admission->changed_mask] = journal->entries;
	}
	return true;
}

static bool
range_is_locked(const struct pac_admission *admission, uint64_t block, uint64_t count)
{
	const struct pac_op *holder;

	LIST_FOREACH(holder, &admission->locks, lock) {
		if (holder->block < block + count && block < holder->block + holder->count) {
			return true;
		}
	}
	return false;
}

void
pac_admit_unlock(struct pac_admission *admission, struct pac_op *op)
{
	op->locked = false;
	LIST_REMOVE(op, lock);

	/* The deferred changes are older than the queued ones, so they go to the front. */
	STAILQ_CONCAT(&admission->deferred, &admission->queue);
	STAILQ_CONCAT(&admission->queue, &admission->deferred);
}

static bool
write_is_stale(const struct pac_admission *admission, const struct pac_op *op)
{
	uint32_t i;

	PAC_FOREACH_BIT(i, op->partial) {
		if (admission->changed_at[(op->block + i) & admission->changed_mask] > op->seen) {
			return true;
		}
	}
	return false;
}

static enum verdict
write_admit(struct pac_admission *admission, struct pac_op *op)
{
	if (!op->locked &&
	    PAC_MUTATE("range-lock", range_is_locked(admission, op->block, op->count), false)) {
		return VERDICT_DEFERRED;
	}
	if (!op->locked &&
	    (op->msg.type == PAC_MSG_LOCK ||
	     PAC_MUTATE("conditional-write", write_is_stale(admission, op), false))) {
		/* Retry with the same physical blocks, once all earlier changes are published. */
		op->locked = true;
		LIST_INSERT_HEAD(&admission->locks, op, lock);
		pac_publish_wait(admission->publisher, op, PAC_OP_REDO);
		return VERDICT_TAKEN;
	}
	/*
	 * Re-encryption relies on no new entry being under the previous key. And data that a reset
	 * may have lost is best written again while the op still has the plaintext.
	 */
	if (PAC_MUTATE("old-key-redone", op->key_number != admission->sb->keys->number, false) ||
	    PAC_MUTATE("reset-redoes-write", data_met_reset(admission, op), false)) {
		pac_op_reply(admission->rt, op, PAC_OP_REDO);
		return VERDICT_TAKEN;
	}
	if (!change_append(admission, op->block, op->count, op->entries)) {
		return VERDICT_BLOCKED;
	}

	if (op->locked) {
		pac_admit_unlock(admission, op);
	}
	op->has_pblocks = false;
	data_account(admission, op);
	pac_publish_wait(admission->publisher, op, 0);
	return VERDICT_TAKEN;
}

/* A checkpoint that carries parked entries waits until no write is unconfirmed. */
static bool
write_may_go_ahead(const struct pac_admission *admission, const struct pac_op *op)
{
	return STAILQ_EMPTY(&admission->queue) && admission->checkpointer->parking->leaves == 0 &&
	       PAC_MUTATE("announced-minds-locks",
			  !range_is_locked(admission, op->block, op->count), true) &&
	       PAC_MUTATE("announced-is-fresh", !write_is_stale(admission, op), true) &&
	       PAC_MUTATE("announced-has-new-key", op->key_number == admission->sb->keys->number,
			  true);
}

/* An announcement has one chance. Without open, none gets in. */
static bool
announced_admit(struct pac_admission *admission, bool open)
{
	bool any = !STAILQ_EMPTY(&admission->announced);
	struct pac_msg *ticket;

	while ((ticket = pac_msg_pop(&admission->announced)) != NULL) {
		struct pac_op *op = pac_op_of_ticket(ticket);

		op->announcement = PAC_ANNOUNCEMENT_NONE;
		if (open && write_may_go_ahead(admission, op) &&
		    change_append(admission, op->block, op->count, op->entries)) {
			op->announcement = PAC_ANNOUNCEMENT_JOURNALED;
			admission->zeroing_next = true;
			pac_journal_announce(admission->journal);
			pac_pending_prefetch(admission->pending, op->block);
			pac_publish_wait(admission->publisher, op, 0);
		}
	}
	return any;
}

/*
 * Move a zeroing past leaves with no published entry. Returns whether it has reached a leaf with
 * one. An unpublished write to a skipped leaf has not completed, so it may count as the later
 * change. A failed write has completed, so nothing is skipped while one is yet to be published.
 */
static bool
zero_skip_blank(const struct pac_admission *admission, struct pac_op *op)
{
	uint64_t end = op->block + op->count, leaf = op->block / PAC_LEAF_ENTRIES;
	uint64_t limit = PAC_MIN(PAC_DIV_UP(end, PAC_LEAF_ENTRIES), leaf + ZERO_SEARCH_LEAVES);
	uint64_t next =
		admission->journal->published.position.seq < admission->publisher->abandoned ?
			leaf :
			pac_lookup_next_leaf(admission->lookup, leaf, limit);

	op->block = PAC_MIN(PAC_MAX(op->block, next * PAC_LEAF_ENTRIES), end);
	op->count = end - op->block;
	return next < limit;
}

static enum verdict
zero_admit(struct pac_admission *admission, struct pac_op *op)
{
	for (int piece = 0; op->count > 0; piece++) {
		uint32_t count;

		/* A small discard stays whole, so that it is atomic. */
		if (piece == ZERO_TURN_PIECES ||
		    (op->count > ZERO_PIECE_BLOCKS && !zero_skip_blank(admission, op))) {
			return VERDICT_UNFINISHED;
		}
		count = PAC_MIN(op->count, PAC_MUTATE("small-zero-whole", ZERO_PIECE_BLOCKS, 8));
		if (PAC_MUTATE("range-lock-zeroes", range_is_locked(admission, op->block, count),
			       false)) {
			return piece > 0 ? VERDICT_UNFINISHED : VERDICT_DEFERRED;
		}
		if (!change_append(admission, op->block, count, NULL)) {
			return piece > 0 ? VERDICT_UNFINISHED : VERDICT_BLOCKED;
		}
		op->block += count;
		op->count -= count;
	}
	pac_publish_wait(admission->publisher, op, 0);
	return VERDICT_TAKEN;
}

/*
 * The applier stands still until the anchor has taken a checkpoint. Meanwhile the room that is left
 * in the pending table is kept for small changes.
 */
static bool
zeroing_gives_way(const struct pac_admission *admission)
{
	return admission->checkpointer->state != PAC_CHECKPOINT_IDLE &&
	       pac_journal_backlog(admission->journal, admission->pending) > admission->low;
}

/* Making room may take a seal, so a blocked queue fails if the anchor is overdue. */
static bool
queue_time_out(struct pac_admission *admission, struct pac_msg_queue *queue)
{
	return pac_anchor_is_overdue(admission->rt) && pac_ops_fail(admission->rt, queue, -EIO);
}

static bool
zeroing_admit(struct pac_admission *admission)
{
	struct pac_msg *msg = pac_msg_pop(&admission->zeroings);
	enum verdict verdict;

	if (msg == NULL) {
		return false;
	}
	verdict = zeroing_gives_way(admission) ? VERDICT_BLOCKED :
						 zero_admit(admission, pac_op_of(msg));
	if (verdict != VERDICT_TAKEN) {
		STAILQ_INSERT_HEAD(&admission->zeroings, msg, link);
	}
	if (verdict == VERDICT_BLOCKED || verdict == VERDICT_DEFERRED) {
		return PAC_MUTATE("discard-times-out",
				  queue_time_out(admission, &admission->zeroings), false);
	}
	admission->zeroing_next = false;
	return true;
}

static bool
queue_admit(struct pac_admission *admission)
{
	bool progress = false;
	struct pac_msg *msg;

	while ((msg = pac_msg_pop(&admission->queue)) != NULL) {
		struct pac_op *op = pac_op_of(msg);
		enum verdict verdict = msg->type == PAC_MSG_ZERO ? zero_admit(admission, op) :
								   write_admit(admission, op);

		if (verdict == VERDICT_BLOCKED) {
			STAILQ_INSERT_HEAD(&admission->queue, msg, link);
			return queue_time_out(admission, &admission->queue) || progress;
		}
		if (verdict == VERDICT_DEFERRED) {
			STAILQ_INSERT_TAIL(&admission->deferred, msg, link);
		}
		assert(verdict != VERDICT_UNFINISHED);
		admission->zeroing_next = progress = true;
	}
	return progress;
}

bool
pac_admit_poll(struct pac_admission *admission)
{
	struct pac_runtime *rt = admission->rt;
	int refusal = pac_change_refusal(rt);
	bool progress;

	if (refusal != 0) {
		announced_admit(admission, false);
		/* A task's op keeps its range lock during an outage, so fail what waits for it. */
		progress = pac_base_is_overdue(rt) && pac_ops_fail(rt, &admission->deferred, -EIO);
		progress |= PAC_MUTATE("discard-is-refused",
				       pac_ops_fail(rt, &admission->zeroings, refusal), false);
		return pac_ops_fail(rt, &admission->queue, refusal) || progress;
	}
	if (admission->throttled &&
	    pac_journal_backlog(admission->journal, admission->pending) <= admission->low) {
		admission->throttled = false;
	}

	/* When room is short, zeroings and other changes take turns to go first. */
	if (admission->zeroing_next) {
		progress = zeroing_admit(admission);
		progress |= queue_admit(admission);
	} else {
		progress = queue_admit(admission);
		progress |= zeroing_admit(admission);
	}
	return announced_admit(admission, true) || progress;
}
