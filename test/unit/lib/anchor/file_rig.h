/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A file: anchor whose system calls can be watched and failed. For one file of each program. */

#ifndef PAC_UT_ANCHOR_FILE_RIG_H
#define PAC_UT_ANCHOR_FILE_RIG_H

#include "calls.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

/*
 * These replace libc's functions, to log the anchor's steps and to act before one of them:
 * (l)ock, sync a (f)ile, (r)ename, sync a (d)irectory, over(w)rite, (s)ync the data, (e)vict from
 * the cache. The hook runs once; it returns an errno.
 */
static char g_steps[64];
static char g_hooked_step;
static int (*g_hook)(void);

static inline bool
step_fails(char step)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	size_t count;
	bool hooked;

	pthread_mutex_lock(&lock);
	count = strlen(g_steps) % (sizeof(g_steps) - 1);
	g_steps[count] = step;
	g_steps[count + 1] = '\0';
	hooked = step == g_hooked_step;
	if (hooked) {
		g_hooked_step = '\0';
	}
	pthread_mutex_unlock(&lock);

	if (!hooked) {
		return false;
	}
	errno = g_hook();
	return errno != 0;
}

int
flock(int fd, int operation)
{
	return step_fails('l') ? -1 : syscall(SYS_flock, fd, operation);
}

int
fsync(int fd)
{
	struct stat status;

	return fstat(fd, &status) != 0 || step_fails(S_ISDIR(status.st_mode) ? 'd' : 'f') ? -1 : 0;
}

int
renameat2(int old_dir, const char *old, int new_dir, const char *new, unsigned int flags)
{
	return step_fails('r') ? -1 : syscall(SYS_renameat2, old_dir, old, new_dir, new, flags);
}

ssize_t
pwrite(int fd, const void *data, size_t length, off_t offset)
{
	return step_fails('w') ? -1 : syscall(SYS_pwrite64, fd, data, length, offset);
}

int
fdatasync(int fd __attribute__((unused)))
{
	return step_fails('s') ? -1 : 0;
}

int
posix_fadvise(int fd __attribute__((unused)), off_t offset, off_t length, int advice)
{
	CU_ASSERT(offset == 0 && length == 0 && advice == POSIX_FADV_DONTNEED);
	return step_fails('e') ? errno : 0;
}

/* Every file has these attributes too. */
static uint64_t g_attributes;

int
statx(int dir, const char *path, int flags, unsigned int mask, struct statx *status)
{
	int rc = syscall(SYS_statx, dir, path, flags, mask, status);

	status->stx_attributes |= g_attributes;
	return rc;
}

/* No file can be read. */
static bool g_unreadable;
/* This many reads overlap a write, each of another record, which has reached the first byte. */
static int g_torn_reads;

ssize_t
pread(int fd, void *data, size_t length, off_t offset)
{
	if (g_unreadable) {
		errno = EIO;
		return -1;
	}
	length = syscall(SYS_pread64, fd, data, length, offset);
	if (g_torn_reads > 0) {
		*(uint8_t *)data = 100 + g_torn_reads-- % 100;
	}
	return length;
}

/* Unless it is 0, every file system is of this type. */
static long g_file_system;

int
statfs(const char *path, struct statfs *status)
{
	int rc = syscall(SYS_statfs, path, status);

	status->f_type = g_file_system ?: status->f_type;
	return rc;
}

static inline void
hook(char step, int (*function)(void))
{
	g_hooked_step = step;
	g_hook = function;
}

/* The latest anchor's path. */
static const char *g_path;

static inline struct pac_anchor *
anchor_at(const char *name)
{
	char uri[PATH_MAX];

	g_path = ut_path(name);
	snprintf(uri, sizeof(uri), "file:%s", g_path);
	return anchor_create(uri);
}

static inline struct pac_anchor *
anchor_holding(int record)
{
	struct pac_anchor *anchor = anchor_at("a");

	UT_REQUIRE(anchor_swap(anchor, NONE, record) == 0);
	return anchor;
}

/* What a new opener gets. */
static inline int
load_afresh(const char *name)
{
	struct pac_anchor *anchor = anchor_at(name);
	int result = anchor_load(anchor);

	pac_anchor_release(anchor);
	return result;
}

static inline void
write_record(const char *path, int record)
{
	ut_write_file(path, swap_call(NONE, record).record, PAC_ANCHOR_SIZE);
}

/* Whether the swap succeeds, by exactly these steps. */
static inline bool
swap_takes(struct pac_anchor *anchor, int expected, int record, const char *steps)
{
	g_steps[0] = '\0';
	return anchor_swap(anchor, expected, record) == 0 && strcmp(g_steps, steps) == 0;
}

/* An owner whose next swap replaces the file, because it did not make it. */
static inline struct pac_anchor *
anchor_finding(int record)
{
	struct pac_anchor *anchor = anchor_at("a");

	write_record(g_path, record);
	UT_REQUIRE(anchor_load(anchor) == record);
	return anchor;
}

static inline int
count_entries(const char *path)
{
	DIR *dir = opendir(path);
	int count = 0;

	UT_REQUIRE(dir != NULL);
	while (readdir(dir) != NULL) {
		count++;
	}
	closedir(dir);
	return count - 2;
}

static inline bool
message_names(const char *cause)
{
	return strstr(g_outcome.error.message, g_path) && strstr(g_outcome.error.message, cause);
}

static inline int
disk_fails(void)
{
	return EIO;
}

#endif
