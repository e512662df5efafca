/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "anchor/etcd_claim.h"
#include "util/util.h"

#include <inttypes.h>
#include <limits.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <unistd.h>

/* The owner key holds this after a release. A missing key may only have been deleted. */
#define RELEASED "released"

#define WATCH_PAUSE_US 50000

/* What a rival knows about the owner key. */
struct holder {
	struct pac_etcd_value value;
	/* From the holder's claim. Without a claim, id is 0 and lease_ms is the rival's own. */
	uint64_t id;
	uint64_t lease_ms;
	char name[HOST_NAME_MAX + 32];
};

int
pac_etcd_claim_make(struct pac_etcd_claim *claim, struct pac_etcd_client *client, uint32_t lease_ms)
{
	char host[HOST_NAME_MAX + 1] = "", printable[sizeof(host)];
	struct json_object *quoted;

	gethostname(host, sizeof(host));
	quoted = json_object_new_string(pac_etcd_printable(printable, sizeof(printable), host));
	if (quoted == NULL || RAND_bytes((unsigned char *)&claim->id, sizeof(claim->id)) != 1) {
		json_object_put(quoted);
		return pac_error_set(client->err, PAC_E_NO_MEMORY,
				     "There is no memory or no randomness for the anchor.");
	}
	/* etcd's ids are signed, and not 0. */
	claim->id = claim->id >> 1 | 1;
	claim->lease_ms = lease_ms;
	claim->size =
		snprintf(claim->text, sizeof(claim->text),
			 "{\"host\":%s,\"pid\":%d,\"lease_ms\":%" PRIu32 ",\"id\":\"%" PRIu64 "\"}",
			 json_object_to_json_string(quoted), getpid(), lease_ms, claim->id);
	json_object_put(quoted);
	return 0;
}

static int
holder_read(struct holder *holder, struct pac_etcd_client *client, uint32_t own_lease_ms)
{
	int rc = pac_etcd_get(client, PAC_ETCD_OWNER, &holder->value);
	struct json_object *claim = json_tokener_parse(holder->value.bytes);
	int64_t id = json_object_get_int64(json_object_object_get(claim, "id"));
	int lease_ms = json_object_get_int(json_object_object_get(claim, "lease_ms"));
	const char *host = json_object_get_string(json_object_object_get(claim, "host"));
	char printable[HOST_NAME_MAX + 1];

	if (id > 0 && lease_ms > 0) {
		holder->id = id;
		holder->lease_ms = lease_ms;
		snprintf(holder->name, sizeof(holder->name), "process %d on %s",
			 json_object_get_int(json_object_object_get(claim, "pid")),
			 pac_etcd_printable(printable, sizeof(printable), host));
	} else {
		holder->id = 0;
		holder->lease_ms = own_lease_ms;
		strcpy(holder->name, "an owner whose claim was erased");
	}
	json_object_put(claim);
	return rc;
}

/*
 * A leader that has been deposed, and does not know it, still serves stopwatches. It cannot serve
 * reads. So a stopwatch counts only if the same member then answers a read in the same term.
 */
static bool
view_is_unchanged(const struct pac_etcd_client *client, struct pac_etcd_view earlier)
{
	return client->view.member == earlier.member && client->view.term == earlier.term;
}

