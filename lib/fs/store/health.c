/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/store/health.h"

#include "util/error.h"

#include <stdarg.h>
#include <stdio.h>

#define BURST_LINES 50
#define BURST_MS    10000

void
pacfs_log(struct pacfs_health *health, const char *format, ...)
{
	uint64_t now = pac_clock_ms();
	char line[1024];
	va_list args;

	if (now >= health->quiet_until_ms) {
		health->quiet_until_ms = now + BURST_MS;
		health->lines = 0;
	}
	if (health->lines++ < BURST_LINES) {
		va_start(args, format);
		vsnprintf(line, sizeof(line), format, args);
		va_end(args);
		health->log(line);
	}
}

void
pacfs_bad_copy(struct pacfs_health *health, const char *name, bool repaired)
{
	health->bad_copies++;
	pacfs_log(health, "a block of %s in the store is bad, %s", name,
		  repaired ? "and was repaired from its other copy" : "but its other copy is good");
}

int
pacfs_stop(struct pacfs_health *health, const char *action, const char *cause)
{
	if (!health->stopped) {
		health->stopped = true;
		health->lines = 0;
		pacfs_log(health,
			  "stopped, with the last seal intact: unmount, and mount again. "
			  "Could not %s: %s",
			  action, cause);
	}
	return -EIO;
}
