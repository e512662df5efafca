/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/device/anchor_client.h"

#include "engine/ondisk/keys.h"
#include "engine/runtime/runtime.h"

#define FIRST_PAUSE_NS (5 * PAC_NS_PER_MS)
#define MAX_PAUSE_NS   (500 * PAC_NS_PER_MS)

/*
 * A re-encryption's keys are in memory before its header is on the base. The store must keep the
 * old secret until the seal that names the new header, whose flush has made the header durable.
 */
static void
secrets_fill(const struct pac_anchor_client *anchor, struct pac_anchor_call *call)
{
	const struct pac_keys *keys = anchor->sb->keys;

	if (keys->replaced != NULL && keys->number != anchor->sb->header.key_number) {
		if (memcmp(call->record + offsetof(struct pac_seal, header_digest),
			   &anchor->sb->header.digest, sizeof(struct pac_hash)) == 0) {
			PAC_OMIT("secret-after-header", keys = keys->replaced);
		} else {
			memcpy(call->previous_secret, keys->replaced->anchor_secret,
			       sizeof(call->previous_secret));
		}
	}
	memcpy(call->secret, keys->anchor_secret, sizeof(call->secret));
}

static void
call_send(struct pac_anchor_client *anchor)
{
	struct pac_anchor_call *call = &anchor->call;

	anchor->state = PAC_CALL_OUTSTANDING;
	secrets_fill(anchor, call);
	anchor->rt->host.ops->anchor(anchor->rt->host.ctx, call);
	pac_wipe(call->secret, sizeof(call->secret));
	pac_wipe(call->previous_secret, sizeof(call->previous_secret));
}

static void
delay_explain(struct pac_anchor_client *anchor, const char *remedy)
{
	pac_error_set(&anchor->delay, PAC_E_ANCHOR_DOWN,
		      "the anchor has not answered within anchor_timeout_ms, "
		      "so the latest writes are not sealed: %s",
		      remedy);
}

static void
call_begin(struct pac_anchor_client *anchor, enum pac_anchor_call_type type, bool of_snapshot)
{
	assert(anchor->state == PAC_CALL_IDLE);
	anchor->call.type = type;
	anchor->call.of_snapshot = of_snapshot;
	memcpy(anchor->call.expected, of_snapshot ? &anchor->snapshot : &anchor->held,
	       sizeof(anchor->call.expected));
	anchor->started = anchor->rt->now;
	anchor->timeout = pac_timeout_begin(anchor->rt->now,
					    anchor->rt->opts.anchor_timeout_ms * PAC_NS_PER_MS);
	pac_wake_at(anchor->rt, pac_timeout_next(&anchor->timeout));
	anchor->pause = 0;
	call_send(anchor);
}

static void
call_start(struct pac_anchor_client *anchor, enum pac_anchor_call_type type)
{
	call_begin(anchor, type, false);
}

void
pac_anchor_client_call_snapshot(struct pac_anchor_client *anchor, enum pac_anchor_call_type type)
{
	anchor->call.new_secret = false;
	call_begin(anchor, type, true);
}

void
pac_anchor_client_peek(struct pac_anchor_client *anchor)
{
	call_start(anchor, PAC_ANCHOR_PEEK);
}

void
pac_anchor_client_load(struct pac_anchor_client *anchor)
{
	call_start(anchor, PAC_ANCHOR_LOAD);
}

void
pac_anchor_client_verify(struct pac_anchor_client *anchor)
{
	anchor->call.new_secret = false;
	call_start(anchor, PAC_ANCHOR_VERIFY);
}

void
pac_anchor_client_ask(struct pac_anchor_client *anchor, bool new_secret)
{
	anchor->asking = true;
	anchor->call.new_secret = new_secret;
	call_start(anchor, PAC_ANCHOR_VERIFY);
}

/* Whether the anchor's current record may be stored under a secret that nobody has any more. */
static bool
secret_is_lost(const struct pac_anchor_client *anchor, const struct pac_seal *next)
{
	const struct pac_seal *held = &anchor->held;
	const struct pac_options *opts = &anchor->rt->opts;
	bool claims = memcmp(held->owner, next->owner, PAC_OWNER_SIZE) != 0;

	/* Each try at a format or a clone has its own keys. */
	if (next->state == PAC_SEAL_FORMATTING || next->state == PAC_SEAL_CLONING) {
		return true;
	}
	if (!claims || PAC_MAX(held->version, next->version) < 2) {
		return false;
	}
	/* Both may undo a re-encryption. A revert may undo one that has changed only the secret. */
	return opts->derive == PAC_DERIVE_REVERT ||
	       (opts->adopt != PAC_ADOPT_NONE &&
		!pac_hash_equal(&held->header_digest, &next->header_digest));
}

