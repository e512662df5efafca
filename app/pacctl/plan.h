/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The RPCs with which pac_disk opens a volume, at its first start and at each later one. */

#ifndef CTL_PLAN_H
#define CTL_PLAN_H

#include "disk.h"

/* The paths of the bases must be absolute. */
int ctl_plan_write(const struct ctl_disk *disk, struct pac_error *err);

#endif
