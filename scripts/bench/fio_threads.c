/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Two RPCs for the benchmark, to be preloaded into fio.
 *
 * SPDK's fio plugin polls the threads of finished jobs for ever, in turn with the app thread,
 * where volumes do their updates. So each job would make every later one's updates slower.
 */

#include "spdk/env.h"
#include "spdk/rpc.h"
#include "spdk/thread.h"
#include "spdk/util.h"

static __thread bool t_polls_app_thread;

/* A job's own pthread polls its thread until the job ends. */
static void
exit_if_finished(void *ctx)
{
	if (t_polls_app_thread) {
		spdk_thread_exit(spdk_get_thread());
	}
}

/*
 * The first job's thread stays: while there is one, the plugin polls without a pause, as a
 * reactor does.
 */
static void
rpc_bench_end_finished_jobs(struct spdk_jsonrpc_request *request,
			    const struct spdk_json_val *params)
{
	uint32_t found = 0;

	t_polls_app_thread = true;
	/* Only this pthread destroys threads, so every one that is counted will be found. */
	for (uint64_t id = 1; found < spdk_thread_get_count(); id++) {
		struct spdk_thread *thread = spdk_thread_get_by_id(id);

		if (thread != NULL && ++found > 2 && spdk_thread_is_running(thread)) {
			spdk_thread_send_msg(thread, exit_if_finished, NULL);
		}
	}
	spdk_jsonrpc_send_bool_response(request, true);
}
SPDK_RPC_REGISTER("bench_end_finished_jobs", rpc_bench_end_finished_jobs, SPDK_RPC_RUNTIME)

static uint64_t
clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * SPDK_SEC_TO_NSEC + now.tv_nsec;
}

/* Unlike thread_get_stats, this needs no answer from a job that is being held. */
static void
rpc_bench_get_app_thread(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct spdk_json_write_ctx *w = spdk_jsonrpc_begin_result(request);
	struct spdk_thread_stats stats = {};

	spdk_thread_get_stats(&stats);
	spdk_json_write_object_begin(w);
	spdk_json_write_named_int32(w, "tid", gettid());
	spdk_json_write_named_uint64(w, "cpu_ns", clock_ns(CLOCK_THREAD_CPUTIME_ID));
	spdk_json_write_named_uint64(w, "process_cpu_ns", clock_ns(CLOCK_PROCESS_CPUTIME_ID));
	spdk_json_write_named_uint64(w, "busy_ticks", stats.busy_tsc);
	spdk_json_write_named_uint64(w, "tick_rate", spdk_get_ticks_hz());
	spdk_json_write_named_uint32(w, "spdk_threads", spdk_thread_get_count());
	spdk_json_write_object_end(w);
	spdk_jsonrpc_end_result(request, w);
}
SPDK_RPC_REGISTER("bench_get_app_thread", rpc_bench_get_app_thread, SPDK_RPC_RUNTIME)
