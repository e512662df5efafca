/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A request's way to the update thread and back. */

#include "vbdev_pac_host.h"

#include "spdk/env.h"

static void
request_done(void *ctx, const struct pac_error *err)
{
	struct vbdev_pac_request *request = ctx;

	request->err = err != NULL ? *err : (struct pac_error){};
	pac_volume_get_stats(request->update->volume, &request->stats);
	request->time_ns = pac_clock_ns();
	request->core = spdk_env_get_current_core();
	spdk_thread_send_msg(request->origin, request->done, request->ctx);
}

static void
request_serve(void *ctx)
{
	struct vbdev_pac_request *request = ctx;
	struct vbdev_pac_update *update = request->update;
	struct pac_error err;
	int rc;

	switch (request->type) {
	case VBDEV_PAC_REQUEST_STATS:
		request_done(request, NULL);
		return;
	case VBDEV_PAC_REQUEST_SEAL:
		pac_volume_seal(update->volume, &request->engine);
		break;
	case VBDEV_PAC_REQUEST_RESET:
		pac_volume_reset(update->volume, &request->engine);
		break;
	case VBDEV_PAC_REQUEST_TUNE:
		pac_volume_tune(update->volume, &request->tuning, &request->engine);
		break;
	case VBDEV_PAC_REQUEST_AMEND:
		request->amendment.request = request->engine;
		pac_volume_amend(update->volume, &request->amendment);
		break;
	case VBDEV_PAC_REQUEST_SCRUB_START:
		rc = pac_volume_scrub_start(update->volume, &request->scrub, &err);
		request_done(request, rc != 0 ? &err : NULL);
		break;
	case VBDEV_PAC_REQUEST_SCRUB_STOP:
		pac_volume_scrub_stop(update->volume);
		request_done(request, NULL);
		break;
	}
	update_kick(update);
}

/* Only the app thread knows who has the role, and its messages arrive after the role does. */
static void
request_route(void *ctx)
{
	struct vbdev_pac_request *request = ctx;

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
