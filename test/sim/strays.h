/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Writes and unmaps that nobody waits for, and that may still land: failed ones, and a dead
 * owner's. */

#ifndef SIM_STRAYS_H
#define SIM_STRAYS_H

#include "sim.h"

/* Copies what the I/O would write. */
void strays_add(const struct pac_dev_io *io);

bool strays_exist(void);
bool strays_cover(enum pac_dev dev, uint64_t block);

/* Each in a range of blocks lands or is dropped, with the given odds against. */
void strays_settle(enum pac_dev dev, uint64_t block, uint64_t count, uint32_t odds);
void strays_settle_all(void);

#endif
