/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What the steps of an open share. */

#include "engine/ondisk/keys.h"
#include "engine/volume/open.h"

#include <inttypes.h>

void
pac_open_refuse_moved_on(struct pac_volume *vol)
{
	PAC_REFUSE(&vol->rt, PAC_E_ANCHOR_BEHIND,
		   "the base has been written since the snapshot (seal %" PRIu64 "): name a copy "
		   "that was taken before the thaw%s",
		   vol->sb.anchored.counter,
		   vol->rt.opts.derive == PAC_DERIVE_REVERT ?
			   "; if an earlier revert made these writes, just open the volume" :
			   "");
}

void
pac_open_see_counter(struct pac_volume *vol, uint64_t counter)
{
	if (counter <= vol->sb.anchored.counter) {
		return;
	}
	if (vol->rt.opts.adopt != PAC_ADOPT_NONE) {
		vol->sb.anchored.counter = counter;
		return;
	}
	if (pac_open_has_snapshot(vol)) {
		pac_open_refuse_moved_on(vol);
		return;
	}
	PAC_REFUSE(&vol->rt, PAC_E_ANCHOR_BEHIND,
		   "the anchor is behind its disk: it holds seal %" PRIu64 ", and the base knows "
		   "of a later one; use the current anchor, restore disk and anchor from the same "
		   "backup, or trust the disk with pacctl adopt",
		   vol->sb.anchored.counter);
}

void
pac_open_choose_uuid(const struct pac_volume *vol, uint8_t uuid[PAC_UUID_SIZE])
{
	if (!pac_is_zero(vol->rt.opts.uuid, PAC_UUID_SIZE)) {
		memcpy(uuid, vol->rt.opts.uuid, PAC_UUID_SIZE);
	} else if (vol->anchor.exists) {
		/* So that the traces of every interrupted try can be recognised. */
		memcpy(uuid, vol->anchor.held.uuid, PAC_UUID_SIZE);
	} else {
		/* Version 4, variant 1. */
		pac_random(&vol->rt, uuid, PAC_UUID_SIZE);
		uuid[6] = (uuid[6] & 0x0f) | 0x40;
		uuid[8] = (uuid[8] & 0x3f) | 0x80;
	}
}

void
pac_open_blank(struct pac_volume *vol, const struct pac_bad_sector *bad)
{
	struct pac_opening *opening = vol->opening;
	struct pac_bad_sector *blanks =
		realloc(opening->blanks, (opening->blank_count + 1) * sizeof(*blanks));

	if (blanks == NULL) {
		pac_stop_no_memory(&vol->rt);
		return;
	}
	opening->blanks = blanks;
	blanks[opening->blank_count++] = *bad;
}

void
pac_open_free(struct pac_volume *vol)
{
	if (vol->opening != NULL) {
		pac_replay_free(vol);
		pac_bitset_fini(&vol->opening->conflicts.contested);
		pac_bitset_fini(&vol->opening->conflicts.losers);
		pac_bitset_fini(&vol->opening->relocator.taken);
		pac_keys_free(vol->opening->cloning.keys);
		pac_hasher_free(vol->opening->cloning.journal_hasher);
		free(vol->opening->blanks);
		free(vol->opening);
		vol->opening = NULL;
	}
}
