/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_watchdog.h"
#include "vbdev_pac_log.h"
#include "vbdev_pac_reset_window.h"

#include "spdk/env.h"
#include "spdk/util.h"

/* The same as Linux's default timeout for a disk. */
#define TIMEOUT_SEC	   30
#define URGENT_TIMEOUT_SEC 5
/* When urgent, a base that may only be slow gets this long once, before its commands fail. */
#define LAST_CHANCE_SEC 15
/* The bdev layer reports a command from this age on, once a second. */
#define SLOW_SEC 2

#define NO_COMMAND UINT64_MAX

static void watchdog_advance(struct vbdev_pac_watchdog *watchdog);

static const struct vbdev_pac_base *
watchdog_base(const struct vbdev_pac_watchdog *watchdog, enum pac_dev dev)
{
	return &watchdog->queue->bases[dev];
}

static void
reset_ended(struct spdk_bdev *bdev, void *ctx, int status)
{
	struct vbdev_pac_watchdog *watchdog = ctx;
	struct vbdev_pac_watch *watch = &watchdog->watches[watchdog->dev];

	vbdev_pac_queue_reset_end(watchdog->queue, watchdog->dev);
	if (watchdog->sent) {
		watch->reset_end = spdk_get_ticks();
	}
	watch->due = false;
	watchdog->resetting = false;
	watchdog_advance(watchdog);
}

static void
reset_done(struct spdk_bdev_io *bdev_io, bool success, void *ctx)
{
	struct vbdev_pac_watchdog *watchdog = ctx;

	if (!success) {
		VBDEV_PAC_ERRLOG("%s: base '%s' has failed a reset", watchdog->name,
				 spdk_bdev_get_name(bdev_io->bdev));
		watchdog->failed = true;
	}
	spdk_bdev_free_io(bdev_io);
	spdk_bdev_for_each_channel_continue(watchdog->iter, 0);
}

/* Try each existing channel: a failing base may refuse a new one, or a thread lack bdev_ios. */
static void
reset_visit(struct spdk_bdev_channel_iter *iter, struct spdk_bdev *bdev, struct spdk_io_channel *ch,
	    void *ctx)
{
	struct vbdev_pac_watchdog *watchdog = ctx;
	struct spdk_bdev_desc *desc = watchdog_base(watchdog, watchdog->dev)->desc;

	watchdog->iter = iter;
	if (!watchdog->sent && spdk_bdev_reset(desc, ch, reset_done, watchdog) == 0) {
		watchdog->sent = true;
		return;
	}
	spdk_bdev_for_each_channel_continue(iter, 0);
}

static void
reset_begin(void *ctx)
{
	struct vbdev_pac_watchdog *watchdog = ctx;
	struct vbdev_pac_watch *watch = &watchdog->watches[watchdog->dev];
	const struct vbdev_pac_base *base = watchdog_base(watchdog, watchdog->dev);

	/* A reset may cost the base its cache, so one that has answered meanwhile is spared. */
	if (!watchdog->ops->is_busy(watchdog->ctx, watchdog->dev)) {
		watchdog->resetting = false;
		watchdog_advance(watchdog);
		return;
	}
	VBDEV_PAC_NOTICELOG("%s: resetting base '%s', whose unanswered commands then %s",
			    watchdog->name, spdk_bdev_get_name(base->bdev),
			    watch->final ? "fail" : "are sent again");
	watchdog->sent = false;
	vbdev_pac_queue_reset_begin(watchdog->queue, watchdog->dev, watch->final);
	spdk_bdev_for_each_channel(base->bdev, reset_visit, watchdog, reset_ended);
}

/* Each base waits for its own reset window, since two bases may share a controller. */
static void
watchdog_advance(struct vbdev_pac_watchdog *watchdog)
{
	vbdev_pac_reset_fn done = watchdog->done;

	for (int dev = 0; dev < PAC_DEVS && !watchdog->resetting; dev++) {
		struct vbdev_pac_watch *watch = &watchdog->watches[dev];

		watch->due &= watchdog_base(watchdog, dev)->has_reset &&
			      watchdog->ops->is_busy(watchdog->ctx, dev);
		if (watch->due) {
			watchdog->dev = dev;
			watchdog->resetting = true;
			vbdev_pac_await_reset_window(watchdog_base(watchdog, dev), reset_begin,
						     watchdog);
		}
	}
	if (!watchdog->resetting && done != NULL) {
		watchdog->done = NULL;
		done(watchdog->done_arg, !watchdog->failed);
	}
}

