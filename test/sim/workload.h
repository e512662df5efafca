/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What the reactors and the operator ask of an open volume. */

#ifndef SIM_WORKLOAD_H
#define SIM_WORKLOAD_H

#include "sim.h"

/* Start this many random requests. With fill, writes of every window come before them. */
void workload_start(uint32_t requests, bool fill);

/* Add this many reads and flushes, which need not wait for the requests that are outstanding. */
void workload_add_reads(uint32_t count);

/* Read every cell into found. Where a read fails, its blocks are tried one by one. */
void workload_start_full_read(uint32_t *found);
bool workload_is_full_read(void);

/* Have the operator ask for a seal, or a reset. */
void workload_start_request(bool seal);

/* The volume is closing: the channels that are open finish the work, and no other opens. */
void workload_wind_down(void);

/* Whether everything has ended. The channels close by themselves, unless they are held. */
bool workload_is_done(void);

/* Keep the channels open when the work runs out, or let them close. */
void workload_hold_channels(bool hold);

/* The process has ended. */
void workload_stop(void);

#endif
