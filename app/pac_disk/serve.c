/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "serve.h"
#include "export.h"
#include "rpc_server.h"

#include "spdk/rpc.h"

#include "../common/client.h"

#include <sys/eventfd.h>

/*
 * Room for all that the kernel can have in flight, so that no send of its own ever waits. A signal
 * to the sender during such a wait garbles the stream, in Linux before 6.13.
 */
#define SOCKET_BUFFER_SIZE (32 << 20)

#define PAUSE_MS 200

/*
 * What an operator may call. A restart opens the volume as pacctl did, and with the same key, so
 * nothing here may close the volume or revoke a key.
 */
static const char *g_operator_methods[] = {
	"bdev_aio_rescan",
	"bdev_get_bdevs",
	"bdev_get_iostat",
	"bdev_pac_describe_stats",
	"bdev_pac_freeze",
	"bdev_pac_get_keys",
	"bdev_pac_get_stats",
	"bdev_pac_grow",
	"bdev_pac_open_view",
	"bdev_pac_scrub_start",
	"bdev_pac_scrub_stop",
	"bdev_pac_seal",
	"bdev_pac_set_options",
	"bdev_pac_thaw",
	"rpc_get_methods",
	"spdk_get_version",
	NULL,
};

struct server {
	const struct disk_state *state;
	struct disk_device device;
	bool has_device;
	struct disk_shape *shape;
	/* The export's end of the socket. */
	int socket;
	struct pac_error *err;
	int rc;
};

/* The export's events, from the app thread. */
static uint32_t g_events; /* atomic */
static int g_event_fd;

static void
event_post(enum disk_export_event event)
{
	__atomic_fetch_or(&g_events, event, __ATOMIC_RELEASE);
	eventfd_write(g_event_fd, 1);
}

static bool
was_served(const struct disk_state *state)
{
	return access(state->served.text, F_OK) == 0;
}

/* These four run on the app thread. */

static void
app_listen(void *ctx)
{
	struct server *server = ctx;

	server->rc = disk_rpc_server_start(server->state->socket.text, server->err);
}

static void
app_allow(void *methods)
{
	spdk_rpc_set_allowlist(methods);
}

static void
app_get_shape(void *shape)
{
	disk_export_get_shape(shape);
}

static void
app_export(void *ctx)
{
	struct server *server = ctx;

	server->rc =
		disk_export_start(server->state->name, server->socket, event_post, server->err);
	disk_export_get_shape(server->shape);
}

static int
app_run(void (*fn)(void *ctx), struct server *server)
{
	tgt_client_run(fn, server);
	return server->rc;
}

/* aio fails with a bare errno, which would be taken for one of the module's codes. */
static int
call_make(json_object *call, struct pac_error *err)
{
	json_object *base =
		json_object_object_get(json_object_object_get(call, "params"), "filename");
	struct pac_error cause;

	if (tgt_client_call(json_object_get(call), NULL, base != NULL ? &cause : err) == 0) {
		return 0;
	}
	return base == NULL ?
		       err->code :
		       pac_error_set(err, PAC_E_IO, "'%s' cannot be opened for direct I/O: %s",
				     json_object_get_string(base), cause.message);
}

static int
volume_open(struct server *server)
{
	json_object *plan = json_object_from_file(server->state->plan.text);
	json_object *calls = json_object_object_get(plan, "calls");
	size_t count = calls != NULL ? json_object_array_length(calls) : 0;
	struct json_object_iter each;
	int rc = 0;

	if (count == 0) {
		json_object_put(plan);
		return pac_error_set(
			server->err, PAC_E_INVALID,
			"'%s' is missing: it is 'pacctl open' that starts this program",
			server->state->plan.text);
	}
	/* The operator's statements, and the lack of any client, held only for the first open. */
	if (!server->has_device && !was_served(server->state)) {
		json_object *last = json_object_array_get_idx(calls, count - 1);

		json_object_object_foreachC(json_object_object_get(plan, "once"), each) {
			json_object_object_add(json_object_object_get(last, "params"), each.key,
					       json_object_get(each.val));
		}
	}
	for (size_t i = 0; i < count && rc == 0; i++) {
		rc = call_make(json_object_array_get_idx(calls, i), server->err);
	}
	json_object_put(plan);
	return rc;
}

