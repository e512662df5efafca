/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A small SPDK target that serves one volume to its own machine, as a block device. It sleeps when
 * it has no work. "pacctl open" starts it, as a service.
 */

#include "spdk/stdinc.h"

#include "spdk/accel.h"
#include "spdk/bdev.h"
#include "spdk/event.h"
#include "spdk/log.h"
#include "spdk/thread.h"

#include "rpc_server.h"
#include "serve.h"

#include "../common/client.h"
#include "../common/process.h"

#include <sys/prctl.h>

/* SPDK's memory, and its pools. They are for two threads, and for the kernel's queue depth. */
#define MEMORY_MIB    64
#define MESSAGES      8191
#define BDEV_IOS      2047
#define ACCEL_TASKS   128
#define SMALL_BUFFERS 64
#define LARGE_BUFFERS 8

static struct disk_state g_state;
static struct disk_report *g_report;
static struct spdk_app_opts g_opts;
static cpu_set_t g_cpus;

static void
disk_stop(void *ctx)
{
	disk_rpc_server_stop();
	spdk_app_stop(0);
}

static void *
disk_control(void *arg)
{
	/* After a failure the export may hold the volume. Leave it, as a kill would. */
	if (disk_serve(&g_state, g_report, &g_report->outcome) != 0) {
		tgt_process_exit(EXIT_FAILURE);
	}
	g_report->outcome.code = 0;
	spdk_thread_send_msg(spdk_thread_get_app_thread(), disk_stop, NULL);
	return NULL;
}

static void
disk_started(void *ctx)
{
	/* SPDK has renamed this thread, and tied it to one CPU, which other programs may need. */
	pthread_setname_np(pthread_self(), "pac_disk_worker");
	sched_setaffinity(0, sizeof(g_cpus), &g_cpus);
	if (tgt_thread_start("pac_control", disk_control, NULL) != 0) {
		spdk_app_stop(EXIT_FAILURE);
	}
}

static void
disk_shrink_pools(void)
{
	struct spdk_iobuf_opts iobuf;
	struct spdk_accel_opts accel;
	struct spdk_bdev_opts bdev;

	spdk_iobuf_get_opts(&iobuf, sizeof(iobuf));
	iobuf.small_pool_count = SMALL_BUFFERS;
	iobuf.large_pool_count = LARGE_BUFFERS;
	spdk_iobuf_set_opts(&iobuf);

	spdk_accel_get_opts(&accel, sizeof(accel));
	accel.small_cache_size = accel.large_cache_size = 0;
	accel.task_count = accel.sequence_count = accel.buf_count = ACCEL_TASKS;
	spdk_accel_set_opts(&accel);

	spdk_bdev_get_opts(&bdev, sizeof(bdev));
	bdev.bdev_io_pool_size = BDEV_IOS;
	bdev.iobuf_small_cache_size = bdev.iobuf_large_cache_size = 0;
	bdev.bdev_auto_examine = false;
	spdk_bdev_set_opts(&bdev);
}

static void
disk_work(const struct disk_state *state, struct disk_report *report)
{
	char cores[32];

	g_report = report;
	sched_getaffinity(0, sizeof(g_cpus), &g_cpus);
	snprintf(cores, sizeof(cores), "0@%d", sched_getcpu());
	g_opts.name = "pac_disk";
	g_opts.lcore_map = cores;
	g_opts.disable_cpumask_locks = true;
	g_opts.disable_signal_handlers = true;
	g_opts.interrupt_mode = true;
	g_opts.no_huge = true;
	g_opts.no_pci = true;
	g_opts.mem_size = MEMORY_MIB;
	g_opts.msg_mempool_size = MESSAGES;
	g_opts.num_entries = 0;
	g_opts.rpc_addr = NULL;
	disk_shrink_pools();
	tgt_process_exit(spdk_app_start(&g_opts, disk_started, NULL) != 0);
}

/*
 * The kernel frees memory by writing to the worker, so that must never wait for memory to be freed.
 * The module locks the worker's memory, when it first reads a key.
 */
static int
disk_avoid_deadlock(struct pac_error *err)
{
	/* The journal may be waiting for this very volume. A full socket then loses a line. */
	fcntl(STDERR_FILENO, F_SETFL, fcntl(STDERR_FILENO, F_GETFL) | O_NONBLOCK);
	/* Children and threads inherit this: they start no I/O to get memory, and are not
	 * throttled. */
	if (prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0) != 0) {
		return pac_error_set(
			err, PAC_E_UNSUPPORTED,
			"the kernel does not let this process serve writeback (%s): it "
			"needs CAP_SYS_RESOURCE",
			strerror(errno));
	}
	return 0;
}

int
main(int argc, char **argv)
{
	struct pac_error err;

	if (argc == 2 && strcmp(argv[1], "--version") == 0) {
		puts("pac_disk " PAC_VERSION);
		return EXIT_SUCCESS;
	}
	if (argc != 2 || disk_state_init(&g_state, argv[1], &err) != 0 ||
	    getenv("NOTIFY_SOCKET") == NULL) {
		fputs("Usage: pac_disk NAME\nIt is 'pacctl open' that starts this program.\n",
		      stderr);
		return DISK_EXIT_FINAL;
	}
	spdk_app_opts_init(&g_opts, sizeof(g_opts));
	tgt_process_prepare(&g_opts);
	if (disk_avoid_deadlock(&err) != 0) {
		disk_state_set_outcome(&g_state, &err);
		return DISK_EXIT_FINAL;
	}
	tgt_process_exit(disk_supervise(&g_state, disk_work));
}
