/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_view.h"
#include "vbdev_pac_host.h"
#include "vbdev_pac_log.h"

#include "spdk/env.h"

#include "util/bitset.h"
#include "util/timeout.h"
#include "util/view_wire.h"

/* Buffers for old blocks, and for the reader's reads. Neither kind waits for the other. */
#define OLD_COPIES  32
#define READ_COPIES 16

#define POLL_US	  50
#define STALL_SEC 3
/* The most requests, and the most forgotten blocks, that one poll deals with. */
#define REQUESTS      256
#define FORGET_BLOCKS (1u << 18)

/* Blocks on their way from a base to the reader. */
struct copy {
	struct vbdev_pac_view *view;
	struct pac_dev_io io;
	struct iovec iov;
	/* DMA memory. The frame ends the first block, so one send takes it and the data. */
	uint8_t *buffer;
	struct pac_view_frame *frame;
	bool reading;
	/* Once it is read: what is left to send. */
	const uint8_t *unsent;
	size_t unsent_size;
	STAILQ_ENTRY(copy) link;
};
STAILQ_HEAD(copy_list, copy);

struct vbdev_pac_view {
	struct vbdev_pac_update *update;
	int fd;
	struct pac_view_hello hello;
	uint64_t data_end;
	spdk_msg_fn started;
	spdk_msg_fn ended;
	void *ctx;

	struct spdk_poller *poller;
	/* The view has ended, and waits only for its reads. */
	bool over;
	uint32_t reads;

	/* The blocks that need no new copy: one was started, or the reader has forgotten them. */
	struct pac_bitset settled[PAC_DEVS];
	/* The held writes leave in order. Those before uncopied have only settled blocks. */
	struct vbdev_pac_io_list held;
	struct pac_dev_io *uncopied;
	/* A write that was the newest when the timeout began, or NULL. It must leave in time. */
	const struct pac_dev_io *timed;
	struct pac_timeout timeout;

	struct copy copies[OLD_COPIES + READ_COPIES];
	struct copy_list for_old;
	struct copy_list for_reads;
	struct copy_list outgoing;

	struct pac_view_frame requests[REQUESTS];
	size_t request_bytes;
};

static bool
copy_is_old(const struct copy *copy)
{
	return copy < copy->view->copies + OLD_COPIES;
}

static void
copy_put(struct copy *copy)
{
	struct copy_list *list = copy_is_old(copy) ? &copy->view->for_old : &copy->view->for_reads;

	STAILQ_INSERT_HEAD(list, copy, link);
}

/* Returns how many bytes the socket took, or -1 if the reader has gone. */
static ssize_t
view_send(const struct vbdev_pac_view *view, const void *bytes, size_t size)
{
	ssize_t sent = send(view->fd, bytes, size, MSG_DONTWAIT | MSG_NOSIGNAL);

	return sent < 0 && errno == EAGAIN ? 0 : sent;
}

/* The socket may be full, and in the middle of a frame, so it is first given more room. */
static void
view_explain(const struct vbdev_pac_view *view, const char *cause)
{
	const struct pac_view_frame frame = { .type = PAC_VIEW_LOST, .count = strlen(cause) };
	const struct copy *first = STAILQ_FIRST(&view->outgoing);
	struct iovec iov[] = { {},
			       { (void *)&frame, sizeof(frame) },
			       { (void *)cause, frame.count } };

	if (first != NULL) {
		iov[0] = (struct iovec){ (void *)first->unsent, first->unsent_size };
	}
	setsockopt(view->fd, SOL_SOCKET, SO_SNDBUF, &(int){ INT_MAX }, sizeof(int));
	sendmsg(view->fd, &(struct msghdr){ .msg_iov = iov, .msg_iovlen = PAC_COUNTOF(iov) },
		MSG_DONTWAIT | MSG_NOSIGNAL);
	shutdown(view->fd, SHUT_RDWR);
}

/* cause is NULL if the reader has closed the socket. */
static void
view_end(struct vbdev_pac_view *view, const char *cause)
{
	struct vbdev_pac_queue *queue = &view->update->queue;
	struct pac_dev_io *io;

	if (view->over) {
		return;
	}
	view->over = true;
	vbdev_pac_queue_guard(queue, NULL, NULL, 0);
	while ((io = vbdev_pac_io_list_take(&view->held)) != NULL) {
		vbdev_pac_queue_release(queue, io);
	}
	view->uncopied = NULL;
	VBDEV_PAC_NOTICELOG("%s: the view has ended: %s", queue->name,
			    cause ?: "its reader has closed it");
	if (cause != NULL) {
		view_explain(view, cause);
	}
}

