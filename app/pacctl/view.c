/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The caller's thread sends the requests. A second thread, the receiver, takes all that comes. */

#include "view.h"

#include "progress.h"
#include "report.h"
#include "spill.h"
#include "view_socket.h"

#include "util/util.h"
#include "util/view_wire.h"

#include <inttypes.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#define REQUESTS 256

/* A wait looks for a signal this often. It outlasts the target's two resets of a hung base. */
#define TICK_MS	   100
#define PATIENCE_S 120

struct view_base {
	struct ctl_view_link *link;
	enum pac_dev dev;
};

struct ctl_view_link {
	int fd;
	struct pac_view_hello hello;
	struct view_base bases[PAC_DEVS];
	struct pac_view_frame requests[REQUESTS];
	size_t request_count;
	/* The ticks for which the caller has waited since an answer last came. */
	atomic_uint ticks;

	pthread_t receiver;
	bool receiving; /* the receiver has been started, and not yet joined */
	atomic_bool closing;
	/* Posted once when the hello has come, once for each whole read, and at the end. */
	sem_t news;
	/* Why the view was lost. While the receiver runs, it alone sets this, and then ended. */
	struct pac_error loss;
	atomic_bool ended;

	/* The read in progress. The receiver fills buf while blocks are missing. */
	uint8_t *buf;
	uint64_t buf_blocks;
	_Atomic uint64_t missing;
	struct pac_view_frame failed; /* a request that the base failed, or zeroes */

	/* The receiver's own. */
	struct ctl_spill spill;
	uint8_t old[PAC_VIEW_FRAME_BLOCKS * PAC_BLOCK_SIZE];
};

/* A read has failed because the view was lost. The engine's warnings come with no context. */
static bool g_read_lost;

/* The receiver's functions return false once the view has ended. */
static bool
receive(struct ctl_view_link *link, void *buf, size_t size)
{
	for (ssize_t got; size > 0; buf = (uint8_t *)buf + got, size -= got) {
		got = recv(link->fd, buf, size, MSG_WAITALL);
		if (got < 0 && errno == EINTR) {
			got = 0;
		} else if (got <= 0) {
			if (!link->closing) {
				pac_error_set(&link->loss, PAC_E_IO,
					      "the target has dropped the view of the volume: see "
					      "its log, and try again once it runs");
			}
			return false;
		}
	}
	return true;
}

static bool
receive_nonsense(struct ctl_view_link *link)
{
	pac_error_set(&link->loss, PAC_E_UNSUPPORTED,
		      "the target's view is not in this pacctl's protocol: use the pacctl of the "
		      "target's release");
	return false;
}

static bool
receive_hello(struct ctl_view_link *link)
{
	struct pac_view_hello *hello = &link->hello;

	if (!receive(link, hello, sizeof(*hello))) {
		return false;
	}
	if (memcmp(hello->magic, PAC_VIEW_MAGIC, sizeof(hello->magic)) != 0 ||
	    PAC_MAX(hello->blocks[0], hello->blocks[1]) > INT64_MAX / PAC_BLOCK_SIZE) {
		return receive_nonsense(link);
	}
	ctl_spill_set_sizes(&link->spill, hello->blocks);
	sem_post(&link->news);
	return true;
}

static bool
receive_loss(struct ctl_view_link *link, const struct pac_view_frame *frame)
{
	char cause[sizeof(link->loss.message)] = "";

	if (receive(link, cause, PAC_MIN(frame->count, sizeof(cause) - 1))) {
		pac_text_make_printable(cause);
		pac_error_set(&link->loss, PAC_E_IO,
			      "the target has ended the view of the volume, because %s. Try again",
			      cause);
	}
	return false;
}

static bool
receive_answer(struct ctl_view_link *link, const struct pac_view_frame *frame)
{
	if (frame->count > link->missing || frame->tag > link->buf_blocks - frame->count) {
		return receive_nonsense(link);
	}
	if (frame->type == PAC_VIEW_READ_FAILED) {
		link->failed = *frame;
	} else {
		uint8_t *buf = link->buf + frame->tag * PAC_BLOCK_SIZE;

		if (!receive(link, buf, frame->count * PAC_BLOCK_SIZE) ||
		    ctl_spill_restore(&link->spill, frame->dev, frame->block, frame->count, buf,
				      &link->loss) != 0) {
			return false;
		}
	}
	link->ticks = 0;
	if (atomic_fetch_sub(&link->missing, frame->count) == frame->count) {
		sem_post(&link->news);
	}
	return true;
}

