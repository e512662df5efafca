/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The state that the statistics show, the error behind it, and whether its cause still holds. */

#include "engine/volume/volume.h"

static bool
anchor_is_failing(const struct pac_volume *vol)
{
	return pac_anchor_is_overdue(&vol->rt) ||
	       (!pac_anchor_client_is_idle(&vol->anchor) && vol->anchor.pause != 0);
}

/* For a warning that has been given. There is no default, so a new kind must be added here. */
static bool
cause_holds(const struct pac_volume *vol, enum pac_warning warning, uint64_t now)
{
	const struct pac_runtime *rt = &vol->rt;
	bool base_is_failing = !pac_outage_is_ruled_out(&vol->outage);

	switch (warning) {
	case PAC_WARNING_READ:
	case PAC_WARNING_META_WRITE:
	case PAC_WARNING_FLUSH:
		return base_is_failing;
	case PAC_WARNING_DATA_WRITE:
		/* A full base answers the probes, so only a write of data shows that it has room.
		 */
		return base_is_failing ||
		       (vol->admission.confirmed == vol->confirmed_at_failed_write &&
			vol->outage.ended < rt->health.warnings[warning].time);
	case PAC_WARNING_RESET:
		return vol->disk.reset_failed;
	case PAC_WARNING_UNMAP:
		return base_is_failing || vol->unmapper.given_up;
	case PAC_WARNING_SECTOR:
		return pac_load(&rt->shared.unreadable.mask) != 0;
	case PAC_WARNING_MEMORY:
		/* Nothing shows that memory is free again, except that the failure stays away. */
		return now < rt->health.warnings[warning].quiet_until;
	case PAC_WARNING_ANCHOR:
		return anchor_is_failing(vol);
	case PAC_WARNING_LEASE:
		return rt->lease.lapsed;
	case PAC_WARNING_ALTERED_PAGE:
	case PAC_WARNING_UNREADABLE_PAGE:
		return vol->parking.leaves > 0;
	case PAC_WARNING_WIPE:
		return vol->reencryption.task.progress.state == PAC_TASK_FAILED;
	case PAC_WARNING_RECORD_GONE: /* the write that found it out has stored the record again */
	case PAC_WARNINGS:
		break;
	}
	return false;
}

static void
error_show(struct pac_stats *stats, const struct pac_error *err, uint64_t time, bool active)
{
	stats->last_error = *err;
	stats->last_error_ns = time;
	stats->last_error_active = active;
}

/* A problem that has passed must not hide an older one that remains. */
static void
warning_show(const struct pac_volume *vol, struct pac_stats *stats, uint64_t now)
{
	const struct pac_warned *latest = NULL;

	for (enum pac_warning warning = 0; warning < PAC_WARNINGS; warning++) {
		const struct pac_warned *warned = &vol->rt.health.warnings[warning];

		if (warned->error.code != 0 && (latest == NULL || warned->time >= latest->time) &&
		    cause_holds(vol, warning, now)) {
			latest = warned;
		}
	}
	if (latest != NULL) {
		error_show(stats, &latest->error, latest->time, true);
	}
}

void
pac_condition_describe(const struct pac_volume *vol, struct pac_stats *stats, uint64_t now)
{
	const struct pac_runtime *rt = &vol->rt;
	bool running = pac_can_write(rt) || pac_serves_reads(rt);
	bool working = pac_can_update_tree(rt) || pac_serves_reads(rt);
	struct pac_error err;

	stats->state = pac_serves_reads(rt) ? PAC_STATE_ONLINE : rt->state;
	stats->lease_lapsed = rt->lease.lapsed && running && !pac_base_is_overdue(rt);
	stats->anchor_healthy = rt->state != PAC_STATE_FENCED && !anchor_is_failing(vol) &&
				stats->lease_left_ms != 0;

	error_show(stats, &rt->health.last_error, rt->health.last_error_time, !working);
	if (pac_base_is_overdue(rt) && running) {
		stats->state = PAC_STATE_FAILED;
		stats->waits_for_base = true;
		error_show(stats, &vol->outage.error, vol->outage.overdue_since, true);
	} else if (stats->state == PAC_STATE_ONLINE && rt->shared.kept_out != PAC_KEPT_OUT_NONE &&
		   !stats->lease_lapsed) {
		pac_owner_explain(&vol->owner, &err);
		error_show(stats, &err, vol->opened, true);
	} else if (working || stats->lease_lapsed) {
		warning_show(vol, stats, now);
	}
}
