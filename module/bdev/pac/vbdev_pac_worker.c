/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_worker.h"

#include "spdk/env.h"

struct job {
	spdk_msg_fn work;
	spdk_msg_fn done;
	void *ctx;
	struct spdk_thread *origin;
	atomic_uint *running;
};

static void
job_run(const struct job *job)
{
	job->work(job->ctx);
	spdk_thread_send_msg(job->origin, job->done, job->ctx);
}

static void *
worker_main(void *ctx)
{
	struct job *job = ctx;

	pthread_setname_np(pthread_self(), "pac_worker");
	job_run(job);
	(*job->running)--;
	free(job);
	return NULL;
}

static void *
worker_start(void *ctx)
{
	struct job *job = ctx;
	pthread_t thread;

	(*job->running)++;
	if (pthread_create(&thread, NULL, worker_main, job) != 0) {
		(*job->running)--;
		return NULL;
	}
	pthread_detach(thread);
	return job;
}

bool
vbdev_pac_try_on_worker(spdk_msg_fn work, spdk_msg_fn done, void *ctx, atomic_uint *running)
{
	struct job *job = malloc(sizeof(*job));

	if (job == NULL) {
		return false;
	}
	*job = (struct job){ work, done, ctx, spdk_get_thread(), running };
	/* The thread must not be tied to this reactor's core. */
	if (spdk_call_unaffinitized(worker_start, job) == NULL) {
		free(job);
		return false;
	}
	return true;
}

void
vbdev_pac_run_on_worker(spdk_msg_fn work, spdk_msg_fn done, void *ctx)
{
	static atomic_uint running;

	if (!vbdev_pac_try_on_worker(work, done, ctx, &running)) {
		job_run(&(struct job){ work, done, ctx, spdk_get_thread() });
	}
}