void
pac_anchor_client_store(struct pac_anchor_client *anchor, struct pac_seal *next)
{
	struct pac_anchor_call *call = &anchor->call;

	pac_seal_checksum(next);
	call->create = !anchor->exists;
	call->new_secret = anchor->exists && secret_is_lost(anchor, next);
	memcpy(call->record, next, sizeof(call->record));
	call_start(anchor, PAC_ANCHOR_SWAP);
}

void
pac_anchor_client_remove(struct pac_anchor_client *anchor)
{
	pac_lease_watch(anchor->rt, false);
	call_start(anchor, PAC_ANCHOR_REMOVE);
}

bool
pac_anchor_client_release(struct pac_anchor_client *anchor)
{
	const uint64_t *lease_end = anchor->rt->host.lease_end;

	if (anchor->call.type == PAC_ANCHOR_RELEASE) {
		return anchor->state == PAC_CALL_IDLE || pac_anchor_is_overdue(anchor->rt);
	}
	if (lease_end == NULL || pac_load(lease_end) <= anchor->rt->now ||
	    anchor->state != PAC_CALL_IDLE || pac_anchor_is_overdue(anchor->rt)) {
		return true;
	}
	pac_lease_watch(anchor->rt, false);
	call_start(anchor, PAC_ANCHOR_RELEASE);
	pac_wake_at(anchor->rt, anchor->rt->now);
	return false;
}

static void
call_succeeded(struct pac_anchor_client *anchor, const uint8_t *record)
{
	struct pac_error err;

	if (anchor->pause != 0 || pac_anchor_is_overdue(anchor->rt)) {
		pac_log(anchor->rt, PAC_LOG_NOTICE, "the anchor answers again");
	}
	pac_health_set_anchor_delay(anchor->rt, NULL);
	anchor->exists = anchor->call.type != PAC_ANCHOR_REMOVE;
	if (!anchor->exists || anchor->call.type == PAC_ANCHOR_VERIFY) {
		return;
	}
	if (anchor->rt->phase == PAC_PHASE_OPEN && anchor->call.type != PAC_ANCHOR_PEEK) {
		pac_lease_watch(anchor->rt, true);
	}
	memcpy(&anchor->held, record, sizeof(anchor->held));
	anchor->sb->anchored = anchor->held;

	if (anchor->call.type == PAC_ANCHOR_SWAP) {
		anchor->checking = false;
		pac_hook_call(&anchor->on_stored);
	} else if (pac_seal_parse(&anchor->sb->anchored, &err) != 0) {
		pac_fail(anchor->rt, &err);
	}
}

static void
snapshot_answered(struct pac_anchor_client *anchor, const struct pac_anchor_call *outcome)
{
	struct pac_error err = outcome->error;

	if (err.code == 0 && anchor->call.type == PAC_ANCHOR_PEEK) {
		memcpy(&anchor->snapshot, outcome->record, sizeof(anchor->snapshot));
		anchor->guarded |= outcome->guarded;
		pac_seal_parse(&anchor->snapshot, &err);
	}
	if (err.code != 0) {
		PAC_REFUSE(anchor->rt, err.code, "the snapshot's anchor cannot be used: %s",
			   err.message);
	}
}

