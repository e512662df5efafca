/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_keyring_rpc.h"
#include "vbdev_pac_config.h"
#include "vbdev_pac_keyring.h"

#include "spdk/util.h"

#define DEFAULT_TIMEOUT_MS	 10000
#define MAX_TIMEOUT_MS		 600000
#define DEFAULT_CHECK_INTERVAL_S 3600
#define MAX_CHECK_INTERVAL_S	 2592000

struct key_call {
	struct spdk_jsonrpc_request *request;
	char *name;
	struct vbdev_pac_key_source source;
	struct vbdev_pac_key_command_opts command;
	bool tunes_command;
};

struct key_parameter {
	const char *name;
	size_t offset;
	spdk_json_decode_fn decode;
	const char *expected;
};

static int
decode_text(const struct spdk_json_val *val, void *out)
{
	return val->len > 0 ? spdk_json_decode_string(val, out) : -1;
}

static int
decode_words(const struct spdk_json_val *val, void *out)
{
	size_t count = 0;
	int rc = spdk_json_decode_array(val, spdk_json_decode_string, out,
					VBDEV_PAC_KEY_COMMAND_MAX_WORDS, &count, sizeof(char *));

	return count > 0 ? rc : -1;
}

static int
decode_timeout(const struct spdk_json_val *val, void *out)
{
	struct key_call *call = out;
	uint32_t *ms = &call->command.timeout_ms;

	call->tunes_command = true;
	return spdk_json_decode_uint32(val, ms) == 0 && *ms > 0 && *ms <= MAX_TIMEOUT_MS ? 0 : -1;
}

static int
decode_interval(const struct spdk_json_val *val, void *out)
{
	struct key_call *call = out;
	uint32_t *seconds = &call->command.check_interval_s;

	call->tunes_command = true;
	return spdk_json_decode_uint32(val, seconds) == 0 && *seconds <= MAX_CHECK_INTERVAL_S ? 0 :
												-1;
}

#define QUOTED(word)   #word
#define DIGITS(number) QUOTED(number)
#define MAX_WORDS      DIGITS(VBDEV_PAC_KEY_COMMAND_MAX_WORDS)
#define TEXT(name, member)                                                                         \
	{                                                                                          \
		name, offsetof(struct key_call, member), decode_text, "a string that is not empty" \
	}

/* Each call takes the first few of these. */
#define REMOVE_PARAMETERS 1
#define FILE_PARAMETERS	  2
static const struct key_parameter g_parameters[] = {
	TEXT("name", name),
	TEXT("path", source.path),
	TEXT("credential", source.credential),
	TEXT("kernel_key", source.kernel_key),
	{ "command", offsetof(struct key_call, command.argv), decode_words,
	  "a list of the program's path and its arguments, in at most " MAX_WORDS " strings" },
	{ "timeout_ms", 0, decode_timeout, "a whole number from 1 to " DIGITS(MAX_TIMEOUT_MS) },
	{ "check_interval_s", 0, decode_interval,
	  "a whole number from 0 to " DIGITS(MAX_CHECK_INTERVAL_S) },
};

/* No value is quoted, since a key may have been put there by mistake. */
static int
call_decode(struct key_call *call, const struct spdk_json_val *params, size_t count, bool strict,
	    struct pac_error *err)
{
	bool is_object = params != NULL && params->type == SPDK_JSON_VAL_OBJECT_BEGIN;

	for (struct spdk_json_val *key = is_object ? spdk_json_object_first((void *)params) : NULL;
	     key != NULL; key = spdk_json_next(key)) {
		const struct key_parameter *found = g_parameters, *end = g_parameters + count;

		while (found < end && !spdk_json_strequal(key, found->name)) {
			found++;
		}
		if (found == end && strict) {
			return pac_error_set(err, PAC_E_INVALID,
					     "there is no parameter '%.*s': check its spelling",
					     (int)key->len, (const char *)key->start);
		}
		if (found < end && vbdev_pac_params_find(params, found->name) != key) {
			return pac_error_set(err, PAC_E_INVALID, "%s is given twice", found->name);
		}
		if (found < end && found->decode(key + 1, (char *)call + found->offset) != 0) {
			return pac_error_set(err, PAC_E_INVALID, "%s must be %s", found->name,
					     found->expected);
		}
	}
	return call->name != NULL ? 0 : pac_error_set(err, PAC_E_INVALID, "name is required");
}

