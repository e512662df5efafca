/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A timeout that leaves out the time for which the process was paused.
 *
 * No system clock stops for a SIGSTOP or a frozen cgroup. So the waiter looks at the clock at least
 * once in each tick, and treats a much longer gap as a pause. Such a gap counts as two ticks, so
 * the wait ends even if every look comes late. Times are in nanoseconds.
 *
 * Never use this for the end of a lease, which other machines count in real time.
 */

#ifndef PAC_TIMEOUT_H
#define PAC_TIMEOUT_H

#include "util/util.h"

#define PAC_TIMEOUT_MIN_TICK 10000000ULL
#define PAC_TIMEOUT_MAX_TICK 250000000ULL

struct pac_timeout {
	/* The time left at the last look at the clock, and when that look was. */
	uint64_t left;
	uint64_t looked;
	uint64_t tick;
};

static inline struct pac_timeout
pac_timeout_begin(uint64_t now, uint64_t duration)
{
	return (struct pac_timeout){
		.left = duration,
		.looked = now,
		.tick = PAC_MIN(PAC_MAX(duration / 16, PAC_TIMEOUT_MIN_TICK), PAC_TIMEOUT_MAX_TICK),
	};
}

/*
 * Count the time since the last look. blocked is the longest that the waiter meant to block during
 * that time. Returns whether the process was paused.
 */
static inline bool
pac_timeout_look(struct pac_timeout *timeout, uint64_t now, uint64_t blocked)
{
	uint64_t gap = now - timeout->looked;
	bool paused = gap > blocked + 2 * timeout->tick;

	timeout->left -= PAC_MIN(paused ? 2 * timeout->tick : gap, timeout->left);
	timeout->looked = now;
	return paused;
}

/* When the next look is due. */
static inline uint64_t
pac_timeout_next(const struct pac_timeout *timeout)
{
	return timeout->looked + PAC_MIN(timeout->left, timeout->tick);
}

#endif
