/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/maintenance/freeze.h"

#include "engine/alloc/allocator.h"
#include "engine/alloc/space.h"
#include "engine/commit/seal.h"
#include "engine/device/outage.h"
#include "engine/maintenance/header_update.h"
#include "engine/maintenance/reconfigure.h"
#include "engine/maintenance/stamp.h"
#include "engine/ondisk/keys.h"
#include "engine/runtime/runtime.h"

#define TOO_LATE ", so a copy of the base may not open: delete it and its anchor, and freeze again"

/* After a flush this quick, another seal ahead would spare writes next to nothing. */
#define QUICK_FLUSH_US 10000

static void step_enter(struct pac_freezer *freezer, enum pac_freezer_state state);

void
pac_freeze_init(struct pac_freezer *freezer)
{
	STAILQ_INIT(&freezer->queue);
	pac_error_set(&freezer->outcome, PAC_E_INVALID,
		      "the volume has not been frozen since it opened");
}

void
pac_freeze_request(struct pac_freezer *freezer, struct pac_freeze *freeze)
{
	STAILQ_INSERT_TAIL(&freezer->queue, &freeze->request, link);
}

int
pac_freeze_thaw(struct pac_freezer *freezer, struct pac_error *err)
{
	if (freezer->current != NULL || !STAILQ_EMPTY(&freezer->queue)) {
		return pac_error_set(err, PAC_E_BUSY,
				     "a freeze has not been answered yet: wait for its reply");
	}
	/* The anchor may have been lost since the freezer's last poll. */
	if (freezer->state == PAC_FREEZER_FROZEN && pac_may_be_taken(freezer->rt)) {
		pac_error_set(&freezer->outcome, PAC_E_THAWED,
			      "the volume lost its anchor or its lease during the freeze" TOO_LATE);
	}
	step_enter(freezer, PAC_FREEZER_IDLE);
	*err = freezer->outcome;
	return err->code;
}

static void
request_answer(struct pac_freezer *freezer, const struct pac_error *err)
{
	struct pac_freeze *freeze = freezer->current;

	freezer->current = NULL;
	freeze->request.done(freeze->request.arg, err);
}

static void
request_take(struct pac_freezer *freezer)
{
	static const struct pac_error busy = {
		PAC_E_BUSY,
		"the volume is frozen already: wait for that freeze's thaw or timeout",
	};
	struct pac_request *req = STAILQ_FIRST(&freezer->queue);

	STAILQ_REMOVE_HEAD(&freezer->queue, link);
	/* A reader's refusal must not pass the gate, where it would fail a reconfiguration. */
	if (freezer->state != PAC_FREEZER_IDLE || pac_serves_reads(freezer->rt)) {
		req->done(req->arg, pac_serves_reads(freezer->rt) ?
					    pac_seal_blocking_error(freezer->rt) :
					    &busy);
		return;
	}
	freezer->current = PAC_OWNER(req, struct pac_freeze, request);
	freezer->deadline = freezer->rt->now + freezer->current->timeout_ms * PAC_NS_PER_MS;
	step_enter(freezer, PAC_FREEZER_QUEUED);
}

/* Why the freeze cannot begin or go on, or NULL. Once frozen, it needs no anchor and no base. */
static const struct pac_error *
blocking_error(struct pac_freezer *freezer)
{
	static const struct pac_error closing = { PAC_E_THAWED, "the volume is being closed" };
	static const struct pac_error expired = { PAC_E_THAWED, "the freeze's timeout ran out" };
	struct pac_runtime *rt = freezer->rt;
	const struct pac_error *blocking = pac_seal_blocking_error(rt);

	if (rt->transitioning || freezer->outage->close_follows) {
		return &closing;
	}
	if (blocking != NULL && (freezer->current != NULL || pac_may_be_taken(rt))) {
		return blocking;
	}
	return PAC_MUTATE("freeze-times-out", pac_is_due(rt, freezer->deadline), false) ? &expired :
											  NULL;
}

static void
freeze_abort(struct pac_freezer *freezer, const struct pac_error *cause)
{
	struct pac_error err;

	step_enter(freezer, PAC_FREEZER_IDLE);
	if (freezer->current != NULL) {
		pac_error_set(&err, cause->code, "the volume is not frozen: %s", cause->message);
		request_answer(freezer, &err);
		return;
	}
	pac_error_set(&freezer->outcome, PAC_E_THAWED, "the volume has thawed early (%s)" TOO_LATE,
		      cause->message);
	pac_log(freezer->rt, PAC_LOG_ERROR, "%s", freezer->outcome.message);
}

static enum pac_freezer_state
seal_ahead(struct pac_freezer *freezer, uint64_t last_us)
{
	freezer->ahead_seq = freezer->journal->published.position.seq;
	freezer->ahead_us = last_us;
	pac_seal_want(freezer->sealer);
	return PAC_FREEZER_AHEAD;
}

static enum pac_freezer_state
queued_step(struct pac_freezer *freezer)
{
	if (freezer->header_updater->state != PAC_UPDATER_IDLE ||
	    freezer->reconfig->state > PAC_RECONFIG_QUEUED) {
		return PAC_FREEZER_QUEUED;
	}
	return seal_ahead(freezer, UINT64_MAX);
}

/*
 * A flush takes as long as the base's cache is full, so each seal ahead leaves less for the one
 * that writes wait for. They stop when one is no longer a quarter quicker than the last.
 */