/* Reply, and free what the call holds. */
static void
call_answer(struct key_call *call, const char *verb, const struct pac_error *err)
{
	if (err == NULL) {
		spdk_jsonrpc_send_bool_response(call->request, true);
	} else if (call->name == NULL) {
		spdk_jsonrpc_send_error_response(call->request, err->code, err->message);
	} else {
		spdk_jsonrpc_send_error_response_fmt(call->request, err->code,
						     "key '%s' was not %s: %s", call->name, verb,
						     err->message);
	}
	for (size_t i = 0; i < SPDK_COUNTOF(call->command.argv); i++) {
		free(call->command.argv[i]);
	}
	vbdev_pac_key_source_free(&call->source);
	free(call->name);
}

/* Add the key, unless the call has failed already, and end the call. */
static void
add_finish(void *ctx, const struct pac_error *failure)
{
	struct key_call *call = ctx;
	struct pac_error err;

	if (failure == NULL && vbdev_pac_keyring_add(call->name, &call->source, &err) != 0) {
		failure = &err;
	}
	call_answer(call, "added", failure);
}

static void
add_command_ended(void *call, const struct pac_error *failure)
{
	add_finish(call, failure);
	free(call);
}

/* On success, the run has a copy of the call, and ends it. */
static int
add_run_command(struct key_call *call, struct pac_error *err)
{
	struct key_call *copy;

	call->source.command = vbdev_pac_key_command_create(&call->command, err);
	if (call->source.command == NULL) {
		return err->code;
	}
	copy = malloc(sizeof(*copy));
	if (copy == NULL) {
		return pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for the call");
	}
	*copy = *call;
	if (vbdev_pac_key_command_run(call->source.command, add_command_ended, copy, err) != 0) {
		free(copy);
		return err->code;
	}
	return 0;
}

static int
add_check(const struct key_call *call, struct pac_error *err)
{
	const struct vbdev_pac_key_source *source = &call->source;
	bool runs = call->command.argv[0] != NULL;

	if (!!source->path + !!source->credential + !!source->kernel_key + runs != 1) {
		return pac_error_set(
			err, PAC_E_INVALID,
			"give exactly one of path, credential, kernel_key and command");
	}
	if (call->tunes_command && !runs) {
		return pac_error_set(err, PAC_E_INVALID,
				     "timeout_ms and check_interval_s go only with command");
	}
	return 0;
}

static void
rpc_add_key(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct key_call call = {
		.request = request,
		.command.timeout_ms = DEFAULT_TIMEOUT_MS,
		.command.check_interval_s = DEFAULT_CHECK_INTERVAL_S,
	};
	struct pac_error err;

	if (call_decode(&call, params, SPDK_COUNTOF(g_parameters), true, &err) != 0 ||
	    add_check(&call, &err) != 0) {
		add_finish(&call, &err);
	} else if (call.command.argv[0] == NULL) {
		add_finish(&call, NULL);
	} else if (add_run_command(&call, &err) != 0) {
		add_finish(&call, &err);
	}
}
SPDK_RPC_REGISTER("keyring_pac_add_key", rpc_add_key, SPDK_RPC_RUNTIME)

void
vbdev_pac_rpc_add_key_file(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct key_call call = { .request = request, .source.as_keyring_file = true };
	struct pac_error err;
	/* SPDK's own handler ignores the parameters that it does not know. */
	int rc = call_decode(&call, params, FILE_PARAMETERS, false, &err);

	if (rc == 0 && call.source.path == NULL) {
		rc = pac_error_set(&err, PAC_E_INVALID, "path is required");
	}
	add_finish(&call, rc != 0 ? &err : NULL);
}

void
vbdev_pac_rpc_remove_key_source(struct spdk_jsonrpc_request *request,
				const struct spdk_json_val *params)
{
	struct key_call call = { .request = request };
	struct pac_error err;
	int rc = call_decode(&call, params, REMOVE_PARAMETERS, true, &err) ?:
			 vbdev_pac_keyring_remove(call.name, &err);

	call_answer(&call, "removed", rc != 0 ? &err : NULL);
}
SPDK_RPC_REGISTER("keyring_pac_remove_key", vbdev_pac_rpc_remove_key_source, SPDK_RPC_RUNTIME)
