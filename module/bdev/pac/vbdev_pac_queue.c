/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_queue.h"
#include "vbdev_pac_log.h"
#include "vbdev_pac_reset_window.h"
#include "vbdev_pac_worker.h"

#include "spdk/likely.h"
#include "spdk/nvme_spec.h"

#include "util/util.h"

/* Use a quarter of the thread's spdk_bdev_ios. Other volumes and virtual bases need the rest. */
#define IO_CACHE_SHARE 4

#define ABORT_PAUSE_US 1000
#define ABORT_ROUNDS   20000

void
vbdev_pac_io_list_append(struct vbdev_pac_io_list *list, struct pac_dev_io *io)
{
	io->host_next = NULL;
	if (list->first == NULL) {
		list->first = io;
	} else {
		list->last->host_next = io;
	}
	list->last = io;
}

static void
list_prepend(struct vbdev_pac_io_list *list, struct pac_dev_io *io)
{
	io->host_next = list->first;
	if (list->first == NULL) {
		list->last = io;
	}
	list->first = io;
}

struct pac_dev_io *
vbdev_pac_io_list_take(struct vbdev_pac_io_list *list)
{
	struct pac_dev_io *io = list->first;

	if (io != NULL) {
		list->first = io->host_next;
	}
	return io;
}

static struct vbdev_pac_queue *
io_queue(const struct pac_dev_io *io)
{
	return ((const struct vbdev_pac_origin *)io->host_ctx)->queue;
}

static void
queue_finish(struct pac_dev_io *io, bool success)
{
	const struct vbdev_pac_origin *origin = io->host_ctx;
	struct vbdev_pac_queue *queue = origin->queue;

	queue->active--;
	if (spdk_unlikely(origin->thread != NULL)) {
		vbdev_pac_base_complete_on(origin->thread, io, success);
	} else {
		vbdev_pac_io_list_append(success ? &queue->succeeded : &queue->failed, io);
	}
	queue->ops->wake(queue->ctx);
}

bool
vbdev_pac_io_was_aborted(const struct spdk_bdev_io *bdev_io)
{
	uint32_t cdw0;
	int sct, sc;

	spdk_bdev_io_get_nvme_status(bdev_io, &cdw0, &sct, &sc);
	return sct == SPDK_NVME_SCT_GENERIC && sc == SPDK_NVME_SC_ABORTED_BY_REQUEST;
}

void
vbdev_pac_queue_reset_begin(struct vbdev_pac_queue *queue, enum pac_dev dev, bool final)
{
	__atomic_store_n(&queue->resets[dev],
			 final ? VBDEV_PAC_RESET_FINAL : VBDEV_PAC_RESET_RESEND, __ATOMIC_RELEASE);
	/* Tell the engine first, so that data which the reset loses counts as no violation. */
	queue->ops->reset(queue->ctx);
}

void
vbdev_pac_queue_reset_end(struct vbdev_pac_queue *queue, enum pac_dev dev)
{
	queue->ops->reset(queue->ctx);
	__atomic_store_n(&queue->resets[dev], VBDEV_PAC_RESET_NONE, __ATOMIC_RELEASE);
	queue->ops->wake(queue->ctx);
}

static enum vbdev_pac_reset_kind
queue_reset_kind(const struct vbdev_pac_queue *queue, const struct pac_dev_io *io)
{
	return __atomic_load_n(&queue->resets[io->dev], __ATOMIC_ACQUIRE);
}

bool
vbdev_pac_queue_resends(const struct vbdev_pac_queue *queue, const struct pac_dev_io *io)
{
	return queue_reset_kind(queue, io) != VBDEV_PAC_RESET_FINAL;
}

static int
queue_retry_aborted(void *ctx)
{
	struct vbdev_pac_queue *queue = ctx;
	struct pac_dev_io *io;

	spdk_poller_unregister(&queue->abort_timer);
	if (queue->abort_rounds++ == 0) {
		VBDEV_PAC_NOTICELOG(
			"%s: base '%s' has aborted I/O, as it does during a reset: sending it "
			"again",
			queue->name,
			spdk_bdev_get_name(queue->bases[queue->aborted.first->dev].bdev));
	}
	while ((io = vbdev_pac_io_list_take(&queue->aborted)) != NULL) {
		queue->active--;
		vbdev_pac_io_list_append(&queue->waiting, io);
	}
	queue->ops->wake(queue->ctx);
	return SPDK_POLLER_BUSY;
}

