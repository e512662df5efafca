/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Freeing a replaced place without a seal. The update thread owns this.
 *
 * If a block was written and replaced since the latest seal began, every later seal covers both
 * records, so none will hold the first version. The pending table knows this of its own entries.
 * This knows it of those that the drain has put in a leaf, so that a small hot set stays beneath
 * the ceiling without seals.
 */

#ifndef PAC_REUSE_H
#define PAC_REUSE_H

#include "util/util.h"

/* Only the lowest GiB is followed. A volume with more live data has a large allowance anyway. */
#define PAC_REUSE_PBLOCKS (1u << 18)

struct pac_reuse {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_flusher *flusher;
	struct pac_space *space;

	/* A bit for each place that was admitted since the latest seal began. */
	uint64_t unclaimed[PAC_REUSE_PBLOCKS / 64];
	/* No bit is set from this word on. */
	uint32_t words;
	/* Until then every replaced place waits for a seal, so that a slow read can catch up. */
	uint64_t paused_until;
};

/* Whether the place of a version that no seal has claimed may be reused at once. */
bool pac_reuse_is_early(const struct pac_reuse *reuse);

/* A write to these places has entered the journal. */
void pac_reuse_note_write(struct pac_reuse *reuse, const uint64_t *pblocks, uint32_t count);

/* A read has lost a race with the reuse of a place. */
void pac_reuse_pause(struct pac_reuse *reuse);

void pac_reuse_seal_begun(struct pac_reuse *reuse);

/* A leaf's entry with this place is replaced by that of record seq, which may be a zero entry. */
void pac_reuse_replace(struct pac_reuse *reuse, uint64_t pblock, uint64_t seq, bool zero);

#endif
