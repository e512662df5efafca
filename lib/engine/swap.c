/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume.h"

#include "crypto/key.h"

#define FIRST_PAUSE_NS (5 * PAC_NS_PER_MS)
#define MAX_PAUSE_NS   (500 * PAC_NS_PER_MS)

void
pac_volume_anchor_secret(const struct pac_volume *vol, uint8_t secret[PAC_ANCHOR_SECRET_SIZE])
{
	memcpy(secret, vol->keys->anchor_secret, PAC_ANCHOR_SECRET_SIZE);
}

/*
 * A re-encryption's keys are in memory before its header is on the base. The store must not come
 * to demand their secret until the seal that names that header, whose flush has made it durable.
 */
static void
secrets_fill(const struct pac_volume *vol, struct pac_anchor_call *call)
{
	const struct pac_keys *keys = vol->keys;

	if (keys->replaced != NULL && keys->number != vol->header.key_number) {
		if (memcmp(call->record + offsetof(struct pac_seal, header_digest),
			   &vol->header.digest, sizeof(struct pac_hash)) == 0) {
			PAC_OMIT("secret-after-header", keys = keys->replaced);
		} else {
			memcpy(call->previous_secret, keys->replaced->anchor_secret,
			       sizeof(call->previous_secret));
		}
	}
	memcpy(call->secret, keys->anchor_secret, sizeof(call->secret));
}

