/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The bases as devices: I/O that takes time, and fails as g_faults says. */

#ifndef SIM_DISK_H
#define SIM_DISK_H

#include "sim.h"

/* With handed_over, the late writes are those of an earlier open in the same process. */
void disk_boot(bool handed_over);

const char *disk_type_name(const struct pac_dev_io *io);

/* Whether the I/O is a write or an unmap. */
bool disk_is_change(const struct pac_dev_io *io);

/* The I/O completes on the calling thread. */
void disk_submit(struct pac_dev_io *io);

/*
 * The process ends. Writes in flight and failed ones land or are dropped now. With writes_linger,
 * they may land at any time until a fence. The engine's buffers must still exist.
 */
void disk_stop(bool writes_linger);
void disk_fence(void);

/* Since the boot: whether a base was reset, and whether a reset has failed. */
bool disk_was_reset(void);
bool disk_has_failed_reset(void);
/* Whether I/O has failed other than in an outage. */
bool disk_has_had_errors(void);

/* Whether a failed write can still land on this block, because a reset has failed too. */
bool disk_has_uncancelled_write(enum pac_dev dev, uint64_t block);

void disk_check_idle(void);

/* Whether a write or an unmap is outstanding. */
bool disk_is_changing(void);

/* How many writes and unmaps there were since the boot, apart from those that probe a base. */
uint64_t disk_writes(void);

#endif
