/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/store/health.h"

#include "util/error.h"

#include <stdarg.h>
#include <stdio.h>

#define BURST_MS 10000

void
pacfs_log(struct pacfs_health *health, const char *format, ...)
{
	uint64_t now = pac_clock_ms();
	char line[1024];
	va_list args;

	if (now - health->burst_began_ms >= BURST_MS) {
		health->burst_began_ms = now;
		health->lines = 0;
	}
	if (health->lines == PACFS_BURST_LINES) {
		return;
	}
	va_start(args, format);
	vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	pac_sha256(line, strlen(line), &health->shown[health->lines]);
	for (uint32_t i = 0; i < health->lines; i++) {
		if (pac_hash_equal(&health->shown[i], &health->shown[health->lines])) {
			return;
		}
	}
	health->lines++;
	health->log(line);
}

void
pacfs_bad_copy(struct pacfs_health *health, const char *name, bool repaired)
{
	health->bad_copies++;
	pacfs_log(health, "part of %s in the store is bad, %s", name,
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
