/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* How pacfs status and pacfs tune reach a mounted file system: an ioctl on any of its directories.
 */

#ifndef PACFS_CONTROL_H
#define PACFS_CONTROL_H

#include "fs/fs.h"

#include <sys/ioctl.h>

#define CLI_IOCTL_STATUS _IOR(0xdc, 0x50, struct pacfs_status)
#define CLI_IOCTL_TUNE	 _IOW(0xdc, 0x51, struct pac_tuning)

bool cli_is_in_pacfs(const char *directory);

#endif
