/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The update thread: its poll loop, and the open, move and close of its volume. */

#include "vbdev_pac_host.h"
#include "vbdev_pac_log.h"
#include "vbdev_pac_worker.h"

#include "machine/machine.h"

#include "spdk/endian.h"
#include "spdk/env.h"
#include "spdk/likely.h"
#include "spdk/string.h"

/* A closing port posts NULL as its last entry, which frees the port's space in the ring. */
#define RING_SIZE  (VBDEV_PAC_MAX_CHANNELS * (PAC_CHANNEL_MSGS + 1))
#define RING_BATCH 256

#define NO_ROOM                                                                            \
	"there is no memory for the volume's ring and channels: give the target more, or " \
	"larger bdev_io and iobuf pools"

static uint32_t g_updates; /* atomic */

uint32_t
vbdev_pac_update_count(void)
{
	return __atomic_load_n(&g_updates, __ATOMIC_RELAXED);
}

static bool
update_take_messages(struct vbdev_pac_update *update)
{
	void *msgs[RING_BATCH];
	size_t count = spdk_ring_dequeue(update->ring, msgs, RING_BATCH);

	for (size_t i = 0; i < count && msgs[i] != NULL; i++) {
		pac_volume_expect(msgs[i]);
	}
	for (size_t i = 0; i < count; i++) {
		if (spdk_likely(msgs[i] != NULL)) {
			pac_volume_receive(update->volume, msgs[i]);
		} else {
			__atomic_fetch_sub(&update->ports, 1, __ATOMIC_RELEASE);
		}
	}
	return count > 0;
}

static bool
update_take_outcome(struct vbdev_pac_update *update)
{
	const struct pac_anchor_call *outcome = __atomic_load_n(&update->outcome, __ATOMIC_ACQUIRE);

	if (outcome == NULL) {
		return false;
	}
	__atomic_store_n(&update->outcome, NULL, __ATOMIC_RELAXED);
	update->anchor_busy = false;
	update->queue.fenced |= outcome->error.code == PAC_E_IN_USE;
	pac_volume_anchor_done(update->volume, outcome);
	return true;
}

/* Deliver what has arrived, and let the engine work. Returns whether there was anything to do. */
static bool
update_serve(struct vbdev_pac_update *update)
{
	bool due = update->poll_due;

	due |= update_take_messages(update);
	due |= update_take_outcome(update);
	due |= __atomic_load_n(&update->nudged, __ATOMIC_RELAXED) &&
	       __atomic_exchange_n(&update->nudged, false, __ATOMIC_ACQUIRE);
	due |= vbdev_pac_queue_take_forwarded(&update->queue);
	due |= vbdev_pac_queue_poll(&update->queue);
	if (!due && (update->deadline == PAC_NEVER || pac_clock_ns() < update->deadline)) {
		return false;
	}
	if (spdk_likely(update->stage != UPDATE_ENDING)) {
		if (spdk_unlikely(__atomic_load_n(&update->hurry, __ATOMIC_RELAXED))) {
			pac_volume_hurry(update->volume);
		}
		update->poll_due = pac_volume_poll(update->volume);
		update->deadline = pac_volume_deadline(update->volume);
	}
	return true;
}

static bool
interrupt_open(struct fd_interrupt *intr, int fd, spdk_interrupt_fn fn, void *ctx)
{
	intr->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (intr->fd < 0) {
		return false;
	}
	intr->interrupt = spdk_interrupt_register(intr->fd, fn, ctx, "bdev_pac_update");
	if (intr->interrupt == NULL) {
		close(intr->fd);
	}
	return intr->interrupt != NULL;
}

static void
interrupt_close(struct fd_interrupt *intr)
{
	if (intr->interrupt != NULL) {
		spdk_interrupt_unregister(&intr->interrupt);
		close(intr->fd);
	}
}

static void
thread_ctx_release(struct thread_ctx *tctx)
{
	tctx->active = false;
	spdk_poller_unregister(&tctx->poller);
	interrupt_close(&tctx->event);
	interrupt_close(&tctx->timer);
	for (int dev = 0; dev < PAC_DEVS; dev++) {
		if (tctx->channels[dev] != NULL) {
			spdk_put_io_channel(tctx->channels[dev]);
			tctx->channels[dev] = NULL;
		}
	}
}

static void
thread_ctx_activate(void *ctx)
{
	struct thread_ctx *tctx = ctx;

	tctx->active = true;
	tctx->update->queue.channels = tctx->channels;
	tctx->update->queue.thread = spdk_get_thread();
	tctx->update->stage = UPDATE_SERVING;
	update_kick(tctx->update);
}

