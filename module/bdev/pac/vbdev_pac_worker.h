/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Work that may block, and so must not hold up a reactor and the other volumes on it. */

#ifndef SPDK_VBDEV_PAC_WORKER_H
#define SPDK_VBDEV_PAC_WORKER_H

#include "spdk/thread.h"

#include <stdatomic.h>

/*
 * Call work on a new thread that is not SPDK's, and later done on this one. If no thread can be
 * started, work is called at once.
 */
void vbdev_pac_run_on_worker(spdk_msg_fn work, spdk_msg_fn done, void *ctx);

/*
 * The same, but returns false if no thread can be started. *running counts the thread for
 * as long as it needs this one to exist.
 */
bool vbdev_pac_try_on_worker(spdk_msg_fn work, spdk_msg_fn done, void *ctx, atomic_uint *running);

#endif