void
pac_anchor_client_done(struct pac_anchor_client *anchor, const struct pac_anchor_call *outcome)
{
	struct pac_runtime *rt = anchor->rt;
	const struct pac_error *err = &outcome->error;
	bool load = anchor->call.type == PAC_ANCHOR_LOAD || anchor->call.type == PAC_ANCHOR_PEEK;

	assert(anchor->state == PAC_CALL_OUTSTANDING);
	anchor->state = PAC_CALL_IDLE;
	rt->now = rt->host.ops->now(rt->host.ctx);

	if (anchor->call.type == PAC_ANCHOR_RELEASE) {
		/* If the release has failed, the lease runs out by itself. */
		return;
	}
	if (anchor->call.of_snapshot) {
		snapshot_answered(anchor, outcome);
	} else if (anchor->asking) {
		anchor->answer = *err;
		anchor->asking = false;
		pac_health_set_anchor_delay(rt, NULL);
	} else if (err->code == 0 || PAC_MUTATE("unknown-is-no-ack", false,
						!load && err->code == PAC_E_ANCHOR_DOWN)) {
		anchor->guarded |= load && outcome->guarded;
		if (anchor->call.type == PAC_ANCHOR_SWAP && outcome->restored) {
			anchor->restorations++;
			anchor->errors++;
			pac_warn(rt, PAC_WARNING_RECORD_GONE, NULL);
		}
		if (outcome->warned) {
			pac_log(rt, PAC_LOG_ERROR, "%s", err->message);
		}
		call_succeeded(anchor, load ? outcome->record : anchor->call.record);
	} else if (anchor->call.type == PAC_ANCHOR_VERIFY && err->code == PAC_E_ANCHOR_FOREIGN &&
		   anchor->key_in_doubt) {
		pac_stop_unwrap(rt, PAC_E_WRONG_KEY);
	} else if (rt->phase == PAC_PHASE_OPEN) {
		if (err->code == PAC_E_ANCHOR_DOWN) {
			pac_health_set_anchor_delay(rt, &anchor->delay);
		}
		if (!load || err->code != PAC_E_ANCHOR_MISSING ||
		    !(rt->opts.format || rt->opts.adopt != PAC_ADOPT_NONE ||
		      rt->opts.derive != PAC_DERIVE_NONE)) {
			pac_fail(rt, err);
		}
	} else if (err->code == PAC_E_IN_USE) {
		pac_stop(rt, PAC_STATE_FENCED, err->code,
			 "the volume has lost its anchor, and serves no more I/O: %s",
			 err->message);
	} else {
		anchor->errors++;
		pac_warn(rt, PAC_WARNING_ANCHOR, err->message);
		delay_explain(anchor, err->message);
		anchor->pause = PAC_MIN(PAC_MAX(2 * anchor->pause, FIRST_PAUSE_NS), MAX_PAUSE_NS);
		anchor->retry_at = rt->now + anchor->pause;
		anchor->state = PAC_CALL_PAUSED;
	}
}

static bool
check_start(struct pac_anchor_client *anchor)
{
	struct pac_runtime *rt = anchor->rt;
	uint64_t interval = rt->opts.limits.anchor_check_ms * PAC_NS_PER_MS;
	struct pac_seal same;

	if (rt->phase != PAC_PHASE_SERVE || rt->lease.awaited ||
	    pac_seal_blocking_error(rt) != NULL ||
	    !(anchor->check_wanted || (PAC_MUTATE("idle-checks-anchor", interval != 0, false) &&
				       pac_is_due(rt, anchor->started + interval)))) {
		return false;
	}
	anchor->check_wanted = false;
	anchor->checking = true;
	same = anchor->sb->anchored;
	pac_anchor_client_store(anchor, &same);
	return true;
}

bool
pac_anchor_client_poll(struct pac_anchor_client *anchor)
{
	struct pac_runtime *rt = anchor->rt;

	if (anchor->state == PAC_CALL_IDLE) {
		return check_start(anchor);
	}
	pac_timeout_look(&anchor->timeout, rt->now,
			 PAC_MUTATE("pause-is-no-delay", 0, PAC_NEVER / 2));
	if (!pac_anchor_is_overdue(rt) && pac_is_due(rt, pac_timeout_next(&anchor->timeout))) {
		pac_health_set_anchor_delay(rt, &anchor->delay);
		if (anchor->pause == 0) {
			delay_explain(anchor, "fix its store");
		}
		if (rt->phase == PAC_PHASE_OPEN) {
			PAC_REFUSE(rt, PAC_E_ANCHOR_DOWN,
				   "the anchor did not answer within anchor_timeout_ms: "
				   "check its store, then try again");
		} else if (anchor->pause == 0) {
			pac_warn(rt, PAC_WARNING_ANCHOR, "no answer within anchor_timeout_ms");
		}
		return true;
	}
	if (anchor->state == PAC_CALL_PAUSED && pac_is_due(rt, anchor->retry_at)) {
		call_send(anchor);
		return true;
	}
	return false;
}