static void
update_report(void *ctx)
{
	struct vbdev_pac_update *update = ctx;

	update->done(update->done_arg, update->err.code != 0 ? &update->err : NULL);
}

/* On a worker. */
static void
update_release_snapshot(void *ctx)
{
	struct vbdev_pac_update *update = ctx;

	pac_anchor_release(update->snapshot_anchor);
	update->snapshot_anchor = NULL;
}

/* On a worker: giving back a large volume's memory takes long. */
static void
update_unload(void *ctx)
{
	struct vbdev_pac_update *update = ctx;

	update_release_snapshot(update);
	if (pac_anchor_is_persistent(update->anchor)) {
		pac_anchor_release(update->anchor);
		update->anchor = NULL;
	}
	if (update->volume != NULL) {
		pac_volume_free(update->volume);
		update->volume = NULL;
	}
}

static void
update_unfenced(void *update)
{
	vbdev_pac_run_on_worker(update_unload, update_report, update);
}

static void
update_unwatched(void *ctx, bool success)
{
	struct vbdev_pac_update *update = ctx;

	vbdev_pac_fence_lower(&update->fence, update_unfenced, update);
}

static void
update_let_go(void *ctx)
{
	struct vbdev_pac_update *update = ctx;

	if (update->volume != NULL) {
		pac_volume_hand_over(update->volume, &update->handover);
	}
	vbdev_pac_watchdog_stop(&update->watchdog, update_unwatched, update);
}

static void
update_ended(void *ctx, const struct pac_error *err)
{
	struct vbdev_pac_update *update = ctx;

	if (err != NULL) {
		update->err = *err;
		vbdev_pac_name_bases(update->config, &update->err);
	}
	update->stage = UPDATE_ENDING;
}

static void
update_close(void *ctx)
{
	struct vbdev_pac_update *update = ctx;

	pac_volume_close(update->volume, update_ended, update);
	update_kick(update);
}

static void
update_destroy(void *ctx)
{
	struct vbdev_pac_update *update = ctx;

	pac_volume_destroy(update->volume, update_ended, update);
	update_kick(update);
}

/* After this, another thread owns the update thread's fields, and may free them. */
static void
thread_ctx_leave(struct thread_ctx *tctx)
{
	struct vbdev_pac_update *update = tctx->update;
	bool moving = update->stage == UPDATE_MOVING;

	thread_ctx_release(tctx);
	if (moving) {
		update->thread = update->next_thread;
		spdk_thread_send_msg(update->thread, thread_ctx_activate, &update->next_ctx);
	}
	spdk_thread_send_msg(spdk_thread_get_app_thread(), moving ? update_report : update_let_go,
			     update);
}

/* Returns idle only when the thread could sleep. */
static int
thread_ctx_poll(void *ctx)
{
	struct thread_ctx *tctx = ctx;
	struct vbdev_pac_update *update = tctx->update;

	if (spdk_unlikely(!tctx->active)) {
		return SPDK_POLLER_IDLE;
	}
	/* An anchor may take long, and reads must not wait for it. */
	if (spdk_likely(update->stage == UPDATE_SERVING) ||
	    (update->stage == UPDATE_MOVING && update->anchor_busy)) {
		if (update_serve(update)) {
			return SPDK_POLLER_BUSY;
		}
		/* With no CPU to spare, the anchor's thread may be waiting for this one. */
		if (update->anchor_busy) {
			sched_yield();
		}
		return SPDK_POLLER_IDLE;
	}

	if (vbdev_pac_queue_is_idle(&update->queue)) {
		thread_ctx_leave(tctx);
	} else {
		vbdev_pac_queue_poll(&update->queue);
	}
	return SPDK_POLLER_BUSY;
}

static int
thread_ctx_interrupt(void *ctx)
{
	struct thread_ctx *tctx = ctx;
	struct vbdev_pac_update *update = tctx->update;

	if (thread_ctx_poll(tctx) == SPDK_POLLER_BUSY) {
		return SPDK_POLLER_BUSY;
	}
	if (tctx->active) {
		vbdev_pac_wakeup_sleep(&update->wakeup, update->deadline);
		if (spdk_ring_count(update->ring) > 0 ||
		    vbdev_pac_queue_has_forwarded(&update->queue) ||
		    __atomic_load_n(&update->nudged, __ATOMIC_RELAXED) ||
		    __atomic_load_n(&update->outcome, __ATOMIC_RELAXED) != NULL) {
			update_wake(update);
		}
	}
	return SPDK_POLLER_IDLE;
}

