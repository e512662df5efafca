/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "posix/tool.h"

#include "posix/posix.h"

#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <unistd.h>

void
pac_tool_prepare(void)
{
	int fd;

	/* Stored data must not get the descriptor of a closed standard stream, and receive
	 * messages. */
	do {
		fd = open("/dev/null", O_RDONLY);
	} while (fd >= 0 && fd <= STDERR_FILENO);
	close(fd);

	setlocale(LC_CTYPE, "C.UTF-8");
	/* Report a closed pipe or a file size limit as an error. Ignore a broken file lease. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGIO, SIG_IGN);
}

int
pac_tool_status(int code)
{
	static const int codes[][9] = {
		[2] = { PAC_E_INVALID, PAC_E_NO_DEVICE, PAC_E_BASE_TOO_SMALL, PAC_E_NOT_A_VOLUME },
		[3] = { PAC_E_IN_USE, PAC_E_UNFENCED },
		[4] = { PAC_E_NO_KEY, PAC_E_KEY_MALFORMED, PAC_E_WRONG_KEY },
		[5] = { PAC_E_ANCHOR_DOWN, PAC_E_ANCHOR_MISSING, PAC_E_ANCHOR_DAMAGED,
			PAC_E_ANCHOR_TAKEN, PAC_E_ANCHOR_FOREIGN, PAC_E_ANCHOR_BEHIND,
			PAC_E_ANCHOR_MOVED, PAC_E_SNAPSHOT },
		[6] = { PAC_E_ROLLBACK, PAC_E_HEADER },
		[7] = { PAC_E_DAMAGED, PAC_E_BAD_PAGE },
		[8] = { PAC_E_UNCONFIRMED, PAC_E_BASE_NOT_BLANK },
	};

	for (size_t status = 0; status < PAC_COUNTOF(codes); status++) {
		for (const int *listed = codes[status]; *listed != 0; listed++) {
			if (*listed == code) {
				return status;
			}
		}
	}
	return code == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
