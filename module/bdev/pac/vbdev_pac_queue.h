/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The update thread's I/O to the bases.
 *
 * Clients can take every spdk_bdev_io available to their thread, and return none until the volume
 * has done its own I/O, so a reactor that waited for one could deadlock. But SPDK caches some for
 * each thread, and no client runs on the update thread. So a reactor forwards its I/O to this
 * queue if it gets no spdk_bdev_io, or if its base might get none: see vbdev_pac_shortage.h.
 */

#ifndef SPDK_VBDEV_PAC_QUEUE_H
#define SPDK_VBDEV_PAC_QUEUE_H

#include "vbdev_pac_base.h"

#include "util/util.h"

/* An I/O's host_ctx points here, to say where the I/O completes. Constant while in use. */
struct vbdev_pac_origin {
	struct vbdev_pac_queue *queue;
	struct spdk_thread *thread; /* a reactor's, or NULL for the update thread */
};

/* I/Os, oldest first, linked by host_next. */
struct vbdev_pac_io_list {
	struct pac_dev_io *first;
	struct pac_dev_io *last;
};

void vbdev_pac_io_list_append(struct vbdev_pac_io_list *list, struct pac_dev_io *io);

/* Returns NULL if the list is empty. */
struct pac_dev_io *vbdev_pac_io_list_take(struct vbdev_pac_io_list *list);

/* Returns true to keep a write or an unmap until vbdev_pac_queue_release(). Submits nothing. */
typedef bool (*vbdev_pac_hold_fn)(void *ctx, struct pac_dev_io *io);

/* Counts one thread's outstanding commands to a base. Any thread may load the counts. */
struct vbdev_pac_unanswered {
	uint32_t commands; /* of any kind */
	uint32_t writes; /* and unmaps */
};

/* A reset of a base that the watchdog sends, as opposed to the engine. */
enum vbdev_pac_reset_kind {
	VBDEV_PAC_RESET_NONE,
	VBDEV_PAC_RESET_RESEND,
	VBDEV_PAC_RESET_FINAL, /* the aborted I/Os fail */
};

/* What a queue needs from its owner. */
struct vbdev_pac_queue_ops {
	/* On any thread: ask for vbdev_pac_queue_poll(). */
	void (*wake)(void *ctx);
	/* On any thread: an abort shows a reset of a base. Called before the I/O ends. */
	void (*reset)(void *ctx);
	/* On the app thread, after a changeable base has flushed: whether to trust the flush. */
	bool (*confirm_flush)(void *ctx, enum pac_dev dev);
	/* How many volumes the process has, this one included. */
	uint32_t (*count_volumes)(void);
};

/* Belongs to the update thread, except for the last three fields. */
struct vbdev_pac_queue {
	const char *name; /* the volume, for the log */
	const struct vbdev_pac_base *bases;
	const uint64_t *lease_end; /* as in struct pac_host */
	/* A channel for each base. They may be replaced while the queue is idle. */
	struct spdk_io_channel **channels;
	struct vbdev_pac_origin origin;

	const struct vbdev_pac_queue_ops *ops;
	void *ctx;
	/* The update thread, for replies from the app thread. Changes only while idle. */
	struct spdk_thread *thread;

	struct vbdev_pac_io_list waiting;
	struct vbdev_pac_io_list succeeded;
	struct vbdev_pac_io_list failed;
	/* The I/Os that a reset of the base aborted, and how many times in a row. */
	struct vbdev_pac_io_list aborted;
	uint32_t abort_rounds;
	struct spdk_poller *abort_timer;
	uint32_t active;
	struct vbdev_pac_unanswered unanswered[PAC_DEVS];
	uint32_t max_active;
	uint32_t cost; /* of the I/Os that the bases have, in spdk_bdev_ios */
	bool fenced; /* the anchor has another owner, so queued writes fail */
	bool starved; /* io_wait is queued */
	struct spdk_bdev_io_wait_entry io_wait;
	vbdev_pac_hold_fn hold; /* NULL unless the bases are guarded */
	void *hold_ctx;