/* After a failure, the caller must call thread_ctx_release(). */
static bool
thread_ctx_prepare(struct thread_ctx *tctx)
{
	struct vbdev_pac_update *update = tctx->update;
	struct vbdev_pac_wakeup *wakeup = &update->wakeup;

	for (int dev = 0; dev < PAC_DEVS && update->bases[dev].desc != NULL; dev++) {
		tctx->channels[dev] = spdk_bdev_get_io_channel(update->bases[dev].desc);
		if (tctx->channels[dev] == NULL) {
			return false;
		}
	}
	tctx->poller = spdk_poller_register_named(thread_ctx_poll, tctx, 0, "bdev_pac_update");
	if (tctx->poller == NULL) {
		return false;
	}
	if (!spdk_interrupt_mode_is_enabled()) {
		return true;
	}
	spdk_poller_register_interrupt(tctx->poller, NULL, NULL);
	return interrupt_open(&tctx->event, wakeup->event_fd, thread_ctx_interrupt, tctx) &&
	       interrupt_open(&tctx->timer, wakeup->timer_fd, vbdev_pac_wakeup_timer_expired,
			      wakeup);
}

static void
move_begin(void *ctx)
{
	struct vbdev_pac_update *update = ctx;

	update->stage = UPDATE_MOVING;
	update_kick(update);
}

static void
move_abandon(void *ctx)
{
	struct vbdev_pac_update *update = ctx;

	VBDEV_PAC_ERRLOG(
		"%s: the update thread could not start, so the app thread does its work: give "
		"the target more memory, or larger bdev_io and iobuf pools",
		update->config->name);
	spdk_thread_send_msg(spdk_thread_get_app_thread(), update_report, update);
}

/* The first message to the next thread. */
static void
move_prepare(void *ctx)
{
	struct vbdev_pac_update *update = ctx;

	if (!thread_ctx_prepare(&update->next_ctx)) {
		thread_ctx_release(&update->next_ctx);
		spdk_thread_send_msg(spdk_thread_get_app_thread(), move_abandon, update);
		return;
	}
	spdk_thread_send_msg(spdk_thread_get_app_thread(), move_begin, update);
}

void
vbdev_pac_update_move(struct vbdev_pac_update *update, struct spdk_thread *thread, pac_done_fn done,
		      void *arg)
{
	update->done = done;
	update->done_arg = arg;
	update->next_thread = thread;
	if (update->next_thread == NULL) {
		move_abandon(update);
		return;
	}
	spdk_thread_send_msg(update->next_thread, move_prepare, update);
}

static void
update_opened(void *ctx, const struct pac_error *err)
{
	struct vbdev_pac_update *update = ctx;

	if (err != NULL) {
		update_ended(update, err);
		return;
	}
	vbdev_pac_host_share_info(update);
	if (update->snapshot_anchor != NULL) {
		vbdev_pac_run_on_worker(update_release_snapshot, update_report, update);
	} else {
		spdk_thread_send_msg(spdk_thread_get_app_thread(), update_report, update);
	}
}

void
vbdev_pac_update_nudge(struct vbdev_pac_update *update)
{
	__atomic_store_n(&update->nudged, true, __ATOMIC_RELEASE);
	update_wake(update);
}

void
vbdev_pac_update_hurry(struct vbdev_pac_update *update)
{
	__atomic_store_n(&update->hurry, true, __ATOMIC_RELAXED);
	vbdev_pac_update_nudge(update);
}

void
vbdev_pac_update_close(struct vbdev_pac_update *update, bool destroy, pac_done_fn done, void *arg)
{
	update->done = done;
	update->done_arg = arg;
	spdk_thread_send_msg(update->thread, destroy ? update_destroy : update_close, update);
}

