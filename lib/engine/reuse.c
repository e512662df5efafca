/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume.h"

/*
 * The place may not be unmapped: recovery could still keep the old entry, and an unmapped place may
 * read back for a while. Nor may a channel have it while the flusher is writing its data again.
 */
bool
pac_reuse_is_early(const struct pac_volume *vol)
{
	return !vol->opts.discard_passdown && vol->now >= vol->journal.reuse_paused_until &&
	       PAC_MUTATE("rewrite-holds-places", vol->disk.flusher.state != PAC_FLUSHER_REWRITE,
			  true);
}

void
pac_reuse_note_write(struct pac_volume *vol, const uint64_t *places, uint32_t count)
{
	struct pac_reuse *reuse = &vol->granter.reuse;

	for (uint32_t i = 0; i < count; i++) {
		uint64_t index = places[i] - vol->layout.first_place;

		if (index < PAC_REUSE_PLACES) {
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
pac_reuse_replace(struct pac_volume *vol, uint64_t place, uint64_t seq, bool zero)
{
	const struct pac_reuse *reuse = &vol->granter.reuse;
	uint64_t index = place - vol->layout.first_place;

	if (index / 64 < reuse->words && reuse->unclaimed[index / 64] >> index % 64 & 1 &&
	    pac_reuse_is_early(vol)) {
		PAC_OMIT("reuse-tells-flusher", pac_flush_note_freed(&vol->disk.flusher, place));
		seq = 0;
	}
	pac_space_replace(&vol->space, place, seq, zero && vol->opts.discard_passdown);
}
