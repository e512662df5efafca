/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The ciphertext and the tags that each volume key has made, and whether the bases hold any. */

#ifndef SIM_LEFTOVERS_H
#define SIM_LEFTOVERS_H

#include "sim.h"

/* A volume is about to be formatted. */
void leftovers_reset(void);

/* Fail if a read, now or after a power loss, finds anything of a key before this one. */
void leftovers_check(uint32_t key_number);

#endif
