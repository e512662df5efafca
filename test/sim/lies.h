/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What a read of a base returns: the truth, a lie, or an error that lasts until the boot ends. */

#ifndef SIM_LIES_H
#define SIM_LIES_H

#include "sim.h"

void lies_boot(void);

/* Whether every read that starts at this block fails in this boot. */
bool lies_is_bad_block(enum pac_dev dev, uint64_t block);

/* What the base says that a block holds. scratch may hold the answer. */
const uint8_t *lies_answer(enum pac_dev dev, uint64_t block, uint8_t *scratch);

#endif
