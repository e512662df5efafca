/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_wakeup.h"

#include "spdk/likely.h"
#include "spdk/thread.h"
#include "spdk/util.h"

#include "engine/pac.h"

#include <sys/eventfd.h>
#include <sys/timerfd.h>

int
vbdev_pac_wakeup_init(struct vbdev_pac_wakeup *wakeup)
{
	*wakeup =
		(struct vbdev_pac_wakeup){ .event_fd = -1, .timer_fd = -1, .deadline = PAC_NEVER };
	if (!spdk_interrupt_mode_is_enabled()) {
		return 0;
	}
	wakeup->event_fd = eventfd(1, EFD_NONBLOCK | EFD_CLOEXEC);
	if (wakeup->event_fd < 0) {
		return -errno;
	}
	wakeup->timer_fd = timerfd_create(CLOCK_BOOTTIME, TFD_NONBLOCK | TFD_CLOEXEC);
	return wakeup->timer_fd < 0 ? -errno : 0;
}

void
vbdev_pac_wakeup_fini(struct vbdev_pac_wakeup *wakeup)
{
	if (wakeup->event_fd >= 0) {
		close(wakeup->event_fd);
	}
	if (wakeup->timer_fd >= 0) {
		close(wakeup->timer_fd);
	}
}

void
vbdev_pac_wakeup_signal(struct vbdev_pac_wakeup *wakeup)
{
	if (spdk_likely(wakeup->event_fd < 0)) {
		return;
	}
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	if (__atomic_load_n(&wakeup->asleep, __ATOMIC_RELAXED) &&
	    __atomic_exchange_n(&wakeup->asleep, false, __ATOMIC_ACQ_REL)) {
		eventfd_write(wakeup->event_fd, 1);
	}
}

void
vbdev_pac_wakeup_sleep(struct vbdev_pac_wakeup *wakeup, uint64_t deadline_ns)
{
	eventfd_t signals;

	if (deadline_ns != wakeup->deadline) {
		/* A time of zero disarms the timer. */
		uint64_t when = deadline_ns == PAC_NEVER ? 0 : spdk_max(deadline_ns, 1);
		struct itimerspec timer = {
			.it_value.tv_sec = when / SPDK_SEC_TO_NSEC,
			.it_value.tv_nsec = when % SPDK_SEC_TO_NSEC,
		};

		timerfd_settime(wakeup->timer_fd, TFD_TIMER_ABSTIME, &timer, NULL);
		wakeup->deadline = deadline_ns;
	}
	eventfd_read(wakeup->event_fd, &signals);
	__atomic_store_n(&wakeup->asleep, true, __ATOMIC_RELEASE);
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
}

int
vbdev_pac_wakeup_timer_expired(void *ctx)
{
	struct vbdev_pac_wakeup *wakeup = ctx;
	uint64_t expirations;

	if (read(wakeup->timer_fd, &expirations, sizeof(expirations)) < 0) {
		return SPDK_POLLER_IDLE;
	}
	vbdev_pac_wakeup_signal(wakeup);
	return SPDK_POLLER_BUSY;
}
