/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/commit/seal.h"

#include "engine/alloc/allocator.h"
#include "engine/alloc/ceiling.h"
#include "engine/alloc/reuse.h"
#include "engine/alloc/space.h"
#include "engine/commit/admit.h"
#include "engine/commit/checkpoint.h"
#include "engine/commit/owner.h"
#include "engine/device/anchor_client.h"
#include "engine/device/flush.h"
#include "engine/runtime/runtime.h"

bool
pac_seal_is_current(const struct pac_sealer *sealer)
{
	return sealer->sb->anchored.sealed.seq == sealer->journal->published.position.seq;
}

bool
pac_seal_is_overdue(const struct pac_sealer *sealer)
{
	const struct pac_runtime *rt = sealer->rt;
	uint64_t since = PAC_MIN(sealer->target_since, sealer->rest_since);
	uint64_t interval_ms = rt->opts.tuning.seal_interval_ms;

	return interval_ms != 0 && since != PAC_NEVER &&
	       rt->now > since + (interval_ms + rt->opts.limits.seal_grace_ms) * PAC_NS_PER_MS;
}

/* If the tree cannot be updated, or a freeze holds it still, a flush makes do with a plain seal. */
static bool
flush_needs_checkpoint(const struct pac_sealer *sealer)
{
	return sealer->rt->opts.seal_mode == PAC_SEAL_ROOT && pac_can_update_tree(sealer->rt) &&
	       PAC_MUTATE("freeze-serves-flushes", !pac_is_paused(sealer->rt, PAC_GATE_BASE_WRITES),
			  true);
}

void
pac_seal_flush(struct pac_sealer *sealer, struct pac_msg *msg)
{
	/* A reader cannot seal what it has recovered, so it fails a flush that may need that. */
	bool needless =
		sealer->rt->opts.read_only &&
		PAC_MUTATE("reader-flush-is-true", !pac_owner_owes_seal(sealer->owner), true);

	msg->seq = needless ? 0 : sealer->journal->published.position.seq;
	sealer->flush_seq = msg->seq;
	STAILQ_INSERT_TAIL(&sealer->flushes, msg, link);
}

/*
 * A zeroing gets little done during a checkpoint. With checkpoints back to back, it would need a
 * seal for each pending table's worth of entries. So it gets a gap as long as the last seal took.
 */
static void
flushes_want_checkpoint(struct pac_sealer *sealer)
{
	struct pac_checkpointer *checkpointer = sealer->checkpointer;

	if (!STAILQ_EMPTY(&sealer->flushes) && flush_needs_checkpoint(sealer) &&
	    checkpointer->state == PAC_CHECKPOINT_IDLE &&
	    (STAILQ_EMPTY(&sealer->admission->zeroings) ||
	     pac_is_due(sealer->rt, sealer->zeroing_until))) {
		pac_checkpoint_want(checkpointer, sealer->flush_seq);
	}
}

void
pac_seal_request(struct pac_sealer *sealer, struct pac_request *req)
{
	req->target = pac_checkpoint_request(sealer->checkpointer);
	STAILQ_INSERT_TAIL(&sealer->requests, req, link);
}

static bool
flushes_answer(struct pac_sealer *sealer)
{
	const struct pac_seal *anchored = &sealer->sb->anchored;
	struct pac_msg *msg;
	bool progress = false;

	while ((msg = STAILQ_FIRST(&sealer->flushes)) != NULL) {
		bool sealed = msg->seq <= PAC_MUTATE("flush-after-ack", anchored->sealed.seq,
						     sealer->state == PAC_SEALER_ANCHOR ?
							     sealer->target.position.seq :
							     anchored->sealed.seq) &&
			      sealer->rt->state != PAC_STATE_FENCED && !sealer->rt->lease.lapsed;
		bool waits =
			!sealed ||
			(flush_needs_checkpoint(sealer) &&
			 PAC_MUTATE("root-mode-checkpoints",
				    !pac_checkpoint_holds(sealer->checkpointer, msg->seq), false));

		if (waits && pac_seal_blocking_error(sealer->rt) == NULL) {
			break;
		}
		STAILQ_REMOVE_HEAD(&sealer->flushes, link);
		pac_msg_reply(sealer->rt, msg, sealed ? 0 : -EIO);
		progress = true;
	}
	return progress;
}

