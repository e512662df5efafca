/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "proxy.h"
#include "../common/client.h"
#include "keeper.h"
#include "lvol_call.h"

#include "spdk/init.h"
#include "spdk/json.h"
#include "spdk/jsonrpc.h"

#include <sys/file.h>

#define INNER_SUFFIX ".in"
/* SPDK's own limit. */
#define MAX_REQUEST_SIZE (32 * 1024)

static struct sockaddr_un g_address = { .sun_family = AF_UNIX };
static char g_inner[sizeof(g_address.sun_path)];
static char g_lock_path[sizeof(g_address.sun_path) + sizeof(".lock")];
static int g_listener = -1;
static int g_lock = -1;
static bool g_asleep; /* atomic */
static sem_t g_called;

static bool
send_text(int fd, const char *text)
{
	return text != NULL && send(fd, text, strlen(text), MSG_NOSIGNAL) == (ssize_t)strlen(text);
}

/* Takes over the reference to the result, which is ignored if there is an error. */
static bool
send_reply(int fd, json_object *request, json_object *result, const struct pac_error *err)
{
	json_object *reply = json_tokener_parse(
		err->code != 0 ? "{\"jsonrpc\":\"2.0\",\"error\":{}}" : "{\"jsonrpc\":\"2.0\"}");
	json_object *error = json_object_object_get(reply, "error");
	bool sent;

	if (reply == NULL) {
		json_object_put(result);
		return false;
	}
	json_object_object_add(reply, "id", json_object_get(json_object_object_get(request, "id")));
	if (error != NULL) {
		json_object_object_add(error, "code", json_object_new_int(err->code));
		json_object_object_add(error, "message", json_object_new_string(err->message));
		json_object_put(result);
	} else {
		json_object_object_add(reply, "result", result);
	}
	sent = send_text(fd,
			 json_object_to_json_string_ext(reply, JSON_C_TO_STRING_NOSLASHESCAPE)) &&
	       send_text(fd, "\n");
	json_object_put(reply);
	return sent;
}

/* SPDK's reply, or NULL. Its socket appears a little after this one. */
static char *
forward(const char *text, size_t length)
{
	FILE *connection;
	char *reply;

	while ((connection = tgt_client_send_text(text, length)) == NULL) {
		if (tgt_client_has_stopped() || (errno != ENOENT && errno != ECONNREFUSED)) {
			return NULL;
		}
		poll(NULL, 0, 5);
	}
	reply = tgt_client_receive_text(connection);
	fclose(connection);
	return reply;
}

/* SPDK writes the id first, which is the client's text, and so may hold any word. */
static bool
is_success(const char *reply)
{
	json_object *parsed = reply != NULL ? json_tokener_parse(reply) : NULL;
	bool success = json_object_object_get_ex(parsed, "result", NULL);

	json_object_put(parsed);
	return success;
}

static bool
serve_call(int fd, struct tgt_entry *call, const char *text, size_t length)
{
	bool wants_reply = json_object_object_get(call->call, "id") != NULL, sent;
	struct vbdev_pac_pause *pause;
	enum tgt_verdict verdict;
	struct pac_error err;
	json_object *result;
	char *reply;

	/* SPDK does not answer a request without an id, but the keeper must learn when it ends. */
	if (!wants_reply) {
		json_object_object_add(call->call, "id", json_object_new_int(0));
		fd = -1;
	}
	if (tgt_keeper_begin_call(call, &result, &err)) {
		return send_reply(fd, call->call, result, &err) || !wants_reply;
	}
	if (!wants_reply || call->amended) {
		text = json_object_to_json_string_length(call->call, 0, &length);
	}
	if (tgt_lvol_call_begin(call, &pause, &err) != 0) {
		tgt_keeper_end_call(call, false, &(struct pac_error){});
		return send_reply(fd, call->call, NULL, &err) || !wants_reply;
	}
	reply = text != NULL ? forward(text, length) : NULL;
	tgt_lvol_call_end(pause);
	verdict = tgt_keeper_end_call(call, is_success(reply), &err);
	if (verdict == TGT_VERDICT_TRUE) {
		err.code = 0;
	}
	sent = verdict == TGT_VERDICT_AS_IT_IS ?
		       send_text(fd, reply) :
		       send_reply(fd, call->call, json_object_new_boolean(true), &err);
	free(reply);
	return sent || !wants_reply;
}

/* So that "pacctl status" does not start a target that has no volume. */
static bool
is_listing(json_object *request)
{
	const char *method = json_object_get_string(json_object_object_get(request, "method"));

	return method != NULL && strcmp(method, "bdev_pac_get_stats") == 0 &&
	       json_object_object_get(request, "params") == NULL;
}

