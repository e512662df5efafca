/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Calls on a path that the C library lacks. */

#ifndef PAC_PATH_H
#define PAC_PATH_H

#include <stdbool.h>
#include <stdint.h>

/* Make a new name durable. Returns false, with errno, if that fails. */
bool pac_path_sync_folder(const char *path);

/* Whether the path leads to a file that has any of these STATX_ATTR_ flags. */
bool pac_path_has_attribute(const char *path, uint64_t attributes);

#endif