static void
flush_confirmed(void *io)
{
	queue_finish(io, true);
}

static void
flush_rejected(void *io)
{
	queue_finish(io, false);
}

/* On the app thread, which alone may look at what lies beneath a base. */
static void
flush_confirm(void *ctx)
{
	struct pac_dev_io *io = ctx;
	const struct vbdev_pac_queue *queue = io_queue(io);
	bool confirmed = queue->ops->confirm_flush(queue->ctx, io->dev);

	spdk_thread_send_msg(queue->thread, confirmed ? flush_confirmed : flush_rejected, io);
}

/* The base has completed the I/O, and it will not be sent again. */
static void
queue_answered(struct vbdev_pac_queue *queue, struct pac_dev_io *io, bool success)
{
	if (spdk_unlikely(io->type == PAC_DEV_FLUSH) && success &&
	    queue->bases[io->dev].changeable) {
		spdk_thread_send_msg(spdk_thread_get_app_thread(), flush_confirm, io);
	} else {
		queue_finish(io, success);
	}
}

static uint32_t
queue_cost(const struct vbdev_pac_queue *queue, const struct pac_dev_io *io)
{
	const struct vbdev_pac_base *base = &queue->bases[io->dev];
	uint64_t scale = base->sectors_per_block;

	if (io->type != PAC_DEV_READ && io->type != PAC_DEV_WRITE) {
		return 1;
	}
	return vbdev_pac_shortage_cost(base->bdev, io->block * scale, io->count * scale);
}

/* A base has got the I/O, with a change of 1, or has given it back, with -1. */
static void
queue_count(struct vbdev_pac_queue *queue, const struct pac_dev_io *io, int change)
{
	vbdev_pac_count(&queue->unanswered[io->dev], io, change);
	queue->cost += change * (int32_t)queue_cost(queue, io);
}

static void
queue_io_done(struct spdk_bdev_io *bdev_io, bool success, void *ctx)
{
	struct pac_dev_io *io = ctx;
	struct vbdev_pac_queue *queue = io_queue(io);
	bool aborted = !success && vbdev_pac_io_was_aborted(bdev_io);

	spdk_bdev_free_io(bdev_io);
	queue_count(queue, io, -1);
	/*
	 * Tell the engine of a reset. The first completion after a run of aborts marks the end of
	 * one. A reset may also have emptied the cache before the app thread sees it end.
	 */
	if (spdk_unlikely(aborted || queue->abort_rounds > 0 ||
			  queue_reset_kind(queue, io) != VBDEV_PAC_RESET_NONE)) {
		queue->ops->reset(queue->ctx);
	}
	if (spdk_likely(!aborted)) {
		queue->abort_rounds = 0;
	} else if (queue->abort_rounds < ABORT_ROUNDS && vbdev_pac_queue_resends(queue, io)) {
		if (queue->abort_timer == NULL) {
			queue->abort_timer =
				SPDK_POLLER_REGISTER(queue_retry_aborted, queue, ABORT_PAUSE_US);
		}
		if (queue->abort_timer != NULL) {
			vbdev_pac_io_list_append(&queue->aborted, io);
			return;
		}
	}
	queue_answered(queue, io, success);
}

/*
 * No spdk_bdev_io was available. If other I/Os are active, wait for one of them to complete: a
 * waiter in SPDK's queue could take the spdk_bdev_io that a virtual base needs to complete them.
 */
static void
queue_starve(struct vbdev_pac_queue *queue, struct pac_dev_io *io)
{
	if (queue->active == 1) {
		queue->io_wait.bdev = queue->bases[io->dev].bdev;
		if (spdk_bdev_queue_io_wait(queue->io_wait.bdev, queue->channels[io->dev],
					    &queue->io_wait) != 0) {
			queue_finish(io, false);
			return;
		}
		queue->starved = true;
	}
	queue->active--;
	list_prepend(&queue->waiting, io);
}

