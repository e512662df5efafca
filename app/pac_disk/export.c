/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "export.h"

#include "spdk/stdinc.h"

#include "spdk/bdev.h"
#include "spdk/endian.h"
#include "spdk/string.h"
#include "spdk/thread.h"
#include "spdk/util.h"

#include "../../module/bdev/pac/vbdev_pac_log.h"

#include <linux/nbd.h>

/* Linux 6.11 has it. */
#define CMD_WRITE_ZEROES 6
#define CMD_MASK	 0xffff

/* The kernel's queue depth, and the size of its requests unless the operator raises that. */
#define REQUESTS    128
#define BUFFER_SIZE (128 * 1024)

/* So many requests are taken in before the thread's other work has a turn. */
#define RECEIVE_BATCH 32

struct request {
	struct nbd_request header;
	struct nbd_reply reply;
	uint32_t command;
	uint64_t offset;
	uint32_t length;
	bool fua;
	/* It is own, or else has been allocated for a large request. */
	uint8_t *data;
	uint8_t *own;
	struct spdk_bdev_io_wait_entry wait;
	SLIST_ENTRY(request) link;
};

static struct {
	int socket;
	disk_export_event_fn on_event;
	struct spdk_bdev_desc *desc;
	struct spdk_io_channel *channel;
	struct spdk_interrupt *interrupt;
	struct disk_shape shape;
	/* Why it is ending, or 0. */
	enum disk_export_event end;

	/* A stack, so that a light load touches little memory. */
	SLIST_HEAD(, request) idle;
	uint32_t at_bdev;
	/* The request that is arriving, and how many of its bytes have. */
	struct request *arriving;
	size_t arrived;
	/* Those that wait to be answered together. */
	struct request *done[REQUESTS];
	uint32_t done_count;
} g_export;

static struct request g_requests[REQUESTS];
/* A volume never gives a client's buffer to a device, so this need not be DMA memory. */
static uint8_t g_buffers[REQUESTS][BUFFER_SIZE] __attribute__((aligned(4096)));

static void
request_free(struct request *request)
{
	if (request->data != request->own) {
		free(request->data);
		request->data = request->own;
	}
	SLIST_INSERT_HEAD(&g_export.idle, request, link);
}

static void
export_finish(void *ctx)
{
	if (g_export.arriving != NULL) {
		request_free(g_export.arriving);
	}
	spdk_put_io_channel(g_export.channel);
	spdk_bdev_close(g_export.desc);
	close(g_export.socket);
	g_export.on_event(g_export.end);
}

/* Whatever has no reply yet gets none. The kernel sends it again, over the next socket. */
static void
export_end(enum disk_export_event why)
{
	if (g_export.end != 0) {
		return;
	}
	g_export.end = why;
	spdk_interrupt_unregister(&g_export.interrupt);
	if (g_export.at_bdev == 0) {
		spdk_thread_send_msg(spdk_get_thread(), export_finish, NULL);
	}
}

/* It may block: the kernel has a thread that only takes replies, into memory that it has. */
static bool
replies_send(void)
{
	struct iovec iovs[2 * REQUESTS];
	struct msghdr message = { .msg_iov = iovs };

	for (uint32_t i = 0; i < g_export.done_count; i++) {
		struct request *request = g_export.done[i];

		iovs[message.msg_iovlen++] =
			(struct iovec){ &request->reply, sizeof(request->reply) };
		if (request->command == NBD_CMD_READ && request->reply.error == 0) {
			iovs[message.msg_iovlen++] =
				(struct iovec){ request->data, request->length };
		}
	}
	while (message.msg_iovlen > 0) {
		ssize_t sent = sendmsg(g_export.socket, &message, MSG_NOSIGNAL);

		if (sent < 0 && errno != EINTR) {
			return false;
		}
		for (; message.msg_iovlen > 0 && sent >= (ssize_t)message.msg_iov->iov_len;
		     message.msg_iov++, message.msg_iovlen--) {
			sent -= message.msg_iov->iov_len;
		}
		if (sent > 0) {
			message.msg_iov->iov_base = (uint8_t *)message.msg_iov->iov_base + sent;
			message.msg_iov->iov_len -= sent;
		}
	}
	return true;
}

