/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Writes and unmaps that nobody waits for, and that may still land: failed ones, and a dead
 * owner's. */

#ifndef SIM_LATE_WRITES_H
#define SIM_LATE_WRITES_H

#include "sim.h"

/* Copies what the I/O would write. */
void late_writes_add(const struct pac_dev_io *io);

bool late_writes_exist(void);
bool late_writes_cover(enum pac_dev dev, uint64_t block);

/* Each in a range of blocks lands or is dropped, with the given odds against. */
void late_writes_settle(enum pac_dev dev, uint64_t block, uint64_t count, uint32_t odds);
void late_writes_settle_all(void);

#endif
