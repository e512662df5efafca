/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "supervisor.h"

#include "spdk/stdinc.h"

#include "util/util.h"

#include "../../module/bdev/pac/vbdev_pac_log.h"

#include <sys/prctl.h>
#include <systemd/sd-daemon.h>

#define SIGNAL_NOTIFY SIGUSR1

/* The least time from one start of the worker to the next. */
#define RESTART_PERIOD_MS 1000
/* How often the worker may die with no device waiting for it. */
#define MAX_IDLE_DEATHS 3

struct supervisor {
	const struct disk_state *state;
	disk_worker_fn run_worker;
	struct disk_report *report;
	/* Each is 0 while there is none. */
	pid_t worker;
	pid_t tender;
	uint64_t next_start_ms;
	uint32_t idle_deaths;
	bool tending_due;
	bool connected;
	/* A signal has asked for the end. */
	bool releasing;
};

void
disk_supervisor_notify(void)
{
	kill(getppid(), SIGNAL_NOTIFY);
}

/* Returns as fork() does, but 0 also if it fails, with *child false. Signals stay blocked. */
static pid_t
child_start(bool *child)
{
	pid_t parent = getpid(), pid = fork();

	*child = pid == 0;
	if (*child && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)) {
		_exit(EXIT_FAILURE);
	}
	return pid < 0 ? 0 : pid;
}

static void
worker_start(struct supervisor *super)
{
	bool child;

	super->next_start_ms = pac_clock_ms() + RESTART_PERIOD_MS;
	pac_error_set(&super->report->outcome, PAC_E_NO_MEMORY,
		      "SPDK did not start: see 'journalctl -u pac_disk@%s'", super->state->name);
	super->worker = child_start(&child);
	if (child) {
		super->run_worker(super->state, super->report);
	}
}

/*
 * These calls wait for the device's I/O, where no signal ends them. So they get a process of their
 * own: in the worker, they would keep its socket open after a kill, and that I/O would never end.
 */
static void
tender_start(struct supervisor *super)
{
	struct disk_device device;
	struct pac_error err;
	bool child;

	super->tender = child_start(&child);
	super->tending_due = super->tender == 0;
	if (!child) {
		return;
	}
	if (disk_device_find(&device, super->state->name)) {
		if (super->connected && !super->releasing &&
		    disk_device_fit(&device, &super->report->shape, &err) != 0) {
			VBDEV_PAC_ERRLOG("%s keeps its size: %s", device.path, err.message);
		}
		if (super->releasing) {
			disk_device_release(&device, &err);
		}
	}
	_exit(EXIT_SUCCESS);
}

static bool
may_pass(int code)
{
	return code == PAC_E_ANCHOR_DOWN || code == PAC_E_IN_USE || code == PAC_E_IO ||
	       code == PAC_E_NO_MEMORY || code == PAC_E_BUSY;
}

/* Returns whether another worker is to follow. */
static bool
worker_ended(struct supervisor *super, int status)
{
	struct pac_error *outcome = &super->report->outcome;
	bool waits = disk_device_exists(super->state->name);

	super->worker = 0;
	if (WIFSIGNALED(status)) {
		pac_error_set(outcome, PAC_E_IO, "the volume's target was ended by signal %d (%s)",
			      WTERMSIG(status), strsignal(WTERMSIG(status)));
	}
	if (outcome->code != 0) {
		VBDEV_PAC_ERRLOG("%s", outcome->message);
	}
	return waits ? may_pass(outcome->code) :
		       WIFSIGNALED(status) && ++super->idle_deaths < MAX_IDLE_DEATHS;
}

/* Returns whether the supervisor goes on. */
static bool
children_reap(struct supervisor *super)
{
	int status;

	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
		if (pid == super->worker && !worker_ended(super, status)) {
			return false;
		}
		if (pid == super->tender) {
			super->tender = 0;
			if (super->connected) {
				sd_notify(0, "READY=1");
			}
		}
	}
	return true;
}

/* Tell pacctl and the device's users how it has ended. */
static int
supervisor_conclude(const struct supervisor *super)
{
	const struct pac_error *outcome = &super->report->outcome;
	struct disk_device device;

	if (outcome->code != 0 && disk_device_find(&device, super->state->name)) {
		disk_device_abandon(&device);
	}
	disk_state_drop_key(super->state);
	disk_state_set_outcome(super->state, outcome);
	if (outcome->code != 0) {
		return DISK_EXIT_FINAL;
	}
	/* To systemd, a service that ends before it is ready has failed. */
	sd_notify(0, "READY=1");
	return EXIT_SUCCESS;
}

int
disk_supervise(const struct disk_state *state, disk_worker_fn worker)
{
	static const int handled[] = { SIGCHLD, SIGNAL_NOTIFY, SIGTERM, SIGINT, SIGHUP, SIGPIPE };
	const struct timespec tick = { .tv_nsec = RESTART_PERIOD_MS * PAC_NS_PER_MS / 2 };
	static struct supervisor super;
	sigset_t signals;

	super.state = state;
	super.run_worker = worker;
	super.report = mmap(NULL, sizeof(*super.report), PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);
	if (super.report == MAP_FAILED) {
		return EXIT_FAILURE;
	}
	sigemptyset(&signals);
	for (size_t i = 0; i < PAC_COUNTOF(handled); i++) {
		sigaddset(&signals, handled[i]);
	}
	sigprocmask(SIG_BLOCK, &signals, NULL);
	do {
		int signal;

		if (super.worker == 0 && pac_clock_ms() >= super.next_start_ms) {
			worker_start(&super);
		}
		if (super.tender == 0 && super.tending_due) {
			tender_start(&super);
		}
		signal = sigtimedwait(
			&signals, NULL,
			super.worker == 0 || super.tending_due || super.releasing ? &tick : NULL);
		/* A "pacctl close" that is refused undoes a release, so that is repeated. */
		super.tending_due |= signal < 0 && super.releasing;
		if (signal == SIGNAL_NOTIFY) {
			super.connected = super.tending_due = true;
		} else if (signal == SIGTERM || signal == SIGINT) {
			VBDEV_PAC_NOTICELOG("%s closes once nothing uses it", state->link.text);
			super.releasing = super.tending_due = true;
		}
	} while (children_reap(&super));
	return supervisor_conclude(&super);
}
