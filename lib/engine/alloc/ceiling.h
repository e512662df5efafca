/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * How many places may be taken at once: the live blocks, and an allowance for old versions that
 * wait for a seal and for writes on their way. Low places go first, so this bounds what a thin base
 * has to allocate. At its ceiling a volume drains and seals as a full one does. The update thread
 * owns this.
 */

#ifndef PAC_CEILING_H
#define PAC_CEILING_H

#include "engine/runtime/pool.h"

struct pac_ceiling {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_journal *journal;
	struct pac_pending *pending;
	struct pac_space *space;

	/*
	 * The most blocks known to have been live since the last acknowledged seal began, and since
	 * the latest seal began. A discard lowers the ceiling only once its places are free.
	 */
	uint64_t live;
	uint64_t live_next;
	/* Both as of the last update. */
	uint64_t allowance;
	uint64_t pblocks;
};

void pac_ceiling_update(struct pac_ceiling *ceiling);

/* How many places may be lent now. */
uint64_t pac_ceiling_room(const struct pac_ceiling *ceiling);

/* As pac_space_reserve(), but with single places where a run would lie above the ceiling. */
void pac_ceiling_reserve(struct pac_ceiling *ceiling, enum pac_pool_kind kind, uint64_t *pblocks,
			 uint32_t count);

static inline void
pac_ceiling_seal_begun(struct pac_ceiling *ceiling)
{
	ceiling->live_next = 0;
}

static inline void
pac_ceiling_seal_acknowledged(struct pac_ceiling *ceiling)
{
	ceiling->live = ceiling->live_next;
}

#endif
