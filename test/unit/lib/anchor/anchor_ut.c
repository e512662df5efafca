/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* URIs, and the thread that all kinds of anchor share. */

#include "calls.h"

#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static void
test_schemes_have_no_case(void)
{
	struct pac_anchor *file = anchor_create("FILE:/pac0");
	struct pac_anchor *memory = anchor_create("Memory:");

	CU_ASSERT(pac_anchor_is_persistent(file) && !pac_anchor_is_persistent(memory));
	pac_anchor_release(file);
	pac_anchor_release(memory);
}

static void
test_malformed_uris(void)
{
	static const char *const uris[] = {
		"",
		"/var/lib/pac/pac0",
		"tape:0",
		"file",
		"file:",
		"file:pac0",
		"file:~/pac0",
		"file:/var/lib/pac/",
		"memory",
		"memory:x",
		"memory:?delay=5",
		"memory:?delay_ms=",
		"memory:?delay_ms=-1",
		"memory:?delay_ms=5ms",
		"memory:?delay_ms=600001",
		"memory:?delay_ms=18446744073709551621",
	};
	char long_uri[PATH_MAX + 16];
	struct pac_error err = {};

	for (size_t i = 0; i < PAC_COUNTOF(uris); i++) {
		CU_ASSERT(pac_anchor_create(uris[i], &g_opts, &err) == NULL);
		CU_ASSERT(err.code == PAC_E_INVALID && strstr(err.message, uris[i]) != NULL);
	}
	CU_ASSERT(pac_anchor_create("etcds://user:hunter2@h:1/k", &g_opts, &err) == NULL);
	CU_ASSERT(strstr(err.message, "'etcds'") != NULL && strstr(err.message, "hunter2") == NULL);
	snprintf(long_uri, sizeof(long_uri), "file:/%0*d", PATH_MAX, 0);
	CU_ASSERT(pac_anchor_create(long_uri, &g_opts, &err) == NULL);
	CU_ASSERT(err.code == PAC_E_INVALID && strstr(err.message, "longer") != NULL);
	pac_anchor_release(NULL);
}

static void
test_delay(void)
{
	struct pac_anchor *anchor = anchor_create("memory:?delay_ms=30");
	struct timespec start, end;

	clock_gettime(CLOCK_MONOTONIC, &start);
	CU_ASSERT(anchor_swap(anchor, NONE, 1) == 0);
	clock_gettime(CLOCK_MONOTONIC, &end);
	CU_ASSERT((end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec >=
		  30000000);
	pac_anchor_release(anchor);
}

static sigset_t g_mask;
static atomic_bool g_callback_ended;

static void
slow_callback(void *started, const struct pac_anchor_call *outcome)
{
	pthread_sigmask(SIG_SETMASK, NULL, &g_mask);
	anchor_done(started, outcome);
	usleep(20000);
	g_callback_ended = true;
}

static void
release_during_slow_callback(void)
{
	struct pac_anchor *anchor = anchor_create("memory:");
	struct pac_anchor_call call = swap_call(NONE, 1);
	sem_t started;

	g_callback_ended = false;
	sem_init(&started, 0, 0);
	pac_anchor_submit(anchor, &call, slow_callback, &started);
	sem_wait(&started);
	pac_anchor_release(anchor);
	sem_destroy(&started);
}

static void
test_release_waits_for_a_running_callback(void)
{
	release_during_slow_callback();
	CU_ASSERT(g_callback_ended);
}

static void
test_only_the_anchor_thread_blocks_signals(void)
{
	release_during_slow_callback();
	CU_ASSERT(sigismember(&g_mask, SIGTERM) && sigismember(&g_mask, SIGINT));
	pthread_sigmask(SIG_SETMASK, NULL, &g_mask);
	CU_ASSERT(!sigismember(&g_mask, SIGTERM));
}

UT_SUITE(UT_TEST(test_schemes_have_no_case), UT_TEST(test_malformed_uris), UT_TEST(test_delay),
	 UT_TEST(test_release_waits_for_a_running_callback),
	 UT_TEST(test_only_the_anchor_thread_blocks_signals));
