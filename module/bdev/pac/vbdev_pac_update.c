/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_update.h"
#include "vbdev_pac_bell.h"

#include "spdk/env.h"
#include "spdk/likely.h"
#include "spdk/notify.h"
#include "spdk/string.h"

#include <openssl/rand.h>

/* A port's last entry in the ring is NULL, which says that its room there is free again. */
#define RING_SIZE  (VBDEV_PAC_MAX_CHANNELS * (PAC_CHANNEL_MSGS + 1))
#define RING_BATCH 256

/* Both seats may be on one reactor, which cannot watch a descriptor twice: each has a copy. */
struct seat_line {
	struct spdk_interrupt *interrupt;
	int fd;
};

/* What a thread needs to play the update thread. It belongs to that thread. */
struct seat {
	struct vbdev_pac_update *update;
	bool active;
	struct spdk_io_channel *channels[PAC_DEVS];
	struct spdk_poller *poller;
	struct seat_line bell;
	struct seat_line alarm;
};

enum update_stage {
	UPDATE_SERVING,
	/* Start nothing new, and hand over to the next thread when all is quiet. */
	UPDATE_MOVING,
	/* The volume has closed, or failed to open. Report that when all is quiet. */
	UPDATE_ENDING,
};

struct vbdev_pac_update {
	/* Constant. */
	const struct vbdev_pac_config *config;
	const struct vbdev_pac_base *bases;
	struct pac_anchor *anchor;
	struct pac_volume *volume;
	struct spdk_ring *ring;

	/* Shared. */
	struct vbdev_pac_bell bell;
	uint32_t ports; /* that have room in the ring; atomic */
	const struct pac_anchor_call *outcome; /* stored with release, taken with acquire */

	/* The app thread's. */
	struct spdk_thread *thread; /* that has the role */
	struct spdk_thread *next_thread; /* that is about to get it */
	pac_done_fn done;
	void *done_arg;
	struct seat app_seat;

	/* The update thread's. */
	struct seat next_seat PAC_OWN_LINE;
	struct vbdev_pac_queue queue;
	enum update_stage stage;
	bool poll_due;
	bool anchor_busy;
	uint64_t deadline;
	struct pac_error err; /* passes to the app thread with the end of an open or close */
};

static void
update_wake(void *ctx)
{
	struct vbdev_pac_update *update = ctx;

	vbdev_pac_bell_ring(&update->bell);
}

/* On the update thread, after it has asked something of the engine. */
static void
update_kick(struct vbdev_pac_update *update)
{
	update->poll_due = true;
	update_wake(update);
}

static void
host_submit(void *ctx, struct pac_dev_io *io)
{
	struct vbdev_pac_update *update = ctx;

	vbdev_pac_queue_submit(&update->queue, io);
}

static void
port_io_done(struct spdk_bdev_io *bdev_io, bool success, void *ctx)
{
	struct pac_dev_io *io = ctx;
	struct vbdev_pac_port *port = SPDK_CONTAINEROF(io->host_ctx, struct vbdev_pac_port, origin);
	bool aborted = !success && vbdev_pac_io_was_aborted(bdev_io);

	spdk_bdev_free_io(bdev_io);
	if (spdk_unlikely(aborted)) {
		vbdev_pac_queue_detour(io);
		return;
	}
	if (spdk_unlikely(port->submitting)) {
		vbdev_pac_base_complete_on(port->origin.thread, io, success);
		return;
	}
	io->done(io, success ? 0 : -EIO);
}

static void
host_channel_submit(void *channel_ctx, struct pac_dev_io *io)
{
	struct vbdev_pac_port *port = channel_ctx;
	int rc;

	io->host_ctx = &port->origin;
	port->submitting = true;
	rc = vbdev_pac_base_submit(port->base, port->base_channel, io, port_io_done);
	port->submitting = false;
	if (spdk_unlikely(rc == -ENOMEM)) {
		vbdev_pac_queue_detour(io);
	} else if (spdk_unlikely(rc != 0)) {
		vbdev_pac_base_complete_on(port->origin.thread, io, false);
	}
}

static void
host_post(void *ctx, struct pac_msg *msg)
{
	struct vbdev_pac_update *update = ctx;

	if (spdk_unlikely(spdk_ring_enqueue(update->ring, (void **)&msg, 1, NULL) != 1)) {
		SPDK_ERRLOG("%s: a channel has overrun its room in the ring\n",
			    update->config->name);
		abort();
	}
	update_wake(update);
}

static void
port_receive(void *msg)
{
	pac_channel_receive(msg);
}

