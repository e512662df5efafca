/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The thread of pacfs_start(). It seals by time and by amount, and tidies the store in idle time.
 */

#ifndef PACFS_TIMER_H
#define PACFS_TIMER_H

#include "fs/core/state.h"

/* End the thread, if there is one. Call it without the lock. */
void pacfs_timer_end(struct pacfs *fs);

#endif
