/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "anchor/etcd_kv.h"
#include "util/util.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <stdarg.h>
#include <stdio.h>

#define BASE64_SIZE(size) (PAC_DIV_UP(size, 3) * 4)
#define STOPWATCH_TTL_S	  (10 * 365 * 24 * 3600)

/* No URI's key has a question mark, so no anchor's keys are another's. */
static const char *const g_suffixes[] = {
	[PAC_ETCD_RECORD] = "",
	[PAC_ETCD_OWNER] = "?owner",
	[PAC_ETCD_CHALLENGE] = "?challenge",
	[PAC_ETCD_STOPWATCH] = "?stopwatch",
};

/* All that varies in a request is numbers and base64, so nothing needs escaping. */
struct request {
	size_t length;
	char text[8192];
};

__attribute__((format(printf, 2, 3))) static void
request_add(struct request *request, const char *format, ...)
{
	size_t room = sizeof(request->text) - request->length;
	va_list args;

	va_start(args, format);
	request->length += vsnprintf(request->text + request->length, room, format, args);
	va_end(args);
	assert(request->length < sizeof(request->text));
}

static void
request_add_bytes(struct request *request, const char *before, const void *bytes, size_t size)
{
	unsigned char base64[BASE64_SIZE(PAC_ANCHOR_SIZE) + 1];

	assert(size <= PAC_ANCHOR_SIZE);
	EVP_EncodeBlock(base64, bytes, size);
	request_add(request, "%s\"%s\"", before, (const char *)base64);
}

/* Opens an object, and leaves it open. The bytes may be NULL. */
static void
request_add_pair(struct request *request, const struct pac_etcd_client *client,
		 enum pac_etcd_key key, const void *bytes, size_t size)
{
	char name[PAC_ETCD_KEY_MAX + 16];
	int length = snprintf(name, sizeof(name), "%s%s", client->uri.key, g_suffixes[key]);

	request_add_bytes(request, "{\"key\":", name, length);
	if (bytes != NULL) {
		request_add_bytes(request, ",\"value\":", bytes, size);
	}
}

static int
post_key(struct pac_etcd_client *client, const char *method, enum pac_etcd_key key)
{
	struct request request = {};

	request_add_pair(&request, client, key, NULL, 0);
	request_add(&request, "}");
	return pac_etcd_client_post(client, method, request.text, NULL);
}

static void
value_decode(struct pac_etcd_value *value, const char *base64)
{
	unsigned char bytes[BASE64_SIZE(PAC_ANCHOR_SIZE)];
	size_t length = strlen(base64), padding = length - strcspn(base64, "=");
	int size;

	if (length > sizeof(bytes)) {
		return;
	}
	size = EVP_DecodeBlock(bytes, (const unsigned char *)base64, length) - (int)padding;
	if (size > 0 && size <= PAC_ANCHOR_SIZE) {
		value->size = size;
		memcpy(value->bytes, bytes, size);
	}
}

int
pac_etcd_get(struct pac_etcd_client *client, enum pac_etcd_key key, struct pac_etcd_value *value)
{
	int rc = post_key(client, "kv/range", key);
	const struct json_object *pairs = json_object_object_get(client->answer, "kvs"), *pair;
	const char *base64;

	*value = (struct pac_etcd_value){};
	if (rc != 0 || !json_object_is_type(pairs, json_type_array)) {
		return rc;
	}
	pair = json_object_array_get_idx(pairs, 0);
	value->created = json_object_get_uint64(json_object_object_get(pair, "create_revision"));
	value->modified = json_object_get_uint64(json_object_object_get(pair, "mod_revision"));
	base64 = json_object_get_string(json_object_object_get(pair, "value"));
	value_decode(value, base64 != NULL ? base64 : "");
	return 0;
}

int
pac_etcd_delete(struct pac_etcd_client *client, enum pac_etcd_key key)
{
	return post_key(client, "kv/deleterange", key);
}

