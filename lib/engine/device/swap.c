/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/device/swap.h"

#include "engine/ondisk/keys.h"
#include "engine/runtime/runtime.h"

#define FIRST_PAUSE_NS (5 * PAC_NS_PER_MS)
#define MAX_PAUSE_NS   (500 * PAC_NS_PER_MS)

/*
 * A re-encryption's keys are in memory before its header is on the base. The store must not come
 * to demand their secret until the seal that names that header, whose flush has made it durable.
 */
static void
secrets_fill(const struct pac_swap *swap, struct pac_anchor_call *call)
{
	const struct pac_keys *keys = swap->sb->keys;

	if (keys->replaced != NULL && keys->number != swap->sb->header.key_number) {
		if (memcmp(call->record + offsetof(struct pac_seal, header_digest),
			   &swap->sb->header.digest, sizeof(struct pac_hash)) == 0) {
			PAC_OMIT("secret-after-header", keys = keys->replaced);
		} else {
			memcpy(call->previous_secret, keys->replaced->anchor_secret,
			       sizeof(call->previous_secret));
		}
	}
	memcpy(call->secret, keys->anchor_secret, sizeof(call->secret));
}

static void
call_send(struct pac_swap *swap)
{
	struct pac_anchor_call *call = &swap->call;

	swap->state = PAC_SWAP_CALLING;
	secrets_fill(swap, call);
	swap->rt->host.ops->anchor(swap->rt->host.ctx, call);
	pac_wipe(call->secret, sizeof(call->secret));
	pac_wipe(call->previous_secret, sizeof(call->previous_secret));
}

static void
delay_explain(struct pac_swap *swap, const char *remedy)
{
	pac_error_set(&swap->delay, PAC_E_ANCHOR_DOWN,
		      "the anchor has not answered within anchor_timeout_ms, so the latest writes "
		      "are not sealed: %s",
		      remedy);
}

static void
call_start(struct pac_swap *swap, enum pac_anchor_call_type type)
{
	assert(swap->state == PAC_SWAP_IDLE);
	swap->call.type = type;
	memcpy(swap->call.expected, &swap->held, sizeof(swap->call.expected));
	swap->started = swap->rt->now;
	swap->patience =
		pac_patience_begin(swap->rt->now, swap->rt->opts.anchor_timeout_ms * PAC_NS_PER_MS);
	pac_wake_at(swap->rt, pac_patience_next(&swap->patience));
	swap->pause = 0;
	call_send(swap);
}

void
pac_swap_load(struct pac_swap *swap)
{
	call_start(swap, PAC_ANCHOR_LOAD);
}

void
pac_swap_verify(struct pac_swap *swap)
{
	swap->call.new_secret = false;
	call_start(swap, PAC_ANCHOR_VERIFY);
}

void
pac_swap_ask(struct pac_swap *swap, bool new_secret)
{
	swap->asking = true;
	swap->call.new_secret = new_secret;
	call_start(swap, PAC_ANCHOR_VERIFY);
}

/* Whether the record that is to be replaced may be stored under a secret that nobody has now. */
static bool
secret_is_lost(const struct pac_swap *swap, const struct pac_seal *next)
{
	const struct pac_seal *held = &swap->held;

	/* Each try at a format has keys of its own. An adoption may cross a re-encryption. */
	return next->state == PAC_SEAL_FORMATTING ||
	       (swap->rt->opts.adopt != PAC_ADOPT_NONE && swap->rt->phase == PAC_PHASE_OPEN &&
		PAC_MAX(held->version, next->version) >= 2 &&
		!pac_hash_equal(&held->header_digest, &next->header_digest));
}

void
pac_swap_start(struct pac_swap *swap, struct pac_seal *next)
{
	struct pac_anchor_call *call = &swap->call;

	pac_seal_sign(next);
	call->create = !swap->exists;
	call->new_secret = swap->exists && secret_is_lost(swap, next);
	memcpy(call->record, next, sizeof(call->record));
	call_start(swap, PAC_ANCHOR_SWAP);
}

void
pac_swap_remove(struct pac_swap *swap)
{
	pac_lease_watch(swap->rt, false);
	call_start(swap, PAC_ANCHOR_REMOVE);
}

bool
pac_swap_release(struct pac_swap *swap)
{
	const uint64_t *lease_end = swap->rt->host.lease_end;

	if (swap->call.type == PAC_ANCHOR_RELEASE) {
		return swap->state == PAC_SWAP_IDLE || pac_anchor_is_overdue(swap->rt);
	}
	if (lease_end == NULL || pac_load(lease_end) <= swap->rt->now ||
	    swap->state != PAC_SWAP_IDLE || pac_anchor_is_overdue(swap->rt)) {
		return true;
	}
	pac_lease_watch(swap->rt, false);
	call_start(swap, PAC_ANCHOR_RELEASE);
	pac_wake_at(swap->rt, swap->rt->now);
	return false;
}

