/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "child.h"

#include "progress.h"
#include "util/util.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define LISTENER_FILENO 3

/* A rule that cannot be added leaves its files closed. */
static void
access_allow(int rules, int fd, uint64_t access)
{
	const struct landlock_path_beneath_attr rule = { .allowed_access = access,
							 .parent_fd = fd };

	syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

static bool
self_confine(void)
{
	static const char *const programs[] = { "/usr", "/lib", "/lib64", "/etc/ld.so.cache" };
	const struct landlock_ruleset_attr guarded = {
		.handled_access_fs = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE,
	};
	int rules = syscall(SYS_landlock_create_ruleset, &guarded, sizeof(guarded), 0);

	if (rules < 0) {
		return errno == ENOSYS || errno == EOPNOTSUPP || errno == EPERM;
	}
	access_allow(rules, STDIN_FILENO, LANDLOCK_ACCESS_FS_READ_FILE);
	/* QEMU tries its kind of lock on this one. */
	access_allow(rules, open("/dev/null", O_PATH | O_CLOEXEC), guarded.handled_access_fs);
	for (size_t i = 0; i < PAC_COUNTOF(programs); i++) {
		access_allow(rules, open(programs[i], O_PATH | O_CLOEXEC),
			     LANDLOCK_ACCESS_FS_READ_FILE);
	}
	return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
	       syscall(SYS_landlock_restrict_self, rules, 0) == 0;
}

static bool
listener_pass(int listener)
{
	char pid[16];

	snprintf(pid, sizeof(pid), "%d", getpid());
	return dup2(listener, LISTENER_FILENO) >= 0 && setenv("LISTEN_FDS", "1", 1) == 0 &&
	       setenv("LISTEN_PID", pid, 1) == 0;
}

static _Noreturn void
self_replace(const struct ctl_child_params *params, int log)
{
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && dup2(log, STDERR_FILENO) >= 0 &&
	    dup2(params->image, STDIN_FILENO) >= 0 &&
	    dup2(params->output ?: open("/dev/null", O_WRONLY), STDOUT_FILENO) >= 0 &&
	    (params->listener == 0 || listener_pass(params->listener))) {
		closefrom(LISTENER_FILENO + (params->listener != 0));
		if (!params->confined || self_confine()) {
			execvp(params->argv[0], (char *const *)params->argv);
		}
	}
	dprintf(STDERR_FILENO, "cannot run %s: %s\n", params->argv[0], strerror(errno));
	_exit(CTL_CHILD_ABSENT);
}

int
ctl_child_start(struct ctl_child *child, const struct ctl_child_params *params,
		struct pac_error *err)
{
	int log = memfd_create("complaints", MFD_CLOEXEC);
	pid_t pid;

	/* A parent that ignores this signal would have the exit status thrown away. */
	signal(SIGCHLD, SIG_DFL);
	pid = log >= 0 ? fork() : -1;
	if (pid == 0) {
		self_replace(params, log);
	}
	if (pid < 0) {
		pac_error_from_errno(err, "run", params->argv[0]);
		close(log);
		return err->code;
	}
	*child = (struct ctl_child){ .pid = pid, .log = log };
	return 0;
}

/* The complaint may quote the image. */
static void
complaint_read(struct ctl_child *child)
{
	char text[sizeof(child->complaint)] = "";
	char *line = text;

	if (pread(child->log, text, sizeof(text) - 1, 0) > 0) {
		line += strspn(text, "\n");
		line[strcspn(line, "\n")] = '\0';
	}
	pac_text_make_printable(line);
	snprintf(child->complaint, sizeof(child->complaint), "%s",
		 *line != '\0' ? line : "its reader ended without a reason");
}

int
ctl_child_wait(struct ctl_child *child)
{
	struct pac_error ignored;
	int status = -1;

	if (child->pid == 0) {
		return child->status;
	}
	do {
		if (ctl_interrupt_check(&ignored) != 0) {
			kill(child->pid, SIGKILL);
		}
	} while (waitpid(child->pid, &status, 0) < 0 && errno == EINTR);
	child->pid = 0;
	child->status = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
	complaint_read(child);
	close(child->log);
	return child->status;
}

void
ctl_child_stop(struct ctl_child *child)
{
	if (child->pid != 0) {
		kill(child->pid, SIGKILL);
		ctl_child_wait(child);
	}
}