static int
post_txn(struct pac_etcd_client *client, const struct pac_etcd_txn *txn, const char *harmless)
{
	struct request request = {};

	request_add(&request, "{\"compare\":[");
	for (size_t i = 0; i < txn->condition_count; i++) {
		const struct pac_etcd_condition *condition = &txn->conditions[i];

		request_add(&request, "%s", i > 0 ? "," : "");
		request_add_pair(&request, client, condition->key, condition->bytes,
				 condition->size);
		if (condition->bytes != NULL) {
			request_add(&request, ",\"target\":\"VALUE\"}");
		} else {
			request_add(&request, ",\"target\":\"%s\",\"%s_revision\":\"%" PRIu64 "\"}",
				    condition->created ? "CREATE" : "MOD",
				    condition->created ? "create" : "mod", condition->revision);
		}
	}
	request_add(&request, "],\"success\":[");
	for (size_t i = 0; i < txn->change_count; i++) {
		const struct pac_etcd_change *change = &txn->changes[i];

		request_add(&request, "%s{\"request_%s\":", i > 0 ? "," : "",
			    change->bytes != NULL ? "put" : "delete_range");
		request_add_pair(&request, client, change->key, change->bytes, change->size);
		if (change->stopwatch != 0) {
			request_add(&request, ",\"lease\":\"%" PRIu64 "\"", change->stopwatch);
		}
		request_add(&request, "}}");
	}
	request_add(&request, "]}");
	return pac_etcd_client_post(client, "kv/txn", request.text, harmless);
}

int
pac_etcd_commit(struct pac_etcd_client *client, const struct pac_etcd_txn *txn, bool *applied)
{
	int rc = post_txn(client, txn, NULL);

	*applied = json_object_get_boolean(json_object_object_get(client->answer, "succeeded"));
	return rc;
}

bool
pac_etcd_value_is(const struct pac_etcd_value *value, const void *bytes, size_t size)
{
	if (bytes == NULL) {
		return value->created == 0;
	}
	return value->size == size && memcmp(value->bytes, bytes, size) == 0;
}

static int
post_stopwatch(struct pac_etcd_client *client, const char *method, uint64_t id,
	       const char *harmless)
{
	char request[64];

	snprintf(request, sizeof(request), "{\"ID\":\"%" PRIu64 "\"}", id);
	return pac_etcd_client_post(client, method, request, harmless);
}

int
pac_etcd_stopwatch_create(struct pac_etcd_client *client, uint64_t id)
{
	char request[64];

	snprintf(request, sizeof(request), "{\"ID\":\"%" PRIu64 "\",\"TTL\":%d}", id,
		 STOPWATCH_TTL_S);
	return pac_etcd_client_post(client, "lease/grant", request, "lease already exists");
}

int
pac_etcd_stopwatch_guard(struct pac_etcd_client *client, uint64_t id, const void *claim,
			 size_t size)
{
	const struct pac_etcd_txn txn = {
		.conditions = { { PAC_ETCD_OWNER, .bytes = claim, .size = size } },
		.condition_count = 1,
		.changes = { { PAC_ETCD_STOPWATCH, .bytes = "", .stopwatch = id } },
		.change_count = 1,
	};

	return post_txn(client, &txn, "lease not found");
}

int
pac_etcd_stopwatch_reset(struct pac_etcd_client *client, uint64_t id)
{
	return post_stopwatch(client, "lease/keepalive", id, NULL);
}

int
pac_etcd_stopwatch_remove(struct pac_etcd_client *client, uint64_t id)
{
	return post_stopwatch(client, "lease/revoke", id, "lease not found");
}

int
pac_etcd_stopwatch_read(struct pac_etcd_client *client, uint64_t id, uint64_t *elapsed_ms)
{
	int rc = post_stopwatch(client, "lease/timetolive", id, NULL);
	int64_t left_s = json_object_get_int64(json_object_object_get(client->answer, "TTL"));
	int64_t granted_s =
		json_object_get_int64(json_object_object_get(client->answer, "grantedTTL"));
	/* Once it is revoked, any user may grant another lease with its id. */
	bool genuine = granted_s == STOPWATCH_TTL_S && left_s > 0 && left_s < granted_s;

	/* What is left has been rounded down, so up to a second more remains. */
	*elapsed_ms = genuine ? (granted_s - left_s - 1) * 1000 : 0;
	return rc;
}