/* The socket has no name, so nothing but the kernel can reach the export. */
static int
device_connect(struct server *server)
{
	const int size = SOCKET_BUFFER_SIZE;
	int ends[2], rc;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
		return pac_error_from_errno(server->err, "make a socket for", server->state->name);
	}
	for (int i = 0; i < 2; i++) {
		setsockopt(ends[i], SOL_SOCKET, SO_SNDBUFFORCE, &size, sizeof(size));
	}
	server->socket = ends[0];
	rc = app_run(app_export, server);
	if (rc == 0 && server->has_device) {
		rc = disk_device_reconnect(&server->device, ends[1], server->err);
	} else if (rc == 0) {
		rc = disk_device_create(&server->device, server->shape, ends[1], server->err);
		server->has_device = rc == 0;
	}
	close(ends[1]);
	return rc;
}

/* Returns the event that has ended the export. */
static uint32_t
events_follow(struct server *server)
{
	uint32_t events = DISK_EXPORT_RESIZED;
	eventfd_t count;

	while ((events & ~DISK_EXPORT_RESIZED) == 0) {
		if (events != 0) {
			tgt_client_run(app_get_shape, server->shape);
			disk_supervisor_notify();
		}
		eventfd_read(g_event_fd, &count);
		events = __atomic_exchange_n(&g_events, 0, __ATOMIC_ACQUIRE);
	}
	return events & ~DISK_EXPORT_RESIZED;
}

/* Returns 0 once the device is gone. */
static int
device_serve(struct server *server)
{
	const struct disk_state *state = server->state;
	uint32_t end;

	for (;;) {
		if (device_connect(server) != 0) {
			return was_served(state) && !disk_device_exists(state->name) ?
				       0 :
				       server->err->code;
		}
		if (disk_state_write(&state->served, json_object_new_object(), server->err) != 0) {
			return server->err->code;
		}
		end = events_follow(server);
		if (end == DISK_EXPORT_BDEV_GONE) {
			return pac_error_set(server->err, PAC_E_IO,
					     "the volume has closed, because its base has gone");
		}
		if (end == DISK_EXPORT_DISCONNECTED) {
			return 0;
		}
		/* The kernel has dropped the socket, or had not yet noticed the last one's end. */
		poll(NULL, 0, PAUSE_MS);
	}
}

/* Neither an unmount nor the close itself would tell that the device's user has lost writes. */
static int
volume_close(const char *name, struct pac_error *err)
{
	json_object *stats = NULL;
	int rc = tgt_client_call(tgt_call_create("bdev_pac_get_stats", "name", name), &stats, err);
	const char *kept_out = json_object_get_string(json_object_object_get(stats, "kept_out"));

	rc = rc ?: tgt_client_call(tgt_call_create("bdev_pac_delete", "name", name), NULL, err);
	if (rc == 0 && kept_out != NULL && strcmp(kept_out, "all") == 0) {
		rc = pac_error_set(
			err, PAC_E_CLIENTS,
			"the volume is closed, but its base lost completed writes while the "
			"target restarted, and all I/O has failed since. The volume holds "
			"what was flushed before that, as after a power loss");
	}
	json_object_put(stats);
	return rc;
}

int
disk_serve(const struct disk_state *state, struct disk_report *report, struct pac_error *err)
{
	struct server server = { .state = state, .shape = &report->shape, .err = err };
	int rc;

	g_event_fd = eventfd(0, EFD_CLOEXEC);
	if (g_event_fd < 0) {
		return pac_error_from_errno(err, "wait for the events of", state->name);
	}
	server.has_device = disk_device_find(&server.device, state->name);
	tgt_client_init(state->socket.text);
	rc = app_run(app_listen, &server) ?: volume_open(&server);
	if (rc != 0) {
		return rc;
	}
	tgt_client_run(app_allow, g_operator_methods);
	/* If the device was closed while no process served it, only the seal is left to do. */
	if (server.has_device || !was_served(state)) {
		rc = device_serve(&server);
	}
	tgt_client_run(app_allow, NULL);
	return rc ?: volume_close(state->name, err);
}