	/* Newest first. Reactors push with release; the update thread takes all with acquire. */
	struct pac_dev_io *forwarded;
	/* The reset in progress on each base. The app thread stores it. */
	enum vbdev_pac_reset_kind resets[PAC_DEVS];
	/* Reactors forward each write that starts below this block. They load it for every write.
	 */
	uint64_t guarded_end PAC_OWN_LINE;
};

/* On the thread that sends the I/O. */
static inline void
vbdev_pac_count(struct vbdev_pac_unanswered *count, const struct pac_dev_io *io, int change)
{
	__atomic_store_n(&count->commands, count->commands + change, __ATOMIC_RELAXED);
	if (io->type == PAC_DEV_WRITE || io->type == PAC_DEV_UNMAP) {
		__atomic_store_n(&count->writes, count->writes + change, __ATOMIC_RELAXED);
	}
}

void vbdev_pac_queue_init(struct vbdev_pac_queue *queue, const char *name,
			  const struct vbdev_pac_base *bases, const uint64_t *lease_end,
			  const struct vbdev_pac_queue_ops *ops, void *ctx);

/* The I/O completes from vbdev_pac_queue_poll(). */
void vbdev_pac_queue_submit(struct vbdev_pac_queue *queue, struct pac_dev_io *io);

/*
 * Offer each write and unmap to hold before it is sent, except for reactors' writes from data_end
 * on. NULL and 0 end that. Held I/O is not on a base, so neither a reset nor the watchdog sees it.
 *
 * A reactor may still send a write to a block that it has already been given. It learns of any
 * other block from the update thread, and so sees the guard by then.
 */
void vbdev_pac_queue_guard(struct vbdev_pac_queue *queue, vbdev_pac_hold_fn hold, void *ctx,
			   uint64_t data_end);

/* Put held I/O back in the queue, which offers it again, and checks the lease afresh. */
void vbdev_pac_queue_release(struct vbdev_pac_queue *queue, struct pac_dev_io *io);

/* On a reactor: whether the I/O must be forwarded, because it may have to be held. */
static inline bool
vbdev_pac_queue_guards(const struct vbdev_pac_queue *queue, const struct pac_dev_io *io)
{
	return io->block < __atomic_load_n(&queue->guarded_end, __ATOMIC_RELAXED) &&
	       io->type == PAC_DEV_WRITE;
}

/* On a reactor, with host_ctx set to its origin. A message completes the I/O on the reactor. */
void vbdev_pac_queue_forward(struct pac_dev_io *io);

/*
 * Whether a reset aborted the I/O. The reset may come from another user of the disk, and then does
 * not mean that this I/O is bad. So the queue resends the I/O, up to a limit.
 */
bool vbdev_pac_io_was_aborted(const struct spdk_bdev_io *bdev_io);

/* The app thread calls these around its reset of a base. With final, aborted I/Os fail. */
void vbdev_pac_queue_reset_begin(struct vbdev_pac_queue *queue, enum pac_dev dev, bool final);
void vbdev_pac_queue_reset_end(struct vbdev_pac_queue *queue, enum pac_dev dev);

/* On any thread: whether an I/O that was just aborted is sent again. */
bool vbdev_pac_queue_resends(const struct vbdev_pac_queue *queue, const struct pac_dev_io *io);

/* These return whether they found anything to do. */
bool vbdev_pac_queue_poll(struct vbdev_pac_queue *queue);
bool vbdev_pac_queue_take_forwarded(struct vbdev_pac_queue *queue);

bool vbdev_pac_queue_has_forwarded(const struct vbdev_pac_queue *queue);

/* Whether every I/O that was submitted or taken has completed. */
bool vbdev_pac_queue_is_idle(const struct vbdev_pac_queue *queue);

#endif