/* Challenge the holder, and work out when its lease is over unless it answers. */
static int
holder_challenge(const struct holder *holder, struct pac_etcd_client *client,
		 const struct pac_etcd_claim *claim, uint64_t *challenge, uint64_t *until)
{
	/* Rivals share a challenge, which bears the claim of the first. */
	const struct pac_etcd_txn txn = {
		.conditions = { { .key = PAC_ETCD_CHALLENGE } },
		.condition_count = 1,
		.changes = { { PAC_ETCD_CHALLENGE, .bytes = claim->text, .size = claim->size } },
		.change_count = 1,
	};
	struct pac_etcd_value value = {};
	struct pac_etcd_view view;
	uint64_t elapsed_ms = 0;
	bool applied;
	int rc = pac_etcd_commit(client, &txn, &applied);

	if (rc == 0) {
		rc = pac_etcd_get(client, PAC_ETCD_CHALLENGE, &value);
	}
	*challenge = value.created;
	view = client->view;
	if (rc == 0 && holder->id != 0) {
		rc = pac_etcd_stopwatch_read(client, holder->id, &elapsed_ms);
	}
	if (rc == 0 && view_is_unchanged(client, view)) {
		rc = pac_etcd_get(client, PAC_ETCD_CHALLENGE, &value);
	}
	elapsed_ms = view_is_unchanged(client, view) ? PAC_MIN(elapsed_ms, holder->lease_ms) : 0;
	*until = pac_clock_ns() + (holder->lease_ms - elapsed_ms) * PAC_NS_PER_MS;
	return rc;
}

/* Succeeds once the holder's lease is over, or with *over false if the owner key has changed. */
static int
holder_outwait(const struct holder *holder, struct pac_etcd_client *client,
	       const struct pac_etcd_claim *claim, uint64_t *challenge, bool *over)
{
	struct pac_etcd_value standing, owner;
	uint64_t until;
	int rc = holder_challenge(holder, client, claim, challenge, &until);

	for (; rc == 0; pac_etcd_client_sleep(client, WATCH_PAUSE_US)) {
		uint64_t now = pac_clock_ns();

		rc = pac_etcd_get(client, PAC_ETCD_CHALLENGE, &standing);
		if (rc == 0) {
			rc = pac_etcd_get(client, PAC_ETCD_OWNER, &owner);
		}
		if (rc != 0 || owner.modified != holder->value.modified) {
			return rc;
		}
		if (standing.created == 0 || standing.created != *challenge) {
			return pac_error_set(
				client->err, PAC_E_IN_USE,
				"The anchor %s in etcd is in use: its volume is open in "
				"%s, which renews its lease. Close it there first.",
				client->uri.key, holder->name);
		}
		if (now >= until) {
			*over = true;
			return 0;
		}
		if (until + 2 * WATCH_PAUSE_US * 1000 >
		    client->patience.looked + client->patience.left) {
			return pac_error_set(
				client->err, PAC_E_IN_USE,
				"The anchor %s in etcd may be in use by %s, whose lease can last "
				"%llu ms more. Close its volume there. If that owner is gone, try "
				"again later, or with anchor_timeout_ms well above that time.",
				client->uri.key, holder->name, (until - now) / PAC_NS_PER_MS);
		}
	}
	return rc;
}

/* Nobody has to be waited for after a release, or if there is neither a claim nor a record. */
static int
holder_is_gone(const struct holder *holder, struct pac_etcd_client *client, bool *gone)
{
	struct pac_etcd_value record;
	int rc;

	if (holder->value.created != 0) {
		*gone = pac_etcd_value_is(&holder->value, RELEASED, strlen(RELEASED));
		return 0;
	}
	rc = pac_etcd_get(client, PAC_ETCD_RECORD, &record);
	*gone = record.created == 0;
	return rc;
}

/* Does nothing if the owner key has changed, or the holder has answered at the last moment. */
static int
holder_replace(const struct holder *holder, struct pac_etcd_client *client,
	       const struct pac_etcd_claim *claim)
{
	struct pac_etcd_txn txn = {
		.conditions = { { .key = PAC_ETCD_OWNER, .revision = holder->value.modified },
				{ .key = PAC_ETCD_CHALLENGE, .created = true } },
		.changes = { { PAC_ETCD_OWNER, .bytes = claim->text, .size = claim->size },
			     { .key = PAC_ETCD_CHALLENGE } },
		.change_count = 2,
	};
	bool gone, applied = false;
	int rc = holder_is_gone(holder, client, &gone);

	txn.condition_count = gone ? 1 : 2;
	if (rc == 0 && !gone) {
		rc = holder_outwait(holder, client, claim, &txn.conditions[1].revision, &gone);
	}
	if (rc != 0 || !gone) {
		return rc;
	}
	rc = pac_etcd_stopwatch_create(client, claim->id);
	if (rc == 0) {
		rc = pac_etcd_commit(client, &txn, &applied);
	}
	if (rc == 0 && applied && holder->id != 0) {
		rc = pac_etcd_stopwatch_remove(client, holder->id);
	}
	return rc;
}