static void
host_reply(void *channel_ctx, struct pac_msg *msg)
{
	const struct vbdev_pac_port *port = channel_ctx;

	spdk_thread_send_msg(port->origin.thread, port_receive, msg);
}

/* On the anchor's thread. A message could outlive the volume; an outcome left here cannot. */
static void
anchor_done(void *ctx, const struct pac_anchor_call *outcome)
{
	struct vbdev_pac_update *update = ctx;

	__atomic_store_n(&update->outcome, outcome, __ATOMIC_RELEASE);
	update_wake(update);
}

static void
host_anchor(void *ctx, const struct pac_anchor_call *call)
{
	struct vbdev_pac_update *update = ctx;

	update->anchor_busy = true;
	pac_anchor_submit(update->anchor, call, anchor_done, update);
}

static uint64_t
host_now(void *ctx)
{
	return pac_clock_ns();
}

static void
host_random(void *ctx, void *buf, size_t len)
{
	if (RAND_priv_bytes(buf, len) != 1) {
		SPDK_ERRLOG("OpenSSL has no random bytes to give\n");
		abort();
	}
}

static void *
host_dma_alloc(void *ctx, size_t size)
{
	return spdk_dma_malloc(size, PAC_BLOCK_SIZE, NULL);
}

static void
host_dma_free(void *ctx, void *buf)
{
	spdk_dma_free(buf);
}

static void
host_log(void *ctx, enum pac_log_level level, const char *message)
{
	const struct vbdev_pac_update *update = ctx;

	spdk_log(level == PAC_LOG_ERROR ? SPDK_LOG_ERROR : SPDK_LOG_NOTICE, __FILE__, __LINE__,
		 "bdev_pac", "%s: %s\n", update->config->name, message);
}

static void
host_violation(void *ctx, const struct pac_violation *violation)
{
	const struct vbdev_pac_update *update = ctx;

	spdk_notify_send(VBDEV_PAC_NOTIFY_VIOLATION, update->config->name);
}

static const struct pac_host_ops g_host_ops = {
	.submit = host_submit,
	.channel_submit = host_channel_submit,
	.post = host_post,
	.reply = host_reply,
	.anchor = host_anchor,
	.now = host_now,
	.random = host_random,
	.dma_alloc = host_dma_alloc,
	.dma_free = host_dma_free,
	.log = host_log,
	.violation = host_violation,
};

int
vbdev_pac_port_open(struct vbdev_pac_port *port, struct vbdev_pac_update *update)
{
	*port = (struct vbdev_pac_port){
		.origin = { .queue = &update->queue, .thread = spdk_get_thread() },
		.base = &update->bases[PAC_DEV_DATA],
	};
	if (__atomic_fetch_add(&update->ports, 1, __ATOMIC_ACQUIRE) >= VBDEV_PAC_MAX_CHANNELS) {
		SPDK_ERRLOG("%s: at most %d threads can use a volume at once\n",
			    update->config->name, VBDEV_PAC_MAX_CHANNELS);
		goto fail;
	}
	port->base_channel = spdk_bdev_get_io_channel(port->base->desc);
	if (port->base_channel == NULL) {
		goto fail;
	}
	port->engine = pac_channel_open(update->volume, port);
	if (port->engine == NULL) {
		SPDK_ERRLOG("%s: there is no memory for another channel\n", update->config->name);
		spdk_put_io_channel(port->base_channel);
		goto fail;
	}
	return 0;
fail:
	__atomic_fetch_sub(&update->ports, 1, __ATOMIC_RELAXED);
	return -ENOMEM;
}