static void
export_answer(void *ctx)
{
	if (g_export.end == 0 && !replies_send()) {
		export_end(DISK_EXPORT_BROKEN);
	}
	g_export.at_bdev -= g_export.done_count;
	while (g_export.done_count > 0) {
		request_free(g_export.done[--g_export.done_count]);
	}
	if (g_export.end != 0 && g_export.at_bdev == 0) {
		export_finish(NULL);
	}
}

static void
request_complete(struct request *request, bool success)
{
	to_be32(&request->reply.magic, NBD_REPLY_MAGIC);
	to_be32(&request->reply.error, success ? 0 : EIO);
	memcpy(request->reply.handle, request->header.handle, sizeof(request->reply.handle));
	g_export.done[g_export.done_count++] = request;
	if (g_export.done_count == 1) {
		spdk_thread_send_msg(spdk_get_thread(), export_answer, NULL);
	}
}

static void request_submit(void *ctx);

static void
request_io_done(struct spdk_bdev_io *bdev_io, bool success, void *ctx)
{
	struct request *request = ctx;

	spdk_bdev_free_io(bdev_io);
	/* To a volume, FUA is a flush after the change. This way it holds for each kind of change.
	 */
	if (success && request->fua) {
		request->fua = false;
		request->command = NBD_CMD_FLUSH;
		request_submit(request);
	} else {
		request_complete(request, success);
	}
}

static int
request_issue(struct request *request)
{
	struct spdk_bdev_desc *desc = g_export.desc;
	struct spdk_io_channel *channel = g_export.channel;

	switch (request->command) {
	case NBD_CMD_READ:
		return spdk_bdev_read(desc, channel, request->data, request->offset,
				      request->length, request_io_done, request);
	case NBD_CMD_WRITE:
		return spdk_bdev_write(desc, channel, request->data, request->offset,
				       request->length, request_io_done, request);
	case NBD_CMD_FLUSH:
		return spdk_bdev_flush(desc, channel, 0, g_export.shape.bytes, request_io_done,
				       request);
	case NBD_CMD_TRIM:
		return spdk_bdev_unmap(desc, channel, request->offset, request->length,
				       request_io_done, request);
	case CMD_WRITE_ZEROES:
		return spdk_bdev_write_zeroes(desc, channel, request->offset, request->length,
					      request_io_done, request);
	default:
		return -ENOTSUP;
	}
}

static void
request_submit(void *ctx)
{
	struct request *request = ctx;
	int rc = request_issue(request);

	if (rc == -ENOMEM) {
		request->wait = (struct spdk_bdev_io_wait_entry){
			.bdev = spdk_bdev_desc_get_bdev(g_export.desc),
			.cb_fn = request_submit,
			.cb_arg = request,
		};
		rc = spdk_bdev_queue_io_wait(request->wait.bdev, g_export.channel, &request->wait);
	}
	if (rc != 0) {
		request_complete(request, false);
	}
}

/* Returns how the header ends the export, or 0. */
static enum disk_export_event
request_parse(struct request *request)
{
	uint32_t type = from_be32(&request->header.type);

	request->command = type & CMD_MASK;
	request->fua = (type & NBD_CMD_FLAG_FUA) && request->command != NBD_CMD_READ;
	request->offset = from_be64(&request->header.from);
	request->length = from_be32(&request->header.len);
	if (from_be32(&request->header.magic) != NBD_REQUEST_MAGIC) {
		VBDEV_PAC_ERRLOG("the kernel has sent something that is no request");
		return DISK_EXPORT_BROKEN;
	}
	if ((request->command == NBD_CMD_READ || request->command == NBD_CMD_WRITE) &&
	    request->length > BUFFER_SIZE && (request->data = malloc(request->length)) == NULL) {
		return DISK_EXPORT_BROKEN;
	}
	return request->command == NBD_CMD_DISC ? DISK_EXPORT_DISCONNECTED : 0;
}

