/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_bell.h"

#include "spdk/likely.h"
#include "spdk/thread.h"
#include "spdk/util.h"

#include "engine/pac.h"

#include <sys/eventfd.h>
#include <sys/timerfd.h>

int
vbdev_pac_bell_init(struct vbdev_pac_bell *bell)
{
	*bell = (struct vbdev_pac_bell){ .event_fd = -1, .timer_fd = -1, .alarm = PAC_NEVER };
	if (!spdk_interrupt_mode_is_enabled()) {
		return 0;
	}
	bell->event_fd = eventfd(1, EFD_NONBLOCK | EFD_CLOEXEC);
	if (bell->event_fd < 0) {
		return -errno;
	}
	bell->timer_fd = timerfd_create(CLOCK_BOOTTIME, TFD_NONBLOCK | TFD_CLOEXEC);
	return bell->timer_fd < 0 ? -errno : 0;
}

void
vbdev_pac_bell_fini(struct vbdev_pac_bell *bell)
{
	if (bell->event_fd >= 0) {
		close(bell->event_fd);
	}
	if (bell->timer_fd >= 0) {
		close(bell->timer_fd);
	}
}

void
vbdev_pac_bell_ring(struct vbdev_pac_bell *bell)
{
	if (spdk_likely(bell->event_fd < 0)) {
		return;
	}
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	if (__atomic_load_n(&bell->asleep, __ATOMIC_RELAXED) &&
	    __atomic_exchange_n(&bell->asleep, false, __ATOMIC_ACQ_REL)) {
		eventfd_write(bell->event_fd, 1);
	}
}

void
vbdev_pac_bell_sleep(struct vbdev_pac_bell *bell, uint64_t deadline_ns)
{
	eventfd_t rings;

	if (deadline_ns != bell->alarm) {
		/* A time of zero disarms the timer. */
		uint64_t when = deadline_ns == PAC_NEVER ? 0 : spdk_max(deadline_ns, 1);
		struct itimerspec timer = {
			.it_value.tv_sec = when / SPDK_SEC_TO_NSEC,
			.it_value.tv_nsec = when % SPDK_SEC_TO_NSEC,
		};

		timerfd_settime(bell->timer_fd, TFD_TIMER_ABSTIME, &timer, NULL);
		bell->alarm = deadline_ns;
	}
	eventfd_read(bell->event_fd, &rings);
	__atomic_store_n(&bell->asleep, true, __ATOMIC_RELEASE);
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
}

int
vbdev_pac_bell_alarm(void *ctx)
{
	struct vbdev_pac_bell *bell = ctx;
	uint64_t expirations;

	if (read(bell->timer_fd, &expirations, sizeof(expirations)) < 0) {
		return SPDK_POLLER_IDLE;
	}
	vbdev_pac_bell_ring(bell);
	return SPDK_POLLER_BUSY;
}
