/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Finding a moment at which a base can be reset: see VBDEV_PAC_RESET_DELAY_US. While an NVMe
 * controller is down, that is shortly after one of its reconnects has failed, because the next is
 * then far away. All of it runs on the app thread.
 */

#ifndef SPDK_VBDEV_PAC_RESET_WINDOW_H
#define SPDK_VBDEV_PAC_RESET_WINDOW_H

#include "vbdev_pac_base.h"

/* done is called later, within a few seconds. The base must stay open until then. */
void vbdev_pac_await_reset_window(const struct vbdev_pac_base *base, spdk_msg_fn done, void *ctx);

#endif
