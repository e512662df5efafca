/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What the keeper's thread shares with the threads of operators' calls. */

#ifndef PAC_KEEPER_STATE_H
#define PAC_KEEPER_STATE_H

#include "keeper.h"

struct tgt_keeper {
	pthread_mutex_t lock;
	struct tgt_entries entries;
	/* The operators' calls that are under way and may change something. */
	struct tgt_entries calls;
	char *kept_path; /* constant; NULL unless the file is kept */
};

extern struct tgt_keeper g_keeper;

/* From now on, calls wait until the config is loaded. */
void tgt_keeper_expect_start(void);

/* Wait for that. Returns false at once if SPDK still takes only its start-up options. */
bool tgt_keeper_await_ready(void);

void tgt_keeper_wake(void);

/* These two need the lock. */
bool tgt_keeper_has_unfinished(void);

/* Run entries until none can, and drop the lock between passes. opening is as for a pass. */
void tgt_keeper_settle(uint64_t patience_ms, const char *opening);

#endif
