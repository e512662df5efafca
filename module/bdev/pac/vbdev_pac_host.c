/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The engine's host callbacks, and the ports through which reactors reach the engine. */

#include "vbdev_pac_host.h"
#include "vbdev_pac_log.h"

#include "spdk/env.h"
#include "spdk/likely.h"
#include "spdk/notify.h"

#include <openssl/rand.h>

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
	vbdev_pac_count(&port->unanswered, io, -1);
	if (spdk_unlikely(aborted)) {
		port->origin.queue->ops->reset(port->origin.queue->ctx);
		if (vbdev_pac_queue_resends(port->origin.queue, io)) {
			vbdev_pac_queue_forward(io);
			return;
		}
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
	if (spdk_unlikely(vbdev_pac_queue_guards(port->origin.queue, io) ||
			  vbdev_pac_shortage_looms(&port->base->shortage))) {
		vbdev_pac_queue_forward(io);
		return;
	}
	vbdev_pac_count(&port->unanswered, io, 1);
	port->submitting = true;
	rc = vbdev_pac_base_submit(port->base, port->base_channel, io, port_io_done);
	port->submitting = false;
	if (spdk_likely(rc == 0)) {
		return;
	}
	vbdev_pac_count(&port->unanswered, io, -1);
	if (rc == -ENOMEM) {
		vbdev_pac_queue_forward(io);
	} else {
		vbdev_pac_base_complete_on(port->origin.thread, io, false);
	}
}

static void
outbox_send(struct vbdev_pac_port *port)
{
	struct vbdev_pac_update *update = port->update;

	if (port->outbox_count == 0) {
		return;
	}
	if (spdk_unlikely(spdk_ring_enqueue(update->ring, port->outbox, port->outbox_count, NULL) ==
			  0)) {
		VBDEV_PAC_ERRLOG("%s: a channel has overrun its room in the ring",
				 update->config->name);
		abort();
	}
	port->outbox_count = 0;
	update_wake(update);
}

/* A port closes, and its memory goes, only in a later message to its thread. */
static void
outbox_send_due(void *ctx)
{
	struct vbdev_pac_port *port = ctx;

	port->outbox_due = false;
	outbox_send(port);
}

/*
 * Each enqueue takes the ring's cache lines from the update thread, so messages go in batches. A
 * port with nothing on the base has no batch to wait for.
 */
