/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Key files. */

#ifndef CTL_KEY_H
#define CTL_KEY_H

#include "crypto/gcm.h"

/* The path may name a pipe. */
int ctl_key_read(const char *path, uint8_t key[PAC_KEY_SIZE], struct pac_error *err);

#endif