static void
view_send_copies(struct vbdev_pac_view *view)
{
	struct copy *copy;

	while (!view->over && (copy = STAILQ_FIRST(&view->outgoing)) != NULL) {
		ssize_t sent = view_send(view, copy->unsent, copy->unsent_size);

		if (sent < 0) {
			view_end(view, NULL);
			return;
		}
		copy->unsent += sent;
		copy->unsent_size -= sent;
		if (copy->unsent_size > 0) {
			return;
		}
		STAILQ_REMOVE_HEAD(&view->outgoing, link);
		copy_put(copy);
	}
}

/* The first run of the write's blocks that are not settled. It fits a frame, and may be empty. */
static struct pac_range
view_find_unsettled(const struct vbdev_pac_view *view, const struct pac_dev_io *io)
{
	const struct pac_bitset *settled = &view->settled[io->dev];
	const struct vbdev_pac_origin *origin = io->host_ctx;
	/* A growth puts metadata past data_end, but only the update thread writes metadata. */
	bool data = io->type == PAC_DEV_UNMAP || origin->thread != NULL;
	uint64_t end =
		PAC_MIN(io->block + io->count, data ? view->data_end : view->hello.blocks[io->dev]);
	struct pac_range run = { .block = io->block };

	while (run.block < end && pac_bitset_has(settled, run.block)) {
		run.block++;
	}
	while (run.block + run.count < end && run.count < PAC_VIEW_FRAME_BLOCKS &&
	       !pac_bitset_has(settled, run.block + run.count)) {
		run.count++;
	}
	return run;
}

/* Whether the old contents of any of the write's blocks are being read. */
static bool
view_is_copying(const struct vbdev_pac_view *view, const struct pac_dev_io *io)
{
	for (const struct copy *copy = view->copies; copy < view->copies + OLD_COPIES; copy++) {
		if (copy->reading && copy->io.dev == io->dev &&
		    copy->io.block < io->block + io->count &&
		    io->block < copy->io.block + copy->io.count) {
			return true;
		}
	}
	return false;
}

static bool
view_hold(void *ctx, struct pac_dev_io *io)
{
	struct vbdev_pac_view *view = ctx;

	if (view_find_unsettled(view, io).count == 0 && !view_is_copying(view, io)) {
		return false;
	}
	vbdev_pac_io_list_append(&view->held, io);
	view->uncopied = view->uncopied ?: io;
	return true;
}

static void
view_release_writes(struct vbdev_pac_view *view)
{
	while (view->held.first != view->uncopied && !view_is_copying(view, view->held.first)) {
		struct pac_dev_io *io = vbdev_pac_io_list_take(&view->held);

		if (io == view->timed) {
			view->timed = NULL;
		}
		vbdev_pac_queue_release(&view->update->queue, io);
	}
}

static void
view_settle(struct vbdev_pac_view *view, enum pac_dev dev, uint64_t block, uint64_t count)
{
	struct pac_bitset *settled = &view->settled[dev];

	for (uint64_t end = block + count; block < end; block += count) {
		count = PAC_MIN(end - block, 64 - block % 64);
		pac_bitset_put_word(settled, block / 64,
				    pac_bitset_word(settled, block / 64) |
					    UINT64_MAX >> (64 - count) << block % 64);
	}
}

static void
copy_read_done(struct pac_dev_io *io, int status)
{
	struct copy *copy = SPDK_CONTAINEROF(io, struct copy, io);
	struct vbdev_pac_view *view = copy->view;
	struct pac_error err;

	copy->reading = false;
	view->reads--;
	if (status != 0 && copy_is_old(copy)) {
		pac_error_set(&err, PAC_E_IO,
			      "base '%s' has failed a read at block %" PRIu64 ": check the disk",
			      view->update->config->base_names[io->dev], io->block);
		view_end(view, err.message);
		return;
	}
	if (status != 0) {
		copy->frame->type = PAC_VIEW_READ_FAILED;
	}
	copy->unsent = (const uint8_t *)copy->frame;
	copy->unsent_size = sizeof(*copy->frame) + (status == 0 ? copy->iov.iov_len : 0);
	STAILQ_INSERT_TAIL(&view->outgoing, copy, link);
	view_release_writes(view);
	view_send_copies(view);
}

