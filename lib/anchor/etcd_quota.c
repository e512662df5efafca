/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "anchor/etcd_quota.h"
#include "util/util.h"

#include <inttypes.h>
#include <stdio.h>

#define NS_PER_S (1000 * PAC_NS_PER_MS)

/* What a seal takes in etcd's database, with the longest key. */
#define REVISION_BYTES 1024
/* The rest of the quota is for the cluster's other users, and for pages that are partly used. */
#define LIMIT_PERCENT 85
/* A compaction reads the whole database, so it has to free at least this share of the quota. */
#define COMPACTION_MIN_SHARE 32
/* How much history members are taken to keep, if the anchor may not compact. */
#define MEMBERS_HISTORY_S 3600

#define LOOK_MAX_NS	 (30 * NS_PER_S)
#define LOOK_MIN_STEP	 16
#define LOOK_BLIND_STEP	 1024
#define WAIT_MAX_MS	 5000
#define WARNING_QUIET_NS (600 * NS_PER_S)

static bool
quota_is_tight(const struct pac_etcd_quota *quota)
{
	return quota->size != 0 && quota->used >= quota->size / 2;
}

/* How many more seals fit beneath the limit. */
static uint64_t
quota_room(const struct pac_etcd_quota *quota)
{
	uint64_t limit = quota->size / 100 * LIMIT_PERCENT;

	return (limit - PAC_MIN(quota->used, limit)) / REVISION_BYTES;
}

/* How many revisions may pass before the next look. */
static uint64_t
quota_look_step(const struct pac_etcd_quota *quota)
{
	return quota->size == 0 ? LOOK_BLIND_STEP : PAC_MAX(quota_room(quota) / 8, LOOK_MIN_STEP);
}

static uint64_t
quota_spacing_ns(const struct pac_etcd_quota *quota, const struct pac_etcd_client *client)
{
	uint64_t history_s =
		PAC_MAX(client->uri.history_s, quota->may_not_compact ? MEMBERS_HISTORY_S : 0);
	uint64_t longest = PAC_MIN(client->patience_ms / 4, WAIT_MAX_MS) * PAC_NS_PER_MS;

	if (!quota_is_tight(quota)) {
		return 0;
	}
	return quota_room(quota) == 0 ? longest :
					PAC_MIN(history_s * NS_PER_S / quota_room(quota), longest);
}

void
pac_etcd_quota_await(struct pac_etcd_quota *quota, struct pac_etcd_client *client)
{
	uint64_t now = pac_clock_ns(), due = quota->written_at + quota_spacing_ns(quota, client);

	quota->slowed = now < due;
	if (quota->slowed) {
		pac_etcd_client_sleep(client, (due - now) / 1000);
	}
	quota->written_at = PAC_MAX(now, due);
}

/* The marks are so far apart that the last two are at least as old as the history. */
static void
marks_add(struct pac_etcd_quota *quota, uint64_t history_ns, uint64_t revision, uint64_t now)
{
	if (quota->marks[0].revision == 0 ||
	    now - quota->marks[0].time >= history_ns / (PAC_ETCD_MARKS - 2)) {
		memmove(&quota->marks[1], &quota->marks[0],
			sizeof(quota->marks) - sizeof(quota->marks[0]));
		quota->marks[0].time = now;
		quota->marks[0].revision = revision;
	}
}

/* The latest revision that is known to be as old as the history, or 0. */
static uint64_t
marks_find_aged(const struct pac_etcd_quota *quota, uint64_t history_ns, uint64_t now)
{
	for (size_t i = 0; i < PAC_ETCD_MARKS; i++) {
		if (now - quota->marks[i].time >= history_ns) {
			return quota->marks[i].revision;
		}
	}
	return 0;
}

/* The pattern is a line's start, as Prometheus has it. Returns 0 unless the value is above that. */
static uint64_t
gauge_find(const char *page, const char *pattern)
{
	const char *line = strstr(page, pattern);
	double value = line != NULL ? strtod(line + strlen(pattern), NULL) : 0;

	return value > 0 && value < (double)INT64_MAX ? value : 0;
}

/* Another anchor may have got there first. Like any other failure, that is left to the next look.
 */
static void
quota_compact(struct pac_etcd_quota *quota, struct pac_etcd_client *client, uint64_t revision)
{
	enum pac_etcd_fault fault;
	char request[64];

	snprintf(request, sizeof(request), "{\"revision\":\"%" PRIu64 "\"}", revision);
	fault = pac_etcd_client_try(client, "kv/compaction", request);
	if (fault == PAC_ETCD_ANSWERED) {
		quota->may_not_compact = false;
	} else if (fault == PAC_ETCD_PERMISSION && !quota->may_not_compact) {
		quota->may_not_compact = true;
		/* The remedy is now another one. */
		quota->quiet_until = 0;
	}
}

/* Before etcd 3.6 only the metrics tell the quota, and some later versions tell only root. */
static void
quota_look(struct pac_etcd_quota *quota, struct pac_etcd_client *client, uint64_t aged)
{
	const char *page = pac_etcd_client_try_page(client, "metrics");
	uint64_t compacted;

	if (page == NULL) {
		return;
	}
	quota->size = gauge_find(page, "\netcd_server_quota_backend_bytes ");
	quota->used = gauge_find(page, "\netcd_mvcc_db_total_size_in_use_in_bytes ");
	quota->no_gauges = quota->used == 0;
	compacted = gauge_find(page, "\netcd_debugging_mvcc_compact_revision ");

	if (quota_is_tight(quota) &&
	    aged > compacted + quota->size / COMPACTION_MIN_SHARE / REVISION_BYTES) {
		quota_compact(quota, client, aged);
	}
}

static void
quota_warn(const struct pac_etcd_quota *quota, struct pac_etcd_client *client)
{
	if (quota->no_gauges) {
		pac_error_set(
			client->err, 0,
			"The anchor's etcd cluster does not show its size at /metrics, so the "
			"anchor cannot keep it from filling. Name the members themselves, "
			"not a proxy.");
		return;
	}
	pac_error_set(client->err, 0,
		      "The anchor's etcd cluster uses %" PRIu64 "%% of its quota of %" PRIu64
		      " MiB, so seals are %llu ms apart, and flushes wait for them. %s.",
		      quota->used / (quota->size / 100 + 1), quota->size >> 20,
		      quota_spacing_ns(quota, client) / PAC_NS_PER_MS,
		      quota->may_not_compact ?
			      "The anchor's user may not compact: start the members with "
			      "--auto-compaction-retention=5m, or a larger quota" :
			      "Raise the members' --quota-backend-bytes, or lower history_s");
}

bool
pac_etcd_quota_tend(struct pac_etcd_quota *quota, struct pac_etcd_client *client)
{
	uint64_t history_ns = client->uri.history_s * NS_PER_S;
	uint64_t now = pac_clock_ns(), revision = client->revision;

	marks_add(quota, history_ns, revision, now);
	/* The revision counts every anchor's seals, so together they cannot outrun the looks. */
	if (now >= quota->look_at || revision >= quota->look_revision) {
		quota_look(quota, client, marks_find_aged(quota, history_ns, now));
		quota->look_at = now + PAC_MIN(history_ns / 10, LOOK_MAX_NS);
		quota->look_revision = revision + quota_look_step(quota);
	}
	if (now < quota->quiet_until ||
	    !(quota->no_gauges || (quota->slowed && quota_is_tight(quota)))) {
		return false;
	}
	quota->quiet_until = now + WARNING_QUIET_NS;
	quota_warn(quota, client);
	return true;
}
