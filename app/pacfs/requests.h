/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The kernel's requests. The session's user data is the struct pacfs. */

#ifndef PACFS_REQUESTS_H
#define PACFS_REQUESTS_H

#include <fuse_lowlevel.h>

extern const struct fuse_lowlevel_ops cli_requests;

#endif
