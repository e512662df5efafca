/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_reconnect.h"
#include "vbdev_pac_log.h"
#include "vbdev_pac_nvme.h"

#include "spdk/likely.h"

#include "util/util.h"

/*
 * A recall takes back outstanding writes, so that the controller may reconnect for reads and for
 * other users. The recall visits each thread that uses a base, after which none can start a write
 * under the expired lease. If writes are outstanding, a reset makes bdev_nvme abort them.
 */
static void recall_base(struct vbdev_pac_reconnect_guard *guard);

static void
recall_reset_done(struct spdk_bdev_io *bdev_io, bool success, void *iter)
{
	spdk_bdev_free_io(bdev_io);
	spdk_bdev_for_each_channel_continue(iter, 0);
}

static void
recall_visit(struct spdk_bdev_channel_iter *iter, struct spdk_bdev *bdev,
	     struct spdk_io_channel *ch, void *ctx)
{
	struct vbdev_pac_reconnect_guard *guard = ctx;
	struct spdk_bdev_desc *desc = guard->bases[guard->recall_dev].desc;

	if (guard->reset_due && spdk_bdev_reset(desc, ch, recall_reset_done, iter) == 0) {
		guard->reset_due = false;
		return;
	}
	spdk_bdev_for_each_channel_continue(iter, 0);
}

static void
recall_end(struct vbdev_pac_reconnect_guard *guard)
{
	guard->recalling = false;
	guard->recalled(guard->recalled_ctx);
}

static void
recall_visited(struct spdk_bdev *bdev, void *ctx, int status)
{
	struct vbdev_pac_reconnect_guard *guard = ctx;

	guard->drained &= !guard->is_writing(guard->ctx, guard->recall_dev);
	if (++guard->recall_dev < PAC_DEVS && guard->bases[guard->recall_dev].desc != NULL) {
		recall_base(guard);
	} else {
		recall_end(guard);
	}
}

static int
recall_base_due(void *ctx)
{
	struct vbdev_pac_reconnect_guard *guard = ctx;
	const struct vbdev_pac_base *base = &guard->bases[guard->recall_dev];

	spdk_poller_unregister(&guard->recall_timer);
	guard->reset_due =
		vbdev_pac_base_has_nvme(base) && guard->is_writing(guard->ctx, guard->recall_dev);
	spdk_bdev_for_each_channel(base->bdev, recall_visit, guard, recall_visited);
	return SPDK_POLLER_BUSY;
}

/* Each base has its own delay, since two may share a controller. */
static void
recall_base(struct vbdev_pac_reconnect_guard *guard)
{
	guard->recall_timer =
		SPDK_POLLER_REGISTER(recall_base_due, guard, VBDEV_PAC_RESET_DELAY_US);
	if (guard->recall_timer == NULL) {
		guard->drained = false;
		recall_end(guard);
	}
}

/* Whether a connection that exists by now may be used. If not, the writes are recalled. */
static bool
guard_admits(struct vbdev_pac_reconnect_guard *guard)
{
	uint64_t end = __atomic_load_n(guard->lease_end, __ATOMIC_ACQUIRE);

	/* Nothing is written before the first lease. */
	if (end == 0 || pac_clock_ns() < end) {
		return true;
	}
	if (guard->recalling) {
		return false;
	}
	if (guard->drained && guard->recall_lease_end == end) {
		return true;
	}
	guard->recalling = guard->drained = true;
	guard->recall_lease_end = end;
	guard->recall_dev = PAC_DEV_DATA;
	recall_base(guard);
	return false;
}

static int
watch_poll(void *ctx)
{
	struct vbdev_pac_reconnect_watch *watch = ctx;
	struct spdk_bdev *bdev = spdk_bdev_desc_get_bdev(watch->desc);
	struct spdk_nvme_ns *ns = vbdev_pac_nvme_namespace(bdev);
	uint64_t connection;

	/* A namespace that is gone can return, and its controller can reconnect before that. */
	if (spdk_likely(ns != NULL)) {
		watch->ctrlr = spdk_nvme_ns_get_ctrlr(ns);
	}
	connection = vbdev_pac_nvme_connection(watch->ctrlr);
	if (spdk_likely(connection == watch->connection)) {
		return SPDK_POLLER_IDLE;
	}
	watch->connection = connection;
	if (!guard_admits(watch->guard)) {
		VBDEV_PAC_NOTICELOG("%s: the lease has run out, so '%s' may not reconnect until "
				    "the volume has taken back its writes",
				    watch->guard->name, spdk_bdev_get_name(bdev));
		spdk_nvme_ctrlr_fail(watch->ctrlr);
	}
	return SPDK_POLLER_BUSY;
}

static void
watch_bdev_event(enum spdk_bdev_event_type type, struct spdk_bdev *bdev, void *watch)
{
	if (type == SPDK_BDEV_EVENT_REMOVE) {
		vbdev_pac_reconnect_watch_stop(watch);
	}
}

int
vbdev_pac_reconnect_watch_start(struct vbdev_pac_reconnect_watch *watch,
				struct vbdev_pac_reconnect_guard *guard, const char *bdev_name)
{
	struct spdk_nvme_ns *ns;
	int rc;

	if (watch->desc != NULL) {
		return 0;
	}
	rc = spdk_bdev_open_ext(bdev_name, false, watch_bdev_event, watch, &watch->desc);
	if (rc != 0) {
		return rc;
	}
	ns = vbdev_pac_nvme_namespace(spdk_bdev_desc_get_bdev(watch->desc));
	watch->poller = SPDK_POLLER_REGISTER(watch_poll, watch, 0);
	if (ns == NULL || watch->poller == NULL) {
		vbdev_pac_reconnect_watch_stop(watch);
		return ns == NULL ? -ENXIO : -ENOMEM;
	}
	watch->guard = guard;
	watch->ctrlr = spdk_nvme_ns_get_ctrlr(ns);
	watch->connection = vbdev_pac_nvme_connection(watch->ctrlr);
	return 0;
}

void
vbdev_pac_reconnect_watch_stop(struct vbdev_pac_reconnect_watch *watch)
{
	spdk_poller_unregister(&watch->poller);
	if (watch->desc != NULL) {
		spdk_bdev_close(watch->desc);
		watch->desc = NULL;
	}
}
