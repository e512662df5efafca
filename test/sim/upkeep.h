/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The operator's rekeys, growth and scrubs. */

#ifndef SIM_UPKEEP_H
#define SIM_UPKEEP_H

#include "sim.h"

/* Have the operator ask for one of them, soon. */
void upkeep_start(void);

bool upkeep_is_done(void);

/* Whether a task may have made changes of its own in this boot. */
bool upkeep_has_rewritten(void);

/* Fail if a header update that was asked for before this time has not ended. */
void upkeep_check_ended(uint64_t time);

/* Drop what has not been asked for yet. */
void upkeep_cancel(void);

/* The process has ended. */
void upkeep_stop(void);

/* Judge the tasks' progress. If the volume is at rest, they must have ended. */
void upkeep_check(const struct pac_stats *stats, bool at_rest);

/* Scrub a volume just after a full read. The scrub must find what the full read has found. */
void upkeep_check_scrub(const uint32_t *found);

/*
 * The odds of a fault for this I/O. The wipe's writes of physical blocks are few, so they get more.
 * Most come when the clients are done and the faults are off, so one that has happened goes on for
 * them.
 */
uint32_t upkeep_odds(const struct pac_dev_io *io, uint32_t odds, bool has_happened);

/* Before each poll: hold up a pass over the tree's slots, and have a growth overtake it. */
void upkeep_delay_erasure(void);

/* Before each poll. */
void upkeep_check_auto_compaction(void);

#endif