/* The list is not empty. */
static void
copy_start(struct copy_list *list, const struct pac_view_frame *frame)
{
	struct copy *copy = STAILQ_FIRST(list);

	STAILQ_REMOVE_HEAD(list, link);
	*copy->frame = *frame;
	copy->iov = (struct iovec){ copy->buffer + PAC_BLOCK_SIZE, frame->count * PAC_BLOCK_SIZE };
	copy->io = (struct pac_dev_io){
		.type = PAC_DEV_READ,
		.dev = frame->dev,
		.block = frame->block,
		.count = frame->count,
		.iov = &copy->iov,
		.iovcnt = 1,
		.done = copy_read_done,
	};
	copy->reading = true;
	copy->view->reads++;
	vbdev_pac_queue_submit(&copy->view->update->queue, &copy->io);
}

static void
view_copy_old_blocks(struct vbdev_pac_view *view)
{
	while (view->uncopied != NULL) {
		enum pac_dev dev = view->uncopied->dev;
		struct pac_range run = view_find_unsettled(view, view->uncopied);

		if (run.count == 0) {
			view->uncopied = view->uncopied->host_next;
			continue;
		}
		if (STAILQ_EMPTY(&view->for_old)) {
			break;
		}
		/*
		 * The submission may pass other writes to view_hold(), which then finds the blocks
		 * unsettled, and so holds those writes too.
		 */
		copy_start(&view->for_old,
			   &(struct pac_view_frame){ PAC_VIEW_OLD, dev, run.block, run.count });
		view_settle(view, dev, run.block, run.count);
	}
	view_release_writes(view);
}

static bool
request_is_valid(const struct vbdev_pac_view *view, const struct pac_view_frame *request)
{
	return pac_view_frame_fits(request, &view->hello) &&
	       (request->type == PAC_VIEW_FORGET ||
		(request->type == PAC_VIEW_READ && request->count <= PAC_VIEW_FRAME_BLOCKS));
}

/* Do as much of the request as the budget allows. Returns whether that was all. */
static bool
view_forget(struct vbdev_pac_view *view, struct pac_view_frame *request, uint64_t *budget)
{
	/* The space past data_end may be vast, and is not worth memory for its bits. */
	uint64_t end = PAC_MIN(request->block + request->count,
			       request->dev == PAC_DEV_DATA ? view->data_end : UINT64_MAX);
	uint64_t count = PAC_MIN(end - PAC_MIN(request->block, end), *budget);

	view_settle(view, request->dev, request->block, count);
	*budget -= count;
	request->block += count;
	request->count -= count;
	return request->block >= end;
}

static void
view_serve_requests(struct vbdev_pac_view *view)
{
	struct pac_view_frame *request = view->requests;
	uint64_t budget = FORGET_BLOCKS;

	for (; view->request_bytes >= sizeof(*request); request++) {
		if (!request_is_valid(view, request)) {
			view_end(view, "its reader has sent a request that is not valid");
			return;
		}
		if (request->type == PAC_VIEW_READ && !STAILQ_EMPTY(&view->for_reads)) {
			copy_start(&view->for_reads, request);
		} else if (request->type == PAC_VIEW_READ || !view_forget(view, request, &budget)) {
			break;
		}
		view->request_bytes -= sizeof(*request);
	}
	memmove(view->requests, request, view->request_bytes);
}

static void
view_take_requests(struct vbdev_pac_view *view)
{
	size_t room = sizeof(view->requests) - view->request_bytes;

	if (room > 0) {
		ssize_t got = recv(view->fd, (uint8_t *)view->requests + view->request_bytes, room,
				   MSG_DONTWAIT);

		if (got == 0 || (got < 0 && errno != EAGAIN)) {
			view_end(view, NULL);
			return;
		}
		view->request_bytes += PAC_MAX(got, 0);
	}
	view_serve_requests(view);
}

/* A reader that only trickles is too slow as well: no write waits for twice the timeout. */
static void
view_check_delay(struct vbdev_pac_view *view)
{
	if (view->held.first == NULL) {
		return;
	}
	if (view->timed == NULL) {
		view->timed = view->held.last;
		view->timeout = pac_timeout_begin(pac_clock_ns(), STALL_SEC * SPDK_SEC_TO_NSEC);
	}
	pac_timeout_look(&view->timeout, pac_clock_ns(), 0);
	if (view->timeout.left == 0) {
		view_end(view, STAILQ_EMPTY(&view->outgoing) ?
				       "a base has not answered a read in time: check the disk" :
				       "its reader was stopped or too slow, and held up the "
				       "volume's writes");
	}
}

