/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume.h"

/* The anchor does not say when it has extended the lease. */
#define LOOK_AGAIN_NS (50 * PAC_NS_PER_MS)

bool
pac_lease_defer(struct pac_volume *vol, struct pac_op *op)
{
	if (PAC_MUTATE("lease-defers-ops", op->msg.channel == NULL, true) || vol->lease.lapsed ||
	    vol->state == PAC_STATE_FENCED) {
		return false;
	}
	STAILQ_INSERT_TAIL(&vol->lease.deferred, &op->msg, link);
	return true;
}

static bool
deferred_receive(struct pac_volume *vol)
{
	struct pac_msg *msg = STAILQ_FIRST(&vol->lease.deferred), *next;

	if (msg == NULL) {
		return false;
	}
	STAILQ_INIT(&vol->lease.deferred);
	for (; msg != NULL; msg = next) {
		next = STAILQ_NEXT(msg, link);
		pac_volume_receive(vol, msg);
	}
	return true;
}

/* Whether a lease that is over may still be waited for. A healthy store needs far less time. */
static bool
wait_goes_on(struct pac_volume *vol)
{
	struct pac_lease *lease = &vol->lease;
	uint64_t longest_ms = PAC_MIN(vol->opts.lease_ms, vol->opts.anchor_timeout_ms);

	if (lease->lapsed || vol->swap.overdue || vol->state == PAC_STATE_FENCED) {
		return false;
	}
	if (PAC_MUTATE("lease-wait-ends", !lease->awaited, true)) {
		lease->patience = pac_patience_begin(vol->now, longest_ms * PAC_NS_PER_MS);
	}
	pac_patience_look(&lease->patience, vol->now, 0);
	return !pac_volume_is_due(vol, pac_patience_next(&lease->patience));
}

bool
pac_lease_poll(struct pac_volume *vol)
{
	struct pac_lease *lease = &vol->lease;
	uint64_t end = lease->end != NULL ? pac_load(lease->end) : PAC_NEVER;
	bool was_lapsed = lease->lapsed, over = pac_volume_is_due(vol, end);

	lease->awaited = over && end != PAC_LEASE_LOST &&
			 PAC_MUTATE("lease-is-awaited", wait_goes_on(vol), false);
	if (lease->awaited) {
		pac_volume_wake_at(vol, vol->now + LOOK_AGAIN_NS);
		return false;
	}
	lease->lapsed = over;
	if (!lease->lapsed) {
		if (was_lapsed && vol->state != PAC_STATE_FENCED) {
			pac_report(vol, PAC_LOG_NOTICE, "the anchor has confirmed the lease again");
		}
	} else if (end == PAC_LEASE_LOST) {
		pac_volume_stop(
			vol, PAC_STATE_FENCED, PAC_E_IN_USE,
			"the volume's lease ran out, and another owner has taken its anchor, "
			"so it serves no more I/O: delete it here, or close it there and call "
			"bdev_pac_retry");
	} else if (vol->done != NULL) {
		/* An open or a close waits no longer. */
		pac_volume_stop(vol, PAC_STATE_FENCED, PAC_E_ANCHOR_DOWN,
				"the anchor has not confirmed the lease within lease_ms: mend its "
				"store, or the way to it, then call bdev_pac_retry");
	} else {
		if (!was_lapsed) {
			vol->stats.anchor_errors++;
			pac_report_trouble(vol, PAC_TROUBLE_LEASE, NULL);
		}
		pac_volume_wake_at(vol, vol->now + LOOK_AGAIN_NS);
	}
	return deferred_receive(vol) || lease->lapsed != was_lapsed;
}

uint64_t
pac_lease_left_ms(const struct pac_volume *vol)
{
	uint64_t end, now = vol->host.ops->now(vol->host.ctx);

	if (vol->lease.end == NULL) {
		return PAC_NEVER;
	}
	end = pac_load(vol->lease.end);
	return end > now ? PAC_DIV_UP(end - now, PAC_NS_PER_MS) : 0;
}