static void
call_send(struct pac_volume *vol)
{
	struct pac_anchor_call *call = &vol->swap.call;

	vol->swap.state = PAC_SWAP_CALLING;
	secrets_fill(vol, call);
	vol->host.ops->anchor(vol->host.ctx, call);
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
call_start(struct pac_volume *vol, enum pac_anchor_call_type type)
{
	struct pac_swap *swap = &vol->swap;

	assert(swap->state == PAC_SWAP_IDLE);
	swap->call.type = type;
	memcpy(swap->call.expected, &swap->held, sizeof(swap->call.expected));
	swap->started = vol->now;
	swap->patience = pac_patience_begin(vol->now, vol->opts.anchor_timeout_ms * PAC_NS_PER_MS);
	pac_volume_wake_at(vol, pac_patience_next(&swap->patience));
	swap->pause = 0;
	call_send(vol);
}

void
pac_swap_load(struct pac_volume *vol)
{
	call_start(vol, PAC_ANCHOR_LOAD);
}

void
pac_swap_verify(struct pac_volume *vol)
{
	vol->swap.call.new_secret = false;
	call_start(vol, PAC_ANCHOR_VERIFY);
}

void
pac_swap_ask(struct pac_volume *vol, bool new_secret)
{
	vol->swap.asking = true;
	vol->swap.call.new_secret = new_secret;
	call_start(vol, PAC_ANCHOR_VERIFY);
}

/* Whether the record that is to be replaced may be stored under a secret that nobody has now. */
static bool
secret_is_lost(const struct pac_volume *vol, const struct pac_seal *next)
{
	const struct pac_seal *held = &vol->swap.held;

	/* Each try at a format has keys of its own. An adoption may cross a re-encryption. */
	return next->state == PAC_SEAL_FORMATTING ||
	       (vol->opts.adopt != PAC_ADOPT_NONE && vol->phase == PAC_PHASE_OPEN &&
		PAC_MAX(held->version, next->version) >= 2 &&
		!pac_hash_equal(&held->header_digest, &next->header_digest));
}

void
pac_swap_start(struct pac_volume *vol, struct pac_seal *next)
{
	struct pac_anchor_call *call = &vol->swap.call;

	pac_seal_sign(next);
	call->create = !vol->swap.exists;
	call->new_secret = vol->swap.exists && secret_is_lost(vol, next);
	memcpy(call->record, next, sizeof(call->record));
	call_start(vol, PAC_ANCHOR_SWAP);
}

void
pac_swap_remove(struct pac_volume *vol)
{
	vol->lease.end = NULL;
	call_start(vol, PAC_ANCHOR_REMOVE);
}

bool
pac_swap_release(struct pac_volume *vol)
{
	struct pac_swap *swap = &vol->swap;
	const uint64_t *lease_end = vol->host.lease_end;

	if (swap->call.type == PAC_ANCHOR_RELEASE) {
		return swap->state == PAC_SWAP_IDLE || swap->overdue;
	}
	if (lease_end == NULL || pac_load(lease_end) <= vol->now || swap->state != PAC_SWAP_IDLE ||
	    swap->overdue) {
		return true;
	}
	vol->lease.end = NULL;
	call_start(vol, PAC_ANCHOR_RELEASE);
	pac_volume_wake_at(vol, vol->now);
	return false;
}

static void
call_succeeded(struct pac_volume *vol, const uint8_t *record)
{
	struct pac_error err;

	if (vol->swap.pause != 0 || vol->swap.overdue) {
		pac_report(vol, PAC_LOG_NOTICE, "the anchor answers again");
	}
	vol->swap.overdue = false;
	vol->swap.exists = vol->swap.call.type != PAC_ANCHOR_REMOVE;
	if (!vol->swap.exists || vol->swap.call.type == PAC_ANCHOR_VERIFY) {
		return;
	}
	if (vol->phase == PAC_PHASE_OPEN) {
		vol->lease.end = vol->host.lease_end;
	}
	memcpy(&vol->swap.held, record, sizeof(vol->swap.held));
	vol->anchored = vol->swap.held;

	if (vol->swap.call.type == PAC_ANCHOR_SWAP) {
		vol->swap.checking = false;
		pac_owner_acknowledged(vol);
		pac_seal_acknowledged(vol);
	} else if (pac_seal_parse(&vol->anchored, &err) != 0) {
		pac_volume_stop(vol, PAC_STATE_FAILED, err.code, "%s", err.message);
	}
}

void
pac_volume_anchor_done(struct pac_volume *vol, const struct pac_anchor_call *outcome)
{
	const struct pac_error *err = &outcome->error;
	struct pac_swap *swap = &vol->swap;
	bool load = swap->call.type == PAC_ANCHOR_LOAD;

	assert(swap->state == PAC_SWAP_CALLING);
	swap->state = PAC_SWAP_IDLE;
	vol->now = vol->host.ops->now(vol->host.ctx);

	if (swap->call.type == PAC_ANCHOR_RELEASE) {
		/* If it has failed, the lease runs out by itself. */
		return;
	}
	if (swap->asking) {
		swap->answer = *err;
		swap->asking = swap->overdue = false;
	} else if (err->code == 0 || PAC_MUTATE("unknown-is-no-ack", false,
						!load && err->code == PAC_E_ANCHOR_DOWN)) {
		swap->guarded |= load && outcome->guarded;
		if (swap->call.type == PAC_ANCHOR_SWAP && outcome->restored) {
			swap->restorations++;
			vol->stats.anchor_errors++;
			pac_report_trouble(vol, PAC_TROUBLE_RECORD_GONE, NULL);
		}
		call_succeeded(vol, load ? outcome->record : swap->call.record);
	} else if (swap->call.type == PAC_ANCHOR_VERIFY && err->code == PAC_E_ANCHOR_FOREIGN &&
		   swap->key_in_doubt) {
		pac_volume_stop_locked(vol, PAC_E_WRONG_KEY);
	} else if (vol->phase == PAC_PHASE_OPEN) {
		swap->overdue |= err->code == PAC_E_ANCHOR_DOWN;
		if (!load || err->code != PAC_E_ANCHOR_MISSING ||
		    !(vol->opts.format || vol->opts.adopt != PAC_ADOPT_NONE)) {
			pac_volume_stop(vol, PAC_STATE_FAILED, err->code, "%s", err->message);
		}
	} else if (err->code == PAC_E_IN_USE) {
		pac_volume_stop(vol, PAC_STATE_FENCED, err->code,
				"the volume has lost its anchor, and serves no more I/O: %s",
				err->message);
	} else {
		vol->stats.anchor_errors++;
		pac_report_trouble(vol, PAC_TROUBLE_ANCHOR, err->message);
		delay_explain(swap, err->message);
		swap->pause = PAC_MIN(PAC_MAX(2 * swap->pause, FIRST_PAUSE_NS), MAX_PAUSE_NS);
		swap->retry_at = vol->now + swap->pause;
		swap->state = PAC_SWAP_PAUSED;
	}
}

static bool
check_start(struct pac_volume *vol)
{
	struct pac_swap *swap = &vol->swap;
	uint64_t interval = vol->opts.limits.anchor_check_ms * PAC_NS_PER_MS;
	struct pac_seal same;

	if (vol->phase != PAC_PHASE_SERVE || vol->lease.awaited || pac_seal_obstacle(vol) != NULL ||
	    !(swap->check_wanted || (PAC_MUTATE("idle-checks-anchor", interval != 0, false) &&
				     pac_volume_is_due(vol, swap->started + interval)))) {
		return false;
	}
	swap->check_wanted = false;
	swap->checking = true;
	same = vol->anchored;
	pac_swap_start(vol, &same);
	return true;
}

bool
pac_swap_poll(struct pac_volume *vol)
{
	struct pac_swap *swap = &vol->swap;

	if (swap->state == PAC_SWAP_IDLE) {
		return check_start(vol);
	}
	pac_patience_look(&swap->patience, vol->now,
			  PAC_MUTATE("pause-is-no-delay", 0, PAC_NEVER / 2));
	if (!swap->overdue && pac_volume_is_due(vol, pac_patience_next(&swap->patience))) {
		swap->overdue = true;
		if (swap->pause == 0) {
			delay_explain(swap, "mend its store");
		}
		if (vol->phase == PAC_PHASE_OPEN) {
			pac_volume_stop(
				vol, PAC_STATE_FAILED, PAC_E_ANCHOR_DOWN,
				"the anchor did not answer within anchor_timeout_ms: check its "
				"store, then try again");
		} else if (swap->pause == 0) {
			pac_report_trouble(vol, PAC_TROUBLE_ANCHOR,
					   "no answer within anchor_timeout_ms");
		}
		return true;
	}
	if (swap->state == PAC_SWAP_PAUSED && pac_volume_is_due(vol, swap->retry_at)) {
		call_send(vol);
		return true;
	}
	return false;
}
