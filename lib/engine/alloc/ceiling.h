/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The ceiling is how many physical blocks may be in use at once: the live blocks, plus an allowance
 * for old versions that wait for a seal and for writes in flight. Low blocks are allocated first,
 * so the ceiling bounds how much of a thin base is filled. At its ceiling a volume applies and
 * seals as a full one does. The update thread owns this.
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
	 * the latest seal began. So a discard lowers the ceiling only once its blocks are free.
	 */
	uint64_t live;
	uint64_t live_next;
	/* The allowance and the ceiling itself, as of the last pac_ceiling_update(). */
	uint64_t allowance;
	uint64_t pblocks;
};

void pac_ceiling_update(struct pac_ceiling *ceiling);

/* How many physical blocks may be reserved now. */
uint64_t pac_ceiling_room(const struct pac_ceiling *ceiling);

/* The most blocks that can be isolated, while writes go on beneath the ceiling. */
uint64_t pac_ceiling_window_limit(const struct pac_ceiling *ceiling);

/* Whether a free run lies beneath the ceiling. */
bool pac_ceiling_has_run(const struct pac_ceiling *ceiling);

/* As pac_space_reserve(), but with single blocks where a run would lie above the ceiling. */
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
