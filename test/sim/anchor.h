/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* An anchor that is slow, down, ambiguous or taken over as g_faults says. */

#ifndef SIM_ANCHOR_H
#define SIM_ANCHOR_H

#include "sim.h"

/* What the store holds. A backup is a copy of this. */
struct anchor_store {
	bool exists;
	uint8_t record[PAC_ANCHOR_SIZE];
};

extern struct anchor_store g_anchor_store;

void anchor_boot(void);
void anchor_submit(const struct pac_anchor_call *call);

/* The process ends. A swap that is on its way is applied or not. */
void anchor_stop(void);

/* Whether the engine has been told that a swap worked. */
bool anchor_is_owned(void);

/* Whether the engine has been told of another owner. */
bool anchor_has_fenced(void);

/* For pac_host.lease_end. Only some boots have one. */
const uint64_t *anchor_lease_end(void);
bool anchor_lease_holds(void);
bool anchor_lease_is_lost(void);

#endif
