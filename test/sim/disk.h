/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The bases as devices: I/O that takes time, fails and lies as g_faults says. */

#ifndef SIM_DISK_H
#define SIM_DISK_H

#include "sim.h"

/* With inherits, the writes that can still land are those of the same process. */
void disk_boot(bool inherits);

/* Whether a failed write of this machine can still land. */
bool disk_has_own_late_writes(void);

/* The I/O completes on the calling thread. */
void disk_submit(struct pac_dev_io *io);

/*
 * The process ends. Writes in flight and failed ones land or not: now, or if they linger at any
 * time until a fence. Needs the engine's buffers.
 */
void disk_stop(bool writes_linger);
void disk_fence(void);

void disk_lose_power(void);

/* Since the boot: whether a base was reset, and whether a cache has lost something. */
bool disk_was_reset(void);
bool disk_has_lost_writes(void);
bool disk_has_failed_reset(void);
/* Whether I/O has failed other than in an outage. */
bool disk_has_had_errors(void);

/* Whether a failed write can still land on this block, because a reset has failed too. */
bool disk_has_unfenced_write(enum pac_dev dev, uint64_t block);

void disk_check_idle(void);

/* An open or a close has ended: fail if the engine could still change a base. */
void disk_check_released(void);

/* Since the boot, and apart from those that probe a base. */
uint64_t disk_writes(void);

#endif
