/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * What wakes the update thread in interrupt mode: a wakeup that any thread may ring, and an alarm.
 * Without interrupt mode the thread never sleeps, and the wakeup does nothing.
 *
 * The eventfd is readable for as long as the thread is awake, so SPDK keeps calling it, and only
 * the first ring after it fell asleep costs a system call. A producer publishes its work and then
 * looks at asleep; the thread sets asleep and then looks for work. Each has a full fence between
 * the two, so at least one sees the other.
 */

#ifndef SPDK_VBDEV_PAC_WAKEUP_H
#define SPDK_VBDEV_PAC_WAKEUP_H

#include "spdk/stdinc.h"

struct vbdev_pac_wakeup {
	/* Constant. The descriptors are -1 without interrupt mode. */
	int event_fd;
	int timer_fd;

	bool asleep; /* atomic */
	uint64_t deadline; /* the update thread's */
};

/* Returns 0 or a negative errno. Either way the wakeup needs vbdev_pac_wakeup_fini(). */
int vbdev_pac_wakeup_init(struct vbdev_pac_wakeup *wakeup);
void vbdev_pac_wakeup_fini(struct vbdev_pac_wakeup *wakeup);

/* On any thread, SPDK's or not, after the work has been published. */
void vbdev_pac_wakeup_signal(struct vbdev_pac_wakeup *wakeup);

/*
 * Sleep until a ring, or until a time of pac_clock_ns() that may be PAC_NEVER. The caller then
 * looks for work once more, and rings if there is any.
 */
void vbdev_pac_wakeup_sleep(struct vbdev_pac_wakeup *wakeup, uint64_t deadline_ns);

/* The interrupt handler for timer_fd. Its argument is the wakeup. */
int vbdev_pac_wakeup_timer_expired(void *ctx);

#endif
