/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "serve.h"
#include "export.h"
#include "rpc_server.h"

#include "spdk/rpc.h"

#include "util/util.h"

#include "../common/client.h"
#include "../../module/bdev/pac/vbdev_pac_log.h"

#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <systemd/sd-daemon.h>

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
	struct disk_shape shape;
	/* The export's end of the socket. */
	int socket;
	int signal_fd;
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
	disk_export_get_shape(&server->shape);
}

static int
app_run(void (*fn)(void *ctx), struct server *server)
{
	tgt_client_run(fn, server);
	return server->rc;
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
		rc = tgt_client_call(json_object_get(json_object_array_get_idx(calls, i)), NULL,
				     server->err);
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
		rc = disk_device_create(&server->device, &server->shape, ends[1], server->err);
		server->has_device = rc == 0;
	}
	close(ends[1]);
	return rc;
}

static void
device_resize(struct server *server)
{
	struct pac_error err;

	tgt_client_run(app_get_shape, &server->shape);
	if (disk_device_resize(&server->device, &server->shape, &err) != 0) {
		VBDEV_PAC_ERRLOG("%s: the device keeps its size: %s", server->state->name,
				 err.message);
	}
}

/* Returns the event that has ended the export. */
static uint32_t
events_follow(struct server *server)
{
	struct pollfd fds[] = { { g_event_fd, POLLIN }, { server->signal_fd, POLLIN } };
	struct signalfd_siginfo signal;
	uint32_t events = 0;
	eventfd_t count;

	while ((events & ~DISK_EXPORT_RESIZED) == 0) {
		if (events != 0) {
			device_resize(server);
		}
		poll(fds, PAC_COUNTOF(fds), -1);
		if (read(server->signal_fd, &signal, sizeof(signal)) > 0) {
			VBDEV_PAC_NOTICELOG("%s: the volume closes once nothing uses %s",
					    server->state->name, server->device.path);
			disk_device_release(&server->device, &(struct pac_error){});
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
		disk_device_announce(&server->device);
		sd_notify(0, "READY=1");
		/* The last process may have been killed in the middle of a growth. */
		event_post(DISK_EXPORT_RESIZED);
		end = events_follow(server);
		if (end == DISK_EXPORT_BDEV_GONE) {
			return pac_error_set(server->err, PAC_E_NO_DEVICE,
					     "the volume has closed, because its base has gone");
		}
		if (end == DISK_EXPORT_DISCONNECTED) {
			return 0;
		}
		/* The kernel has dropped the socket, or had not yet noticed the last one's end. */
		poll(NULL, 0, PAUSE_MS);
	}
}

int
disk_serve(const struct disk_state *state, const sigset_t *signals, struct pac_error *err)
{
	struct server server = { .state = state, .err = err };
	int rc;

	g_event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	server.signal_fd = signalfd(-1, signals, SFD_CLOEXEC | SFD_NONBLOCK);
	if (g_event_fd < 0 || server.signal_fd < 0) {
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
	} else {
		sd_notify(0, "READY=1");
	}
	tgt_client_run(app_allow, NULL);
	return rc    ?:
		       tgt_client_call(tgt_call_create("bdev_pac_delete", "name", state->name),
				       NULL, err);
}

static bool
may_pass(int code)
{
	return code == PAC_E_ANCHOR_DOWN || code == PAC_E_IN_USE || code == PAC_E_IO ||
	       code == PAC_E_NO_MEMORY || code == PAC_E_BUSY;
}

int
disk_conclude(const struct disk_state *state, const struct pac_error *outcome)
{
	struct disk_device device;
	bool waits = disk_device_find(&device, state->name);

	if (outcome->code != 0) {
		VBDEV_PAC_ERRLOG("%s", outcome->message);
	}
	if (waits && may_pass(outcome->code)) {
		sleep(1);
		return EXIT_FAILURE;
	}
	if (waits && outcome->code != 0) {
		disk_device_abandon(&device);
	}
	disk_state_drop_key(state);
	disk_state_set_outcome(state, outcome);
	return outcome->code == 0 ? EXIT_SUCCESS : DISK_EXIT_FINAL;
}
