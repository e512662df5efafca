/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * One worker's run, from the volume's open to its close. An earlier worker may have been killed,
 * and have left the block device waiting.
 */

#ifndef PAC_DISK_SERVE_H
#define PAC_DISK_SERVE_H

#include "supervisor.h"

/* Blocks until the device is gone and the volume closed. After a failure the volume may be open. */
int disk_serve(const struct disk_state *state, struct disk_report *report, struct pac_error *err);

#endif
