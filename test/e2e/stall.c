/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Preloaded into a target, this makes the fsync() of PATH last for as long as PATH.stall exists.
 * It writes a byte to that file, to show that it waits.
 */

#include "spdk/stdinc.h"

#include <sys/syscall.h>

#define SUFFIX ".stall"

int
fsync(int fd)
{
	char link[32], path[PATH_MAX + sizeof(SUFFIX)] = {};
	int stall;

	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	stall = readlink(link, path, PATH_MAX) > 0 ? open(strcat(path, SUFFIX), O_WRONLY) : -1;
	if (stall >= 0) {
		while (pwrite(stall, "!", 1, 0) == 1 && access(path, F_OK) == 0) {
			usleep(10000);
		}
		close(stall);
	}
	return syscall(SYS_fsync, fd);
}
