/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "anchor/etcd_lease.h"
#include "anchor/etcd_claim.h"
#include "util/util.h"

#include <pthread.h>

/* The owner stops this much sooner: for clocks that drift, and writes that are on their way. */
#define MARGIN_PERCENT 10
/* Renewals are this frequent even in a long lease, because a rival waits for the next one. */
#define RENEWAL_MAX_MS	   2000
#define RENEWALS_PER_LEASE 5
#define RETRY_PAUSE_MS	   100

#define LOST_CLAIM  "has been taken by another owner, or its owner key was changed"
#define LOST_RECORD "was changed while its lease had lapsed"

struct pac_etcd_lease {
	uint32_t lease_ms;

	/* The anchor's thread writes these. Once the keeper runs, only acquired changes. */
	struct pac_etcd_claim claim;
	bool acquired;
	bool has_keeper;

	/* Belongs to the keeper, the thread that renews. */
	struct pac_etcd_client client;

	/* Held across a write, so that the keeper does not mistake it for another owner's. */
	pthread_mutex_t record_lock;
	/* The record is one of these. They differ while the outcome of a write is unknown. */
	struct pac_etcd_value before, after;

	/* Guards what follows, and is never held across a request. */
	pthread_mutex_t lock;
	pthread_cond_t destroyed_changed;
	bool destroyed;
	bool released;
	/* Why the lease was lost, or NULL. */
	const char *lost;
	/* When the lease ends. Other threads read this without the lock. */
	uint64_t end;
};

static void
lease_free(struct pac_etcd_lease *lease)
{
	pac_etcd_client_close(&lease->client);
	pthread_cond_destroy(&lease->destroyed_changed);
	pthread_mutex_destroy(&lease->lock);
	pthread_mutex_destroy(&lease->record_lock);
	free(lease);
}

struct pac_etcd_lease *
pac_etcd_lease_create(const char *address, const struct pac_anchor_opts *opts,
		      struct pac_error *err)
{
	/* A renewal that takes longer than the lease is of no use. */
	struct pac_anchor_opts keeper_opts = { opts->lease_ms, opts->lease_ms };
	struct pac_etcd_lease *lease = calloc(1, sizeof(*lease));

	if (lease == NULL) {
		pac_error_set(err, PAC_E_NO_MEMORY, "There is no memory for the anchor.");
		return NULL;
	}
	lease->lease_ms = opts->lease_ms;
	pthread_mutex_init(&lease->record_lock, NULL);
	pthread_mutex_init(&lease->lock, NULL);
	pthread_cond_init(&lease->destroyed_changed, NULL);
	if (pac_etcd_client_open(&lease->client, address, &keeper_opts, err) != 0) {
		lease_free(lease);
		return NULL;
	}
	return lease;
}

void
pac_etcd_lease_destroy(struct pac_etcd_lease *lease)
{
	if (lease == NULL) {
		return;
	}
	if (!lease->has_keeper) {
		lease_free(lease);
		return;
	}
	pthread_mutex_lock(&lease->lock);
	lease->destroyed = true;
	pthread_cond_signal(&lease->destroyed_changed);
	pthread_mutex_unlock(&lease->lock);
}

const uint64_t *
pac_etcd_lease_end(const struct pac_etcd_lease *lease)
{
	return &lease->end;
}

bool
pac_etcd_lease_is_acquired(const struct pac_etcd_lease *lease)
{
	return lease->acquired;
}

static bool
lease_has_lapsed(const struct pac_etcd_lease *lease)
{
	return pac_clock_ns() >= __atomic_load_n(&lease->end, __ATOMIC_ACQUIRE);
}

/* A loss and a release are final. */
static void
lease_set_end(struct pac_etcd_lease *lease, uint64_t end, const char *lost)
{
	pthread_mutex_lock(&lease->lock);
	if (lease->lost == NULL && !lease->released) {
		lease->lost = lost;
		__atomic_store_n(&lease->end, end, __ATOMIC_RELEASE);
	}
	pthread_mutex_unlock(&lease->lock);
}

static int
lease_refuse_if_lost(struct pac_etcd_lease *lease, struct pac_etcd_client *client)
{
	const char *lost;

	pthread_mutex_lock(&lease->lock);
	lost = lease->lost;
	pthread_mutex_unlock(&lease->lock);
	if (lost == NULL) {
		return 0;
	}
	return pac_error_set(client->err, PAC_E_IN_USE,
			     "The anchor %s in etcd %s. Close the volume here, and open it again "
			     "only if it is not open elsewhere.",
			     client->uri.key, lost);
}

static int
lease_lose(struct pac_etcd_lease *lease, struct pac_etcd_client *client, const char *why)
{
	lease_set_end(lease, PAC_LEASE_LOST, why);
	return lease_refuse_if_lost(lease, client);
}

