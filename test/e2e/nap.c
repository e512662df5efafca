/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Preloaded into a target, this makes a reactor that finds no work nap between its polls, so that
 * several tests can share a few CPUs. The target stays in polled mode and runs the same code: to
 * it, a nap is the same as being preempted.
 */

#include "spdk/thread.h"
#include "spdk/util.h"

#include <dlfcn.h>

/* Enough for each of a reactor's threads to have had several turns. */
#define IDLE_POLLS 16
/* A nap is a share of the time spent idle, so it delays an answer by no more than that share. */
#define NAP_SHARE      4
#define LONGEST_NAP_NS 1000000

static __typeof__(spdk_thread_poll) *g_poll;

static __thread uint64_t t_idle_since;
static __thread unsigned int t_idle_polls;

static void __attribute__((constructor)) nap_init(void)
{
	g_poll = dlsym(RTLD_NEXT, "spdk_thread_poll");
}

static void
nap(void)
{
	struct timespec time;
	uint64_t now;

	clock_gettime(CLOCK_MONOTONIC, &time);
	now = time.tv_sec * SPDK_SEC_TO_NSEC + time.tv_nsec;
	if (t_idle_polls == IDLE_POLLS) {
		t_idle_since = now;
	}
	time.tv_sec = 0;
	time.tv_nsec = spdk_min(1 + (now - t_idle_since) / NAP_SHARE, LONGEST_NAP_NS);
	nanosleep(&time, NULL);
}

int
spdk_thread_poll(struct spdk_thread *thread, uint32_t max_msgs, uint64_t now)
{
	int busy = g_poll(thread, max_msgs, now);

	if (busy != 0) {
		t_idle_polls = 0;
	} else if (++t_idle_polls % IDLE_POLLS == 0) {
		nap();
	}
	return busy;
}
