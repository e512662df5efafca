/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "progress.h"

#include "report.h"
#include "util/util.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#define NS_PER_S   1000000000ULL
#define REDRAW_NS  (NS_PER_S / 10)
#define BAR	   "##############################"
#define BAR_WIDTH  ((int)sizeof(BAR) - 1)
#define ERASE_REST "\033[K"

static struct {
	char label[32];
	uint64_t started;
	uint64_t next_draw;
	bool visible;
} g_bar;

static volatile sig_atomic_t g_signal;

static void
bar_draw(uint64_t done, uint64_t total, double seconds)
{
	if (total == 0) {
		fprintf(stderr, "\r%s %.0f MiB" ERASE_REST, g_bar.label, done / 1048576.0);
	} else {
		double share = (double)done / total;

		fprintf(stderr, "\r%s [%-*.*s] %3d%%" ERASE_REST, g_bar.label, BAR_WIDTH,
			(int)(share * BAR_WIDTH), BAR, (int)(share * 100));
		if (seconds >= 1 && share >= 0.001) {
			unsigned long left = seconds * (1 - share) / share;

			fprintf(stderr, "  %lu:%02lu:%02lu left", left / 3600, left / 60 % 60,
				left % 60);
		}
	}
	g_bar.visible = true;
}

void
ctl_progress_show(const char *label, uint64_t done, uint64_t total)
{
	uint64_t now = pac_clock_ns();

	if (strcmp(label, g_bar.label) != 0) {
		snprintf(g_bar.label, sizeof(g_bar.label), "%s", label);
		g_bar.started = g_bar.next_draw = now;
	}
	if (now >= g_bar.next_draw) {
		g_bar.next_draw = now + REDRAW_NS;
		if (isatty(STDERR_FILENO)) {
			bar_draw(done, total, (double)(now - g_bar.started) / NS_PER_S);
		}
	}
}

void
ctl_progress_end(void)
{
	if (g_bar.visible) {
		fputs("\r" ERASE_REST, stderr);
		g_bar.visible = false;
	}
}

void
ctl_warn(const char *format, ...)
{
	va_list args;

	ctl_progress_end();
	fputs("pacctl: ", stderr);
	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
	fputc('\n', stderr);
}

static void
signal_note(int number)
{
	g_signal = number;
}

void
ctl_interrupt_catch(void)
{
	static const int signals[] = { SIGINT, SIGTERM, SIGHUP };
	/* No SA_RESTART, so that a signal interrupts a wait for a pipe. */
	const struct sigaction action = { .sa_handler = signal_note, .sa_flags = SA_RESETHAND };
	struct sigaction inherited;

	for (size_t i = 0; i < PAC_COUNTOF(signals); i++) {
		/* Keep ignoring a signal that the parent, such as nohup, has ignored. */
		if (sigaction(signals[i], NULL, &inherited) == 0 &&
		    inherited.sa_handler != SIG_IGN) {
			sigaction(signals[i], &action, NULL);
		}
	}
}

int
ctl_interrupt_check(struct pac_error *err)
{
	if (g_signal == 0) {
		return 0;
	}
	return pac_error_set(err, CTL_E_INTERRUPTED, "interrupted by SIG%s",
			     sigabbrev_np(g_signal));
}

void
ctl_interrupt_deliver(void)
{
	if (g_signal != 0) {
		raise(g_signal);
	}
}
