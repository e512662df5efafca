/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A store's password, which a user keeps in a file. */

#ifndef PAC_ANCHOR_PASSWORD_H
#define PAC_ANCHOR_PASSWORD_H

#include "util/error.h"

#define PAC_PASSWORD_MAX 1024

/*
 * Read the password, less a byte-order mark and the final line ends. option is the part of the URI
 * that names the file. size is at most PAC_PASSWORD_MAX. Returns the length or PAC_E_ANCHOR_DOWN.
 */
int pac_password_read(const char *path, const char *option, void *password, size_t size,
		      struct pac_error *err);

#endif
