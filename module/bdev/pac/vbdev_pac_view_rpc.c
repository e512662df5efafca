/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* bdev_pac_open_view: connect, freeze, start the view, and thaw. It runs on the app thread. */

#include "vbdev_pac_view.h"
#include "vbdev_pac_volume.h"

#include "spdk/rpc.h"
#include "spdk/string.h"

/* The freeze lasts for a few seals. Only an anchor or a base in trouble makes that take long. */
#define FREEZE_TIMEOUT_MS 10000

struct view_params {
	char *name;
	char *socket;
};

/* It counts as a request to the engine, so the volume stays open until the view has ended. */
struct view_call {
	struct vbdev_pac *pac;
	struct spdk_jsonrpc_request *request; /* NULL once it has been answered */
	int fd;
	struct vbdev_pac_view *view;
	bool running;
	uint64_t ticket;
	LIST_ENTRY(view_call) link;
};

static LIST_HEAD(, view_call) g_calls = LIST_HEAD_INITIALIZER(g_calls);

static void
call_free(struct view_call *call)
{
	vbdev_pac_view_free(call->view);
	if (call->fd >= 0) {
		close(call->fd);
	}
	free(call);
}

static void
call_finish_if_done(struct view_call *call)
{
	struct vbdev_pac *pac = call->pac;

	if (call->request != NULL || call->running) {
		return;
	}
	LIST_REMOVE(call, link);
	call_free(call);
	pac->requests--;
	vbdev_pac_reopen_step(pac);
	vbdev_pac_resume(pac);
}

static void
call_answer(void *ctx, const struct pac_error *err)
{
	struct view_call *call = ctx;

	if (err != NULL) {
		struct pac_error named = *err;

		vbdev_pac_name_volume(call->pac->config.name, &named);
		spdk_jsonrpc_send_error_response(call->request, named.code, named.message);
		/* A view that has started takes this for its reader's close. */
		shutdown(call->fd, SHUT_RDWR);
	} else {
		spdk_jsonrpc_send_bool_response(call->request, true);
	}
	call->request = NULL;
	call_finish_if_done(call);
}

static void
call_view_ended(void *ctx)
{
	struct view_call *call = ctx;

	call->running = false;
	call_finish_if_done(call);
}

static void
call_view_started(void *ctx)
{
	struct view_call *call = ctx;

	vbdev_pac_thaw(call->pac, call->ticket, call_answer, call);
}

static void
call_frozen(void *ctx, uint64_t ticket, const struct pac_freeze *freeze,
	    const struct pac_error *err)
{
	struct view_call *call = ctx;

	if (err != NULL) {
		call_answer(call, err);
		return;
	}
	call->ticket = ticket;
	call->running = true;
	vbdev_pac_view_start(call->view, freeze, call_view_started, call_view_ended, call);
}

/* A Unix socket connects at once, or not at all. */
static int
call_connect(struct view_call *call, const char *path, struct pac_error *err)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct ucred peer;

	if (path[0] != '/' || strlen(path) >= sizeof(address.sun_path)) {
		return pac_error_set(err, PAC_E_INVALID,
				     "socket must be an absolute path of at most %zu bytes",
				     sizeof(address.sun_path) - 1);
	}
	strcpy(address.sun_path, path);
	call->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (call->fd < 0 || connect(call->fd, (struct sockaddr *)&address, sizeof(address)) != 0 ||
	    getsockopt(call->fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }) !=
		    0) {
		return pac_error_set(err, PAC_E_INVALID,
				     "cannot connect to '%s': %s. Run pacctl as the target's user, "
				     "where that folder has the same path as for the target",
				     path, spdk_strerror(errno));
	}
	if (peer.uid != 0 && peer.uid != geteuid()) {
		return pac_error_set(
			err, PAC_E_INVALID,
			"another user listens on '%s': run pacctl as the target's user", path);
	}
	return 0;
}

static int
call_start(struct view_call *call, const struct view_params *params, struct pac_error *err)
{
	struct vbdev_pac *pac = vbdev_pac_find(params->name, err);
	const struct view_call *other;

	if (pac == NULL || vbdev_pac_check_open(pac, err) != 0) {
		return err->code;
	}
	if (pac->config.opts.read_only) {
		return pac_error_set(err, PAC_E_INVALID,
				     "volume '%s' is open with read_only: give pacctl backup its "
				     "--base and --anchor in place of its name. Unless it is a "
				     "snapshot, call bdev_pac_offline first",
				     pac->config.name);
	}
	LIST_FOREACH(other, &g_calls, link) {
		if (other->pac == pac) {
			return pac_error_set(err, PAC_E_BUSY,
					     "volume '%s' is being backed up already: wait for "
					     "that backup, or end it",
					     pac->config.name);
		}
	}
	if (call_connect(call, params->socket, err) != 0) {
		return err->code;
	}
	call->pac = pac;
	call->view = vbdev_pac_view_create(pac->disk.update, call->fd);
	if (call->view == NULL) {
		return pac_error_set(err, PAC_E_NO_MEMORY,
				     "there is no memory for a view: give the target more");
	}
	if (vbdev_pac_freeze(pac, FREEZE_TIMEOUT_MS, call_frozen, call, err) != 0) {
		return err->code;
	}
	LIST_INSERT_HEAD(&g_calls, call, link);
	pac->holds++;
	pac->requests++;
	return 0;
}

static void
rpc_bdev_pac_open_view(struct spdk_jsonrpc_request *request, const struct spdk_json_val *json)
{
	static const struct pac_field fields[] = {
		PAC_FIELD("name", view_params, name, PAC_FIELD_REQUIRED),
		PAC_FIELD("socket", view_params, socket, PAC_FIELD_REQUIRED),
		{},
	};
	struct view_call *call = malloc(sizeof(*call));
	struct view_params params = {};
	struct pac_error err;

	if (call == NULL) {
		spdk_jsonrpc_send_error_response(request, PAC_E_NO_MEMORY,
						 "there is no memory for the call");
		return;
	}
	*call = (struct view_call){ .request = request, .fd = -1 };
	if (vbdev_pac_params_decode(json, fields, &params, NULL, 0, &err) != 0 ||
	    call_start(call, &params, &err) != 0) {
		if (params.name != NULL) {
			vbdev_pac_name_volume(params.name, &err);
		}
		spdk_jsonrpc_send_error_response(request, err.code, err.message);
		call_free(call);
	}
	free(params.name);
	free(params.socket);
}
SPDK_RPC_REGISTER("bdev_pac_open_view", rpc_bdev_pac_open_view, SPDK_RPC_RUNTIME);
