/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Preloaded into fio, this makes a job poll the app thread in turn with its own, as a reactor
 * with both threads would. Volumes do their updates on the app thread.
 *
 * Pinning the plugin's pthread to a job's CPU is no substitute: both spin, so the kernel's time
 * slices would be all that was measured.
 */

#include "spdk/stdinc.h"
#include "spdk/thread.h"

#include <dlfcn.h>
#include <stdatomic.h>

/* The plugin's pthread takes the app thread back once no job has polled it for this long. */
#define NAP_US 5000

static int (*g_poll)(struct spdk_thread *thread, uint32_t max_msgs, uint64_t now);
static pthread_mutex_t g_app_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool g_job_polled;
static _Atomic uint64_t g_newest_job;
static __thread bool t_is_plugin;

__attribute__((constructor)) static void
find_poll(void)
{
	g_poll = dlsym(RTLD_NEXT, "spdk_thread_poll");
}

static int
poll_app_thread(void)
{
	int rc;

	pthread_mutex_lock(&g_app_lock);
	rc = g_poll(spdk_thread_get_app_thread(), 0, 0);
	pthread_mutex_unlock(&g_app_lock);
	return rc;
}

__attribute__((visibility("default"))) int
spdk_thread_poll(struct spdk_thread *thread, uint32_t max_msgs, uint64_t now)
{
	uint64_t id = spdk_thread_get_id(thread);

	if (thread == spdk_thread_get_app_thread()) {
		t_is_plugin = true;
		while (atomic_exchange(&g_job_polled, false)) {
			usleep(NAP_US);
		}
		return poll_app_thread();
	}
	/* Of jobs that run at once, only the newest polls it. */
	if (!t_is_plugin && id >= g_newest_job) {
		if (id > g_newest_job) {
			g_newest_job = id;
		}
		atomic_store_explicit(&g_job_polled, true, memory_order_relaxed);
		poll_app_thread();
	}
	return g_poll(thread, max_msgs, now);
}
