/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "rpc.h"

#include "progress.h"
#include "report.h"

#include "../common/disk_state.h"

#include <json-c/json.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define SERVICE_SOCKET	 "/run/pac/rpc.sock"
#define SPDK_SOCKET	 "/var/tmp/spdk.sock"
#define TIMEOUT_S	 30
#define METHOD_NOT_FOUND (-32601)

const char *
ctl_rpc_default_socket(const char *volume)
{
	bool no_service = access(SERVICE_SOCKET, F_OK) != 0 && errno == ENOENT;
	static struct disk_state disk;

	if (volume != NULL && disk_state_init(&disk, volume, &(struct pac_error){}) == 0 &&
	    access(disk.socket.text, F_OK) == 0) {
		return disk.socket.text;
	}
	return no_service && access(SPDK_SOCKET, F_OK) == 0 ? SPDK_SOCKET : SERVICE_SOCKET;
}

int
ctl_rpc_explain(const char *path, struct pac_error *err)
{
	if (errno == EINTR) {
		return ctl_interrupt_check(err);
	}
	if (errno == EAGAIN) {
		return pac_error_set(err, PAC_E_IO, "the target at '%s' did not answer in %d s",
				     path, TIMEOUT_S);
	}
	if (errno == ENOENT || errno == ECONNREFUSED) {
		return pac_error_set(err, PAC_E_NO_DEVICE,
				     "no target listens at '%s': start it, or name its socket with "
				     "--socket",
				     path);
	}
	return pac_error_set(err, PAC_E_IO, "cannot reach the target at '%s': %s%s", path,
			     strerror(errno), errno == EACCES ? ". Run pacctl as its user" : "");
}

static int
request_send(int fd, const char *path, const char *method, struct json_object *params,
	     struct pac_error *err)
{
	const struct timeval timeout = { .tv_sec = TIMEOUT_S };
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	if (*path == '\0' || strlen(path) >= sizeof(address.sun_path)) {
		return pac_error_set(err, PAC_E_INVALID, "--socket needs a path of 1 to %zu bytes",
				     sizeof(address.sun_path) - 1);
	}
	strcpy(address.sun_path, path);
	if (setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) != 0 ||
	    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) != 0 ||
	    connect(fd, (struct sockaddr *)&address, sizeof(address)) != 0 ||
	    dprintf(fd, "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"%s\"%s%s}", method,
		    params != NULL ? ",\"params\":" : "",
		    params != NULL ? json_object_to_json_string(params) : "") < 0) {
		return ctl_rpc_explain(path, err);
	}
	return 0;
}

/* *reply stays NULL if what arrives is not JSON, or ends early. */
static int
reply_receive(int fd, const char *path, struct json_object **reply, struct pac_error *err)
{
	struct json_tokener *tokener = ctl_must(json_tokener_new());
	char text[16384];
	int rc = 0;

	for (bool more = true; more && rc == 0;) {
		ssize_t got = read(fd, text, sizeof(text));

		if (got > 0) {
			*reply = json_tokener_parse_ex(tokener, text, got);
			more = json_tokener_get_error(tokener) == json_tokener_continue;
		} else if (got == 0) {
			more = false;
		} else {
			rc = ctl_rpc_explain(path, err);
		}
	}
	json_tokener_free(tokener);
	return rc;
}

static int
reply_take(struct json_object *reply, const char *path, const char *method,
	   struct json_object **result, struct pac_error *err)
{
	struct json_object *error = json_object_object_get(reply, "error");

	*result = json_object_get(json_object_object_get(reply, "result"));
	if (*result != NULL) {
		return 0;
	}
	if (error == NULL) {
		return pac_error_set(err, PAC_E_IO,
				     "'%s' gave no whole JSON-RPC reply: check that it is the RPC "
				     "socket of a running target",
				     path);
	}
	if (json_object_get_int(json_object_object_get(error, "code")) == METHOD_NOT_FOUND) {
		return pac_error_set(
			err, PAC_E_UNSUPPORTED,
			"the target at '%s' has no %s, so it runs without bdev_pac, or "
			"with an older release",
			path, method);
	}
	pac_error_set(err, PAC_E_IO, "the target at '%s' refuses: %s", path,
		      json_object_get_string(json_object_object_get(error, "message")) ?: "");
	pac_text_make_printable(err->message);
	return err->code;
}

int
ctl_rpc_call(const char *path, const char *method, struct json_object *params,
	     struct json_object **result, struct pac_error *err)
{
	int fd = socket(AF_UNIX, SOCK_STREAM, 0);
	struct json_object *reply = NULL;
	int rc = fd >= 0 ? request_send(fd, path, method, params, err) : ctl_rpc_explain(path, err);

	rc = rc ?: reply_receive(fd, path, &reply, err);
	rc = rc ?: reply_take(reply, path, method, result, err);
	json_object_put(reply);
	close(fd);
	return rc;
}
