/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Freeing a replaced physical block early, without a seal. The update thread owns this.
 *
 * If a block was written and replaced since the latest seal began, every later seal covers both
 * records, so no seal will hold the first version: that version is unclaimed. The pending table
 * tracks which of its own entries are unclaimed. This part does so for entries that have been
 * applied to a leaf, so that a small hot set stays beneath the ceiling without seals.
 */

#ifndef PAC_REUSE_H
#define PAC_REUSE_H

#include "engine/ondisk/format.h"

#include "util/util.h"

/* Only the lowest GiB is tracked. A volume with more live data has a large allowance anyway. */
#define PAC_REUSE_PBLOCKS (1u << 18)

struct pac_reuse {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_flusher *flusher;
	struct pac_space *space;

	/* A bit for each physical block whose write was admitted since the latest seal began. */
	uint64_t unclaimed[PAC_REUSE_PBLOCKS / 64];
	/* No bit is set from this word on. */
	uint32_t words;
	/* Until this time nothing is freed early, so that a slow read can catch up. */
	uint64_t paused_until;
};

/* Whether the physical block of an unclaimed version may be reused at once. */
bool pac_reuse_is_early(const struct pac_reuse *reuse);

/* A write with these entries has entered the journal. */
void pac_reuse_note_write(struct pac_reuse *reuse, const struct pac_entry *entries, uint32_t count);

/* Stop freeing early for a while, because a read has lost a race with the reuse of its block. */
void pac_reuse_pause(struct pac_reuse *reuse);

void pac_reuse_seal_begun(struct pac_reuse *reuse);

/* Record seq replaces a leaf's entry that named pblock. zero says that the new entry is zero. */
void pac_reuse_replace(struct pac_reuse *reuse, uint64_t pblock, uint64_t seq, bool zero);

#endif
