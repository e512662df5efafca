/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_volume.h"

#include "crypto/key.h"

#include "spdk/util.h"

/* A request to the engine. It lives in secret memory, because a freeze's outcome holds a secret. */
struct freeze_call {
	struct vbdev_pac *pac;
	struct vbdev_pac_request request;
	struct pac_freeze freeze;
	union {
		vbdev_pac_frozen_fn frozen;
		pac_done_fn thawed;
	};
	void *arg;
};

static uint64_t g_last_ticket;

static void
call_answered(void *ctx)
{
	struct freeze_call *call = ctx;
	struct vbdev_pac_freezer *freezer = &call->pac->freezer;
	const struct pac_error *err = call->request.err.code != 0 ? &call->request.err : NULL;

	freezer->asking = false;
	if (call->request.type == VBDEV_PAC_REQUEST_THAW) {
		call->thawed(call->arg, err);
	} else if (err != NULL) {
		freezer->end_ns = 0;
		call->frozen(call->arg, 0, NULL, err);
	} else {
		call->frozen(call->arg, freezer->ticket, &call->freeze, NULL);
	}
	vbdev_pac_request_end(call->pac, &call->request);
	pac_secret_free(call, sizeof(*call));
}

static struct freeze_call *
call_create(struct vbdev_pac *pac, enum vbdev_pac_request_type type, void *arg,
	    struct pac_error *err)
{
	struct freeze_call *call = pac_secret_alloc(sizeof(*call));

	if (call == NULL) {
		pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for the call");
		return NULL;
	}
	call->pac = pac;
	call->arg = arg;
	call->request.type = type;
	call->request.freeze = &call->freeze;
	call->request.done = call_answered;
	call->request.ctx = call;
	pac->freezer.asking = true;
	return call;
}

int
vbdev_pac_check_thawed(const struct vbdev_pac *pac, struct pac_error *err)
{
	if (pac->freezer.asking || pac_clock_ns() < pac->freezer.end_ns) {
		return pac_error_set(err, PAC_E_BUSY,
				     "volume '%s' is frozen already: try again after the thaw",
				     pac->config.name);
	}
	return 0;
}

int
vbdev_pac_freeze(struct vbdev_pac *pac, uint32_t timeout_ms, vbdev_pac_frozen_fn done, void *arg,
		 struct pac_error *err)
{
	uint64_t now = pac_clock_ns();
	struct freeze_call *call;

	if (vbdev_pac_check_open(pac, err) != 0 || vbdev_pac_check_thawed(pac, err) != 0) {
		return err->code;
	}
	call = call_create(pac, VBDEV_PAC_REQUEST_FREEZE, arg, err);
	if (call == NULL) {
		return err->code;
	}
	call->frozen = done;
	call->freeze.timeout_ms = timeout_ms;
	pac->freezer.ticket = ++g_last_ticket;
	pac->freezer.end_ns = now + timeout_ms * (SPDK_SEC_TO_NSEC / SPDK_SEC_TO_MSEC);
	vbdev_pac_request_start(pac, &call->request);
	return 0;
}

int
vbdev_pac_check_frozen(const struct vbdev_pac *pac, uint64_t ticket, struct pac_error *err)
{
	const char *cause = "timeout_ms ran out", *remedy = ", with a longer timeout_ms";

	if (vbdev_pac_get_phase(pac) != NULL || vbdev_pac_app_stops() || pac->freezer.ticket == 0) {
		cause = "the volume was closed";
		remedy = " once it is open";
	} else if (ticket == pac->freezer.ticket && pac_clock_ns() < pac->freezer.end_ns) {
		return 0;
	}
	return pac_error_set(err, PAC_E_THAWED,
			     "the freeze ended early, because %s, so a copy of the base may not "
			     "open: delete it and its anchor, and freeze again%s",
			     cause, remedy);
}

void
vbdev_pac_thaw(struct vbdev_pac *pac, uint64_t ticket, pac_done_fn done, void *arg)
{
	struct freeze_call *call;
	struct pac_error err;

	/* The engine's time runs out a moment after the module's, so it needs no thaw then. */
	if (vbdev_pac_check_frozen(pac, ticket, &err) != 0 ||
	    (call = call_create(pac, VBDEV_PAC_REQUEST_THAW, arg, &err)) == NULL) {
		done(arg, &err);
		return;
	}
	call->thawed = done;
	pac->freezer.end_ns = 0;
	vbdev_pac_request_start(pac, &call->request);
}
