/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * For an anchor whose ownership is a lease. Once the lease ends, somebody else may own the volume,
 * so every thread checks the clock before it trusts a lookup, and before it writes to a base.
 *
 * The anchor extends an ended lease if no other owner has come. A process that was paused finds its
 * lease over although the store is healthy, so the volume first pauses and awaits the extension. If
 * none comes in time, the lease has lapsed, and I/O fails until it is extended.
 */

#ifndef PAC_LEASE_H
#define PAC_LEASE_H

#include "engine/runtime/op.h"
#include "util/timeout.h"

struct pac_runtime;

struct pac_lease {
	/* The host's lease_end, while the anchor has a record. Constant while channels are open. */
	const uint64_t *end;
	/* As of this poll; never both. While an extension is awaited, only anchor calls go on. */
	bool awaited;
	bool lapsed;
	struct pac_timeout timeout;
	uint64_t lapses;
	/* Clients' messages that found the lease over. They are dispatched again after the wait. */
	struct pac_msg_queue deferred;
};

/* Start or stop watching the host's lease_end. */
void pac_lease_watch(struct pac_runtime *rt, bool on);

bool pac_lease_poll(struct pac_runtime *rt);

/* Hold an op until the wait for the lease ends. False if the op must fail, as a task's must. */
bool pac_lease_defer(struct pac_runtime *rt, struct pac_op *op);

/* The value of pac_stats.lease_left_ms. */
uint64_t pac_lease_left_ms(const struct pac_runtime *rt);

#endif