/* Remove what a rival that gives up has made. If that fails, the refusal is still the error. */
static void
claim_retract(const struct pac_etcd_claim *claim, struct pac_etcd_client *client)
{
	const struct pac_etcd_txn txn = {
		.conditions = { { PAC_ETCD_CHALLENGE, .bytes = claim->text, .size = claim->size } },
		.condition_count = 1,
		.changes = { { .key = PAC_ETCD_CHALLENGE } },
		.change_count = 1,
	};
	struct pac_error refusal = *client->err;
	bool applied;

	if (pac_etcd_commit(client, &txn, &applied) == 0) {
		pac_etcd_stopwatch_remove(client, claim->id);
	}
	*client->err = refusal;
}

int
pac_etcd_claim_stake(const struct pac_etcd_claim *claim, struct pac_etcd_client *client)
{
	struct holder holder;
	int rc;

	while ((rc = holder_read(&holder, client, claim->lease_ms)) == 0 &&
	       !pac_etcd_value_is(&holder.value, claim->text, claim->size)) {
		rc = holder_replace(&holder, client, claim);
		if (rc != 0) {
			break;
		}
	}
	if (rc == PAC_E_IN_USE) {
		claim_retract(claim, client);
	}
	return rc ?: pac_etcd_stopwatch_guard(client, claim->id, claim->text, claim->size);
}

int
pac_etcd_claim_withdraw(const struct pac_etcd_claim *claim, struct pac_etcd_client *client)
{
	struct pac_etcd_txn txn = {
		.conditions = { { PAC_ETCD_OWNER, .bytes = claim->text, .size = claim->size } },
		.condition_count = 1,
		.changes = { { .key = PAC_ETCD_OWNER }, { .key = PAC_ETCD_CHALLENGE } },
		.change_count = 2,
	};
	struct pac_etcd_value record;
	bool applied;
	int rc = pac_etcd_get(client, PAC_ETCD_RECORD, &record);

	/* If the record was removed, delete the owner key too, so that nothing is left. */
	if (record.created != 0) {
		txn.changes[0].bytes = RELEASED;
		txn.changes[0].size = strlen(RELEASED);
	}
	if (rc == 0) {
		rc = pac_etcd_commit(client, &txn, &applied);
	}
	return rc != 0 ? rc : pac_etcd_stopwatch_remove(client, claim->id);
}

int
pac_etcd_claim_check(const struct pac_etcd_claim *claim, struct pac_etcd_client *client,
		     bool *stands)
{
	struct pac_etcd_value owner;
	int rc = pac_etcd_get(client, PAC_ETCD_OWNER, &owner);

	*stands = pac_etcd_value_is(&owner, claim->text, claim->size);
	return rc;
}

int
pac_etcd_claim_find(struct pac_etcd_client *client, bool *found)
{
	struct holder holder;
	int rc = holder_read(&holder, client, 0);

	*found = holder.id != 0;
	return rc;
}

int
pac_etcd_claim_defend(const struct pac_etcd_claim *claim, struct pac_etcd_client *client,
		      uint64_t *since, bool *stands)
{
	struct pac_etcd_value challenge = {};
	struct pac_etcd_view view;
	int rc;

	do {
		*since = pac_clock_ns();
		rc = pac_etcd_stopwatch_reset(client, claim->id);
		view = client->view;
		if (rc == 0) {
			rc = pac_etcd_get(client, PAC_ETCD_CHALLENGE, &challenge);
		}
	} while (rc == 0 && !view_is_unchanged(client, view));

	if (rc == 0 && challenge.created != 0) {
		rc = pac_etcd_delete(client, PAC_ETCD_CHALLENGE);
	}
	return rc != 0 ? rc : pac_etcd_claim_check(claim, client, stands);
}