static bool
receive_frame(struct ctl_view_link *link)
{
	struct pac_view_frame frame;

	if (!receive(link, &frame, sizeof(frame))) {
		return false;
	}
	if (frame.type == PAC_VIEW_LOST) {
		return receive_loss(link, &frame);
	}
	if (!pac_view_frame_fits(&frame, &link->hello) || frame.count > PAC_VIEW_FRAME_BLOCKS) {
		return receive_nonsense(link);
	}
	switch (frame.type) {
	case PAC_VIEW_READ:
	case PAC_VIEW_READ_FAILED:
		return receive_answer(link, &frame);
	case PAC_VIEW_OLD:
		return receive(link, link->old, frame.count * PAC_BLOCK_SIZE) &&
		       ctl_spill_keep(&link->spill, frame.dev, frame.block, frame.count, link->old,
				      &link->loss) == 0;
	default:
		return receive_nonsense(link);
	}
}

static void *
receiver_main(void *arg)
{
	struct ctl_view_link *link = arg;

	for (bool more = receive_hello(link); more;) {
		more = receive_frame(link);
	}
	/* The volume's writes must not wait for a reader that has given up. */
	shutdown(link->fd, SHUT_RDWR);
	link->ended = true;
	sem_post(&link->news);
	return NULL;
}

/* The receiver takes none of the program's signals. */
static int
receiver_start(struct ctl_view_link *link, struct pac_error *err)
{
	sigset_t all, previous;
	int rc;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &previous);
	rc = pthread_create(&link->receiver, NULL, receiver_main, link);
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	link->receiving = rc == 0;
	return rc == 0 ? 0 :
			 pac_error_set(err, PAC_E_NO_MEMORY, "cannot start a thread: %s",
				       strerror(rc));
}

/* Afterwards nothing writes to the caller's buffer. A cause, if given, is why the view is lost. */
static void
receiver_stop(struct ctl_view_link *link, const struct pac_error *cause)
{
	if (link->receiving) {
		shutdown(link->fd, SHUT_RDWR);
		pthread_join(link->receiver, NULL);
		link->receiving = false;
	}
	if (cause != NULL) {
		link->loss = *cause;
	}
}

/* Call after each tick of a wait. Returns whether to go on waiting. */
static bool
link_is_patient(struct ctl_view_link *link)
{
	struct pac_error cause;

	if (ctl_interrupt_check(&cause) == 0) {
		if (++link->ticks < PATIENCE_S * 1000 / TICK_MS) {
			return true;
		}
		pac_error_set(&cause, PAC_E_IO,
			      "the target has not answered for %d s: see its log, and try again",
			      PATIENCE_S);
	}
	receiver_stop(link, &cause);
	return false;
}

static void
link_await_news(struct ctl_view_link *link)
{
	struct timespec end;

	do {
		clock_gettime(CLOCK_MONOTONIC, &end);
		end.tv_nsec += TICK_MS * PAC_NS_PER_MS;
		end.tv_sec += end.tv_nsec / 1000000000;
		end.tv_nsec %= 1000000000;
	} while (!link->ended && sem_clockwait(&link->news, CLOCK_MONOTONIC, &end) != 0 &&
		 link_is_patient(link));
}

/* If the socket has closed, the receiver finds out why. */
static void
link_send_requests(struct ctl_view_link *link)
{
	const uint8_t *next = (const uint8_t *)link->requests;
	const uint8_t *end = (const uint8_t *)&link->requests[link->request_count];

	link->request_count = 0;
	while (next < end) {
		ssize_t sent = send(link->fd, next, end - next, MSG_NOSIGNAL);

		if (sent >= 0) {
			next += sent;
			link->ticks = 0;
		} else if ((errno != EAGAIN && errno != EINTR) || !link_is_patient(link)) {
			return;
		}
	}
}

static void
link_request(struct ctl_view_link *link, const struct pac_view_frame *request)
{
	link->requests[link->request_count++] = *request;
	if (link->request_count == REQUESTS) {
		link_send_requests(link);
	}
}

