/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume.h"

#define MAX_CHANGED_AT 65536

/* A large change to zeroes takes turns with the others, in pieces. */
#define ZERO_PIECE_BLOCKS  32
#define ZERO_TURN_PIECES   16
#define ZERO_SEARCH_LEAVES 65536

enum verdict {
	VERDICT_TAKEN, /* the journal has the op now */
	VERDICT_BLOCKED, /* there is no room, and nothing may overtake it */
	VERDICT_DEFERRED,
	VERDICT_UNFINISHED,
};

bool
pac_admit_init(struct pac_volume *vol)
{
	struct pac_admission *admission = &vol->admission;
	uint32_t size = 1;

	STAILQ_INIT(&admission->queue);
	STAILQ_INIT(&admission->deferred);

	if (vol->header.block_size == PAC_BLOCK_SIZE) {
		return true;
	}
	while (size < PAC_MIN(vol->layout.blocks, MAX_CHANGED_AT)) {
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

int
pac_admit_refusal(const struct pac_volume *vol)
{
	if (vol->opts.read_only || vol->state == PAC_STATE_READ_ONLY ||
	    vol->state == PAC_STATE_INSPECTED) {
		return -EROFS;
	}
	return vol->state == PAC_STATE_ONLINE && !vol->lease.lapsed && !vol->outage.overdue ? 0 :
											      -EIO;
}

/* What the pending table will hold once everything admitted is published. */
static uint64_t
pending_load(const struct pac_volume *vol)
{
	return pac_pending_count(&vol->pending) + pac_journal_staged(&vol->journal);
}

static bool
change_append(struct pac_volume *vol, uint64_t block, uint32_t count,
	      const struct pac_entry *entries)
{
	struct pac_admission *admission = &vol->admission;
	struct pac_journal *journal = &vol->journal;

	if (!admission->throttled && pending_load(vol) + count > admission->high) {
		admission->throttled = true;
		vol->stats.throttles++;
	}
	/* Recovery has to read the data of every unsealed entry, so their number is bounded. */
	if (admission->throttled || pac_volume_holds_changes(vol) || pac_seal_is_overdue(vol) ||
	    journal->entries + count - vol->sealer.sealed_entries >
		    2 * vol->opts.limits.unsealed_blocks ||
	    !pac_journal_append(vol, block, count, entries)) {
		return false;
	}

	if (admission->changed_at != NULL) {
		for (uint32_t i = 0; i < count; i++) {
			admission->changed_at[(block + i) & admission->changed_mask] =
				journal->entries;
		}
	}
	return true;
}

static bool
range_is_reserved(const struct pac_admission *admission, uint64_t block, uint64_t count)
{
	const struct pac_op *holder;

	LIST_FOREACH(holder, &admission->reservations, reservation) {
		if (holder->block < block + count && block < holder->block + holder->count) {
			return true;
		}
	}
	return false;
}

void
pac_admit_unreserve(struct pac_admission *admission, struct pac_op *op)
{
	op->reserved = false;
	LIST_REMOVE(op, reservation);

	/* The deferred are older than the rest, so they go to the front. */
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
write_admit(struct pac_volume *vol, struct pac_op *op)
{
	struct pac_admission *admission = &vol->admission;

	if (!op->reserved && range_is_reserved(admission, op->block, op->count)) {
		return VERDICT_DEFERRED;
	}
	if (!op->reserved && (op->msg.type == PAC_MSG_RESERVE || write_is_stale(admission, op))) {
		/* It keeps its places, which no record names. It reads again once it can see all.
		 */
		op->reserved = true;
		LIST_INSERT_HEAD(&admission->reservations, op, reservation);
		pac_journal_wait(&vol->journal, op, -EAGAIN);
		return VERDICT_TAKEN;
	}
	/*
	 * Re-encryption counts on there being no new entry under the previous key. And data that a
	 * reset may have lost is best written again while the op still has it.
	 */
	if (op->key_number != vol->keys->number || op->resets != pac_load(&vol->shared.resets)) {
		pac_op_reply(vol, op, -EAGAIN);
		return VERDICT_TAKEN;
	}
	if (!change_append(vol, op->block, op->count, op->entries)) {
		return VERDICT_BLOCKED;
	}

	if (op->reserved) {
		pac_admit_unreserve(admission, op);
	}
	op->has_places = false;
	pac_flush_note_data(&vol->disk.flusher, op->block, op->count, op->entries);
	pac_space_use(&vol->space, op->count);
	pac_grant_spent(vol, op);
	vol->stats.data_bytes_written += op->count * PAC_BLOCK_SIZE;
	pac_journal_wait(&vol->journal, op, 0);
	return VERDICT_TAKEN;
}

/*
 * Move a change to zeroes past leaves that have no published entry, and return whether it has
 * reached one that has. A write there that is not yet published has not ended either, so it may
 * count as the later of the two. While one that has failed is still to be published, nothing is
 * skipped.
 */
static bool
zero_skip_blank(const struct pac_volume *vol, struct pac_op *op)
{
	uint64_t end = op->block + op->count, leaf = op->block / PAC_LEAF_ENTRIES;
	uint64_t limit = PAC_MIN(PAC_DIV_UP(end, PAC_LEAF_ENTRIES), leaf + ZERO_SEARCH_LEAVES);
	uint64_t next = vol->journal.published.position.seq < vol->journal.forsaken ?
				leaf :
				pac_lookup_next_leaf(vol, leaf, limit);

	op->block = PAC_MIN(PAC_MAX(op->block, next * PAC_LEAF_ENTRIES), end);
	op->count = end - op->block;
	return next < limit;
}

static enum verdict
zero_admit(struct pac_volume *vol, struct pac_op *op)
{
	for (int piece = 0; op->count > 0; piece++) {
		uint32_t count;

		/* A small one stays whole, so that it is atomic. */
		if (piece == ZERO_TURN_PIECES ||
		    (op->count > ZERO_PIECE_BLOCKS && !zero_skip_blank(vol, op))) {
			return VERDICT_UNFINISHED;
		}
		count = PAC_MIN(op->count, ZERO_PIECE_BLOCKS);
		if (range_is_reserved(&vol->admission, op->block, count)) {
			return VERDICT_DEFERRED;
		}
		if (!change_append(vol, op->block, count, NULL)) {
			return piece > 0 ? VERDICT_UNFINISHED : VERDICT_BLOCKED;
		}
		op->block += count;
		op->count -= count;
	}
	pac_journal_wait(&vol->journal, op, 0);
	return VERDICT_TAKEN;
}

bool
pac_admit_poll(struct pac_volume *vol)
{
	struct pac_admission *admission = &vol->admission;
	int refusal = pac_admit_refusal(vol);
	bool progress = false;
	struct pac_msg *msg;

	if (refusal != 0) {
		return pac_ops_fail(vol, &admission->queue, refusal);
	}
	if (admission->throttled && pending_load(vol) <= admission->low) {
		admission->throttled = false;
	}

	while ((msg = pac_msg_pop(&admission->queue)) != NULL) {
		struct pac_op *op = pac_op_of(msg);

		switch (msg->type == PAC_MSG_ZERO ? zero_admit(vol, op) : write_admit(vol, op)) {
		case VERDICT_TAKEN:
			break;
		case VERDICT_DEFERRED:
			STAILQ_INSERT_TAIL(&admission->deferred, msg, link);
			break;
		case VERDICT_UNFINISHED:
			STAILQ_INSERT_TAIL(&admission->queue, msg, link);
			return true;
		case VERDICT_BLOCKED:
			STAILQ_INSERT_HEAD(&admission->queue, msg, link);
			/* The room that it waits for may take a seal. */
			return (vol->swap.overdue && pac_ops_fail(vol, &admission->queue, -EIO)) ||
			       progress;
		}
		progress = true;
	}
	return progress;
}
