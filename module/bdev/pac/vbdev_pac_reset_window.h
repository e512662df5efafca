/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Waits until a base can be reset safely: see VBDEV_PAC_RESET_DELAY_US. While an NVMe controller is
 * down, the safe window is shortly after a failed reconnect, when the next reconnect is far away.
 * Everything here runs on the app thread.
 */

#ifndef SPDK_VBDEV_PAC_RESET_WINDOW_H
#define SPDK_VBDEV_PAC_RESET_WINDOW_H

#include "vbdev_pac_base.h"

/* done is called later, within a few seconds. The base must stay open until then. */
void vbdev_pac_await_reset_window(const struct vbdev_pac_base *base, spdk_msg_fn done, void *ctx);

#endif
