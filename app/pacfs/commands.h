/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#ifndef PACFS_COMMANDS_H
#define PACFS_COMMANDS_H

#include "args.h"

int cli_init(const struct cli_args *args, struct pac_error *err);
int cli_mount(const struct cli_args *args, struct pac_error *err);
int cli_verify(const struct cli_args *args, struct pac_error *err);
int cli_adopt(const struct cli_args *args, struct pac_error *err);
int cli_status(const struct cli_args *args, struct pac_error *err);
int cli_tune(const struct cli_args *args, struct pac_error *err);

/* Print a line on standard error or, once the process has left its terminal, in the system's log.
 */
void cli_log(const char *line);
void cli_log_to_system(void);

#endif
