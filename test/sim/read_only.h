/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A boot with read_only changes nothing. So whatever it finds binds no later open, and the models
 * take back what they have learnt from it.
 */

#ifndef SIM_READ_ONLY_H
#define SIM_READ_ONLY_H

#include "sim.h"

/* An open with read_only has succeeded. */
void read_only_begin(void);

/* Any process has ended. */
void read_only_end(void);

#endif
