/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Traces and failures. */

#include "scheduler.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

struct sim g_sim;
struct sim_counts g_count;

void
sim_print(const char *format, ...)
{
	va_list args;

	printf("%12.3f us %-8s ", scheduler_now() / 1e3, scheduler_thread_name());
	va_start(args, format);
	vprintf(format, args);
	va_end(args);
	putchar('\n');
}

void
sim_fail(const char *check, const char *format, ...)
{
	va_list args;

	printf("FAILED [%s] ", check);
	va_start(args, format);
	vprintf(format, args);
	va_end(args);
	printf("\nreplay: %s --seed %" PRIu64 " --trace\n", g_sim.program, g_sim.seed);
	fflush(stdout);
	_exit(1);
}

/* Not safe in a handler, but the process is ending and the seed is worth the risk. */
static void
report_signal(int number)
{
	switch (number) {
	case SIGABRT:
		sim_fail("assert", "the engine aborted");
	case SIGALRM:
		sim_fail("endless-loop", "a seed did not end");
	default:
		sim_fail("fault", "%s", strsignal(number));
	}
}

void
sim_catch_signals(void)
{
	signal(SIGABRT, report_signal);
	signal(SIGALRM, report_signal);
#ifndef __SANITIZE_ADDRESS__
	signal(SIGSEGV, report_signal);
	signal(SIGBUS, report_signal);
	signal(SIGFPE, report_signal);
#endif
}

#ifdef __SANITIZE_ADDRESS__
const char *__asan_default_options(void);
const char *__ubsan_default_options(void);

/* A sanitizer's finding then ends in report_signal(), which names the seed. */
const char *
__asan_default_options(void)
{
	return "abort_on_error=1";
}

const char *
__ubsan_default_options(void)
{
	return "abort_on_error=1:print_stacktrace=1";
}
#endif

__typeof__(realloc) __real_realloc;

void *
sim_realloc(void *old, size_t size)
{
	void *mem = __real_realloc(old, size);

	SIM_CHECK(mem != NULL, "simulator", "out of memory");
	return mem;
}
