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

/* Whether this boot is read-only, and serves unsealed writes that the bases may not keep. */
bool read_only_is_unsteady(void);

/* A client's flush has ended. Returns whether this boot is read-only, and has a reason to fail it.
 */
bool read_only_judge_flush(int status);

/* Any process has ended. */
void read_only_end(void);

#endif
