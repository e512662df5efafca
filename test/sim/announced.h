/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Records that are written before their data. The model of P3 covers them too, but these faults
 * show there only if the power fails at one very moment, so they are checked directly.
 */

#ifndef SIM_ANNOUNCED_H
#define SIM_ANNOUNCED_H

#include "engine/ondisk/record.h"

void announced_boot(void);

/* A record is about to be written over an earlier version of itself. */
void announced_note_rewrite(const struct pac_record *old, const struct pac_record *record);

/* After each poll; and after one that found nothing to do, with the time of the next. */
void announced_check_poll(void);
void announced_check_idle(uint64_t deadline);

#endif
