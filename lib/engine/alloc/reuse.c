/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/alloc/reuse.h"

#include "engine/alloc/space.h"
#include "engine/device/flush.h"
#include "engine/runtime/runtime.h"

#define PAUSE_NS (10 * PAC_NS_PER_S)

void
pac_reuse_pause(struct pac_reuse *reuse)
{
	reuse->paused_until = reuse->rt->now + PAUSE_NS;
}

/*
 * A block freed early must not be unmapped: it may read back for a while, so recovery could keep
 * its old entry. Nor may a channel get the block while the flusher is rewriting its data.
 */
bool
pac_reuse_is_early(const struct pac_reuse *reuse)
{
	return !reuse->rt->opts.discard_passdown && reuse->rt->now >= reuse->paused_until &&
	       PAC_MUTATE("rewrite-holds-pblocks", reuse->flusher->state != PAC_FLUSHER_REWRITE,
			  true);
}

void
pac_reuse_note_write(struct pac_reuse *reuse, const struct pac_entry *entries, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		uint64_t index = entries[i].pblock - reuse->sb->layout.first_pblock;

		if (index < PAC_REUSE_PBLOCKS) {
			reuse->unclaimed[index / 64] |= 1ULL << index % 64;
			reuse->words = PAC_MAX(reuse->words, index / 64 + 1);
		}
	}
}

void
pac_reuse_seal_begun(struct pac_reuse *reuse)
{
	memset(reuse->unclaimed, 0, reuse->words * sizeof(*reuse->unclaimed));
	reuse->words = 0;
}

void
pac_reuse_replace(struct pac_reuse *reuse, uint64_t pblock, uint64_t seq, bool zero)
{
	uint64_t index = pblock - reuse->sb->layout.first_pblock;

	if (index / 64 < reuse->words && reuse->unclaimed[index / 64] >> index % 64 & 1 &&
	    pac_reuse_is_early(reuse)) {
		PAC_OMIT("reuse-tells-flusher", pac_flush_note_freed(reuse->flusher, pblock));
		seq = 0;
	}
	pac_note_sectors_harmless(reuse->rt, PAC_DEV_DATA, pblock, 1);
	pac_space_replace(reuse->space, pblock, seq, zero && reuse->rt->opts.discard_passdown);
}
