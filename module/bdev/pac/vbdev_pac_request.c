/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Passes a request to the update thread, and its outcome back. */

#include "vbdev_pac_host.h"

#include "spdk/env.h"

static void
request_done(void *ctx, const struct pac_error *err)
{
	struct vbdev_pac_request *request = ctx;

	request->err = err != NULL ? *err : (struct pac_error){};
	pac_volume_get_stats(request->update->volume, &request->stats);
	vbdev_pac_name_bases(request->update->config, &request->err);
	vbdev_pac_name_bases(request->update->config, &request->stats.last_error);
	request->time_ns = pac_clock_ns();
	request->core = spdk_env_get_current_core();
	spdk_thread_send_msg(request->origin, request->done, request->ctx);
}

/* For an online volume, the request succeeds only if every client is served afterwards. */
static void
request_admit(void *ctx, const struct pac_error *probe_err)
{
	struct vbdev_pac_request *request = ctx;
	struct pac_volume *volume = request->update->volume;
	struct pac_stats *stats = &request->stats;
	struct pac_error err;

	pac_volume_get_stats(volume, stats);
	if (stats->state == PAC_STATE_ONLINE && stats->lease_left_ms == 0) {
		pac_error_set(
			&err, PAC_E_ANCHOR_DOWN,
			"volume '%s' has no lease, and serves nothing until its anchor answers",
			request->update->config->name);
		request_done(request, &err);
	} else if (stats->state != PAC_STATE_ONLINE || stats->kept_out == PAC_KEPT_OUT_NONE) {
		request_done(request, probe_err);
	} else if (request->clients_restarted) {
		pac_volume_clients_restarted(volume);
		request_done(request, NULL);
	} else {
		pac_error_set(&err, PAC_E_CLIENTS,
			      "volume '%s' is open, but keeps out %s clients: restart those that "
			      "used it before this open, then repeat this call with "
			      "clients_restarted",
			      request->update->config->name, pac_kept_out_name(stats->kept_out));
		request_done(request, &err);
	}
}

/*
 * Probe first: a volume that serves reads must not be closed for an open that is bound to fail.
 * Flush only if sealing has stopped, as a flush could consume an error that the engine must see.
 */
static void
request_retry(struct vbdev_pac_request *request)
{
	struct pac_stats *stats = &request->stats;
	bool failed;

	pac_volume_get_stats(request->update->volume, stats);
	failed = stats->state == PAC_STATE_FAILED && !stats->waits_for_base;
	if (failed || stats->state == PAC_STATE_READ_ONLY) {
		vbdev_pac_probe_bases(request->update, failed, request_admit, request);
	} else {
		request_admit(request, NULL);
	}
}

static void
request_serve(void *ctx)
{
	struct vbdev_pac_request *request = ctx;
	struct vbdev_pac_update *update = request->update;
	struct pac_error err;
	int rc;

	switch (request->type) {
	case VBDEV_PAC_REQUEST_RESET_BASES: /* never comes here */
	case VBDEV_PAC_REQUEST_STATS:
		request_done(request, NULL);
		return;
	case VBDEV_PAC_REQUEST_SEAL:
		pac_volume_seal(update->volume, &request->engine);
		break;
	case VBDEV_PAC_REQUEST_RESET:
		pac_volume_reset(update->volume, &request->engine);
		break;
	case VBDEV_PAC_REQUEST_RECONFIG:
		pac_volume_reconfigure(update->volume, &request->tuning, &request->engine);
		break;
	case VBDEV_PAC_REQUEST_HEADER_UPDATE:
		request->header.request = request->engine;
		pac_volume_update_header(update->volume, &request->header);
		break;
	case VBDEV_PAC_REQUEST_SCRUB_START:
		rc = pac_volume_scrub_start(update->volume, &request->scrub, &err);
		request_done(request, rc != 0 ? &err : NULL);
		break;
	case VBDEV_PAC_REQUEST_SCRUB_STOP:
		pac_volume_scrub_stop(update->volume);
		request_done(request, NULL);
		break;
	case VBDEV_PAC_REQUEST_RETRY:
		request_retry(request);
		break;
	case VBDEV_PAC_REQUEST_FREEZE:
		request->freeze->request = request->engine;
		pac_volume_freeze(update->volume, request->freeze);
		break;
	case VBDEV_PAC_REQUEST_THAW:
		rc = pac_volume_thaw(update->volume, &err);
		request_done(request, rc != 0 ? &err : NULL);
		break;
	}
	update_kick(update);
}

static void
request_bases_reset(void *ctx, bool success)
{
	struct vbdev_pac_request *request = ctx;

	request->err = (struct pac_error){};
	if (!success) {
		pac_error_set(&request->err, PAC_E_IO, "a base failed a reset");
	}
	spdk_thread_send_msg(request->origin, request->done, request->ctx);
}

/* Only the app thread knows the current update thread, and its messages never overtake a move. */
static void
request_route(void *ctx)
{
	struct vbdev_pac_request *request = ctx;

	if (request->type == VBDEV_PAC_REQUEST_RESET_BASES) {
		vbdev_pac_watchdog_reset(&request->update->watchdog, request_bases_reset, request);
		return;
	}
	spdk_thread_exec_msg(request->update->thread, request_serve, request);
}

void
vbdev_pac_update_request(struct vbdev_pac_update *update, struct vbdev_pac_request *request)
{
	request->update = update;
	request->origin = spdk_get_thread();
	request->engine = (struct pac_request){ .done = request_done, .arg = request };
	spdk_thread_exec_msg(spdk_thread_get_app_thread(), request_route, request);
}
