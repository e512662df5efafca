/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * SPDK hangs for good if it stops a vhost session that its guest is just ending, and a node's
 * shutdown stops the guests right before the target. So the stop waits for the sessions to settle.
 */

#ifndef PAC_VHOST_DRAIN_H
#define PAC_VHOST_DRAIN_H

#include "spdk/stdinc.h"

/* Call on the app thread until it returns true. */
bool tgt_vhost_drain(void);

#endif
