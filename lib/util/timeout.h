/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A timeout that leaves out the time for which the process was paused.
 *
 * No clock of the system stops for a SIGSTOP or a frozen cgroup. So the waiter looks at the clock
 * at least once in each tick, and takes a much longer gap for a pause. Such a gap counts as two
 * ticks, so the wait ends even if every look comes late. Times are in nanoseconds.
 *
 * Never use this for the end of a lease, which other machines count in real time.
 */

#ifndef PAC_TIMEOUT_H
#define PAC_TIMEOUT_H

#include "util/util.h"

#define PAC_TIMEOUT_MIN_TICK 10000000ULL
#define PAC_TIMEOUT_MAX_TICK 250000000ULL

struct pac_timeout {
	/* As of the last look. */
	uint64_t left;
	uint64_t looked;
	uint64_t tick;
};

static inline struct pac_timeout
pac_timeout_begin(uint64_t now, uint64_t timeout)
{
	return (struct pac_timeout){
		.left = timeout,
		.looked = now,
		.tick = PAC_MIN(PAC_MAX(timeout / 16, PAC_TIMEOUT_MIN_TICK), PAC_TIMEOUT_MAX_TICK),
	};
}

/*
 * Count the time since the last look, of which the waiter meant to block for up to blocked.
 * Returns whether there was a pause.
 */
static inline bool
pac_timeout_look(struct pac_timeout *patience, uint64_t now, uint64_t blocked)
{
	uint64_t gap = now - patience->looked;
	bool paused = gap > blocked + 2 * patience->tick;

	patience->left -= PAC_MIN(paused ? 2 * patience->tick : gap, patience->left);
	patience->looked = now;
	return paused;
}

/* When the next look is due. */
static inline uint64_t
pac_timeout_next(const struct pac_timeout *patience)
{
	return patience->looked + PAC_MIN(patience->left, patience->tick);
}

#endif
