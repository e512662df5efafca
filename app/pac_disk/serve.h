/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * One run of pac_disk, from the volume's open to its close. An earlier run may have been killed,
 * and have left the block device waiting.
 */

#ifndef PAC_DISK_SERVE_H
#define PAC_DISK_SERVE_H

#include "../common/disk_state.h"

#include <signal.h>

/*
 * Blocks until the block device is gone, and the volume closed. The signals must be blocked in
 * every thread. Each asks for that end, which still waits for the device's last user.
 */
int disk_serve(const struct disk_state *state, const sigset_t *signals, struct pac_error *err);

/* Tell pacctl and the device's users how the run has ended. Returns the exit status. */
int disk_conclude(const struct disk_state *state, const struct pac_error *outcome);

#endif