static bool
request_answer(struct pac_sealer *sealer)
{
	struct pac_request *req = STAILQ_FIRST(&sealer->requests);
	const struct pac_error *err = NULL;

	if (req == NULL) {
		return false;
	}
	if (!pac_checkpoint_holds(sealer->checkpointer, req->target) ||
	    sealer->rt->state == PAC_STATE_FENCED) {
		err = pac_checkpoint_blocking_error(sealer->rt);
		if (err == NULL) {
			return false;
		}
	}
	STAILQ_REMOVE_HEAD(&sealer->requests, link);
	req->done(req->arg, err);
	return true;
}

static bool
seal_is_due(struct pac_sealer *sealer)
{
	struct pac_runtime *rt = sealer->rt;
	uint64_t interval_ms = rt->opts.tuning.seal_interval_ms;

	if (sealer->checkpointer->state == PAC_CHECKPOINT_READY || sealer->close_journal) {
		return true;
	}
	if (rt->phase == PAC_PHASE_OPEN || pac_seal_is_current(sealer) ||
	    PAC_MUTATE("carry-needs-its-header", pac_is_paused(rt, PAC_GATE_SEALS), false)) {
		return false;
	}
	return (!STAILQ_EMPTY(&sealer->flushes) && !flush_needs_checkpoint(sealer)) ||
	       rt->phase == PAC_PHASE_CLOSE || sealer->wanted > sealer->sb->anchored.sealed.seq ||
	       PAC_MUTATE("seal-when-short", pac_alloc_wants_seal(sealer->allocator), false) ||
	       pac_admit_wants_seal(sealer->admission) ||
	       (PAC_MUTATE("timed-seal", interval_ms != 0, false) &&
		sealer->rest_since != PAC_NEVER &&
		pac_is_due(rt, sealer->rest_since + interval_ms * PAC_NS_PER_MS));
}

static void
seal_begin(struct pac_sealer *sealer)
{
	const struct pac_position *cut = &sealer->checkpointer->next.cut;
	uint64_t written = sealer->admission->written;

	sealer->target = sealer->journal->published;
	sealer->target_written =
		written - PAC_MUTATE("staged-is-unsealed",
				     PAC_MIN(written, pac_journal_staged(sealer->journal)), 0);
	/* Only a checkpoint that is written by now will be covered by this seal's flush. */
	sealer->with_checkpoint = sealer->checkpointer->state == PAC_CHECKPOINT_READY;
	if (sealer->with_checkpoint && cut->seq == sealer->target.position.seq) {
		/* The same position, except that at an open the cut has the new epoch. */
		sealer->target.position = *cut;
	}
	sealer->target_since = sealer->rest_since;
	sealer->rest_since = PAC_NEVER;
	PAC_OMIT("seal-claims-pblocks", pac_reuse_seal_begun(sealer->reuse));
	pac_ceiling_seal_begun(sealer->ceiling);
}

static void
seal_store(struct pac_sealer *sealer)
{
	struct pac_seal next = sealer->sb->anchored;

	next.counter++;
	next.nonces = pac_load(&sealer->rt->shared.nonces);
	next.high_water = pac_space_high_water(sealer->space, &sealer->sb->anchored);
	next.sealed = sealer->target.position;
	PAC_INJECT("target-before-flush",
		   if (next.sealed.seq < sealer->journal->published.position.seq) next.sealed =
			   sealer->journal->published.position);
	if (sealer->with_checkpoint) {
		next.checkpoint = sealer->checkpointer->next;
		next.version = sealer->sb->next_header->version;
		next.header_digest = sealer->sb->next_header->digest;
		next.header_revision = sealer->sb->next_header->revision;
		next.state = PAC_SEAL_READY;
	} else if (sealer->close_journal && next.state != PAC_SEAL_CLONING) {
		/* An unfinished clone's keys could not read the snapshot's journal. */
		next.state = PAC_SEAL_JOURNAL_CLOSED;
	}
	pac_owner_stamp(sealer->owner, &next);
	pac_anchor_client_store(sealer->anchor, &next);
	PAC_INJECT("free-after-ack", pac_space_sealed(sealer->space, next.sealed.seq));
}

