/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_reset_window.h"
#include "vbdev_pac_nvme.h"

#include "util/util.h"

#define NS_PER_US UINT64_C(1000)

/* The window in which a reset is safe, counted from a failed reconnect. */
#define WINDOW_BEGIN_NS (VBDEV_PAC_RESET_DELAY_US * NS_PER_US)
#define WINDOW_END_NS	(800000 * NS_PER_US)
/* Reconnects come whole seconds apart. A reset is unlikely to hit one that is rarer than this. */
#define LONGEST_WAIT_NS (2300000 * NS_PER_US)

/* Polling sees each reconnect, as the controller looks connected for at least one poll. */
struct controller {
	char bdev_uuid[SPDK_UUID_STRING_LEN];
	bool connected;
	bool has_changed;
	uint64_t since;
};

struct waiter {
	spdk_msg_fn done;
	void *ctx;
	struct spdk_poller *poller;
	uint64_t start;
	size_t count;
	struct controller controllers[];
};

static bool
controller_allows_reset(struct controller *controller, uint64_t now)
{
	struct spdk_bdev *bdev = spdk_bdev_get_by_name(controller->bdev_uuid);

	if (bdev == NULL || vbdev_pac_nvme_is_leaving(bdev)) {
		return true;
	}
	if (controller->connected != vbdev_pac_nvme_is_connected(bdev)) {
		controller->connected = !controller->connected;
		controller->has_changed = true;
		controller->since = now;
	}
	return now - controller->since >= WINDOW_BEGIN_NS &&
	       (controller->connected ||
		(controller->has_changed && now - controller->since < WINDOW_END_NS));
}

static int
waiter_poll(void *ctx)
{
	struct waiter *waiter = ctx;
	uint64_t now = pac_clock_ns();
	bool safe = now - waiter->start >= WINDOW_BEGIN_NS;

	for (size_t i = 0; i < waiter->count; i++) {
		safe &= controller_allows_reset(&waiter->controllers[i], now);
	}
	if (!safe && now - waiter->start < LONGEST_WAIT_NS) {
		return SPDK_POLLER_IDLE;
	}
	spdk_poller_unregister(&waiter->poller);
	waiter->done(waiter->ctx);
	free(waiter);
	return SPDK_POLLER_BUSY;
}

static struct waiter *
waiter_create(const struct vbdev_pac_survey *survey)
{
	struct waiter *waiter =
		calloc(1, sizeof(*waiter) + survey->count * sizeof(*waiter->controllers));

	if (waiter == NULL) {
		return NULL;
	}
	waiter->start = pac_clock_ns();
	for (const struct vbdev_pac_medium *medium = survey->media;
	     medium < survey->media + survey->count; medium++) {
		if (medium->kind == VBDEV_PAC_MEDIUM_REMOTE_NVME ||
		    medium->kind == VBDEV_PAC_MEDIUM_LOCAL_NVME) {
			struct controller *controller = &waiter->controllers[waiter->count++];

			spdk_uuid_fmt_lower(controller->bdev_uuid, SPDK_UUID_STRING_LEN,
					    &medium->uuid);
			controller->connected = vbdev_pac_nvme_is_connected(medium->bdev);
			controller->since = waiter->start;
		}
	}
	waiter->poller = SPDK_POLLER_REGISTER(waiter_poll, waiter,
					      waiter->count > 0 ? 0 : VBDEV_PAC_RESET_DELAY_US);
	if (waiter->poller == NULL) {
		free(waiter);
		return NULL;
	}
	return waiter;
}

void
vbdev_pac_await_reset_window(const struct vbdev_pac_base *base, spdk_msg_fn done, void *ctx)
{
	struct vbdev_pac_survey survey;
	struct pac_error ignored;
	struct waiter *waiter;

	vbdev_pac_survey_make(&survey, base->bdev, &ignored);
	waiter = waiter_create(&survey);
	vbdev_pac_survey_free(&survey);
	if (waiter == NULL) {
		spdk_thread_send_msg(spdk_get_thread(), done, ctx);
		return;
	}
	waiter->done = done;
	waiter->ctx = ctx;
}
