/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume.h"

void
pac_seal_init(struct pac_sealer *sealer)
{
	sealer->target_since = sealer->rest_since = PAC_NEVER;
	STAILQ_INIT(&sealer->flushes);
	STAILQ_INIT(&sealer->requests);
}

bool
pac_seal_is_current(const struct pac_volume *vol)
{
	return vol->anchored.sealed.seq == vol->journal.published.position.seq;
}

bool
pac_seal_is_overdue(const struct pac_volume *vol)
{
	uint64_t since = PAC_MIN(vol->sealer.target_since, vol->sealer.rest_since);
	uint64_t interval_ms = vol->opts.tuning.seal_interval_ms;

	return interval_ms != 0 && since != PAC_NEVER &&
	       vol->now > since + (interval_ms + vol->opts.limits.seal_grace_ms) * PAC_NS_PER_MS;
}

const struct pac_error *
pac_seal_obstacle(const struct pac_volume *vol)
{
	static const struct pac_error lapsed = {
		PAC_E_ANCHOR_DOWN,
		"the anchor has not confirmed the lease within lease_ms, so the volume does no "
		"I/O: "
		"mend its store, or the way to it",
	};

	if (!pac_volume_writes(vol)) {
		return &vol->stats.last_error;
	}
	if (vol->lease.lapsed) {
		return &lapsed;
	}
	if (vol->outage.overdue) {
		return &vol->outage.error;
	}
	return PAC_MUTATE("overdue-flush-fails", vol->swap.overdue, false) ? &vol->swap.delay :
									     NULL;
}

/* With a tree that cannot be updated, a seal is the most that a flush can have. */
static bool
flush_needs_checkpoint(const struct pac_volume *vol)
{
	return vol->opts.seal_mode == PAC_SEAL_ROOT && pac_volume_updates(vol);
}

void
pac_seal_flush(struct pac_volume *vol, struct pac_msg *msg)
{
	msg->seq = vol->journal.published.position.seq;
	vol->sealer.flush_seq = msg->seq;
	STAILQ_INSERT_TAIL(&vol->sealer.flushes, msg, link);
}

/*
 * A large change to zeroes gets little done during a checkpoint, and would need one seal for each
 * pending table's worth if they followed each other without a gap. So it gets as long as the last
 * seal took.
 */
static void
flushes_want_checkpoint(struct pac_volume *vol)
{
	const struct pac_sealer *sealer = &vol->sealer;
	struct pac_checkpointer *checkpointer = &vol->checkpointer;

	if (!STAILQ_EMPTY(&sealer->flushes) && flush_needs_checkpoint(vol) &&
	    checkpointer->state == PAC_CHECKPOINT_IDLE &&
	    (STAILQ_EMPTY(&vol->admission.zeroings) ||
	     pac_volume_is_due(vol, sealer->zeroing_until))) {
		checkpointer->wanted = PAC_MAX(checkpointer->wanted, sealer->flush_seq);
	}
}

void
pac_volume_seal(struct pac_volume *vol, struct pac_request *req)
{
	req->target = vol->checkpointer.wanted = vol->journal.published.position.seq;
	STAILQ_INSERT_TAIL(&vol->sealer.requests, req, link);
}

static bool
flushes_answer(struct pac_volume *vol)
{
	const struct pac_seal *anchored = &vol->anchored;
	struct pac_msg *msg;
	bool progress = false;

	while ((msg = STAILQ_FIRST(&vol->sealer.flushes)) != NULL) {
		bool sealed = msg->seq <= PAC_MUTATE("flush-after-ack", anchored->sealed.seq,
						     vol->sealer.state == PAC_SEALER_SWAP ?
							     vol->sealer.target.position.seq :
							     anchored->sealed.seq) &&
			      vol->state != PAC_STATE_FENCED && !vol->lease.lapsed;
		bool waits = !sealed || (flush_needs_checkpoint(vol) &&
					 PAC_MUTATE("root-mode-checkpoints",
						    !pac_checkpoint_holds(vol, msg->seq), false));

		if (waits && pac_seal_obstacle(vol) == NULL) {
			break;
		}
		STAILQ_REMOVE_HEAD(&vol->sealer.flushes, link);
		pac_msg_reply(vol, msg, sealed ? 0 : -EIO);
		progress = true;
	}
	return progress;
}

