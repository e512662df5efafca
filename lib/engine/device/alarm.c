/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/device/alarm.h"

#include "engine/device/flush.h"
#include "engine/runtime/sector.h"

#include <inttypes.h>

#define VIOLATION_WINDOW_NS  (10 * PAC_NS_PER_S)
#define VIOLATIONS_IN_WINDOW 10

static void
violation_announce(struct pac_alarm *alarm, struct pac_violation violation)
{
	struct pac_runtime *rt = alarm->rt;

	alarm->base_has_lied = true;
	alarm->integrity_errors++;
	alarm->violation_count = PAC_MIN(alarm->violation_count + 1, PAC_RECENT_VIOLATIONS);
	memmove(&alarm->violations[1], &alarm->violations[0],
		(alarm->violation_count - 1) * sizeof(violation));
	alarm->violations[0] = violation;

	if (violation.time_ns >= alarm->violation_window_end) {
		alarm->violation_window_end = violation.time_ns + VIOLATION_WINDOW_NS;
		alarm->violations_logged = 0;
	}
	if (alarm->violations_logged >= VIOLATIONS_IN_WINDOW) {
		return;
	}
	alarm->violations_logged++;
	if (violation.in_tree) {
		pac_log(rt, PAC_LOG_ERROR,
			"violation: the tree page above blocks %" PRIu64 " to %" PRIu64
			" is not what was written, in %s",
			violation.block, violation.block + violation.count - 1,
			pac_sector_name(rt, alarm->sb->layout.meta, violation.sector).text);
	} else {
		pac_log(rt, PAC_LOG_ERROR,
			"violation: block %" PRIu64 " is not what was written, in %s",
			violation.block, pac_sector_name(rt, PAC_DEV_DATA, violation.sector).text);
	}
	rt->host.ops->violation(rt->host.ctx, &violation);
}

/* An honest base may have lost writes, or taken another owner's writes. Neither is a violation. */
static bool
mismatch_is_excused(const struct pac_alarm *alarm)
{
	const struct pac_runtime *rt = alarm->rt;
	bool may_forget = rt->host.mirrored[PAC_DEV_DATA] || rt->host.hides_resets ||
			  pac_load(&rt->shared.resets) != 0 ||
			  pac_load(&rt->shared.transient_error);

	return alarm->flusher->lost_writes ||
	       PAC_MUTATE("reader-doubts-tail", alarm->serves_unflushed && may_forget, false) ||
	       PAC_MUTATE("reset-no-alarm", pac_flush_has_doubts(alarm->flusher), false) ||
	       pac_may_be_taken(alarm->rt);
}

bool
pac_alarm_is_certain(const struct pac_alarm *alarm)
{
	return !mismatch_is_excused(alarm) && !pac_flush_may_show_loss(alarm->flusher);
}

int
pac_alarm_violation(struct pac_alarm *alarm, uint64_t block, uint64_t count, bool in_tree,
		    uint64_t sector)
{
	struct pac_runtime *rt = alarm->rt;
	struct pac_violation violation = { block, count, in_tree, rt->host.ops->now(rt->host.ctx),
					   sector };
	/* After a transient error a lost write is likelier than tampering, so report -EIO. */
	bool likely_lost = pac_load(&rt->shared.transient_error) && !alarm->base_has_lied;

	if (mismatch_is_excused(alarm)) {
		pac_count_io_errors(rt, 1);
		return -EIO;
	}
	if (PAC_MUTATE("hidden-reset-no-alarm", !pac_flush_may_show_loss(alarm->flusher), true)) {
		violation_announce(alarm, violation);
		return -EBADMSG;
	}
	if (alarm->suspect_count == 0) {
		alarm->rewrites = pac_flush_rewrites(alarm->flusher);
		alarm->flush = pac_flush(alarm->flusher);
	}
	if (alarm->suspect_count < PAC_COUNTOF(alarm->suspects)) {
		alarm->suspects[alarm->suspect_count] = violation;
	}
	alarm->suspect_count++;
	return likely_lost ? -EIO : -EBADMSG;
}

bool
pac_alarm_poll(struct pac_alarm *alarm)
{
	uint64_t count = alarm->suspect_count;
	uint64_t listed = PAC_MIN(count, PAC_COUNTOF(alarm->suspects));

	if (count == 0 || !pac_flush_has_ended(alarm->flusher, alarm->flush)) {
		return false;
	}
	alarm->suspect_count = 0;
	if (alarm->flusher->lost_writes || alarm->rewrites != pac_flush_rewrites(alarm->flusher)) {
		pac_count_io_errors(alarm->rt, count);
		return true;
	}
	for (uint64_t i = 0; i < listed; i++) {
		violation_announce(alarm, alarm->suspects[i]);
	}
	alarm->integrity_errors += count - listed;
	return true;
}
