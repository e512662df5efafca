/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * etcd://HOST:PORT[,HOST:PORT]/KEY, a record in an etcd cluster.
 *
 * A swap is one transaction, which compares both the record and the owner. What etcd has committed
 * is durable, and a read shows nothing else. etcd_lease.h tells how ownership moves.
 */

#include "anchor/etcd_claim.h"
#include "anchor/etcd_lease.h"
#include "anchor/etcd_quota.h"
#include "anchor/store.h"
#include "util/util.h"

/* Belongs to the anchor's thread. */
struct etcd_store {
	struct pac_etcd_client client;
	struct pac_etcd_lease *lease;
	struct pac_etcd_quota quota;
};

static void
etcd_destroy(void *store)
{
	struct etcd_store *etcd = store;

	pac_etcd_lease_destroy(etcd->lease);
	pac_etcd_client_close(&etcd->client);
	free(etcd);
}

static void *
etcd_create(const char *address, const struct pac_anchor_opts *opts, struct pac_error *err)
{
	struct etcd_store *etcd = calloc(1, sizeof(*etcd));

	if (etcd == NULL) {
		pac_error_set(err, PAC_E_NO_MEMORY, "There is no memory for the anchor.");
		return NULL;
	}
	if (pac_etcd_client_open(&etcd->client, address, opts, err) == 0) {
		etcd->lease = pac_etcd_lease_create(address, opts, err);
	}
	if (etcd->lease == NULL) {
		etcd_destroy(etcd);
		return NULL;
	}
	return etcd;
}

static int
etcd_read(struct etcd_store *etcd, struct pac_anchor_call *call)
{
	const char *key = etcd->client.uri.key;
	struct pac_etcd_value record;
	int rc = pac_etcd_get(&etcd->client, PAC_ETCD_RECORD, &record);

	if (rc != 0) {
		return rc;
	}
	if (record.created == 0) {
		return pac_error_set(
			&call->error, PAC_E_ANCHOR_MISSING,
			"The anchor %s does not exist in etcd. Check the key, and that "
			"this is the volume's cluster. If a volume's own anchor is lost, see "
			"pacctl adopt. Only a new volume needs format.",
			key);
	}
	if (record.size != PAC_ANCHOR_SIZE) {
		return pac_error_set(
			&call->error, PAC_E_ANCHOR_DAMAGED,
			"%s in etcd is not an anchor, which is a value of %d bytes. "
			"Check the key. For a new volume, name one that does not exist.",
			key, PAC_ANCHOR_SIZE);
	}
	memcpy(call->record, record.bytes, PAC_ANCHOR_SIZE);
	return 0;
}

/*
 * Read twice. The first read avoids claiming a key that holds no record. The second follows the
 * claim, so that the previous owner can no longer change what was read.
 */
static int
etcd_load(void *store, struct pac_anchor_call *call)
{
	struct etcd_store *etcd = store;
	int rc;

	pac_etcd_client_begin(&etcd->client, &call->error);
	rc = etcd_read(etcd, call);
	if (rc == 0) {
		rc = pac_etcd_lease_acquire(etcd->lease, &etcd->client);
	}
	return rc != 0 ? rc : etcd_read(etcd, call);
}

static int
etcd_peek(void *store, struct pac_anchor_call *call)
{
	struct etcd_store *etcd = store;
	int rc;

	pac_etcd_client_begin(&etcd->client, &call->error);
	rc = etcd_read(etcd, call);
	if (rc == 0 && call->find_claim) {
		rc = pac_etcd_claim_find(&etcd->client, &call->claimed);
	}
	return rc;
}

/* NULL stands for no record. */
static int
etcd_write(struct etcd_store *etcd, struct pac_anchor_call *call, const uint8_t *expected,
	   const uint8_t *record)
{
	struct pac_etcd_client *client = &etcd->client;
	struct pac_etcd_value found;
	bool worth_owning = true;
	int rc = 0;

	if (!pac_etcd_lease_is_acquired(etcd->lease)) {
		rc = pac_etcd_get(client, PAC_ETCD_RECORD, &found);
		worth_owning =
			pac_etcd_value_is(&found, expected, PAC_ANCHOR_SIZE) ||
			(record != NULL && pac_etcd_value_is(&found, record, PAC_ANCHOR_SIZE));
	}
	if (worth_owning) {
		rc = rc ?: pac_etcd_lease_acquire(etcd->lease, client);
		rc = rc ?: pac_etcd_lease_write(etcd->lease, client, expected, record, &found);
	}
	if (rc != 0 || pac_etcd_value_is(&found, record, PAC_ANCHOR_SIZE)) {
		return rc;
	}
	if (call->create) {
		return pac_error_set(
			&call->error, PAC_E_IN_USE,
			"The anchor %s exists already in etcd. Name a key that does not.",
			client->uri.key);
	}
	return pac_error_set(&call->error, found.created == 0 ? PAC_E_ANCHOR_MISSING : PAC_E_IN_USE,
			     "The anchor %s in etcd was overwritten or deleted, or its cluster was "
			     "restored from a backup. Find out which, then close the volume and "
			     "open it with its latest anchor.",
			     client->uri.key);
}

static int
etcd_swap(void *store, struct pac_anchor_call *call)
{
	struct etcd_store *etcd = store;
	const uint8_t *expected = call->create ? NULL : call->expected;
	bool changes = call->create || memcmp(expected, call->record, PAC_ANCHOR_SIZE) != 0;
	int rc;

	pac_etcd_client_begin(&etcd->client, &call->error);
	if (changes) {
		pac_etcd_quota_await(&etcd->quota, &etcd->client);
	}
	rc = etcd_write(etcd, call, expected, call->record);
	call->warned = rc == 0 && changes && pac_etcd_quota_tend(&etcd->quota, &etcd->client);
	return rc;
}

/*
 * A restore shares the timeout of the swap that found the record missing. It is safe because the
 * write needs our claim, which would be gone if anybody else had been the owner.
 */
static int
etcd_restore(void *store, struct pac_anchor_call *call)
{
	return etcd_write(store, call, NULL, call->record);
}

static int
etcd_remove(void *store, struct pac_anchor_call *call)
{
	struct etcd_store *etcd = store;

	pac_etcd_client_begin(&etcd->client, &call->error);
	return etcd_write(etcd, call, call->expected, NULL);
}

static int
etcd_release(void *store, struct pac_anchor_call *call)
{
	struct etcd_store *etcd = store;

	pac_etcd_client_begin(&etcd->client, &call->error);
	return pac_etcd_lease_release(etcd->lease, &etcd->client);
}

static const uint64_t *
etcd_lease_end(void *store)
{
	const struct etcd_store *etcd = store;

	return pac_etcd_lease_end(etcd->lease);
}

const struct pac_anchor_store_ops pac_anchor_etcd_ops = {
	.scheme = "etcd:",
	.persistent = true,
	.create = etcd_create,
	.load = etcd_load,
	.peek = etcd_peek,
	.swap = etcd_swap,
	.restore = etcd_restore,
	.remove = etcd_remove,
	.release = etcd_release,
	.lease_end = etcd_lease_end,
	.destroy = etcd_destroy,
};
