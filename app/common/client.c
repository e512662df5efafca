/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "client.h"

#include "spdk/thread.h"

#include <stdatomic.h>

#define STACK_SIZE (256 * 1024)

static struct sockaddr_un g_address = { .sun_family = AF_UNIX };
static atomic_bool g_stopped;

void
tgt_client_init(const char *path)
{
	snprintf(g_address.sun_path, sizeof(g_address.sun_path), "%s", path);
}

void
tgt_client_stop(void)
{
	g_stopped = true;
}

bool
tgt_client_has_stopped(void)
{
	return g_stopped;
}

FILE *
tgt_client_send_text(const char *request, size_t length)
{
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	FILE *connection = NULL;

	if (fd >= 0 && connect(fd, (struct sockaddr *)&g_address, sizeof(g_address)) == 0 &&
	    send(fd, request, length, MSG_NOSIGNAL) == (ssize_t)length) {
		connection = fdopen(fd, "r");
	}
	if (connection == NULL && fd >= 0) {
		close(fd);
	}
	return connection;
}

char *
tgt_client_receive_text(FILE *connection)
{
	char *line = NULL;
	size_t size = 0;

	if (getline(&line, &size, connection) < 0) {
		free(line);
		return NULL;
	}
	return line;
}

json_object *
tgt_call_create(const char *method, const char *key, const char *value)
{
	json_object *call = json_object_new_object();
	json_object *params = key != NULL ? json_object_new_object() : NULL;

	if (call == NULL || (key != NULL && params == NULL)) {
		json_object_put(call);
		json_object_put(params);
		return NULL;
	}
	json_object_object_add(call, "method", json_object_new_string(method));
	if (key != NULL) {
		json_object_object_add(params, key, json_object_new_string(value));
		json_object_object_add(call, "params", params);
	}
	return call;
}

FILE *
tgt_client_send(json_object *call, struct pac_error *err)
{
	FILE *connection = NULL;
	const char *text;
	size_t length;

	errno = ENOMEM;
	if (call != NULL && json_object_object_add(call, "id", json_object_new_int(1)) == 0) {
		text = json_object_to_json_string_length(call, JSON_C_TO_STRING_PLAIN, &length);
		connection = text != NULL ? tgt_client_send_text(text, length) : NULL;
		json_object_object_del(call, "id");
	}
	if (connection == NULL) {
		pac_error_from_errno(err, "send a call to", g_address.sun_path);
	}
	return connection;
}

int
tgt_client_receive(FILE *connection, json_object **result, struct pac_error *err)
{
	char *line = tgt_client_receive_text(connection);
	json_object *reply = line != NULL ? json_tokener_parse(line) : NULL;
	json_object *error = json_object_object_get(reply, "error");
	int rc = 0;

	if (reply == NULL) {
		rc = pac_error_set(err, PAC_E_IO, "SPDK's reply is missing, or is not JSON");
	} else if (error != NULL) {
		rc = pac_error_set(
			err, json_object_get_int(json_object_object_get(error, "code")) ?: PAC_E_IO,
			"%s", json_object_get_string(json_object_object_get(error, "message")));
	} else if (result != NULL) {
		*result = json_object_get(json_object_object_get(reply, "result"));
	}
	json_object_put(reply);
	free(line);
	return rc;
}

int
tgt_client_call(json_object *call, json_object **result, struct pac_error *err)
{
	FILE *connection = tgt_client_send(call, err);
	int rc;

	json_object_put(call);
	if (connection == NULL) {
		return err->code;
	}
	rc = tgt_client_receive(connection, result, err);
	fclose(connection);
	return rc;
}

struct errand {
	void (*fn)(void *arg);
	void *arg;
	sem_t done;
};

static void
errand_run(void *ctx)
{
	struct errand *errand = ctx;

	errand->fn(errand->arg);
	sem_post(&errand->done);
}

void
tgt_client_run(void (*fn)(void *arg), void *arg)
{
	struct errand errand = { fn, arg };
	bool sent;

	sem_init(&errand.done, 0, 0);
	sent = spdk_thread_send_msg(spdk_thread_get_app_thread(), errand_run, &errand) == 0;
	while (sent && sem_wait(&errand.done) != 0) {
	}
	sem_destroy(&errand.done);
}

struct presence_query {
	const char *bdev;
	enum vbdev_pac_presence answer;
};

static void
presence_ask(void *arg)
{
	struct presence_query *query = arg;

	query->answer = vbdev_pac_get_presence(query->bdev);
}

enum vbdev_pac_presence
tgt_client_get_presence(const char *bdev)
{
	struct presence_query query = { bdev, VBDEV_PAC_ABSENT };

	tgt_client_run(presence_ask, &query);
	return query.answer;
}

int
tgt_thread_start(const char *name, void *(*fn)(void *arg), void *arg)
{
	pthread_attr_t attr;
	pthread_t thread;
	sigset_t signals;
	int rc;

	/* Stacks count against the limit on locked memory, and SPDK's threads take the signals. */
	sigfillset(&signals);
	pthread_attr_init(&attr);
	pthread_attr_setstacksize(&attr, STACK_SIZE);
	rc = pthread_attr_setsigmask_np(&attr, &signals) ?: pthread_create(&thread, &attr, fn, arg);
	pthread_attr_destroy(&attr);
	if (rc == 0) {
		pthread_setname_np(thread, name);
		pthread_detach(thread);
	}
	return rc;
}