void
vbdev_pac_port_close(struct vbdev_pac_port *port, struct vbdev_pac_update *update)
{
	pac_channel_close(port->engine);
	host_post(update, NULL);
	spdk_put_io_channel(port->base_channel);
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
	if (!due && (update->deadline == PAC_NEVER || host_now(update) < update->deadline)) {
		return false;
	}
	if (spdk_likely(update->stage != UPDATE_ENDING)) {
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
	seat->update->stage = UPDATE_SERVING;
	update_kick(seat->update);
}

static void
update_report(void *ctx)
{
	struct vbdev_pac_update *update = ctx;

	update->done(update->done_arg, update->err.code != 0 ? &update->err : NULL);
}

static void
update_ended(void *ctx, const struct pac_error *err)
{
	struct vbdev_pac_update *update = ctx;

	if (err != NULL) {
		update->err = *err;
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

/* After this, another thread owns the update thread's fields, and may free them. */
static void
seat_leave(struct seat *seat)
{
	struct vbdev_pac_update *update = seat->update;

	seat_release(seat);
	if (update->stage == UPDATE_MOVING) {
		update->thread = update->next_thread;
		spdk_thread_send_msg(update->thread, seat_take, &update->next_seat);
	}
	spdk_thread_send_msg(spdk_thread_get_app_thread(), update_report, update);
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

	SPDK_ERRLOG("%s: the update thread could not start, so the app thread does its work: give "
		    "the target more memory, or larger bdev_io and iobuf pools\n",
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
	spdk_thread_send_msg(spdk_thread_get_app_thread(), update_report, ctx);
}

void
vbdev_pac_update_open(struct vbdev_pac_update *update, pac_done_fn done, void *arg)
{
	update->done = done;
	update->done_arg = arg;
	seat_take(&update->app_seat);
	pac_volume_open(update->volume, update_opened, update);
}

void
vbdev_pac_update_close(struct vbdev_pac_update *update, pac_done_fn done, void *arg)
{
	update->done = done;
	update->done_arg = arg;
	spdk_thread_send_msg(update->thread, update_close, update);
}

static void
request_done(void *ctx, const struct pac_error *err)
{
	struct vbdev_pac_request *request = ctx;

	request->err = err != NULL ? *err : (struct pac_error){};
	pac_volume_get_stats(request->update->volume, &request->stats);
	request->time_ns = host_now(request->update);
	request->core = spdk_env_get_current_core();
	spdk_thread_send_msg(request->origin, request->done, request->ctx);
}

static void
request_serve(void *ctx)
{
	struct vbdev_pac_request *request = ctx;
	struct vbdev_pac_update *update = request->update;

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

void
vbdev_pac_update_get_info(const struct vbdev_pac_update *update, struct pac_info *info)
{
	pac_volume_get_info(update->volume, info);
}

static int
update_init(struct vbdev_pac_update *update, const uint8_t key[PAC_KEY_SIZE], struct pac_error *err)
{
	const struct vbdev_pac_base *bases = update->bases;
	const struct pac_host host = {
		.ops = &g_host_ops,
		.ctx = update,
		.dev_blocks = { bases[PAC_DEV_DATA].blocks, bases[PAC_DEV_META].blocks },
		.dma_align = vbdev_pac_base_alignment(&bases[PAC_DEV_DATA]),
		.lease_end = pac_anchor_lease_end(update->anchor),
	};
	int rc = vbdev_pac_bell_init(&update->bell);

	if (rc != 0) {
		return pac_error_set(err, PAC_E_NO_MEMORY,
				     "the update thread can get no file descriptor: %s",
				     spdk_strerror(-rc));
	}
	update->ring = spdk_ring_create(SPDK_RING_TYPE_MP_SC, RING_SIZE, SPDK_ENV_NUMA_ID_ANY);
	if (update->ring == NULL || !seat_prepare(&update->app_seat)) {
		return pac_error_set(err, PAC_E_NO_MEMORY,
				     "there is no memory for the volume's ring and channels: give "
				     "the target more, or larger bdev_io and iobuf pools");
	}
	update->volume = pac_volume_create(&host, &update->config->opts, key, err);
	return update->volume != NULL ? 0 : err->code;
}

struct vbdev_pac_update *
vbdev_pac_update_create(const struct vbdev_pac_config *config, const struct vbdev_pac_base *bases,
			struct pac_anchor *anchor, const uint8_t key[PAC_KEY_SIZE],
			struct pac_error *err)
{
	struct vbdev_pac_update *update = pac_zalloc_lines(1, sizeof(*update));

	if (update == NULL) {
		pac_anchor_release(anchor);
		pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for the volume");
		return NULL;
	}
	update->config = config;
	update->bases = bases;
	update->anchor = anchor;
	update->thread = spdk_get_thread();
	update->app_seat.update = update;
	update->next_seat.update = update;
	update->deadline = PAC_NEVER;
	vbdev_pac_queue_init(&update->queue, bases, pac_anchor_lease_end(anchor), update_wake,
			     update);
	if (update_init(update, key, err) != 0) {
		seat_release(&update->app_seat);
		vbdev_pac_update_free(update);
		return NULL;
	}
	return update;
}

void
vbdev_pac_update_free(struct vbdev_pac_update *update)
{
	if (update == NULL) {
		return;
	}
	/* First, because its thread rings the bell. */
	pac_anchor_release(update->anchor);
	if (update->volume != NULL) {
		pac_volume_free(update->volume);
	}
	spdk_ring_free(update->ring);
	vbdev_pac_bell_fini(&update->bell);
	free(update);
}