static void
call_succeeded(struct pac_swap *swap, const uint8_t *record)
{
	struct pac_error err;

	if (swap->pause != 0 || pac_anchor_is_overdue(swap->rt)) {
		pac_report(swap->rt, PAC_LOG_NOTICE, "the anchor answers again");
	}
	pac_health_set_anchor_delay(swap->rt, NULL);
	swap->exists = swap->call.type != PAC_ANCHOR_REMOVE;
	if (!swap->exists || swap->call.type == PAC_ANCHOR_VERIFY) {
		return;
	}
	if (swap->rt->phase == PAC_PHASE_OPEN) {
		pac_lease_watch(swap->rt, true);
	}
	memcpy(&swap->held, record, sizeof(swap->held));
	swap->sb->anchored = swap->held;

	if (swap->call.type == PAC_ANCHOR_SWAP) {
		swap->checking = false;
		pac_hook_call(&swap->on_stored);
	} else if (pac_seal_parse(&swap->sb->anchored, &err) != 0) {
		pac_fail(swap->rt, &err);
	}
}

void
pac_swap_done(struct pac_swap *swap, const struct pac_anchor_call *outcome)
{
	const struct pac_error *err = &outcome->error;
	bool load = swap->call.type == PAC_ANCHOR_LOAD;

	assert(swap->state == PAC_SWAP_CALLING);
	swap->state = PAC_SWAP_IDLE;
	swap->rt->now = swap->rt->host.ops->now(swap->rt->host.ctx);

	if (swap->call.type == PAC_ANCHOR_RELEASE) {
		/* If it has failed, the lease runs out by itself. */
		return;
	}
	if (swap->asking) {
		swap->answer = *err;
		swap->asking = false;
		pac_health_set_anchor_delay(swap->rt, NULL);
	} else if (err->code == 0 || PAC_MUTATE("unknown-is-no-ack", false,
						!load && err->code == PAC_E_ANCHOR_DOWN)) {
		swap->guarded |= load && outcome->guarded;
		if (swap->call.type == PAC_ANCHOR_SWAP && outcome->restored) {
			swap->restorations++;
			swap->errors++;
			pac_report_trouble(swap->rt, PAC_TROUBLE_RECORD_GONE, NULL);
		}
		call_succeeded(swap, load ? outcome->record : swap->call.record);
	} else if (swap->call.type == PAC_ANCHOR_VERIFY && err->code == PAC_E_ANCHOR_FOREIGN &&
		   swap->key_in_doubt) {
		pac_stop_locked(swap->rt, PAC_E_WRONG_KEY);
	} else if (swap->rt->phase == PAC_PHASE_OPEN) {
		if (err->code == PAC_E_ANCHOR_DOWN) {
			pac_health_set_anchor_delay(swap->rt, &swap->delay);
		}
		if (!load || err->code != PAC_E_ANCHOR_MISSING ||
		    !(swap->rt->opts.format || swap->rt->opts.adopt != PAC_ADOPT_NONE)) {
			pac_fail(swap->rt, err);
		}
	} else if (err->code == PAC_E_IN_USE) {
		pac_stop(swap->rt, PAC_STATE_FENCED, err->code,
			 "the volume has lost its anchor, and serves no more I/O: %s",
			 err->message);
	} else {
		swap->errors++;
		pac_report_trouble(swap->rt, PAC_TROUBLE_ANCHOR, err->message);
		delay_explain(swap, err->message);
		swap->pause = PAC_MIN(PAC_MAX(2 * swap->pause, FIRST_PAUSE_NS), MAX_PAUSE_NS);
		swap->retry_at = swap->rt->now + swap->pause;
		swap->state = PAC_SWAP_PAUSED;
	}
}

static bool
check_start(struct pac_swap *swap)
{
	uint64_t interval = swap->rt->opts.limits.anchor_check_ms * PAC_NS_PER_MS;
	struct pac_seal same;

	if (swap->rt->phase != PAC_PHASE_SERVE || swap->rt->lease.awaited ||
	    pac_seal_obstacle(swap->rt) != NULL ||
	    !(swap->check_wanted || (PAC_MUTATE("idle-checks-anchor", interval != 0, false) &&
				     pac_is_due(swap->rt, swap->started + interval)))) {
		return false;
	}
	swap->check_wanted = false;
	swap->checking = true;
	same = swap->sb->anchored;
	pac_swap_start(swap, &same);
	return true;
}

bool
pac_swap_poll(struct pac_swap *swap)
{
	if (swap->state == PAC_SWAP_IDLE) {
		return check_start(swap);
	}
	pac_patience_look(&swap->patience, swap->rt->now,
			  PAC_MUTATE("pause-is-no-delay", 0, PAC_NEVER / 2));
	if (!pac_anchor_is_overdue(swap->rt) &&
	    pac_is_due(swap->rt, pac_patience_next(&swap->patience))) {
		pac_health_set_anchor_delay(swap->rt, &swap->delay);
		if (swap->pause == 0) {
			delay_explain(swap, "mend its store");
		}
		if (swap->rt->phase == PAC_PHASE_OPEN) {
			PAC_REFUSE(swap->rt, PAC_E_ANCHOR_DOWN,
				   "the anchor did not answer within anchor_timeout_ms: check its "
				   "store, then try again");
		} else if (swap->pause == 0) {
			pac_report_trouble(swap->rt, PAC_TROUBLE_ANCHOR,
					   "no answer within anchor_timeout_ms");
		}
		return true;
	}
	if (swap->state == PAC_SWAP_PAUSED && pac_is_due(swap->rt, swap->retry_at)) {
		call_send(swap);
		return true;
	}
	return false;
}
