/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The memory that the caches of all volumes in this process share. Each open volume has a claim.
 *
 * The caches may have a quarter of the memory limit. That falls, to a sixteenth at the least, as
 * far as the tables of full volumes would need the room. A cache_mib that the operator gave is
 * always granted. The default caches share what is left, in proportion to their sizes.
 *
 * Any thread may call these functions, each for its own claims.
 */

#ifndef PAC_BUDGET_H
#define PAC_BUDGET_H

#include "engine/ondisk/layout.h"

/* All in MiB. Starts as zeroes. */
struct pac_claim {
	uint64_t tables;
	uint64_t given_cache;
	uint64_t default_cache;
};

/* Make a claim suit a volume. With a NULL layout, give it up. */
void pac_budget_claim(struct pac_claim *claim, const struct pac_layout *layout,
		      const struct pac_options *opts);

/* The cache_mib that a volume with the default may have now, under a limit in bytes. */
uint32_t pac_budget_grant(const struct pac_layout *layout, uint64_t limit);

#endif