static bool
value_is_same(const struct pac_etcd_value *a, const struct pac_etcd_value *b)
{
	return pac_etcd_value_is(a, b->created != 0 ? b->bytes : NULL, b->size);
}

static int
lease_check_record(struct pac_etcd_lease *lease, struct pac_etcd_client *client, bool *unchanged)
{
	struct pac_etcd_value record;
	int rc;

	pthread_mutex_lock(&lease->record_lock);
	rc = pac_etcd_get(client, PAC_ETCD_RECORD, &record);
	/* A record that was only deleted is restored by the next swap. */
	*unchanged = record.created == 0 || value_is_same(&record, &lease->before) ||
		     value_is_same(&record, &lease->after);
	pthread_mutex_unlock(&lease->record_lock);
	return rc;
}

static int
lease_renew(struct pac_etcd_lease *lease, struct pac_etcd_client *client)
{
	uint64_t term = lease->lease_ms * PAC_NS_PER_MS / 100 * (100 - MARGIN_PERCENT), since;
	bool stands = false, unchanged = true;
	int rc = pac_etcd_claim_defend(&lease->claim, client, &since, &stands);

	if (rc == 0 && stands && lease_has_lapsed(lease)) {
		rc = lease_check_record(lease, client, &unchanged);
	}
	if (rc != 0) {
		return rc;
	}
	if (!stands || !unchanged) {
		return lease_lose(lease, client, stands ? LOST_RECORD : LOST_CLAIM);
	}
	lease_set_end(lease, since + term, NULL);
	return 0;
}

/* Wait until the next renewal is due. Returns false, after the destroy, if there is to be none. */
static bool
keeper_pause(struct pac_etcd_lease *lease, uint64_t pause_ms)
{
	struct timespec due;
	bool destroyed;

	clock_gettime(CLOCK_MONOTONIC, &due);
	due.tv_nsec += pause_ms * PAC_NS_PER_MS;
	due.tv_sec += due.tv_nsec / 1000000000;
	due.tv_nsec %= 1000000000;

	pthread_mutex_lock(&lease->lock);
	while (!lease->destroyed && pthread_cond_clockwait(&lease->destroyed_changed, &lease->lock,
							   CLOCK_MONOTONIC, &due) == 0) {
	}
	while (!lease->destroyed && (lease->released || lease->lost != NULL)) {
		pthread_cond_wait(&lease->destroyed_changed, &lease->lock);
	}
	destroyed = lease->destroyed;
	pthread_mutex_unlock(&lease->lock);
	return !destroyed;
}

/* It has a connection of its own, so that renewals and seals do not wait for each other. */
static void *
keeper_thread(void *arg)
{
	struct pac_etcd_lease *lease = arg;
	uint64_t interval_ms = PAC_MIN(lease->lease_ms / RENEWALS_PER_LEASE, RENEWAL_MAX_MS);
	uint64_t pause_ms = interval_ms;
	struct pac_error err;

	pthread_setname_np(pthread_self(), "pac_lease");
	while (keeper_pause(lease, pause_ms)) {
		uint64_t started = pac_clock_ns(), spent_ms;

		pac_etcd_client_begin(&lease->client, &err);
		if (lease_renew(lease, &lease->client) != 0) {
			pause_ms = RETRY_PAUSE_MS;
			continue;
		}
		spent_ms = (pac_clock_ns() - started) / PAC_NS_PER_MS;
		pause_ms = interval_ms - PAC_MIN(spent_ms, interval_ms);
	}
	lease_free(lease);
	return NULL;
}

/* It inherits the CPUs and the blocked signals of the anchor's thread. */
static int
keeper_start(struct pac_etcd_lease *lease, const struct pac_etcd_client *client)
{
	pthread_t thread;
	int rc;

	lease->client.endpoint = client->endpoint;
	rc = pthread_create(&thread, NULL, keeper_thread, lease);
	if (rc != 0) {
		return pac_error_set(
			client->err, PAC_E_NO_MEMORY,
			"Cannot start the lease's thread: %s. Raise the limit on tasks.",
			strerror(rc));
	}
	pthread_detach(thread);
	lease->has_keeper = true;
	return 0;
}

int
pac_etcd_lease_acquire(struct pac_etcd_lease *lease, struct pac_etcd_client *client)
{
	int rc = lease_refuse_if_lost(lease, client);

	assert(!lease->released);
	if (rc != 0 || lease->acquired) {
		return rc;
	}
	/* A failed call may have staked the claim all the same, so the next one keeps it. */
	if (lease->claim.id == 0) {
		rc = pac_etcd_claim_make(&lease->claim, client, lease->lease_ms);
	}
	if (rc == 0) {
		rc = pac_etcd_claim_stake(&lease->claim, client);
	}
	if (rc == 0) {
		rc = pac_etcd_get(client, PAC_ETCD_RECORD, &lease->before);
		lease->after = lease->before;
	}
	while (rc == 0 && lease_has_lapsed(lease)) {
		rc = lease_renew(lease, client);
	}
	if (rc == 0) {
		rc = keeper_start(lease, client);
	}
	lease->acquired = rc == 0;
	return rc;
}

