/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * An anchor's keys and its stopwatch, as etcd's API has them. Reads are linearizable, and work
 * in a cluster that is full, as deletions do.
 *
 * The functions return 0, or PAC_E_ANCHOR_DOWN with the client's error set.
 */

#ifndef PAC_ETCD_KV_H
#define PAC_ETCD_KV_H

#include "anchor/etcd_client.h"

enum pac_etcd_key {
	PAC_ETCD_RECORD,
	PAC_ETCD_OWNER,
	PAC_ETCD_CHALLENGE,
	PAC_ETCD_STOPWATCH,
};

struct pac_etcd_value {
	/* Revisions; both 0 if there is no such key. */
	uint64_t created;
	uint64_t modified;
	size_t size;
	/* Followed by a zero. Empty if the value is too long. */
	char bytes[PAC_ANCHOR_SIZE + 1];
};

/* A condition: the key holds these bytes or, without bytes, has this revision (0 if absent). */
struct pac_etcd_condition {
	enum pac_etcd_key key;
	const void *bytes;
	size_t size;
	uint64_t revision;
	/* The revision is that of its creation, not of its last change. */
	bool created;
};

/* Store these bytes or, without any, delete the key. */
struct pac_etcd_change {
	enum pac_etcd_key key;
	const void *bytes;
	size_t size;
	/* The stopwatch that the key guards, and vanishes with, or 0. */
	uint64_t stopwatch;
};

struct pac_etcd_txn {
	struct pac_etcd_condition conditions[2];
	size_t condition_count;
	struct pac_etcd_change changes[2];
	size_t change_count;
};

int pac_etcd_get(struct pac_etcd_client *client, enum pac_etcd_key key,
		 struct pac_etcd_value *value);
int pac_etcd_delete(struct pac_etcd_client *client, enum pac_etcd_key key);

/* If applied comes back false, an earlier attempt, whose answer was lost, may have applied it. */
int pac_etcd_commit(struct pac_etcd_client *client, const struct pac_etcd_txn *txn, bool *applied);

bool pac_etcd_value_is(const struct pac_etcd_value *value, const void *bytes, size_t size);

/*
 * A stopwatch is an etcd lease that lasts for years, so that its time to live tells when it was
 * last reset. Resets add no revision. Only the leader keeps the time, and a new leader starts
 * from zero. One that does not exist ignores resets, and reads zero.
 */
int pac_etcd_stopwatch_create(struct pac_etcd_client *client, uint64_t id);
/*
 * A lease has no permissions but those of its keys. So give it one, if the owner key holds this
 * claim: a user who may not write that key can then neither revoke the lease nor add a key to it.
 */
int pac_etcd_stopwatch_guard(struct pac_etcd_client *client, uint64_t id, const void *claim,
			     size_t size);
int pac_etcd_stopwatch_reset(struct pac_etcd_client *client, uint64_t id);
int pac_etcd_stopwatch_remove(struct pac_etcd_client *client, uint64_t id);

/* Rounds down, to seconds. */
int pac_etcd_stopwatch_read(struct pac_etcd_client *client, uint64_t id, uint64_t *elapsed_ms);

#endif