static enum pac_freezer_state
ahead_step(struct pac_freezer *freezer)
{
	uint64_t took_us = freezer->sealer->disk_last_us;

	if (freezer->sb->anchored.sealed.seq < freezer->ahead_seq) {
		return PAC_FREEZER_AHEAD;
	}
	if (!pac_seal_is_current(freezer->sealer) && took_us > QUICK_FLUSH_US &&
	    took_us < freezer->ahead_us / 4 * 3) {
		return seal_ahead(freezer, took_us);
	}
	pac_alloc_recall_all(freezer->allocator);
	return PAC_FREEZER_RECALL;
}

static enum pac_freezer_state
recall_step(struct pac_freezer *freezer)
{
	return PAC_MUTATE("freeze-waits-for-data", freezer->space->reserved_count > 0, false) ?
		       PAC_FREEZER_RECALL :
		       PAC_FREEZER_SEAL;
}

/* The journal must end at the sealed position, and no failed write may wait for another try. */
static bool
all_is_sealed(const struct pac_freezer *freezer)
{
	return PAC_MUTATE("freeze-seals",
			  freezer->sb->anchored.sealed.seq == pac_journal_last(freezer->journal),
			  true) &&
	       !freezer->outage->on;
}

static enum pac_freezer_state
seal_step(struct pac_freezer *freezer)
{
	if (all_is_sealed(freezer)) {
		return PAC_FREEZER_SETTLE;
	}
	if (pac_journal_staged(freezer->journal) == 0) {
		pac_seal_want(freezer->sealer);
	}
	return PAC_FREEZER_SEAL;
}

static enum pac_freezer_state
settle_step(struct pac_freezer *freezer)
{
	struct pac_anchor_call *store = &freezer->current->store;
	struct pac_seal snapshot;

	if (PAC_MUTATE("freeze-waits-for-metadata", freezer->disk->changing > 0, false)) {
		return PAC_FREEZER_SETTLE;
	}
	if (!all_is_sealed(freezer)) {
		return PAC_FREEZER_SEAL;
	}
	pac_seal_snapshot(&freezer->sb->anchored, &snapshot);
	*store = (struct pac_anchor_call){ .type = PAC_ANCHOR_SWAP, .create = true };
	memcpy(store->record, &snapshot, sizeof(store->record));
	memcpy(store->secret, freezer->sb->keys->anchor_secret, sizeof(store->secret));
	freezer->current->data_end =
		freezer->sb->layout.first_pblock + pac_space_high_water(freezer->space, &snapshot);
	pac_stamp_after(freezer->stamper, snapshot.counter);
	freezer->outcome = (struct pac_error){};
	return PAC_FREEZER_FROZEN;
}

#define ALWAYS	 (PAC_GATE_HEADER_UPDATES | PAC_GATE_RECONFIGURE)
#define NO_DATA	 (ALWAYS | PAC_GATE_ALLOCATION)
#define NO_WRITE (NO_DATA | PAC_GATE_CHANGES | PAC_GATE_BASE_WRITES)

/* A step returns the state to go on with. */
static const struct {
	enum pac_freezer_state (*run)(struct pac_freezer *freezer);
	uint32_t pauses;
} g_steps[] = {
	[PAC_FREEZER_IDLE] = { NULL, 0 },
	[PAC_FREEZER_QUEUED] = { queued_step, ALWAYS },
	[PAC_FREEZER_AHEAD] = { ahead_step, ALWAYS },
	[PAC_FREEZER_RECALL] = { recall_step, NO_DATA },
	[PAC_FREEZER_SEAL] = { seal_step, NO_DATA | PAC_GATE_CHANGES },
	[PAC_FREEZER_SETTLE] = { settle_step, NO_WRITE },
	[PAC_FREEZER_FROZEN] = { NULL, NO_WRITE },
};

static void
step_enter(struct pac_freezer *freezer, enum pac_freezer_state state)
{
	bool held = freezer->state >= PAC_FREEZER_RECALL;

	if (held != (state >= PAC_FREEZER_RECALL)) {
		/* A thaw comes between polls, when the runtime's time may be old. */
		uint64_t now = freezer->rt->host.ops->now(freezer->rt->host.ctx);

		if (held) {
			freezer->held_last_us = (now - freezer->held_since) / 1000;
		} else {
			freezer->held_since = now;
		}
	}
	freezer->state = state;
	pac_gate_hold(freezer->rt, &freezer->paused, g_steps[state].pauses);
}

bool
pac_freeze_poll(struct pac_freezer *freezer)
{
	enum pac_freezer_state state = freezer->state;
	const struct pac_error *blocking;
	uint64_t wanted = freezer->sealer->wanted;

	if (state != PAC_FREEZER_IDLE && (blocking = blocking_error(freezer)) != NULL) {
		freeze_abort(freezer, blocking);
		return true;
	}
	if (!STAILQ_EMPTY(&freezer->queue)) {
		request_take(freezer);
		return true;
	}
	if (g_steps[state].run == NULL) {
		return false;
	}
	step_enter(freezer, g_steps[state].run(freezer));
	if (freezer->state == PAC_FREEZER_FROZEN) {
		request_answer(freezer, NULL);
	}
	return PAC_MUTATE("freeze-reports-progress", freezer->state != state, false) ||
	       freezer->sealer->wanted != wanted;
}
