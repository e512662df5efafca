/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Preloaded into a target, this lets a test skip a wait. The engine's clock is ahead by as many
 * seconds as the file that LEAP_FILE names has bytes. To the engine, that is a machine that slept.
 */

#include <dlfcn.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>

int
clock_gettime(clockid_t clock, struct timespec *time)
{
	static __thread __typeof__(clock_gettime) *next;
	const char *path = clock == CLOCK_BOOTTIME ? getenv("LEAP_FILE") : NULL;
	struct stat file;
	int rc;

	next = next ?: dlsym(RTLD_NEXT, "clock_gettime");
	rc = next(clock, time);
	if (rc == 0 && path != NULL && stat(path, &file) == 0) {
		time->tv_sec += file.st_size;
	}
	return rc;
}
