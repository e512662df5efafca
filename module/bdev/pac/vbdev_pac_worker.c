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
};

static void
job_run(const struct job *job)
{
	job->work(job->ctx);
	spdk_thread_send_msg(job->origin, job->done, job->ctx);
}

static void *
worker_main(void *job)
{
	pthread_setname_np(pthread_self(), "pac_worker");
	job_run(job);
	free(job);
	return NULL;
}

static void *
worker_start(void *job)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, worker_main, job) != 0) {
		return NULL;
	}
	pthread_detach(thread);
	return job;
}

void
vbdev_pac_run_on_worker(spdk_msg_fn work, spdk_msg_fn done, void *ctx)
{
	const struct job job = { work, done, ctx, spdk_get_thread() };
	struct job *copy = malloc(sizeof(*copy));

	if (copy != NULL) {
		*copy = job;
		/* The thread must not be tied to this reactor's core. */
		if (spdk_call_unaffinitized(worker_start, copy) != NULL) {
			return;
		}
		free(copy);
	}
	job_run(&job);
}