static bool
request_answer(struct pac_volume *vol)
{
	struct pac_request *req = STAILQ_FIRST(&vol->sealer.requests);
	const struct pac_error *err = NULL;

	if (req == NULL) {
		return false;
	}
	if (!pac_checkpoint_holds(vol, req->target) || vol->state == PAC_STATE_FENCED) {
		err = pac_checkpoint_obstacle(vol);
		if (err == NULL) {
			return false;
		}
	}
	STAILQ_REMOVE_HEAD(&vol->sealer.requests, link);
	req->done(req->arg, err);
	return true;
}

static bool
seal_is_due(struct pac_volume *vol)
{
	const struct pac_sealer *sealer = &vol->sealer;
	const struct pac_options *opts = &vol->opts;

	if (vol->checkpointer.state == PAC_CHECKPOINT_READY || sealer->close_journal) {
		return true;
	}
	/* Records that an amendment carries can be read only under its header. */
	if (vol->phase == PAC_PHASE_OPEN || pac_seal_is_current(vol) ||
	    PAC_MUTATE("carry-needs-its-header", vol->amender.state == PAC_AMENDER_SEAL, false)) {
		return false;
	}
	return (!STAILQ_EMPTY(&sealer->flushes) && !flush_needs_checkpoint(vol)) ||
	       vol->phase == PAC_PHASE_CLOSE ||
	       PAC_MUTATE("seal-when-short", pac_grant_wants_seal(vol), false) ||
	       pac_admit_wants_seal(vol) ||
	       (PAC_MUTATE("timed-seal", opts->tuning.seal_interval_ms != 0, false) &&
		sealer->rest_since != PAC_NEVER &&
		pac_volume_is_due(vol, sealer->rest_since +
					       opts->tuning.seal_interval_ms * PAC_NS_PER_MS));
}

static void
seal_begin(struct pac_volume *vol)
{
	struct pac_sealer *sealer = &vol->sealer;
	const struct pac_position *cut = &vol->checkpointer.next.cut;
	uint64_t written = vol->admission.written;

	sealer->target = vol->journal.published;
	sealer->target_written =
		written - PAC_MUTATE("staged-is-unsealed",
				     PAC_MIN(written, pac_journal_staged(&vol->journal)), 0);
	/* Only a checkpoint that is written by now will be covered by this seal's flush. */
	sealer->with_checkpoint = vol->checkpointer.state == PAC_CHECKPOINT_READY;
	if (sealer->with_checkpoint && cut->seq == sealer->target.position.seq) {
		/* The same position, or a new epoch in its stead. */
		sealer->target.position = *cut;
	}
	sealer->target_since = sealer->rest_since;
	sealer->rest_since = PAC_NEVER;
	PAC_OMIT("seal-claims-places", pac_reuse_seal_begun(&vol->granter.reuse));
	pac_ceiling_seal_begun(&vol->granter.ceiling);
}

static void
seal_swap(struct pac_volume *vol)
{
	const struct pac_sealer *sealer = &vol->sealer;
	struct pac_seal next = vol->anchored;

	next.counter++;
	next.nonces = pac_load(&vol->shared.nonces);
	next.reach = pac_volume_reach(vol);
	next.sealed = sealer->target.position;
	PAC_INJECT("target-before-flush", if (next.sealed.seq < vol->journal.published.position.seq)
						  next.sealed = vol->journal.published.position);
	if (sealer->with_checkpoint) {
		next.checkpoint = vol->checkpointer.next;
		next.version = pac_amend_next_header(vol)->version;
		next.header_digest = pac_amend_next_header(vol)->digest;
		next.header_revision = pac_amend_next_header(vol)->revision;
		next.state = PAC_SEAL_READY;
	} else if (sealer->close_journal) {
		next.state = PAC_SEAL_JOURNAL_CLOSED;
	}
	pac_owner_stamp(vol, &next);
	pac_swap_start(vol, &next);
	PAC_INJECT("free-after-ack", pac_space_sealed(&vol->space, next.sealed.seq));
}

