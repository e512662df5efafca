/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/runtime/lease.h"

#include "engine/runtime/runtime.h"

/* How often to check an ended lease, since the anchor does not announce an extension. */
#define RECHECK_NS (50 * PAC_NS_PER_MS)

void
pac_lease_watch(struct pac_runtime *rt, bool on)
{
	rt->lease.end = on ? rt->host.lease_end : NULL;
}

bool
pac_lease_defer(struct pac_runtime *rt, struct pac_op *op)
{
	if (PAC_MUTATE("lease-defers-ops", op->msg.port == NULL, true) || rt->lease.lapsed ||
	    rt->state == PAC_STATE_FENCED) {
		return false;
	}
	STAILQ_INSERT_TAIL(&rt->lease.deferred, &op->msg, link);
	return true;
}

static bool
deferred_dispatch(struct pac_runtime *rt)
{
	struct pac_msg *msg = STAILQ_FIRST(&rt->lease.deferred), *next;
	bool any = msg != NULL;

	STAILQ_INIT(&rt->lease.deferred);
	for (; msg != NULL; msg = next) {
		next = STAILQ_NEXT(msg, link);
		pac_dispatch(rt, msg);
	}
	return any;
}

/* Whether to keep waiting for an ended lease's extension. A healthy store needs far less time. */
static bool
wait_goes_on(struct pac_runtime *rt)
{
	struct pac_lease *lease = &rt->lease;
	uint64_t longest_ms = PAC_MIN(rt->opts.lease_ms, rt->opts.anchor_timeout_ms);

	if (lease->lapsed || pac_anchor_is_overdue(rt) || rt->state == PAC_STATE_FENCED) {
		return false;
	}
	if (PAC_MUTATE("lease-wait-ends", !lease->awaited, true)) {
		lease->timeout = pac_timeout_begin(rt->now, longest_ms * PAC_NS_PER_MS);
	}
	pac_timeout_look(&lease->timeout, rt->now, 0);
	return !pac_is_due(rt, pac_timeout_next(&lease->timeout));
}

bool
pac_lease_poll(struct pac_runtime *rt)
{
	struct pac_lease *lease = &rt->lease;
	uint64_t end = lease->end != NULL ? pac_load(lease->end) : PAC_NEVER;
	bool was_lapsed = lease->lapsed, over = pac_is_due(rt, end);

	lease->awaited = over && end != PAC_LEASE_LOST &&
			 PAC_MUTATE("lease-is-awaited", wait_goes_on(rt), false);
	if (lease->awaited) {
		pac_wake_at(rt, rt->now + RECHECK_NS);
		return false;
	}
	lease->lapsed = over;
	if (!lease->lapsed) {
		if (was_lapsed && rt->state != PAC_STATE_FENCED) {
			pac_log(rt, PAC_LOG_NOTICE, "the anchor has confirmed the lease again");
		}
	} else if (end == PAC_LEASE_LOST) {
		pac_stop(rt, PAC_STATE_FENCED, PAC_E_IN_USE,
			 "the volume's lease ran out, and another owner has taken its anchor, "
			 "so it serves no more I/O: delete it here, or close it there and call "
			 "bdev_pac_retry");
	} else if (rt->transitioning) {
		/* An open or a close waits no longer. */
		pac_stop(rt, PAC_STATE_FENCED, PAC_E_ANCHOR_DOWN,
			 "the anchor has not confirmed the lease within lease_ms: fix its "
			 "store, or the way to it, then call bdev_pac_retry");
	} else {
		if (!was_lapsed) {
			lease->lapses++;
			pac_warn(rt, PAC_WARNING_LEASE, NULL);
		}
		pac_wake_at(rt, rt->now + RECHECK_NS);
	}
	return deferred_dispatch(rt) || lease->lapsed != was_lapsed;
}

uint64_t
pac_lease_left_ms(const struct pac_runtime *rt)
{
	uint64_t end, now = rt->host.ops->now(rt->host.ctx);

	if (rt->lease.end == NULL) {
		return PAC_NEVER;
	}
	end = pac_load(rt->lease.end);
	return end > now ? PAC_DIV_UP(end - now, PAC_NS_PER_MS) : 0;
}
