/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* An anchor, for a program with one thread. It stays owned from its first call to its close. */

#ifndef CTL_ANCHOR_H
#define CTL_ANCHOR_H

#include "anchor/anchor.h"
#include "engine/ondisk/format.h"

#include <semaphore.h>

struct ctl_anchor {
	struct pac_anchor *store; /* NULL unless it is open */
	uint64_t timeout_ns;
	bool outstanding;
	/* The anchor's thread sets the outcome, and then posts. */
	const struct pac_anchor_call *outcome;
	sem_t answered;
};

/* Does not touch the store. Refuses an anchor that would end with the program. */
int ctl_anchor_open(struct ctl_anchor *anchor, const char *uri, const struct pac_options *opts,
		    struct pac_error *err);
void ctl_anchor_close(struct ctl_anchor *anchor);

void ctl_anchor_start(struct ctl_anchor *anchor, const struct pac_anchor_call *call);

/* The outcome, or NULL at the deadline, which is on pac_clock_ns(). It may give up earlier. */
const struct pac_anchor_call *ctl_anchor_wait(struct ctl_anchor *anchor, uint64_t deadline);

/* Make a call and wait for it. A load fills in call->record. */
int ctl_anchor_call(struct ctl_anchor *anchor, struct pac_anchor_call *call, struct pac_error *err);

/* Load the record, and check that it is one. */
int ctl_anchor_load(struct ctl_anchor *anchor, struct pac_seal *seal, struct pac_error *err);

#endif
