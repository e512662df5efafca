/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* pacfs mount: the process that serves the file system. */

#include "commands.h"
#include "control.h"
#include "loop.h"
#include "opening.h"
#include "requests.h"
#include "util/path.h"

#include <limits.h>
#include <malloc.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

/* A killed pacfs leaves its mount in place, so that programs fail rather than write beneath it. */
static bool
is_dead_mount(const char *path)
{
	struct statvfs status;

	return statvfs(path, &status) != 0 && errno == ENOTCONN;
}

/* Fill in where the path leads, and remove a dead mount there. realpath() would fail on one. */
static int
mountpoint_prepare(const char *given, char path[PATH_MAX], struct pac_error *err)
{
	char *const argv[] = { "fusermount3", "-uz", "--", path, NULL };
	int fd = open(given, O_PATH | O_CLOEXEC);
	ssize_t length;
	char link[32];
	pid_t child;

	if (fd < 0) {
		return pac_error_from_errno(err, "mount on", given);
	}
	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	length = readlink(link, path, PATH_MAX - 1);
	close(fd);
	if (length < 0) {
		return pac_error_from_errno(err, "read", link);
	}
	path[length] = '\0';
	if (is_dead_mount(path) && posix_spawnp(&child, argv[0], NULL, NULL, argv, environ) == 0) {
		waitpid(child, NULL, 0);
	}
	return 0;
}

static int
mountpoint_check(const char *path, struct pac_error *err)
{
	struct stat status;

	if (is_dead_mount(path)) {
		return 0;
	}
	if (stat(path, &status) != 0 || (errno = ENOTDIR, !S_ISDIR(status.st_mode))) {
		return pac_error_from_errno(err, "mount on", path);
	}
	/* An unmount goes by the path, so the lower of two mounts would end the upper one. */
	if (pac_path_has_attribute(path, STATX_ATTR_MOUNT_ROOT) && cli_is_in_pacfs(path)) {
		return pac_error_set(err, PAC_E_IN_USE,
				     "%s is in use: pacfs is mounted on it already", path);
	}
	return 0;
}

/* Returns NULL after libfuse has printed the cause. */
static struct fuse_session *
session_create(const struct cli_args *args, struct pacfs *fs)
{
	char store[PATH_MAX], name[sizeof("fsname=") + PATH_MAX], *options = NULL;
	struct fuse_session *session = NULL;
	struct pacfs_status status;

	pacfs_status(fs, &status);
	snprintf(name, sizeof(name), "fsname=%s", realpath(args->store, store) ?: args->store);
	if (fuse_opt_add_opt(&options, "subtype=pacfs,default_permissions,noatime") == 0 &&
	    fuse_opt_add_opt(&options, status.read_only ? "ro" : "rw") == 0 &&
	    (!args->text[CLI_ALLOW_OTHER] || fuse_opt_add_opt(&options, "allow_other") == 0) &&
	    fuse_opt_add_opt_escaped(&options, name) == 0) {
		char *argv[] = { "pacfs", "-o", options };
		struct fuse_args fuse_args = FUSE_ARGS_INIT(PAC_COUNTOF(argv), argv);

		session = fuse_session_new(&fuse_args, &cli_requests, sizeof(cli_requests), fs);
		fuse_opt_free_args(&fuse_args);
	}
	free(options);
	return session;
}

/* Leave the terminal, and tell the waiting parent that the mount is there. */
static void
detach(int parent)
{
	int null = open("/dev/null", O_RDWR);

	setsid();
	cli_log_to_system();
	for (int fd = 0; fd <= STDERR_FILENO; fd++) {
		dup2(null, fd);
	}
	close(null);
	if (chdir("/") != 0 || write(parent, "", 1) != 1) {
		cli_log("the command that started this mount has gone");
	}
	close(parent);
}

/* Of what is mounted on a path now. This sends no request, which nothing might answer. */
static dev_t
device_of(const char *path)
{
	struct statx status = {};

	statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, 0, &status);
	return makedev(status.stx_dev_major, status.stx_dev_minor);
}

static int
session_run(struct fuse_session *session, const char *given, int parent, struct pac_error *err)
{
	char mountpoint[PATH_MAX];
	dev_t device;
	int rc;

	if (mountpoint_prepare(given, mountpoint, err) != 0) {
		return err->code;
	}
	if (fuse_session_mount(session, mountpoint) != 0) {
		return pac_error_set(err, PAC_E_IO, "cannot mount on %s, for the reason above",
				     given);
	}
	device = device_of(mountpoint);
	if (parent >= 0) {
		detach(parent);
	}
	rc = cli_loop_run(session);
	/* After a lazy unmount the path may have another's mount, which libfuse would remove. */
	if (device_of(mountpoint) == device) {
		fuse_session_unmount(session);
	}
	if (rc != 0) {
		return pac_error_set(err, PAC_E_IO, "the link to the kernel failed: %s",
				     strerror(-rc));
	}
	return 0;
}

static int
fs_serve(struct pacfs *fs, const struct cli_args *args, int parent, struct pac_error *err)
{
	struct fuse_session *session;
	int rc;

	if (cli_loop_prepare() != 0) {
		return pac_error_from_errno(err, "prepare for", "signals");
	}
	session = session_create(args, fs);
	if (session == NULL) {
		return pac_error_set(err, PAC_E_IO, "cannot start a FUSE session");
	}
	rc = pacfs_start(fs, cli_loop_pass_turn, err);
	rc = rc ?: session_run(session, args->mountpoint, parent, err);
	fuse_session_destroy(session);
	return rc;
}

static int
serve(const struct cli_args *args, int parent, struct pac_error *err)
{
	struct pacfs *fs;
	int rc;

	/* With an arena for each thread, what one thread evicts could not be reused by another. */
	mallopt(M_ARENA_MAX, 1);
	rc = cli_open(args, args->text[CLI_READ_ONLY] != NULL, PAC_ADOPT_NONE, &fs, err);
	if (rc != 0) {
		return rc;
	}
	rc = fs_serve(fs, args, parent, err);
	return pacfs_close(fs, err) ?: rc;
}

/* Threads and locked memory do not survive a fork, so the child does all of the work. */
int
cli_mount(const struct cli_args *args, struct pac_error *err)
{
	int ends[2], status;
	pid_t child;
	char ready;

	if (mountpoint_check(args->mountpoint, err) != 0) {
		return err->code;
	}
	if (args->text[CLI_FOREGROUND] != NULL) {
		return serve(args, -1, err);
	}
	if (pipe2(ends, O_CLOEXEC) != 0 || (child = fork()) < 0) {
		return pac_error_from_errno(err, "start", "a process");
	}
	close(ends[child != 0]);
	if (child == 0) {
		return serve(args, ends[1], err);
	}
	if (read(ends[0], &ready, 1) == 1) {
		return 0;
	}
	/* The child has printed its error. */
	if (waitpid(child, &status, 0) == child && WIFEXITED(status)) {
		exit(WEXITSTATUS(status));
	}
	return pac_error_set(err, PAC_E_IO, "the process that was to serve the mount has died");
}
