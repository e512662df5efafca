/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Keeps an anchor's seals from filling its cluster's quota.
 *
 * Each seal adds a revision. Only a compaction frees revisions, and it frees those of every user
 * of the cluster. So nothing is done while less than half of the quota is in use. From then on:
 *
 * - The anchor compacts the history that is older than the URI's history_s.
 * - It spaces its seals, so that it would take that long to use the room that is left. The room
 *   shrinks ever more slowly, until a compaction catches up. Flushes wait, and share a seal.
 *
 * Only root may compact in recent versions of etcd. An anchor that is refused leaves that to the
 * members, and spaces its seals for a longer history.
 *
 * No seal is dropped or acknowledged early, and a compaction keeps each key's latest value.
 */

#ifndef PAC_ETCD_QUOTA_H
#define PAC_ETCD_QUOTA_H

#include "anchor/etcd_client.h"

#define PAC_ETCD_MARKS 6

/* Starts out zeroed, and belongs to the anchor's thread. Times are on pac_clock_ns(). */
struct pac_etcd_quota {
	/* What the cluster's revision was at some times, the latest first. */
	struct {
		uint64_t time;
		uint64_t revision;
	} marks[PAC_ETCD_MARKS];

	/* The gauges are read again at this time, or at this revision if it comes first. */
	uint64_t look_at;
	uint64_t look_revision;
	/* From the last look. The size is 0 if it is unknown or unlimited. */
	uint64_t size;
	uint64_t used;
	bool no_gauges;
	bool may_not_compact;

	uint64_t written_at;
	/* The last write had to wait. */
	bool slowed;
	uint64_t quiet_until;
};

/* Before a write: wait for its turn, but for no more than a quarter of the client's patience. */
void pac_etcd_quota_await(struct pac_etcd_quota *quota, struct pac_etcd_client *client);

/*
 * After a write that succeeded: look and compact, if that is due. Returns whether the operator
 * should be warned, with the message that is then in the client's error.
 */
bool pac_etcd_quota_tend(struct pac_etcd_quota *quota, struct pac_etcd_client *client);

#endif
