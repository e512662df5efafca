/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * An anchor whose ownership is a lease. Past its end somebody else may own the volume, so every
 * thread looks at the clock before it trusts a lookup, and before it writes to a base.
 *
 * A lapse only suspends the volume. The anchor extends the lease again if nobody has been there.
 */

#ifndef PAC_LEASE_H
#define PAC_LEASE_H

#include "util/util.h"

struct pac_volume;

struct pac_lease {
	/* The host's lease_end, while the volume has a record. Constant while it has channels. */
	const uint64_t *end;
	/* As of this poll. */
	bool lapsed;
};

bool pac_lease_poll(struct pac_volume *vol);

/* For the stats. */
uint64_t pac_lease_left_ms(const struct pac_volume *vol);

#endif
