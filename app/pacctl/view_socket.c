/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * pacctl listens, for the length of one RPC, and the target connects. The socket lies beside the
 * RPC socket, because that is the one folder that both are sure to reach, whatever the sandbox.
 */

#include "view_socket.h"

#include "report.h"
#include "rpc.h"

#include <json-c/json.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/fsuid.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

static int
address_choose(struct sockaddr_un *address, uid_t *owner, const char *rpc_socket,
	       struct pac_error *err)
{
	char *path = realpath(rpc_socket, NULL);
	struct stat file;
	int rc = 0;

	if (path == NULL || stat(path, &file) != 0) {
		rc = ctl_rpc_explain(rpc_socket, err);
	} else if (snprintf(address->sun_path, sizeof(address->sun_path), "%s/view.%08x",
			    dirname(path), arc4random()) >= (int)sizeof(address->sun_path)) {
		rc = pac_error_set(
			err, PAC_E_INVALID,
			"the folder of '%s' has too long a path for another socket: give "
			"the target an RPC socket with a shorter path",
			rpc_socket);
	} else {
		*owner = file.st_uid;
	}
	free(path);
	return rc;
}

/* Only the owner can connect. Root makes the socket as the target's user. */
static int
listener_bind(int listener, const struct sockaddr_un *address, uid_t owner, struct pac_error *err)
{
	bool ready = listener >= 0 && fchmod(listener, 0600) == 0;
	uid_t own = setfsuid(owner);
	bool bound =
		ready && bind(listener, (const struct sockaddr *)address, sizeof(*address)) == 0;
	int cause = errno;

	setfsuid(own);
	if (bound) {
		return 0;
	}
	return pac_error_set(err, PAC_E_IO, "cannot make the socket '%s': %s%s", address->sun_path,
			     strerror(cause),
			     cause == EACCES ? ". Run pacctl as the target's user" : "");
}

static int
view_request(int *fd, int listener, const char *path, const char *rpc_socket, const char *name,
	     struct pac_error *err)
{
	struct json_object *params = ctl_must(json_object_new_object()), *result = NULL;
	struct sockaddr_un peer;
	socklen_t size = sizeof(peer);
	int rc = listen(listener, 1) == 0 ? 0 : pac_error_from_errno(err, "listen on", path);

	json_object_object_add(params, "name", ctl_must(json_object_new_string(name)));
	json_object_object_add(params, "socket", ctl_must(json_object_new_string(path)));
	rc = rc ?: ctl_rpc_call(rpc_socket, "bdev_pac_open_view", params, &result, err);
	*fd = rc == 0 ? accept4(listener, (struct sockaddr *)&peer, &size, SOCK_CLOEXEC) : -1;
	if (rc == 0 && *fd < 0) {
		rc = pac_error_from_errno(err, "accept the target's connection on", path);
	}
	json_object_put(result);
	json_object_put(params);
	return rc;
}

int
ctl_view_connect(int *fd, const char *rpc_socket, const char *name, struct pac_error *err)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	uid_t owner = 0;
	int listener, rc;

	if (address_choose(&address, &owner, rpc_socket, err) != 0) {
		return err->code;
	}
	listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	rc = listener_bind(listener, &address, owner, err);
	if (rc == 0) {
		rc = view_request(fd, listener, address.sun_path, rpc_socket, name, err);
		unlink(address.sun_path);
	}
	close(listener);
	return rc;
}
