/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The alarm for bytes from a base that fail verification. An honest base can lose its cache in a
 * reset, so a mismatch raises the alarm only once that is ruled out. The update thread owns this.
 */

#ifndef PAC_ALARM_H
#define PAC_ALARM_H

#include "engine/stats.h"

struct pac_alarm {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_flusher *flusher;

	uint64_t integrity_errors;
	uint32_t violation_count;
	struct pac_violation violations[PAC_RECENT_VIOLATIONS]; /* newest first */
	uint64_t violation_window_end;
	uint32_t violations_logged;
	/* A violation has been announced since the open. */
	bool base_has_lied;
	/* A reader has kept unsealed writes, which a cache or one leg of a mirror may alone hold.
	 */
	bool serves_unflushed;
	/* Suspects are mismatches that wait for this flush to rule out a lost cache. */
	uint64_t flush;
	uint64_t rewrites; /* pac_flush_rewrites() at the first suspect */
	uint64_t suspect_count;
	struct pac_violation suspects[PAC_RECENT_VIOLATIONS]; /* the earliest ones */
};

/* Report a failed verification on an open volume. Returns the error for the client. */
int pac_alarm_violation(struct pac_alarm *alarm, uint64_t block, uint64_t count, bool in_tree,
			uint64_t sector);

/* Whether a mismatch proves that a base has changed what was written, with no flush to wait for. */
bool pac_alarm_is_certain(const struct pac_alarm *alarm);

bool pac_alarm_poll(struct pac_alarm *alarm);

/* Count metadata that was altered on a base, but whose damage makes no block unreadable. */
static inline void
pac_alarm_count(struct pac_alarm *alarm, bool altered)
{
	alarm->integrity_errors += altered;
}

static inline void
pac_alarm_doubt_tail(struct pac_alarm *alarm)
{
	alarm->serves_unflushed = true;
}

#endif