struct file_sync {
	struct pac_dev_io *io;
	int fd;
	bool success;
};

static void
file_sync_work(void *ctx)
{
	struct file_sync *sync = ctx;

	sync->success = fsync(sync->fd) == 0;
}

static void
file_sync_done(void *ctx)
{
	struct file_sync *sync = ctx;

	queue_answered(io_queue(sync->io), sync->io, sync->success);
	free(sync);
}

/* If there is no other volume to delay, a blocking fsync() is faster than a worker. */
static void
queue_sync_file(struct vbdev_pac_queue *queue, struct pac_dev_io *io)
{
	struct file_sync *sync = queue->ops->count_volumes() > 1 ? malloc(sizeof(*sync)) : NULL;
	int fd = queue->bases[io->dev].sync_fd;

	if (sync == NULL) {
		queue_answered(queue, io, fsync(fd) == 0);
		return;
	}
	*sync = (struct file_sync){ .io = io, .fd = fd };
	vbdev_pac_run_on_worker(file_sync_work, file_sync_done, sync);
}

/* The engine checked the lease at submission, but the I/O may have been queued since then. */
static bool
queue_may_write(const struct vbdev_pac_queue *queue)
{
	return !queue->fenced &&
	       (queue->lease_end == NULL ||
		pac_clock_ns() < __atomic_load_n(queue->lease_end, __ATOMIC_ACQUIRE));
}

/*
 * In a shortage the thread has only its cache. So the volumes divide one share of it, and each
 * piece of a split I/O counts. An I/O that exceeds a volume's part goes alone.
 */
static bool
queue_has_room(const struct vbdev_pac_queue *queue, const struct pac_dev_io *io)
{
	if (queue->active >= queue->max_active || queue->starved) {
		return false;
	}
	return queue->cost == 0 || !vbdev_pac_shortage_looms(&queue->bases[io->dev].shortage) ||
	       queue->cost + queue_cost(queue, io) <=
		       queue->max_active / queue->ops->count_volumes();
}

static void
queue_start(struct vbdev_pac_queue *queue)
{
	while (queue->waiting.first != NULL && queue_has_room(queue, queue->waiting.first)) {
		struct pac_dev_io *io = vbdev_pac_io_list_take(&queue->waiting);
		const struct vbdev_pac_base *base = &queue->bases[io->dev];
		bool changes = io->type == PAC_DEV_WRITE || io->type == PAC_DEV_UNMAP;
		int rc;

		if (spdk_unlikely(queue->hold != NULL) && changes &&
		    queue->hold(queue->hold_ctx, io)) {
			continue;
		}
		queue->active++;
		if (changes && spdk_unlikely(!queue_may_write(queue))) {
			queue_finish(io, false);
			continue;
		}
		if (vbdev_pac_base_skips(base, io)) {
			queue_answered(queue, io, true);
			continue;
		}
		if (io->type == PAC_DEV_FLUSH && base->flush == VBDEV_PAC_FLUSH_FILE) {
			queue_sync_file(queue, io);
			continue;
		}
		queue_count(queue, io, 1);
		rc = vbdev_pac_base_submit(base, queue->channels[io->dev], io, queue_io_done);
		if (rc != 0) {
			queue_count(queue, io, -1);
		}
		if (rc == -ENOMEM) {
			queue_starve(queue, io);
			return;
		}
		if (rc != 0) {
			queue_finish(io, false);
		}
	}
}

static void
queue_resume(void *ctx)
{
	struct vbdev_pac_queue *queue = ctx;

	queue->starved = false;
	queue_start(queue);
}

void
vbdev_pac_queue_init(struct vbdev_pac_queue *queue, const char *name,
		     const struct vbdev_pac_base *bases, const uint64_t *lease_end,
		     const struct vbdev_pac_queue_ops *ops, void *ctx)
{
	struct spdk_bdev_opts opts;

	spdk_bdev_get_opts(&opts, sizeof(opts));
	*queue = (struct vbdev_pac_queue){
		.name = name,
		.bases = bases,
		.lease_end = lease_end,
		.origin.queue = queue,
		.ops = ops,
		.ctx = ctx,
		.max_active = spdk_max(opts.bdev_io_cache_size / IO_CACHE_SHARE, 1),
		.io_wait = { .cb_fn = queue_resume, .cb_arg = queue },
	};
}

