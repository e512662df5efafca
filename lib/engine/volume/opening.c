/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What the steps of an open share. */

#include "engine/volume/open.h"

#include <inttypes.h>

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
	PAC_REFUSE(&vol->rt, PAC_E_ANCHOR_BEHIND,
		   "the anchor is behind its disk: it holds seal %" PRIu64 ", and the base knows "
		   "of a later one; use the current anchor, restore disk and anchor from the same "
		   "backup, or trust the disk with pacctl adopt",
		   vol->sb.anchored.counter);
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
		free(vol->opening->blanks);
		free(vol->opening);
		vol->opening = NULL;
	}
}
