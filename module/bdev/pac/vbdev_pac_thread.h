/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The SPDK threads that serve as update threads. Volumes with the same cores share one, because
 * each thread keeps buffers from SPDK's iobuf pool, which by default has room for only a few.
 *
 * Everything here belongs to the app thread.
 */

#ifndef SPDK_VBDEV_PAC_THREAD_H
#define SPDK_VBDEV_PAC_THREAD_H

#include "spdk/thread.h"

/* A NULL cpumask means the least used core other than the main one. NULL if out of memory. */
struct spdk_thread *vbdev_pac_thread_get(const struct spdk_cpuset *cpumask);

/* The thread exits when its last volume has gone. Accepts NULL. */
void vbdev_pac_thread_put(struct spdk_thread *thread);

#endif
