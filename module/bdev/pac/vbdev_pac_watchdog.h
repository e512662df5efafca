/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Recovers commands that a base has lost, by resetting the base when a client resets the volume or
 * a command is overdue. The engine cannot do this, because its own reset waits for its I/O.
 *
 * Aborted commands are sent again. If they are lost again, the next reset fails them, so every
 * command ends. Unless noted otherwise, everything here belongs to the app thread.
 */

#ifndef SPDK_VBDEV_PAC_WATCHDOG_H
#define SPDK_VBDEV_PAC_WATCHDOG_H

#include "vbdev_pac_queue.h"

/* Who is waiting for the bases, which decides the timeout. */
enum vbdev_pac_urgency {
	VBDEV_PAC_URGENCY_NONE, /* clients at most */
	VBDEV_PAC_URGENCY_OPERATOR, /* an open, a close or a shutdown */
	VBDEV_PAC_URGENCY_RESET, /* a client whose own timeout has expired */
};

/* What a watchdog needs from its owner. */
struct vbdev_pac_watchdog_ops {
	/* Whether the base has a command that it has not answered. */
	bool (*is_busy)(void *ctx, enum pac_dev dev);
	enum vbdev_pac_urgency (*urgency)(void *ctx);
};

typedef void (*vbdev_pac_reset_fn)(void *arg, bool success);

/* One base. Times are in ticks. */
struct vbdev_pac_watch {
	/* Atomic. When the oldest slow command since the last poll was sent, or UINT64_MAX. */
	uint64_t reported;
	uint64_t suspect; /* the value of reported at the last poll */
	uint64_t reset_end;
	bool due;
	/* The reset that is due, or else the last one, makes the commands that it aborts fail. */
	bool final;
};

struct vbdev_pac_watchdog {
	/* The caller fills these in, and zeroes the rest. */
	const char *name;
	struct vbdev_pac_queue *queue;
	const struct vbdev_pac_watchdog_ops *ops;
	void *ctx;

	struct vbdev_pac_watch watches[PAC_DEVS];
	struct spdk_poller *poller;

	/* One base is reset at a time. iter, sent and failed travel with it between threads. */
	bool resetting;
	enum pac_dev dev;
	struct spdk_bdev_channel_iter *iter;
	bool sent;
	bool failed;

	vbdev_pac_reset_fn done;
	void *done_arg;
};

/* Returns false without memory. Either way vbdev_pac_watchdog_stop() must follow. */
bool vbdev_pac_watchdog_start(struct vbdev_pac_watchdog *watchdog);

/* Reset each base that has a command outstanding. done may be called before this returns. */
void vbdev_pac_watchdog_reset(struct vbdev_pac_watchdog *watchdog, vbdev_pac_reset_fn done,
			      void *arg);

/*
 * All I/O, and any vbdev_pac_watchdog_reset(), must have ended. done is called, perhaps before this
 * returns, once no reset is running.
 */
void vbdev_pac_watchdog_stop(struct vbdev_pac_watchdog *watchdog, vbdev_pac_reset_fn done,
			     void *arg);

#endif
