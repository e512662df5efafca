/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Blocking calls on an anchor. Ownership, once a call has taken it, lasts until the close. */

#ifndef PAC_POSIX_ANCHOR_H
#define PAC_POSIX_ANCHOR_H

#include "anchor/anchor.h"
#include "engine/options.h"

#include <semaphore.h>

struct pac_posix_anchor {
	struct pac_anchor *store; /* NULL unless it is open */
	uint64_t timeout_ns;
	bool outstanding;
	/* The anchor's thread sets the outcome, and then posts. */
	const struct pac_anchor_call *outcome;
	sem_t answered;
	/* With no store: the answer to every call, which has the record that was given. */
	struct pac_anchor_call given;
};

/* Does not touch the store. Refuses an anchor that would end with the program. */
int pac_posix_anchor_open(struct pac_posix_anchor *anchor, const char *uri,
			  const struct pac_options *opts, struct pac_error *err);

/*
 * In place of an open: an anchor that has this record of a snapshot, and no store. It proves
 * nothing, so the record is only as trusted as its source.
 */
void pac_posix_anchor_give(struct pac_posix_anchor *anchor, const uint8_t record[PAC_ANCHOR_SIZE]);

void pac_posix_anchor_close(struct pac_posix_anchor *anchor);

void pac_posix_anchor_start(struct pac_posix_anchor *anchor, const struct pac_anchor_call *call);

/* Wait for the call that was started. Returns NULL at the deadline (pac_clock_ns()) or earlier. */
const struct pac_anchor_call *pac_posix_anchor_wait(struct pac_posix_anchor *anchor,
						    uint64_t deadline);

/* Make a call and wait for it. A load or a peek fills in the record and what goes with it. */
int pac_posix_anchor_call(struct pac_posix_anchor *anchor, struct pac_anchor_call *call,
			  struct pac_error *err);

#endif
