/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Private to the files that implement vbdev_pac_update.h. */

#ifndef SPDK_VBDEV_PAC_HOST_H
#define SPDK_VBDEV_PAC_HOST_H

#include "vbdev_pac_wakeup.h"
#include "vbdev_pac_fence.h"
#include "vbdev_pac_update.h"

/* Each context has a dup() of the fd: both may be on one reactor, which cannot watch it twice. */
struct fd_interrupt {
	struct spdk_interrupt *interrupt;
	int fd;
};

/* What one SPDK thread needs to act as the update thread. Only that thread uses it. */
struct thread_ctx {
	struct vbdev_pac_update *update;
	bool active;
	struct spdk_io_channel *channels[PAC_DEVS];
	struct spdk_poller *poller;
	struct fd_interrupt event;
	struct fd_interrupt timer;
};

enum update_stage {
	UPDATE_SERVING,
	/* Start nothing new, and move to the next thread once no I/O is outstanding. */
	UPDATE_MOVING,
	/* The volume has closed, or failed to open. Report that once no I/O is outstanding. */
	UPDATE_ENDING,
};

struct vbdev_pac_update {
	/* Constant. */
	const struct vbdev_pac_config *config;
	const struct vbdev_pac_base *bases;
	struct spdk_ring *ring;
	const struct vbdev_pac_update_ops *ops;
	void *ctx;

	/* Constant from the start of an open until it fails or a close ends; otherwise NULL. */
	struct pac_volume *volume;
	struct pac_anchor *anchor; /* kept after a close if it is not persistent */
	struct pac_anchor *snapshot_anchor; /* only during the open of a clone or a revert */

	/* Shared. */
	struct vbdev_pac_wakeup wakeup;
	bool hurry; /* atomic */
	bool nudged; /* the engine is due a poll; atomic */
	uint32_t ports; /* how many hold space in the ring; atomic */
	const struct pac_anchor_call *outcome; /* stored with release, taken with acquire */
	pthread_mutex_t info_lock;
	struct pac_info info; /* the update thread's copy for the app thread */
	LIST_HEAD(, vbdev_pac_port) open_ports; /* under info_lock too */

	/* App thread only. */
	struct spdk_thread *thread; /* the current update thread */
	struct spdk_thread *next_thread; /* the destination of a move */
	pac_done_fn done;
	void *done_arg;
	struct thread_ctx app_ctx;
	struct vbdev_pac_fence fence;
	struct vbdev_pac_watchdog watchdog;
	struct pac_handover handover; /* from one open to the next */
	bool flush_refused[PAC_DEVS]; /* already logged, as the engine keeps retrying */

	/* Update thread only. */
	struct thread_ctx next_ctx PAC_OWN_LINE;
	struct vbdev_pac_queue queue;
	enum update_stage stage;
	bool poll_due;
	bool anchor_busy;
	uint64_t deadline;
	struct pac_error err; /* passes to the app thread with the end of an open or close */
};

/* Their ctx is the struct vbdev_pac_update. */
extern const struct pac_host_ops g_pac_host_ops;
extern const struct vbdev_pac_queue_ops g_pac_queue_ops;
extern const struct vbdev_pac_watchdog_ops g_pac_watchdog_ops;

/* On any thread: how many of struct vbdev_pac_update there are. */
uint32_t vbdev_pac_update_count(void);

/* On the update thread: refresh the copy that vbdev_pac_update_get_info() returns. */
void vbdev_pac_host_share_info(struct vbdev_pac_update *update);

/* On the update thread: try a read of each base, and perhaps a flush. */
void vbdev_pac_probe_bases(struct vbdev_pac_update *update, bool flush, pac_done_fn done,
			   void *arg);

/* The engine does not know the bases' names. Add them if the error's code may blame a base. */
void vbdev_pac_name_bases(const struct vbdev_pac_config *config, struct pac_error *err);

static inline void
update_wake(void *ctx)
{
	struct vbdev_pac_update *update = ctx;

	vbdev_pac_wakeup_signal(&update->wakeup);
}

/* On the update thread: make the engine run, after giving it a request. */
static inline void
update_kick(struct vbdev_pac_update *update)
{
	update->poll_due = true;
	update_wake(update);
}

#endif
