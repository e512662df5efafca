/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Wakes the update thread in interrupt mode, on a signal from any thread or at a deadline. Without
 * interrupt mode the thread never sleeps, and a signal does nothing.
 *
 * The eventfd stays readable while the thread is awake, so SPDK keeps calling the thread, and only
 * the first signal after it fell asleep costs a system call. A producer publishes its work and then
 * reads asleep; the thread sets asleep and then checks for work. Each side has a full memory
 * barrier between its two steps, so at least one sees the other's store.
 */

#ifndef SPDK_VBDEV_PAC_WAKEUP_H
#define SPDK_VBDEV_PAC_WAKEUP_H

#include "spdk/stdinc.h"

struct vbdev_pac_wakeup {
	/* Constant. The descriptors are -1 without interrupt mode. */
	int event_fd;
	int timer_fd;

	bool asleep; /* atomic */
	uint64_t deadline; /* the timer's setting; update thread only */
};

/* Returns 0 or a negative errno. Call vbdev_pac_wakeup_fini() even after a failure. */
int vbdev_pac_wakeup_init(struct vbdev_pac_wakeup *wakeup);
void vbdev_pac_wakeup_fini(struct vbdev_pac_wakeup *wakeup);

/* On any thread, SPDK's or not, after the work has been published. */
void vbdev_pac_wakeup_signal(struct vbdev_pac_wakeup *wakeup);

/*
 * Sleep until a signal, or until a deadline in pac_clock_ns() time, which may be PAC_NEVER. The
 * caller must then check for work once more, and signal if there is any.
 */
void vbdev_pac_wakeup_sleep(struct vbdev_pac_wakeup *wakeup, uint64_t deadline_ns);

/* The interrupt handler for timer_fd. Its argument is the wakeup. */
int vbdev_pac_wakeup_timer_expired(void *ctx);

#endif