/* Returns whether the connection stays open. The byte after the text may be borrowed. */
static bool
serve_request(int fd, char *text, size_t length)
{
	struct tgt_entry *call = NULL;
	char after = text[length], *reply;
	json_object *request;
	bool open;

	text[length] = '\0';
	request = json_tokener_parse(text);
	text[length] = after;
	if (__atomic_load_n(&g_asleep, __ATOMIC_RELAXED)) {
		if (is_listing(request)) {
			open = send_reply(fd, request, json_object_new_array(),
					  &(struct pac_error){});
			json_object_put(request);
			return open;
		}
		__atomic_store_n(&g_asleep, false, __ATOMIC_RELAXED);
		sem_post(&g_called);
	}
	if (json_object_is_type(json_object_object_get(request, "method"), json_type_string)) {
		call = tgt_entry_create("", request);
	}
	json_object_put(request);
	if (call != NULL) {
		open = serve_call(fd, call, text, length);
		tgt_entry_free(call);
		return open;
	}
	/* SPDK says what is wrong with it. */
	reply = forward(text, length);
	open = send_text(fd, reply);
	free(reply);
	return open;
}

static void *
connection_main(void *arg)
{
	const struct pac_error bad = { SPDK_JSONRPC_ERROR_PARSE_ERROR, "Parse error" };
	const struct pac_error large = { SPDK_JSONRPC_ERROR_INVALID_REQUEST,
					 "a request may have at most 32 KiB" };
	char buffer[MAX_REQUEST_SIZE + 1];
	int fd = (intptr_t)arg;
	size_t filled = 0;
	ssize_t rc;
	void *end;

	do {
		rc = spdk_json_parse(buffer, filled, NULL, 0, &end, 0);
		if (rc > 0) {
			size_t length = (char *)end - buffer;

			rc = serve_request(fd, buffer, length);
			memmove(buffer, end, filled -= length);
		} else if (rc == SPDK_JSON_PARSE_INCOMPLETE && filled < MAX_REQUEST_SIZE) {
			rc = recv(fd, buffer + filled, MAX_REQUEST_SIZE - filled, 0);
			filled += rc;
		} else {
			send_reply(fd, NULL, NULL,
				   rc == SPDK_JSON_PARSE_INCOMPLETE ? &large : &bad);
		}
	} while (rc > 0);
	/* Some requests hold secrets. */
	explicit_bzero(buffer, sizeof(buffer));
	close(fd);
	return NULL;
}

/* A thread for each client, so that a call which waits for one volume holds up no other. */
static void *
listener_main(void *arg)
{
	for (;;) {
		struct sockaddr_un peer;
		socklen_t size = sizeof(peer);
		int fd = accept4(g_listener, (struct sockaddr *)&peer, &size, SOCK_CLOEXEC);

		if (fd < 0) {
			poll(NULL, 0, 100);
		} else if (tgt_thread_start("pac_rpc", connection_main, (void *)(intptr_t)fd) !=
			   0) {
			close(fd);
		}
	}
	return NULL;
}

/* The lock is the one that any SPDK program takes, and is held until the process ends. */
static int
socket_listen(const char *path, struct pac_error *err)
{

	snprintf(g_lock_path, sizeof(g_lock_path), "%s.lock", path);
	g_lock = open(g_lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (g_lock < 0) {
		return pac_error_from_errno(err, "create the RPC socket's lock", g_lock_path);
	}
	if (flock(g_lock, LOCK_EX | LOCK_NB) != 0) {

		return pac_error_set(err, PAC_E_IN_USE,
				     "the RPC socket '%s' is in use: name another with -r", path);
	}
	snprintf(g_address.sun_path, sizeof(g_address.sun_path), "%s", path);
	unlink(path);
	g_listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (g_listener < 0 || bind(g_listener, (struct sockaddr *)&g_address, sizeof(g_address)) ||
	    listen(g_listener, SOMAXCONN) != 0 ||
	    (errno = tgt_thread_start("pac_rpc", listener_main, NULL)) != 0) {
		return pac_error_from_errno(err, "listen on", path);
	}
	return 0;
}

int
tgt_proxy_init(struct spdk_app_opts *opts, bool asleep, struct pac_error *err)
{
	const char *path = opts->rpc_addr;

	g_asleep = asleep;
	sem_init(&g_called, 0, 0);
	if (path == NULL) {
		snprintf(g_inner, sizeof(g_inner), SPDK_DEFAULT_RPC_ADDR ".%d", getpid());
	} else if (snprintf(g_inner, sizeof(g_inner), "%s" INNER_SUFFIX, path) >=
		   (int)sizeof(g_inner)) {
		return pac_error_set(err, PAC_E_INVALID,
				     "the path of the RPC socket may have at most %zu bytes",
				     sizeof(g_inner) - sizeof(INNER_SUFFIX));
	}
	opts->rpc_addr = g_inner;
	tgt_client_init(g_inner);
	return path != NULL ? socket_listen(path, err) : 0;
}

void
tgt_proxy_await_call(void)
{
	while (sem_wait(&g_called) != 0) {
	}
}

void
tgt_proxy_fini(void)
{
	if (g_listener >= 0) {
		unlink(g_address.sun_path);
		unlink(g_lock_path);
	}
}