static int
view_poll(void *ctx)
{
	struct vbdev_pac_view *view = ctx;

	if (__atomic_load_n(&view->update->hurry, __ATOMIC_RELAXED)) {
		view_end(view, "the volume is closing");
	}
	if (!view->over) {
		view_take_requests(view);
		view_send_copies(view);
		view_copy_old_blocks(view);
		view_check_delay(view);
	}
	if (view->reads > 0) {
		return SPDK_POLLER_BUSY;
	}
	if (view->over) {
		spdk_poller_unregister(&view->poller);
		spdk_thread_send_msg(spdk_thread_get_app_thread(), view->ended, view->ctx);
	}
	return SPDK_POLLER_IDLE;
}

static void
view_begin(void *ctx)
{
	struct vbdev_pac_view *view = ctx;
	struct vbdev_pac_queue *queue = &view->update->queue;

	VBDEV_PAC_NOTICELOG("%s: a view has begun", queue->name);
	/* The thaw comes back to this thread, and so follows all that is done here. */
	spdk_thread_send_msg(spdk_thread_get_app_thread(), view->started, view->ctx);
	view->poller = spdk_poller_register_named(view_poll, view, POLL_US, "bdev_pac_view");
	if (view->poller == NULL) {
		spdk_thread_send_msg(spdk_thread_get_app_thread(), view->ended, view->ctx);
		return;
	}
	vbdev_pac_queue_guard(queue, view_hold, view, view->data_end);
	if (view_send(view, &view->hello, sizeof(view->hello)) != sizeof(view->hello)) {
		view_end(view, NULL);
	}
}

void
vbdev_pac_view_start(struct vbdev_pac_view *view, const struct pac_freeze *freeze,
		     spdk_msg_fn started, spdk_msg_fn ended, void *ctx)
{
	static_assert(sizeof(view->hello.record) == sizeof(freeze->store.record), "a whole record");

	memcpy(view->hello.record, freeze->store.record, sizeof(view->hello.record));
	view->data_end = PAC_MIN(freeze->data_end, view->hello.blocks[PAC_DEV_DATA]);
	view->started = started;
	view->ended = ended;
	view->ctx = ctx;
	spdk_thread_send_msg(view->update->thread, view_begin, view);
}

static bool
view_allocate(struct vbdev_pac_view *view)
{
	for (int dev = 0; dev < PAC_DEVS; dev++) {
		view->hello.blocks[dev] = vbdev_pac_base_blocks(&view->update->bases[dev]);
		if (!pac_bitset_init(&view->settled[dev], view->hello.blocks[dev] + 1)) {
			return false;
		}
	}
	for (size_t i = 0; i < PAC_COUNTOF(view->copies); i++) {
		struct copy *copy = &view->copies[i];

		copy->view = view;
		/* Zeroed, since a base could complete a read and leave stale memory to be sent. */
		copy->buffer = spdk_dma_zmalloc((1 + PAC_VIEW_FRAME_BLOCKS) * PAC_BLOCK_SIZE,
						PAC_BLOCK_SIZE, NULL);
		if (copy->buffer == NULL) {
			return false;
		}
		copy->frame = (struct pac_view_frame *)(copy->buffer + PAC_BLOCK_SIZE) - 1;
		copy_put(copy);
	}
	return true;
}

struct vbdev_pac_view *
vbdev_pac_view_create(struct vbdev_pac_update *update, int fd)
{
	struct vbdev_pac_view *view = calloc(1, sizeof(*view));

	if (view == NULL) {
		return NULL;
	}
	view->update = update;
	view->fd = fd;
	memcpy(view->hello.magic, PAC_VIEW_MAGIC, sizeof(view->hello.magic));
	STAILQ_INIT(&view->for_old);
	STAILQ_INIT(&view->for_reads);
	STAILQ_INIT(&view->outgoing);
	if (!view_allocate(view)) {
		vbdev_pac_view_free(view);
		return NULL;
	}
	return view;
}

void
vbdev_pac_view_free(struct vbdev_pac_view *view)
{
	if (view == NULL) {
		return;
	}
	for (int dev = 0; dev < PAC_DEVS; dev++) {
		pac_bitset_fini(&view->settled[dev]);
	}
	for (size_t i = 0; i < PAC_COUNTOF(view->copies); i++) {
		spdk_dma_free(view->copies[i].buffer);
	}
	free(view);
}