static void
reset_start(void *io)
{
	struct vbdev_pac_queue *queue = io_queue(io);

	queue->active--;
	list_prepend(&queue->waiting, io);
	queue->ops->wake(queue->ctx);
}

static void
reset_return(void *io)
{
	spdk_thread_send_msg(io_queue(io)->thread, reset_start, io);
}

/* On the app thread. */
static void
reset_await_window(void *ctx)
{
	struct pac_dev_io *io = ctx;

	vbdev_pac_await_reset_window(&io_queue(io)->bases[io->dev], reset_return, io);
}

void
vbdev_pac_queue_submit(struct vbdev_pac_queue *queue, struct pac_dev_io *io)
{
	io->host_ctx = &queue->origin;
	if (spdk_unlikely(io->type == PAC_DEV_RESET) && queue->bases[io->dev].changeable) {
		queue->active++;
		spdk_thread_send_msg(spdk_thread_get_app_thread(), reset_await_window, io);
		return;
	}
	vbdev_pac_io_list_append(&queue->waiting, io);
	queue_start(queue);
}

void
vbdev_pac_queue_guard(struct vbdev_pac_queue *queue, vbdev_pac_hold_fn hold, void *ctx,
		      uint64_t data_end)
{
	queue->hold = hold;
	queue->hold_ctx = ctx;
	__atomic_store_n(&queue->guarded_end, data_end, __ATOMIC_RELAXED);
}

void
vbdev_pac_queue_release(struct vbdev_pac_queue *queue, struct pac_dev_io *io)
{
	vbdev_pac_io_list_append(&queue->waiting, io);
	queue->ops->wake(queue->ctx);
}

void
vbdev_pac_queue_forward(struct pac_dev_io *io)
{
	const struct vbdev_pac_origin *origin = io->host_ctx;
	struct vbdev_pac_queue *queue = origin->queue;

	io->host_next = __atomic_load_n(&queue->forwarded, __ATOMIC_RELAXED);
	while (!__atomic_compare_exchange_n(&queue->forwarded, &io->host_next, io, true,
					    __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {
	}
	queue->ops->wake(queue->ctx);
}

bool
vbdev_pac_queue_has_forwarded(const struct vbdev_pac_queue *queue)
{
	return __atomic_load_n(&queue->forwarded, __ATOMIC_RELAXED) != NULL;
}

bool
vbdev_pac_queue_take_forwarded(struct vbdev_pac_queue *queue)
{
	struct pac_dev_io *io, *next;

	if (spdk_likely(!vbdev_pac_queue_has_forwarded(queue))) {
		return false;
	}
	for (io = __atomic_exchange_n(&queue->forwarded, NULL, __ATOMIC_ACQUIRE); io; io = next) {
		next = io->host_next;
		vbdev_pac_io_list_append(&queue->waiting, io);
	}
	queue_start(queue);
	return true;
}

static void
list_complete(struct vbdev_pac_io_list *list, int status)
{
	/* What finishes during these callbacks waits for the next poll. */
	struct vbdev_pac_io_list batch = *list;
	struct pac_dev_io *io;

	list->first = NULL;
	while ((io = vbdev_pac_io_list_take(&batch)) != NULL) {
		io->done(io, status);
	}
}

bool
vbdev_pac_queue_poll(struct vbdev_pac_queue *queue)
{
	queue_start(queue);
	if (queue->succeeded.first == NULL && queue->failed.first == NULL) {
		return false;
	}
	list_complete(&queue->succeeded, 0);
	list_complete(&queue->failed, -EIO);
	return true;
}

bool
vbdev_pac_queue_is_idle(const struct vbdev_pac_queue *queue)
{
	return queue->active == 0 && queue->waiting.first == NULL &&
	       queue->succeeded.first == NULL && queue->failed.first == NULL;
}