/* Read count blocks: those in the list, or with no list those from first on. */
static int
link_read(struct ctl_view_link *link, enum pac_dev dev, const uint64_t *list, uint64_t first,
	  uint64_t count, void *buf, struct pac_error *err)
{
	for (uint64_t i = 0; i < count; i++) {
		if ((list != NULL ? list[i] : first + i) >= link->hello.blocks[dev]) {
			return pac_error_set(err, PAC_E_IO, "a read is past the end of the base");
		}
	}
	if (count == 0) {
		return 0;
	}
	link->buf = buf;
	link->buf_blocks = count;
	link->failed = (struct pac_view_frame){};
	link->missing = count;
	for (uint64_t i = 0, run; i < count; i += run) {
		uint64_t block = list != NULL ? list[i] : first + i;

		for (run = 1; run < PAC_MIN(count - i, PAC_VIEW_FRAME_BLOCKS) &&
			      (list == NULL || list[i + run] == block + run);) {
			run++;
		}
		link_request(link, &(struct pac_view_frame){ PAC_VIEW_READ, dev, block, run, i });
	}
	link_send_requests(link);
	link_await_news(link);
	if (link->missing > 0) {
		g_read_lost = true;
		*err = link->loss;
		return err->code;
	}
	if (link->failed.count > 0) {
		return pac_error_set(err, PAC_E_IO,
				     "the volume's base has failed a read at block %" PRIu64
				     ": check the disk, and scrub the volume",
				     link->failed.block);
	}
	return 0;
}

static int
base_read(void *ctx, void *buf, uint64_t offset, uint64_t length)
{
	const struct view_base *base = ctx;
	struct pac_error ignored;

	assert(offset % PAC_BLOCK_SIZE == 0 && length % PAC_BLOCK_SIZE == 0);
	return link_read(base->link, base->dev, NULL, offset / PAC_BLOCK_SIZE,
			 length / PAC_BLOCK_SIZE, buf, &ignored) == 0 ?
		       0 :
		       -EIO;
}

int
ctl_view_open(struct ctl_view *view, const char *rpc_socket, const char *name,
	      const char *spill_folder, struct pac_error *err)
{
	static const char *const paths[PAC_DEVS] = { "the volume's base",
						     "the volume's metadata base" };
	const struct timeval tick = { .tv_usec = TICK_MS * 1000 };
	struct ctl_view_link *link = ctl_must(calloc(1, sizeof(*link)));
	int rc;

	*view = (struct ctl_view){ .link = link };
	link->fd = -1;
	sem_init(&link->news, 0, 0);
	rc = ctl_spill_open(&link->spill, spill_folder, err);
	rc = rc ?: ctl_view_connect(&link->fd, rpc_socket, name, err);
	rc = rc ?: receiver_start(link, err);
	if (rc != 0) {
		return rc;
	}
	setsockopt(link->fd, SOL_SOCKET, SO_SNDTIMEO, &tick, sizeof(tick));
	link_await_news(link);
	if (link->ended) {
		*err = link->loss;
		return err->code;
	}
	memcpy(view->record, link->hello.record, sizeof(view->record));
	for (int dev = 0; dev < PAC_DEVS && link->hello.blocks[dev] > 0; dev++) {
		link->bases[dev] = (struct view_base){ link, dev };
		view->bases[dev] = (struct pac_posix_device){
			.path = paths[dev],
			.fd = -1,
			.size = link->hello.blocks[dev] * PAC_BLOCK_SIZE,
			.read = base_read,
			.ctx = &link->bases[dev],
		};
	}
	return 0;
}

void
ctl_view_warn(const char *format, ...)
{
	struct pac_error warning;
	va_list args;

	va_start(args, format);
	vsnprintf(warning.message, sizeof(warning.message), format, args);
	va_end(args);
	if (!g_read_lost) {
		ctl_warn("%s", warning.message);
	}
}

int
ctl_view_gather(struct ctl_view *view, enum pac_dev dev, const uint64_t *blocks, size_t count,
		void *buf, struct pac_error *err)
{
	return link_read(view->link, dev, blocks, 0, count, buf, err);
}

void
ctl_view_forget(struct ctl_view *view, enum pac_dev dev, uint64_t block, uint64_t count)
{
	uint64_t blocks = view->link->hello.blocks[dev];

	if (block < blocks && count > 0) {
		link_request(view->link,
			     &(struct pac_view_frame){ PAC_VIEW_FORGET, dev, block,
						       PAC_MIN(count, blocks - block) });
	}
}

int
ctl_view_close(struct ctl_view *view, int rc, struct pac_error *err)
{
	struct ctl_view_link *link = view->link;

	if (link == NULL) {
		return rc;
	}
	/* The target closes its end once the volume can have another view. */
	if (link->receiving) {
		link->closing = true;
		shutdown(link->fd, SHUT_WR);
		while (!link->ended) {
			link_await_news(link);
		}
	}
	receiver_stop(link, NULL);
	if (link->loss.code != 0) {
		*err = link->loss;
		rc = err->code;
	}
	if (link->fd >= 0) {
		close(link->fd);
	}
	ctl_spill_close(&link->spill);
	sem_destroy(&link->news);
	free(link);
	view->link = NULL;
	return rc;
}
