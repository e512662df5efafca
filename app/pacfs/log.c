/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "commands.h"
#include "util/text.h"

#include <stdio.h>
#include <syslog.h>

static bool g_to_system;

void
cli_log(const char *line)
{
	char shown[1024];

	snprintf(shown, sizeof(shown), "%s", line);
	pac_text_make_printable(shown);
	if (g_to_system) {
		syslog(LOG_DAEMON | LOG_WARNING, "%s", shown);
	} else {
		fprintf(stderr, "pacfs: %s\n", shown);
	}
}

void
cli_log_to_system(void)
{
	openlog("pacfs", LOG_PID, LOG_DAEMON);
	g_to_system = true;
}
