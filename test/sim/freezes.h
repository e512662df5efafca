/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The operator's freezes: a request, a copy of the bases, and a thaw that may come too late. */

#ifndef SIM_FREEZES_H
#define SIM_FREEZES_H

#include "sim.h"

/* Have the operator ask for one, soon. */
void freezes_start(void);

bool freezes_are_done(void);

/* Whether a freeze has succeeded, and nothing has allowed it to end. */
bool freezes_hold_bases(void);

/* Whether to crash early, once the bases have been copied. */
void freezes_aim_crash(bool aim);

/* Whether changes may be waiting for a freeze, or have been until after this time. */
bool freezes_held_since(uint64_t time);

/* A write or an unmap is being submitted. */
void freezes_check_change(const struct pac_dev_io *io);

/* The volume is about to be closed, which ends a freeze. */
void freezes_cancel(void);

/* The process has ended. */
void freezes_stop(void);

#endif
