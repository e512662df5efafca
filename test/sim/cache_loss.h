/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* When the bases lose their volatile caches: in resets, failed flushes, outages and power cuts. */

#ifndef SIM_CACHE_LOSS_H
#define SIM_CACHE_LOSS_H

#include "scheduler.h"

void cache_loss_boot(void);

/* Since the boot: whether a cache has lost a write, and whether a base was reset unasked. */
bool cache_loss_happened(void);
bool cache_loss_had_own_reset(void);

/* Before an I/O is executed: the base may reconnect, and lose what a read is about to ask for. */
void cache_loss_maybe_reconnect(const struct pac_dev_io *io, enum sim_thread thread);

/* A reset that the engine asked for is executed. */
void cache_loss_on_reset(enum pac_dev dev);

/* After an I/O is executed: its base may be reset unasked. */
void cache_loss_maybe_reset(const struct pac_dev_io *io);

/* The host may report an earlier reset now, and the base may lose its cache. */
void cache_loss_on_completion(const struct pac_dev_io *io, enum sim_thread thread, bool failed);

void cache_loss_power_off(void);

#endif