static int
lease_replace(const struct pac_etcd_lease *lease, struct pac_etcd_client *client,
	      const uint8_t *expected, const uint8_t *record, bool *applied)
{
	const struct pac_etcd_claim *claim = &lease->claim;
	const struct pac_etcd_txn txn = {
		.conditions = { { PAC_ETCD_RECORD, .bytes = expected, .size = PAC_ANCHOR_SIZE },
				{ PAC_ETCD_OWNER, .bytes = claim->text, .size = claim->size } },
		.condition_count = 2,
		.changes = { { PAC_ETCD_RECORD, .bytes = record, .size = PAC_ANCHOR_SIZE } },
		.change_count = 1,
	};

	return pac_etcd_commit(client, &txn, applied);
}

/*
 * The key may be absent again one day, and a copy of this request that arrived then would store an
 * old record. So the request depends on the owner key's revision, and raises it.
 */
static int
lease_insert(const struct pac_etcd_lease *lease, struct pac_etcd_client *client,
	     const uint8_t *record, bool *applied)
{
	const struct pac_etcd_claim *claim = &lease->claim;
	struct pac_etcd_txn txn = {
		.conditions = { { .key = PAC_ETCD_RECORD }, { .key = PAC_ETCD_OWNER } },
		.condition_count = 2,
		.changes = { { PAC_ETCD_RECORD, .bytes = record, .size = PAC_ANCHOR_SIZE },
			     { PAC_ETCD_OWNER, .bytes = claim->text, .size = claim->size } },
		.change_count = 2,
	};
	struct pac_etcd_value owner;
	int rc = pac_etcd_get(client, PAC_ETCD_OWNER, &owner);

	if (rc != 0 || !pac_etcd_value_is(&owner, claim->text, claim->size)) {
		return rc;
	}
	txn.conditions[1].revision = owner.modified;
	return pac_etcd_commit(client, &txn, applied);
}

static int
lease_commit(struct pac_etcd_lease *lease, struct pac_etcd_client *client, const uint8_t *expected,
	     const uint8_t *record, struct pac_etcd_value *found)
{
	bool applied = false, stands = false;
	int rc = 0;

	if (expected == NULL) {
		rc = lease_insert(lease, client, record, &applied);
	} else if (!pac_etcd_value_is(&lease->after, expected, PAC_ANCHOR_SIZE)) {
		rc = lease_replace(lease, client, expected, record, &applied);
	}
	if (rc != 0 || applied) {
		*found = lease->after;
		return rc;
	}
	rc = pac_etcd_get(client, PAC_ETCD_RECORD, found);
	rc = rc ?: pac_etcd_claim_check(&lease->claim, client, &stands);
	return rc != 0 || stands ? rc : lease_lose(lease, client, LOST_CLAIM);
}

int
pac_etcd_lease_write(struct pac_etcd_lease *lease, struct pac_etcd_client *client,
		     const uint8_t *expected, const uint8_t *record, struct pac_etcd_value *found)
{
	int rc;

	assert(lease->acquired);
	pthread_mutex_lock(&lease->record_lock);
	lease->after = (struct pac_etcd_value){};
	if (record != NULL) {
		lease->after = (struct pac_etcd_value){ .created = 1, .size = PAC_ANCHOR_SIZE };
		memcpy(lease->after.bytes, record, PAC_ANCHOR_SIZE);
	}
	rc = lease_commit(lease, client, expected, record, found);
	if (rc == 0 && value_is_same(found, &lease->after)) {
		lease->before = lease->after;
	}
	pthread_mutex_unlock(&lease->record_lock);
	return rc;
}

int
pac_etcd_lease_release(struct pac_etcd_lease *lease, struct pac_etcd_client *client)
{
	/* Even an attempt that failed may have staked the claim. */
	bool staked = lease->claim.id != 0;

	/* The lease ends here before the cluster is told, and no renewal under way revives it. */
	pthread_mutex_lock(&lease->lock);
	lease->released = true;
	if (lease->lost == NULL) {
		__atomic_store_n(&lease->end, 0, __ATOMIC_RELEASE);
	}
	pthread_mutex_unlock(&lease->lock);
	lease->acquired = false;
	return staked ? pac_etcd_claim_withdraw(&lease->claim, client) : 0;
}