static void
seal_count(struct pac_sealer *sealer)
{
	uint64_t latency_us = (sealer->rt->now - sealer->started) / 1000;

	sealer->seals++;
	sealer->disk_last_us = (sealer->flushed - sealer->started) / 1000;
	sealer->disk_total_us += sealer->disk_last_us;
	sealer->anchor_last_us = latency_us - sealer->disk_last_us;
	sealer->anchor_total_us += sealer->anchor_last_us;
	sealer->latency_max_us = PAC_MAX(sealer->latency_max_us, latency_us);
}

/* The anchor has taken a record. If the sealer wrote the record, the running seal is complete. */
static void
record_stored(void *arg)
{
	struct pac_sealer *sealer = arg;

	pac_owner_acknowledged(sealer->owner);
	if (sealer->state != PAC_SEALER_ANCHOR) {
		return;
	}
	sealer->state = PAC_SEALER_IDLE;
	sealer->sealed_entries = sealer->target.entries;
	sealer->sealed_written = sealer->target_written;
	sealer->zeroing_until = sealer->rt->now + (sealer->rt->now - sealer->started);
	sealer->target_since = PAC_NEVER;
	sealer->close_journal = false;
	pac_space_sealed(sealer->space, sealer->sb->anchored.sealed.seq);
	pac_ceiling_seal_acknowledged(sealer->ceiling);
	if (sealer->with_checkpoint) {
		pac_checkpoint_acknowledged(sealer->checkpointer);
	}

	sealer->has_sealed = true;
	seal_count(sealer);
}

static bool
seal_step(struct pac_sealer *sealer)
{
	switch (sealer->state) {
	case PAC_SEALER_IDLE:
		if (!seal_is_due(sealer)) {
			return false;
		}
		sealer->gather_seq = pac_journal_last(sealer->journal);
		sealer->started = sealer->rt->now;
		sealer->flushed = PAC_NEVER;
		sealer->state = PAC_SEALER_GATHER;
		return true;
	case PAC_SEALER_GATHER:
		/* Written is enough: in sync mode, publishing may be waiting for this seal. */
		if (sealer->journal->published.position.seq < sealer->gather_seq &&
		    sealer->journal->written < sealer->gather_seq) {
			return false;
		}
		seal_begin(sealer);
		sealer->state = PAC_SEALER_JOURNAL;
		return true;
	case PAC_SEALER_JOURNAL:
		if (PAC_MUTATE("seal-after-records",
			       sealer->journal->written < sealer->target.position.seq, false)) {
			return false;
		}
		sealer->flush = pac_flush(sealer->flusher);
		sealer->state = PAC_SEALER_FLUSH;
		return true;
	case PAC_SEALER_FLUSH:
		if (PAC_MUTATE("swap-after-flush",
			       !pac_flush_has_ended(sealer->flusher, sealer->flush),
			       sealer->disk->flushing > 1)) {
			return false;
		}
		sealer->flushed = PAC_MIN(sealer->flushed, sealer->rt->now);
		if (!pac_anchor_client_is_idle(sealer->anchor)) {
			return false;
		}
		PAC_INJECT("checkpoint-before-flush",
			   sealer->with_checkpoint =
				   sealer->checkpointer->state == PAC_CHECKPOINT_READY &&
				   sealer->checkpointer->next.cut.seq <=
					   sealer->target.position.seq);
		seal_store(sealer);
		sealer->state = PAC_SEALER_ANCHOR;
		return true;
	default:
		return false;
	}
}

bool
pac_seal_poll(struct pac_sealer *sealer)
{
	bool progress = flushes_answer(sealer);

	progress |= request_answer(sealer);
	flushes_want_checkpoint(sealer);
	if (sealer->rest_since == PAC_NEVER &&
	    sealer->journal->published.entries > sealer->target.entries) {
		sealer->rest_since = sealer->rt->now;
	}
	while (pac_can_write(sealer->rt) && seal_step(sealer)) {
		progress = true;
	}
	return progress;
}

void
pac_seal_init(struct pac_sealer *sealer)
{
	sealer->target_since = sealer->rest_since = PAC_NEVER;
	sealer->anchor->on_stored = (struct pac_hook){ record_stored, sealer };
	STAILQ_INIT(&sealer->flushes);
	STAILQ_INIT(&sealer->requests);
}
