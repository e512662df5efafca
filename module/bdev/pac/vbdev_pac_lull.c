/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_lull.h"
#include "vbdev_pac_nvme.h"

#include "util/util.h"

#define NS_PER_US UINT64_C(1000)

/* Counted from a failed reconnect. */
#define LULL_BEGIN_NS (VBDEV_PAC_RESET_DELAY_US * NS_PER_US)
#define LULL_END_NS   (800000 * NS_PER_US)
/* Reconnects that are rarer than this are unlikely to be met. They come whole seconds apart. */
#define LONGEST_WAIT_NS (2300000 * NS_PER_US)

/* A reconnect looks like a connection for at least one turn of the app thread. */
struct controller {
	char bdev_uuid[SPDK_UUID_STRING_LEN];
	bool connected;
	bool has_changed;
	uint64_t since;
};

struct lull {
	spdk_msg_fn done;
	void *ctx;
	struct spdk_poller *poller;
	uint64_t start;
	size_t count;
	struct controller controllers[];
};

static bool
controller_is_calm(struct controller *controller, uint64_t now)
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
	return now - controller->since >= LULL_BEGIN_NS &&
	       (controller->connected ||
		(controller->has_changed && now - controller->since < LULL_END_NS));
}

static int
lull_poll(void *ctx)
{
	struct lull *lull = ctx;
	uint64_t now = pac_clock_ns();
	bool calm = now - lull->start >= LULL_BEGIN_NS;

	for (size_t i = 0; i < lull->count; i++) {
		calm &= controller_is_calm(&lull->controllers[i], now);
	}
	if (!calm && now - lull->start < LONGEST_WAIT_NS) {
		return SPDK_POLLER_IDLE;
	}
	spdk_poller_unregister(&lull->poller);
	lull->done(lull->ctx);
	free(lull);
	return SPDK_POLLER_BUSY;
}

static struct lull *
lull_create(const struct vbdev_pac_survey *survey)
{
	struct lull *lull = calloc(1, sizeof(*lull) + survey->count * sizeof(*lull->controllers));

	if (lull == NULL) {
		return NULL;
	}
	lull->start = pac_clock_ns();
	for (const struct vbdev_pac_medium *medium = survey->media;
	     medium < survey->media + survey->count; medium++) {
		if (medium->kind == VBDEV_PAC_MEDIUM_REMOTE_NVME ||
		    medium->kind == VBDEV_PAC_MEDIUM_LOCAL_NVME) {
			struct controller *controller = &lull->controllers[lull->count++];

			spdk_uuid_fmt_lower(controller->bdev_uuid, SPDK_UUID_STRING_LEN,
					    &medium->uuid);
			controller->connected = vbdev_pac_nvme_is_connected(medium->bdev);
			controller->since = lull->start;
		}
	}
	lull->poller = SPDK_POLLER_REGISTER(lull_poll, lull,
					    lull->count > 0 ? 0 : VBDEV_PAC_RESET_DELAY_US);
	if (lull->poller == NULL) {
		free(lull);
		return NULL;
	}
	return lull;
}

void
vbdev_pac_await_lull(const struct vbdev_pac_base *base, spdk_msg_fn done, void *ctx)
{
	struct vbdev_pac_survey survey;
	struct pac_error ignored;
	struct lull *lull;

	vbdev_pac_survey_make(&survey, base->bdev, &ignored);
	lull = lull_create(&survey);
	vbdev_pac_survey_free(&survey);
	if (lull == NULL) {
		spdk_thread_send_msg(spdk_get_thread(), done, ctx);
		return;
	}
	lull->done = done;
	lull->ctx = ctx;
}
