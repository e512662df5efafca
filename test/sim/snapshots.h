/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The latest snapshot of a story, and the opens of its copy that change nothing. */

#ifndef SIM_SNAPSHOTS_H
#define SIM_SNAPSHOTS_H

#include "copy.h"

/* A volume is about to be formatted. */
void snapshots_reset(void);

/* During a freeze: copy the bases, and make the call that the freeze has handed back. */
void snapshots_take(const struct pac_anchor_call *store);

/* NULL if there is none. */
const struct copy *snapshots_latest(void);

/* Whether there is one that has had no reader. */
bool snapshots_have_new(void);

/*
 * The volume is down, and is left behind. Judge what the snapshot holds, and see that it admits no
 * writer and no other disk. The bases, the anchor and the models are then the snapshot's.
 */
void snapshots_visit(const struct copy *left);

#endif