void
vbdev_pac_watchdog_reset(struct vbdev_pac_watchdog *watchdog, vbdev_pac_reset_fn done, void *arg)
{
	assert(watchdog->done == NULL);
	for (int dev = 0; dev < PAC_DEVS; dev++) {
		watchdog->watches[dev].final &= watchdog->watches[dev].due;
		watchdog->watches[dev].due = true;
	}
	if (!watchdog->resetting) {
		watchdog->failed = false;
	}
	watchdog->done = done;
	watchdog->done_arg = arg;
	watchdog_advance(watchdog);
}

/* On the command's thread. */
static void
watch_report(void *ctx, struct spdk_bdev_io *bdev_io)
{
	struct vbdev_pac_watch *watch = ctx;
	uint64_t sent = spdk_bdev_io_get_submit_tsc(bdev_io);

	/* No compare-and-swap is needed: SPDK visits the threads one at a time. */
	if (bdev_io->type != SPDK_BDEV_IO_TYPE_RESET &&
	    sent < __atomic_load_n(&watch->reported, __ATOMIC_RELAXED)) {
		__atomic_store_n(&watch->reported, sent, __ATOMIC_RELAXED);
	}
}

static void
watch_judge(struct vbdev_pac_watchdog *watchdog, enum pac_dev dev, uint64_t sent)
{
	struct vbdev_pac_watch *watch = &watchdog->watches[dev];
	const struct vbdev_pac_base *base = watchdog_base(watchdog, dev);
	uint64_t now = spdk_get_ticks(), second = spdk_get_ticks_hz();
	uint64_t waited = (now - spdk_max(sent, watch->reset_end)) / second;
	bool again = watch->reset_end != 0 && sent < watch->reset_end + SLOW_SEC * second;
	enum vbdev_pac_urgency urgency = watchdog->ops->urgency(watchdog->ctx);
	bool hurry = urgency != VBDEV_PAC_URGENCY_NONE;
	bool last_chance = again && !watch->final && urgency != VBDEV_PAC_URGENCY_RESET;

	if (waited < (!hurry ? TIMEOUT_SEC : last_chance ? LAST_CHANCE_SEC : URGENT_TIMEOUT_SEC)) {
		return;
	}
	/* bdev_nvme keeps its commands for as long as its own options say, and has lost none. */
	if (!hurry && vbdev_pac_base_is_reconnecting(base)) {
		return;
	}
	VBDEV_PAC_ERRLOG("%s: base '%s' has not answered a command for %" PRIu64 " s%s",
			 watchdog->name, spdk_bdev_get_name(base->bdev), (now - sent) / second,
			 base->has_reset ? "" :
					   ", and has no reset: look at the device beneath it");
	watch->due = true;
	watch->final = again;
	if (!base->has_reset) {
		watch->reset_end = now;
	}
}

static int
watchdog_poll(void *ctx)
{
	struct vbdev_pac_watchdog *watchdog = ctx;

	for (int dev = 0; dev < PAC_DEVS; dev++) {
		struct vbdev_pac_watch *watch = &watchdog->watches[dev];
		uint64_t sent = __atomic_exchange_n(&watch->reported, NO_COMMAND, __ATOMIC_RELAXED);

		if (sent == NO_COMMAND) {
			continue;
		}
		/* Wait for a second report: a pause of the process causes one false report. */
		if (sent == watch->suspect && !watch->due) {
			watch_judge(watchdog, dev, sent);
		}
		watch->suspect = sent;
	}
	watchdog_advance(watchdog);
	return SPDK_POLLER_IDLE;
}

static bool
watchdog_listen(struct vbdev_pac_watchdog *watchdog, uint64_t timeout_sec)
{
	int rc = 0;

	for (int dev = 0; dev < PAC_DEVS && watchdog_base(watchdog, dev)->desc != NULL; dev++) {
		rc |= spdk_bdev_set_timeout(watchdog_base(watchdog, dev)->desc, timeout_sec,
					    watch_report, &watchdog->watches[dev]);
	}
	return rc == 0;
}

bool
vbdev_pac_watchdog_start(struct vbdev_pac_watchdog *watchdog)
{
	for (int dev = 0; dev < PAC_DEVS; dev++) {
		watchdog->watches[dev].reported = NO_COMMAND;
	}
	watchdog->poller = SPDK_POLLER_REGISTER(watchdog_poll, watchdog, SPDK_SEC_TO_USEC);
	return watchdog->poller != NULL && watchdog_listen(watchdog, SLOW_SEC);
}

void
vbdev_pac_watchdog_stop(struct vbdev_pac_watchdog *watchdog, vbdev_pac_reset_fn done, void *arg)
{
	assert(watchdog->done == NULL);
	watchdog_listen(watchdog, 0);
	spdk_poller_unregister(&watchdog->poller);
	watchdog->done = done;
	watchdog->done_arg = arg;
	watchdog_advance(watchdog);
}
