/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Outages: for a while, a base fails some kinds of I/O, or has no room for a new block.
 *
 * A short one excuses nothing. During a long one I/O may fail, and must not wait for its end.
 * After either, the volume must be as if it had not happened, unless a cache was lost.
 */

#ifndef SIM_OUTAGES_H
#define SIM_OUTAGES_H

#include "sim.h"

void outages_boot(void);

/* Perhaps begin one. Returns whether this I/O fails. */
bool outages_fail(const struct pac_dev_io *io);

/* Whether it may end a flush with the loss of the cache. */
bool outages_may_lose_cache(void);

bool outages_base_is_full(void);

/* A base has failed in a way that may look like a bad sector. */
void outages_note_bad_read(void);

/* An open has failed with an I/O error. */
void outages_check_refusal(const char *message);

/* Call pac_volume_poll(), and check what it does if it finds an outage over. */
bool outages_poll_volume(void);

/* The faults have stopped, and nothing is left to happen. */
void outages_check_at_rest(const struct pac_stats *stats);

#endif