void
pac_seal_acknowledged(struct pac_volume *vol)
{
	struct pac_sealer *sealer = &vol->sealer;
	struct pac_stats *stats = &vol->stats;

	if (sealer->state != PAC_SEALER_SWAP) {
		return;
	}
	sealer->state = PAC_SEALER_IDLE;
	sealer->sealed_entries = sealer->target.entries;
	vol->admission.written_sealed = sealer->target_written;
	sealer->zeroing_until = vol->now + (vol->now - sealer->started);
	sealer->target_since = PAC_NEVER;
	sealer->close_journal = false;
	pac_space_sealed(&vol->space, vol->anchored.sealed.seq);
	pac_ceiling_seal_acknowledged(&vol->granter.ceiling);
	if (sealer->with_checkpoint) {
		pac_checkpoint_acknowledged(vol);
	}

	stats->seals++;
	stats->seal_latency_last_us = (vol->now - sealer->started) / 1000;
	stats->seal_latency_max_us =
		PAC_MAX(stats->seal_latency_max_us, stats->seal_latency_last_us);
	stats->seal_latency_total_us += stats->seal_latency_last_us;
}

static bool
seal_step(struct pac_volume *vol)
{
	struct pac_sealer *sealer = &vol->sealer;

	switch (sealer->state) {
	case PAC_SEALER_IDLE:
		if (!seal_is_due(vol)) {
			return false;
		}
		sealer->gather_seq = pac_journal_last(&vol->journal);
		sealer->started = vol->now;
		sealer->state = PAC_SEALER_GATHER;
		return true;
	case PAC_SEALER_GATHER:
		/* In sync mode publishing waits for the tree, which may be waiting for this seal.
		 */
		if (vol->journal.published.position.seq < sealer->gather_seq &&
		    vol->journal.written < sealer->gather_seq) {
			return false;
		}
		seal_begin(vol);
		sealer->state = PAC_SEALER_JOURNAL;
		return true;
	case PAC_SEALER_JOURNAL:
		if (PAC_MUTATE("seal-after-records",
			       vol->journal.written < sealer->target.position.seq, false)) {
			return false;
		}
		sealer->flush = pac_flush(vol);
		sealer->state = PAC_SEALER_FLUSH;
		return true;
	case PAC_SEALER_FLUSH:
		if (PAC_MUTATE("swap-after-flush",
			       !pac_flush_has_ended(&vol->disk.flusher, sealer->flush),
			       vol->disk.flushing > 1) ||
		    vol->swap.state != PAC_SWAP_IDLE) {
			return false;
		}
		PAC_INJECT("checkpoint-before-flush",
			   sealer->with_checkpoint =
				   vol->checkpointer.state == PAC_CHECKPOINT_READY &&
				   vol->checkpointer.next.cut.seq <= sealer->target.position.seq);
		seal_swap(vol);
		sealer->state = PAC_SEALER_SWAP;
		return true;
	default:
		return false;
	}
}

bool
pac_seal_poll(struct pac_volume *vol)
{
	struct pac_sealer *sealer = &vol->sealer;
	bool progress = flushes_answer(vol);

	progress |= request_answer(vol);
	flushes_want_checkpoint(vol);
	if (sealer->rest_since == PAC_NEVER &&
	    vol->journal.published.entries > sealer->target.entries) {
		sealer->rest_since = vol->now;
	}
	while (pac_volume_writes(vol) && seal_step(vol)) {
		progress = true;
	}
	return progress;
}