static void
host_post(void *channel_ctx, struct pac_msg *msg)
{
	struct vbdev_pac_port *port = channel_ctx;

	port->outbox[port->outbox_count++] = msg;
	if (port->outbox_count == VBDEV_PAC_OUTBOX || port->unanswered.commands == 0) {
		outbox_send(port);
	} else if (!port->outbox_due) {
		port->outbox_due = true;
		spdk_thread_send_msg(port->origin.thread, outbox_send_due, port);
	}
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

/* On the anchor's thread. The outcome is stored, because a message could outlive the volume. */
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
	pac_anchor_submit(call->of_snapshot ? update->snapshot_anchor : update->anchor, call,
			  anchor_done, update);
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
		VBDEV_PAC_ERRLOG("%s: OpenSSL has no random bytes to give",
				 ((struct vbdev_pac_update *)ctx)->config->name);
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
bases_append(const struct vbdev_pac_config *config, struct pac_error *err)
{
	const char *data = config->base_names[PAC_DEV_DATA],
		   *meta = config->base_names[PAC_DEV_META];
	const struct pac_error plain = *err;

	if (meta == NULL) {
		pac_error_set(err, plain.code, "%s (the base is '%s')", plain.message, data);
	} else {
		pac_error_set(err, plain.code,
			      "%s (the data base is '%s', and the metadata base is '%s')",
			      plain.message, data, meta);
	}
}

void
vbdev_pac_name_bases(const struct vbdev_pac_config *config, struct pac_error *err)
{
	switch (err->code) {
	case PAC_E_IO:
	case PAC_E_BASE_TOO_SMALL:
	case PAC_E_NOT_A_VOLUME:
	case PAC_E_HEADER:
	case PAC_E_ROLLBACK:
	case PAC_E_BAD_PAGE:
	case PAC_E_ANCHOR_FOREIGN:
	case PAC_E_ANCHOR_BEHIND:
	case PAC_E_UNDECIDED:
		bases_append(config, err);
		break;
	default:
		if (pac_error_is_about(err, "meta_bdev_name") || pac_error_is_about(err, "uuid")) {
			bases_append(config, err);
		}
	}
}

static void
host_log(void *ctx, enum pac_log_level level, const char *message)
{
	const struct vbdev_pac_update *update = ctx;
	struct pac_error line;

	pac_error_set(&line, 0, "%s", message);
	if (level == PAC_LOG_ERROR) {
		bases_append(update->config, &line);
	}
	vbdev_pac_log(level == PAC_LOG_ERROR ? SPDK_LOG_ERROR : SPDK_LOG_NOTICE, __FILE__, __LINE__,
		      "bdev_pac", "%s: %s", update->config->name, line.message);
}

static void
host_violation(void *ctx, const struct pac_violation *violation)
{
	const struct vbdev_pac_update *update = ctx;

	spdk_notify_send(VBDEV_PAC_NOTIFY_VIOLATION, update->config->name);
}

void
vbdev_pac_host_share_info(struct vbdev_pac_update *update)
{
	pthread_mutex_lock(&update->info_lock);
	pac_volume_get_info(update->volume, &update->info);
	pthread_mutex_unlock(&update->info_lock);
}

void
vbdev_pac_update_get_info(struct vbdev_pac_update *update, struct pac_info *info)
{
	pthread_mutex_lock(&update->info_lock);
	*info = update->info;
	pthread_mutex_unlock(&update->info_lock);
}

/* The app thread gets this message before the completion of the request, or of a close. */
static void
host_header_updated(void *ctx)
{
	struct vbdev_pac_update *update = ctx;

	vbdev_pac_host_share_info(update);
	spdk_thread_send_msg(spdk_thread_get_app_thread(), update->ops->header_updated,
			     update->ctx);
}

static void
host_fence_raised(void *ctx)
{
	struct vbdev_pac_update *update = ctx;
	const struct vbdev_pac_fence *fence = &update->fence;

	pac_volume_fence_done(update->volume, fence->fenced,
			      fence->err.code != 0 ? &fence->err : NULL);
	update_kick(update);
}

static void
unanswered_add(struct vbdev_pac_unanswered *sum, const struct vbdev_pac_unanswered *count)
{
	sum->commands += __atomic_load_n(&count->commands, __ATOMIC_RELAXED);
	sum->writes += __atomic_load_n(&count->writes, __ATOMIC_RELAXED);
}

static struct vbdev_pac_unanswered
host_sum_unanswered(struct vbdev_pac_update *update, enum pac_dev dev)
{
	struct vbdev_pac_unanswered sum = {};
	const struct vbdev_pac_port *port;

	unanswered_add(&sum, &update->queue.unanswered[dev]);
	if (dev == PAC_DEV_DATA) {
		pthread_mutex_lock(&update->info_lock);
		LIST_FOREACH(port, &update->open_ports, link) {
			unanswered_add(&sum, &port->unanswered);
		}
		pthread_mutex_unlock(&update->info_lock);
	}
	return sum;
}

static bool
host_is_writing(void *update, enum pac_dev dev)
{
	return host_sum_unanswered(update, dev).writes > 0;
}

static bool
host_is_busy(void *update, enum pac_dev dev)
{
	return host_sum_unanswered(update, dev).commands > 0;
}

static enum vbdev_pac_urgency
host_urgency(void *ctx)
{
	const struct vbdev_pac_update *update = ctx;

	return update->ops->urgency(update->ctx);
}

const struct vbdev_pac_watchdog_ops g_pac_watchdog_ops = {
	.is_busy = host_is_busy,
	.urgency = host_urgency,
};

/* During an open, the update thread is the app thread. */
static void
host_fence(void *ctx, bool required)
{
	struct vbdev_pac_update *update = ctx;
	struct spdk_uuid uuid;
	struct pac_info info;

	assert(spdk_thread_is_app_thread(NULL));
	pac_volume_get_info(update->volume, &info);
	memcpy(&uuid, info.uuid, sizeof(uuid));
	update->fence.required = required;
	update->fence.exclusive_anchor = pac_anchor_is_exclusive(update->anchor);
	update->fence.guard.is_writing = host_is_writing;
	update->fence.guard.ctx = update;
	vbdev_pac_fence_raise(&update->fence, &uuid, host_fence_raised, update);
}

static void
host_base_reset(void *ctx)
{
	const struct vbdev_pac_update *update = ctx;

	pac_volume_base_reset(update->volume);
}

static bool
host_confirm_flush(void *ctx, enum pac_dev dev)
{
	struct vbdev_pac_update *update = ctx;
	struct pac_error err;
	int rc = vbdev_pac_base_review(&update->bases[dev], &err);

	if (rc < 0 && !update->flush_refused[dev]) {
		VBDEV_PAC_ERRLOG("%s: a flush has failed: %s", update->config->name, err.message);
	}
	update->flush_refused[dev] = rc < 0;
	if (rc < 0) {
		return false;
	}
	if (rc > 0) {
		VBDEV_PAC_NOTICELOG(
			"%s: base '%s' has reconnected or changed members, so the writes "
			"since its last flush are checked",
			update->config->name, spdk_bdev_get_name(update->bases[dev].bdev));
		pac_volume_base_reset(update->volume);
		vbdev_pac_fence_refresh(&update->fence);
	}
	return true;
}

const struct vbdev_pac_queue_ops g_pac_queue_ops = {
	.wake = update_wake,
	.reset = host_base_reset,
	.confirm_flush = host_confirm_flush,
	.count_volumes = vbdev_pac_update_count,
};

/* An open runs on the app thread. */
static int
host_accept(void *ctx, const struct pac_info *info, struct pac_error *err)
{
	const struct vbdev_pac_update *update = ctx;

	return update->ops->accept(update->ctx, info, err);
}

const struct pac_host_ops g_pac_host_ops = {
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
	.header_updated = host_header_updated,
	.accept = host_accept,
	.fence = host_fence,
};

int
vbdev_pac_port_open(struct vbdev_pac_port *port, struct vbdev_pac_update *update)
{
	*port = (struct vbdev_pac_port){
		.origin = { .queue = &update->queue, .thread = spdk_get_thread() },
		.base = &update->bases[PAC_DEV_DATA],
		.update = update,
	};
	if (__atomic_fetch_add(&update->ports, 1, __ATOMIC_ACQUIRE) >= VBDEV_PAC_MAX_CHANNELS) {
		VBDEV_PAC_ERRLOG("%s: at most %d threads can use a volume at once",
				 update->config->name, VBDEV_PAC_MAX_CHANNELS);
		goto fail;
	}
	port->base_channel = spdk_bdev_get_io_channel(port->base->desc);
	if (port->base_channel == NULL) {
		goto fail;
	}
	port->engine = pac_channel_open(update->volume, port);
	if (port->engine == NULL) {
		VBDEV_PAC_ERRLOG("%s: there is no memory for another channel",
				 update->config->name);
		spdk_put_io_channel(port->base_channel);
		goto fail;
	}
	pthread_mutex_lock(&update->info_lock);
	LIST_INSERT_HEAD(&update->open_ports, port, link);
	pthread_mutex_unlock(&update->info_lock);
	return 0;
fail:
	__atomic_fetch_sub(&update->ports, 1, __ATOMIC_RELAXED);
	return -ENOMEM;
}

void
vbdev_pac_port_close(struct vbdev_pac_port *port, struct vbdev_pac_update *update)
{
	pthread_mutex_lock(&update->info_lock);
	LIST_REMOVE(port, link);
	pthread_mutex_unlock(&update->info_lock);
	/* With no I/O left, these two messages go at once. */
	pac_channel_close(port->engine);
	port->engine = NULL;
	host_post(port, NULL);
	spdk_put_io_channel(port->base_channel);
}