/* Take what has come of the next part of the request. Returns whether that part is now whole. */
static bool
part_receive(void *part, size_t start, size_t length)
{
	size_t have = g_export.arrived - start;
	ssize_t got = recv(g_export.socket, (uint8_t *)part + have, length - have, MSG_DONTWAIT);

	if (got > 0) {
		g_export.arrived += got;
	} else if (got == 0 || (errno != EAGAIN && errno != EINTR)) {
		export_end(DISK_EXPORT_BROKEN);
	}
	return g_export.arrived == start + length;
}

/* Returns whether it has all arrived. */
static bool
request_receive(struct request *request)
{
	enum disk_export_event end;

	if (g_export.arrived < sizeof(request->header)) {
		if (!part_receive(&request->header, 0, sizeof(request->header))) {
			return false;
		}
		end = request_parse(request);
		if (end != 0) {
			export_end(end);
			return false;
		}
	}
	return request->command != NBD_CMD_WRITE || request->length == 0 ||
	       part_receive(request->data, sizeof(request->header), request->length);
}

static int
export_receive(void *ctx)
{
	for (int i = 0; i < RECEIVE_BATCH && g_export.end == 0; i++) {
		struct request *request = g_export.arriving ?: SLIST_FIRST(&g_export.idle);

		/* The kernel's queue is full too, so only the socket's end can be waiting. */
		if (request == NULL) {
			break;
		}
		if (g_export.arriving == NULL) {
			SLIST_REMOVE_HEAD(&g_export.idle, link);
			g_export.arriving = request;
			g_export.arrived = 0;
		}
		if (!request_receive(request)) {
			break;
		}
		g_export.arriving = NULL;
		g_export.at_bdev++;
		request_submit(request);
	}
	return SPDK_POLLER_BUSY;
}

static void
shape_update(struct spdk_bdev *bdev)
{
	g_export.shape.block_size = spdk_bdev_get_block_size(bdev);
	g_export.shape.bytes = spdk_bdev_get_num_blocks(bdev) * g_export.shape.block_size;
	g_export.shape.read_only = !spdk_bdev_io_type_supported(bdev, SPDK_BDEV_IO_TYPE_WRITE);
}

static void
export_bdev_event(enum spdk_bdev_event_type type, struct spdk_bdev *bdev, void *ctx)
{
	if (type == SPDK_BDEV_EVENT_REMOVE) {
		export_end(DISK_EXPORT_BDEV_GONE);
	} else if (type == SPDK_BDEV_EVENT_RESIZE) {
		shape_update(bdev);
		g_export.on_event(DISK_EXPORT_RESIZED);
	}
}

int
disk_export_start(const char *bdev_name, int socket, disk_export_event_fn on_event,
		  struct pac_error *err)
{
	int rc;

	memset(&g_export, 0, sizeof(g_export));
	g_export.socket = socket;
	g_export.on_event = on_event;
	for (int i = 0; i < REQUESTS; i++) {
		g_requests[i].data = g_requests[i].own = g_buffers[i];
		request_free(&g_requests[i]);
	}
	rc = spdk_bdev_open_ext(bdev_name, true, export_bdev_event, NULL, &g_export.desc);
	if (rc != 0) {
		close(socket);
		return pac_error_set(err, PAC_E_NO_DEVICE, "the volume cannot be served: %s",
				     spdk_strerror(-rc));
	}
	shape_update(spdk_bdev_desc_get_bdev(g_export.desc));
	g_export.channel = spdk_bdev_get_io_channel(g_export.desc);
	if (g_export.channel != NULL) {
		g_export.interrupt = SPDK_INTERRUPT_REGISTER(socket, export_receive, NULL);
		if (g_export.interrupt != NULL) {
			return 0;
		}
		spdk_put_io_channel(g_export.channel);
	}
	spdk_bdev_close(g_export.desc);
	close(socket);
	return pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory to serve the volume");
}

void
disk_export_get_shape(struct disk_shape *shape)
{
	*shape = g_export.shape;
}
