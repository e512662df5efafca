/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * An anchor whose ownership is a lease. Past its end somebody else may own the volume, so every
 * thread looks at the clock before it trusts a lookup, and before it writes to a base.
 *
 * The anchor extends the lease again if nobody has been there. A process that was paused finds its
 * lease over although the store is healthy, so the volume first stands still and awaits that. Only
 * if it does not come in time has the lease lapsed, and I/O fails until it does come.
 */

#ifndef PAC_LEASE_H
#define PAC_LEASE_H

#include "engine/runtime/op.h"
#include "util/timeout.h"

struct pac_runtime;

struct pac_lease {
	/* The host's lease_end, while the volume has a record. Constant while it has channels. */
	const uint64_t *end;
	/* As of this poll, and never both. While it is awaited, only calls to the anchor go on. */
	bool awaited;
	bool lapsed;
	struct pac_timeout timeout;
	uint64_t lapses;
	/* Clients' messages that met the lease's end. They are received again after the wait. */
	struct pac_msg_queue deferred;
};

/* Start or stop watching the host's lease_end. */
void pac_lease_watch(struct pac_runtime *rt, bool on);

bool pac_lease_poll(struct pac_runtime *rt);

/*
 * Keep an op that cannot go on without the lease. Returns false if it has to end instead, as a
 * job's always does.
 */
bool pac_lease_defer(struct pac_runtime *rt, struct pac_op *op);

/* For the stats. */
uint64_t pac_lease_left_ms(const struct pac_runtime *rt);

#endif
