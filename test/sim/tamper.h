/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Wrong contents for the blocks of a base, as one who controls the disk would choose them. */

#ifndef SIM_TAMPER_H
#define SIM_TAMPER_H

#include "sim.h"

/* Make up wrong contents for a block, the same for the same draw. They may happen to be right. */
void tamper_forge(enum pac_dev dev, uint64_t block, uint64_t draw, uint8_t *forged);

/* Alter a block that was written, or swap two, for good. */
void tamper_with_medium(void);

#endif
