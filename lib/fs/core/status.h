/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#ifndef PACFS_STATUS_H
#define PACFS_STATUS_H

#include "fs/core/state.h"

/* Check a tuning, and give it to the parts. Fails with PAC_E_INVALID. */
int pacfs_tuning_apply(struct pacfs *fs, const struct pac_tuning *tuning, struct pac_error *err);

#endif