static int
update_load(struct vbdev_pac_update *update, const struct vbdev_pac_credentials *credentials)
{
	const struct pac_options *opts = &update->config->opts;
	bool clones = opts->derive == PAC_DERIVE_CLONE;
	struct pac_error *err = &update->err;
	const struct vbdev_pac_base *bases = update->bases;
	struct pac_host host = {
		.ops = &g_pac_host_ops,
		.ctx = update,
		.dev_blocks = { vbdev_pac_base_blocks(&bases[PAC_DEV_DATA]),
				vbdev_pac_base_blocks(&bases[PAC_DEV_META]) },
		.hides_resets = vbdev_pac_base_has_nvme(&bases[PAC_DEV_DATA]) ||
				vbdev_pac_base_has_nvme(&bases[PAC_DEV_META]),
		.mirrored = { bases[PAC_DEV_DATA].mirrored, bases[PAC_DEV_META].mirrored },
		.memory_limit = pac_machine_memory_limit,
		.witnesses =
			pac_anchor_is_persistent(update->anchor) ? &pac_machine_witnesses : NULL,
		.lease_end = pac_anchor_lease_end(update->anchor),
	};

	/* An anchor that was kept may still be busy with a call from the previous open. */
	if (update->anchor_busy &&
	    __atomic_exchange_n(&update->outcome, NULL, __ATOMIC_ACQUIRE) == NULL) {
		return pac_error_set(err, PAC_E_ANCHOR_DOWN,
				     "the anchor has not answered its last call yet: try again");
	}
	update->anchor_busy = false;
	vbdev_pac_queue_init(&update->queue, update->config->name, bases, host.lease_end,
			     &g_pac_queue_ops, update);
	update->watchdog = (struct vbdev_pac_watchdog){
		.name = update->config->name,
		.queue = &update->queue,
		.ops = &g_pac_watchdog_ops,
		.ctx = update,
	};
	if (!vbdev_pac_watchdog_start(&update->watchdog) || !thread_ctx_prepare(&update->app_ctx)) {
		return pac_error_set(err, PAC_E_NO_MEMORY, NO_ROOM);
	}
	pac_machine_identify(host.machine);
	update->fence = (struct vbdev_pac_fence){
		.name = update->config->name,
		.bases = bases,
		.lease_end = host.lease_end,
		.claimant = { .machine = from_le32(host.machine), .alone = opts->base_fenced },
		.read_only = opts->read_only,
	};
	if (opts->read_only && vbdev_pac_fence_share(&update->fence, err) != 0) {
		return err->code;
	}
	update->volume = pac_volume_create(
		&host, opts, clones ? credentials->origin_key : credentials->key, err);
	if (update->volume == NULL) {
		return err->code;
	}
	if (clones) {
		pac_volume_set_clone_key(update->volume, credentials->key);
	}
	return 0;
}

void
vbdev_pac_update_open(struct vbdev_pac_update *update, struct vbdev_pac_credentials *credentials,
		      pac_done_fn done, void *arg)
{
	if (update->anchor == NULL) {
		PAC_SWAP(update->anchor, credentials->anchor);
		update->outcome = NULL;
		update->anchor_busy = false;
	}
	PAC_SWAP(update->snapshot_anchor, credentials->snapshot_anchor);
	update->hurry = false;
	update->err = (struct pac_error){};
	update->done = done;
	update->done_arg = arg;
	update->thread = spdk_get_thread();
	update->deadline = PAC_NEVER;
	if (update_load(update, credentials) != 0) {
		thread_ctx_release(&update->app_ctx);
		update_let_go(update);
		return;
	}
	thread_ctx_activate(&update->app_ctx);
	pac_volume_take_over(update->volume, &update->handover);
	pac_volume_open(update->volume, update_opened, update);
}

struct vbdev_pac_update *
vbdev_pac_update_create(const struct vbdev_pac_config *config, const struct vbdev_pac_base *bases,
			const struct vbdev_pac_update_ops *ops, void *ctx, struct pac_error *err)
{
	struct vbdev_pac_update *update = pac_zalloc_lines(1, sizeof(*update));
	int rc;

	if (update == NULL) {
		pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for the volume");
		return NULL;
	}
	__atomic_fetch_add(&g_updates, 1, __ATOMIC_RELAXED);
	update->config = config;
	update->bases = bases;
	update->ops = ops;
	update->ctx = ctx;
	update->app_ctx.update = update;
	update->next_ctx.update = update;
	pthread_mutex_init(&update->info_lock, NULL);
	update->ring = spdk_ring_create(SPDK_RING_TYPE_MP_SC, RING_SIZE, SPDK_ENV_NUMA_ID_ANY);
	rc = vbdev_pac_wakeup_init(&update->wakeup);
	if (rc != 0) {
		pac_error_set(err, PAC_E_NO_MEMORY,
			      "the update thread can get no file descriptor: %s",
			      spdk_strerror(-rc));
	} else if (update->ring == NULL) {
		pac_error_set(err, PAC_E_NO_MEMORY, NO_ROOM);
	} else {
		return update;
	}
	vbdev_pac_update_free(update);
	return NULL;
}

void
vbdev_pac_update_free(struct vbdev_pac_update *update)
{
	if (update == NULL) {
		return;
	}
	/* Release the anchor first, because its thread signals the wakeup. */
	pac_anchor_release(update->anchor);
	spdk_ring_free(update->ring);
	vbdev_pac_wakeup_fini(&update->wakeup);
	pthread_mutex_destroy(&update->info_lock);
	free(update);
	__atomic_fetch_sub(&g_updates, 1, __ATOMIC_RELAXED);
}
