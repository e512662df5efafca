/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The operator's changes to the tuning of a volume under load. */

#ifndef SIM_TUNING_H
#define SIM_TUNING_H

#include "sim.h"

/* Have the operator ask for a change, good or bad, unless one is outstanding. */
void tuning_start(void);
bool tuning_is_done(void);

/* Drop a change that has not reached the volume yet. */
void tuning_cancel(void);

/* The process has ended. */
void tuning_stop(void);

/* Whether the cache and the pending table are about to be replaced. */
bool tuning_is_resizing(void);

/* A reader stalls inside a lookup, and later goes on with what the first call returned. */
const void *tuning_reader_stalls(void);
void tuning_reader_resumes(const void *tables);

/* An allocation for the change has failed. */
void tuning_note_no_memory(void);

/* For pac_host.memory_limit. */
uint64_t tuning_memory_limit(void);

/* On a volume at rest: a default cache has what the other volume's cache leaves it. */
void tuning_check_budget(void);

#endif
