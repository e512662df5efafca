/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What the shared library exports to an application. */

#ifndef SPDK_VBDEV_PAC_APP_H
#define SPDK_VBDEV_PAC_APP_H

#include "spdk/stdinc.h"

/*
 * Call on the app thread, before spdk_app_stop(). SPDK's NVMe-oF target may crash if it handles a
 * resize while it stops, so no growth is announced to clients after this call. Returns how many
 * microseconds to wait for the last resize to finish; usually 0.
 */
uint64_t vbdev_pac_prepare_stop(void);

/* After spdk_app_start() has returned: whether the last seal of a volume failed in the shutdown. */
bool vbdev_pac_left_unsealed(void);

#endif
