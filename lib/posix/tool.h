/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What the command-line tools share. */

#ifndef PAC_POSIX_TOOL_H
#define PAC_POSIX_TOOL_H

#include "util/error.h"

/* The command needs --force or --accept-rollback. */
#define PAC_E_UNCONFIRMED (-ECANCELED)

/* The first call of a command-line tool. Sets up its standard streams, its locale and its signals.
 */
void pac_tool_prepare(void);

/* The exit status for an error's code. Scripts depend on it. */
int pac_tool_status(int code);

#endif
