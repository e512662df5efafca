/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_thread.h"

#include "spdk/env.h"
#include "spdk/queue.h"

/* Belongs to the app thread. */
struct shared_thread {
	struct spdk_thread *thread;
	struct spdk_cpuset cpumask;
	uint32_t volumes;
	TAILQ_ENTRY(shared_thread) link;
};

static TAILQ_HEAD(shared_threads, shared_thread) g_threads = TAILQ_HEAD_INITIALIZER(g_threads);

static uint32_t
core_count_volumes(uint32_t core)
{
	const struct shared_thread *shared;
	uint32_t count = 0;

	TAILQ_FOREACH(shared, &g_threads, link) {
		if (spdk_cpuset_get_cpu(&shared->cpumask, core)) {
			count += shared->volumes;
		}
	}
	return count;
}

/* On a tie choose the last core, because applications assign their own work from the first. */
static uint32_t
core_choose(void)
{
	uint32_t best = spdk_env_get_main_core(), fewest = UINT32_MAX;

	for (uint32_t core = spdk_env_get_first_core(); core != UINT32_MAX;
	     core = spdk_env_get_next_core(core)) {
		if (core != spdk_env_get_main_core() && core_count_volumes(core) <= fewest) {
			fewest = core_count_volumes(core);
			best = core;
		}
	}
	return best;
}

static struct spdk_thread *
thread_create(const struct spdk_cpuset *cpumask)
{
	struct shared_thread *shared = calloc(1, sizeof(*shared));
	char name[64];

	if (shared == NULL) {
		return NULL;
	}
	spdk_cpuset_copy(&shared->cpumask, cpumask);
	snprintf(name, sizeof(name), "pac_update_0x%s", spdk_cpuset_fmt(&shared->cpumask));
	shared->thread = spdk_thread_create(name, cpumask);
	if (shared->thread == NULL) {
		free(shared);
		return NULL;
	}
	shared->volumes = 1;
	TAILQ_INSERT_TAIL(&g_threads, shared, link);
	return shared->thread;
}

struct spdk_thread *
vbdev_pac_thread_get(const struct spdk_cpuset *cpumask)
{
	struct spdk_cpuset chosen = {};
	struct shared_thread *shared;

	if (cpumask == NULL) {
		spdk_cpuset_set_cpu(&chosen, core_choose(), true);
		cpumask = &chosen;
	}
	TAILQ_FOREACH(shared, &g_threads, link) {
		if (spdk_cpuset_equal(&shared->cpumask, cpumask)) {
			shared->volumes++;
			return shared->thread;
		}
	}
	return thread_create(cpumask);
}

static void
thread_exit(void *ctx)
{
	spdk_thread_exit(spdk_get_thread());
}

void
vbdev_pac_thread_put(struct spdk_thread *thread)
{
	struct shared_thread *shared;

	TAILQ_FOREACH(shared, &g_threads, link) {
		if (shared->thread == thread && --shared->volumes == 0) {
			spdk_thread_send_msg(thread, thread_exit, NULL);
			TAILQ_REMOVE(&g_threads, shared, link);
			free(shared);
			return;
		}
	}
}
