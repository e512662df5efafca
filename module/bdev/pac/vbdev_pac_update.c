/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The update thread: its loop, and its way from the open to the close. */

#include "vbdev_pac_host.h"
#include "vbdev_pac_log.h"
#include "vbdev_pac_worker.h"

#include "machine/machine.h"

#include "spdk/endian.h"
#include "spdk/env.h"
#include "spdk/likely.h"
#include "spdk/string.h"

/* A port's last entry in the ring is NULL, which says that its room there is free again. */
#define RING_SIZE  (VBDEV_PAC_MAX_CHANNELS * (PAC_CHANNEL_MSGS + 1))
#define RING_BATCH 256

#define NO_ROOM                                                                            \
	"there is no memory for the volume's ring and channels: give the target more, or " \
	"larger bdev_io and iobuf pools"

static uint32_t g_updates; /* atomic */

bool
vbdev_pac_update_has_neighbours(void)
{
	return __atomic_load_n(&g_updates, __ATOMIC_RELAXED) > 1;
}

static bool
update_take_messages(struct vbdev_pac_update *update)
{
	void *msgs[RING_BATCH];
	size_t count = spdk_ring_dequeue(update->ring, msgs, RING_BATCH);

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
	due |= vbdev_pac_queue_take_detours(&update->queue);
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
line_connect(struct seat_line *line, int fd, spdk_interrupt_fn fn, void *ctx)
{
	line->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (line->fd < 0) {
		return false;
	}
	line->interrupt = spdk_interrupt_register(line->fd, fn, ctx, "bdev_pac_update");
	if (line->interrupt == NULL) {
		close(line->fd);
	}
	return line->interrupt != NULL;
}

static void
line_disconnect(struct seat_line *line)
{
	if (line->interrupt != NULL) {
		spdk_interrupt_unregister(&line->interrupt);
		close(line->fd);
	}
}

static void
seat_release(struct seat *seat)
{
	seat->active = false;
	spdk_poller_unregister(&seat->poller);
	line_disconnect(&seat->bell);
	line_disconnect(&seat->alarm);
	for (int dev = 0; dev < PAC_DEVS; dev++) {
		if (seat->channels[dev] != NULL) {
			spdk_put_io_channel(seat->channels[dev]);
			seat->channels[dev] = NULL;
		}
	}
}

static void
seat_take(void *ctx)
{
	struct seat *seat = ctx;

	seat->active = true;
	seat->update->queue.channels = seat->channels;
	seat->update->queue.thread = spdk_get_thread();
	seat->update->stage = UPDATE_SERVING;
	update_kick(seat->update);
}

static void
update_report(void *ctx)
{
	struct vbdev_pac_update *update = ctx;

	update->done(update->done_arg, update->err.code != 0 ? &update->err : NULL);
}

/* On a worker: giving back a large volume's memory takes long. */
static void
update_unload(void *ctx)
{
	struct vbdev_pac_update *update = ctx;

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
	vbdev_pac_work_aside(update_unload, update_report, update);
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
		pac_volume_hand_over(update->volume, &update->legacy);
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
seat_leave(struct seat *seat)
{
	struct vbdev_pac_update *update = seat->update;
	bool moving = update->stage == UPDATE_MOVING;

	seat_release(seat);
	if (moving) {
		update->thread = update->next_thread;
		spdk_thread_send_msg(update->thread, seat_take, &update->next_seat);
	}
	spdk_thread_send_msg(spdk_thread_get_app_thread(), moving ? update_report : update_let_go,
			     update);
}

/* Returns idle only when the thread could sleep. */
static int
seat_poll(void *ctx)
{
	struct seat *seat = ctx;
	struct vbdev_pac_update *update = seat->update;

	if (spdk_unlikely(!seat->active)) {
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
		seat_leave(seat);
	} else {
		vbdev_pac_queue_poll(&update->queue);
	}
	return SPDK_POLLER_BUSY;
}

static int
seat_interrupt(void *ctx)
{
	struct seat *seat = ctx;
	struct vbdev_pac_update *update = seat->update;

	if (seat_poll(seat) == SPDK_POLLER_BUSY) {
		return SPDK_POLLER_BUSY;
	}
	if (seat->active) {
		vbdev_pac_bell_sleep(&update->bell, update->deadline);
		if (spdk_ring_count(update->ring) > 0 ||
		    vbdev_pac_queue_has_detours(&update->queue) ||
		    __atomic_load_n(&update->outcome, __ATOMIC_RELAXED) != NULL) {
			update_wake(update);
		}
	}
	return SPDK_POLLER_IDLE;
}

/* After a failure the seat needs seat_release(). */
static bool
seat_prepare(struct seat *seat)
{
	struct vbdev_pac_update *update = seat->update;
	struct vbdev_pac_bell *bell = &update->bell;

	for (int dev = 0; dev < PAC_DEVS && update->bases[dev].desc != NULL; dev++) {
		seat->channels[dev] = spdk_bdev_get_io_channel(update->bases[dev].desc);
		if (seat->channels[dev] == NULL) {
			return false;
		}
	}
	seat->poller = spdk_poller_register_named(seat_poll, seat, 0, "bdev_pac_update");
	if (seat->poller == NULL) {
		return false;
	}
	if (!spdk_interrupt_mode_is_enabled()) {
		return true;
	}
	spdk_poller_register_interrupt(seat->poller, NULL, NULL);
	return line_connect(&seat->bell, bell->event_fd, seat_interrupt, seat) &&
	       line_connect(&seat->alarm, bell->timer_fd, vbdev_pac_bell_alarm, bell);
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

	if (!seat_prepare(&update->next_seat)) {
		seat_release(&update->next_seat);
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
	if (err != NULL) {
		update_ended(ctx, err);
		return;
	}
	vbdev_pac_host_share_info(ctx);
	spdk_thread_send_msg(spdk_thread_get_app_thread(), update_report, ctx);
}

/* A volume that waits for a base is polled often, so this needs no bell. */
void
vbdev_pac_update_hurry(struct vbdev_pac_update *update)
{
	__atomic_store_n(&update->hurry, true, __ATOMIC_RELAXED);
}

void
vbdev_pac_update_close(struct vbdev_pac_update *update, bool destroy, pac_done_fn done, void *arg)
{
	update->done = done;
	update->done_arg = arg;
	spdk_thread_send_msg(update->thread, destroy ? update_destroy : update_close, update);
}

static int
update_load(struct vbdev_pac_update *update, const uint8_t key[PAC_KEY_SIZE])
{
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

	/* An anchor that was kept may still have a call of the volume's last open. */
	if (update->anchor_busy &&
	    __atomic_exchange_n(&update->outcome, NULL, __ATOMIC_ACQUIRE) == NULL) {
		return pac_error_set(err, PAC_E_ANCHOR_DOWN,
				     "the anchor has not answered its last call yet: try again");
	}
	update->anchor_busy = false;
	vbdev_pac_queue_init(&update->queue, bases, host.lease_end, &g_pac_queue_ops, update);
	update->watchdog = (struct vbdev_pac_watchdog){
		.name = update->config->name,
		.queue = &update->queue,
		.ops = &g_pac_watchdog_ops,
		.ctx = update,
	};
	if (!vbdev_pac_watchdog_start(&update->watchdog) || !seat_prepare(&update->app_seat)) {
		return pac_error_set(err, PAC_E_NO_MEMORY, NO_ROOM);
	}
	pac_machine_identify(host.machine);
	update->fence = (struct vbdev_pac_fence){
		.name = update->config->name,
		.bases = bases,
		.lease_end = host.lease_end,
		.claimant = { .machine = from_le32(host.machine),
			      .alone = update->config->opts.base_fenced },
	};
	update->volume = pac_volume_create(&host, &update->config->opts, key, err);
	return update->volume != NULL ? 0 : err->code;
}

void
vbdev_pac_update_open(struct vbdev_pac_update *update, struct pac_anchor *anchor,
		      const uint8_t key[PAC_KEY_SIZE], pac_done_fn done, void *arg)
{
	if (update->anchor == NULL) {
		update->anchor = anchor;
		update->outcome = NULL;
		update->anchor_busy = false;
	} else {
		pac_anchor_release(anchor);
	}
	update->hurry = false;
	update->err = (struct pac_error){};
	update->done = done;
	update->done_arg = arg;
	update->thread = spdk_get_thread();
	update->deadline = PAC_NEVER;
	if (update_load(update, key) != 0) {
		seat_release(&update->app_seat);
		update_let_go(update);
		return;
	}
	seat_take(&update->app_seat);
	pac_volume_take_over(update->volume, &update->legacy);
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
	update->app_seat.update = update;
	update->next_seat.update = update;
	pthread_mutex_init(&update->info_lock, NULL);
	update->ring = spdk_ring_create(SPDK_RING_TYPE_MP_SC, RING_SIZE, SPDK_ENV_NUMA_ID_ANY);
	rc = vbdev_pac_bell_init(&update->bell);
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
	/* First, because its thread rings the bell. */
	pac_anchor_release(update->anchor);
	spdk_ring_free(update->ring);
	vbdev_pac_bell_fini(&update->bell);
	pthread_mutex_destroy(&update->info_lock);
	free(update);
	__atomic_fetch_sub(&g_updates, 1, __ATOMIC_RELAXED);
}
