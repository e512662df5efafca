/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume.h"

static void
unmap_done(struct pac_disk_io *io, int status)
{
	struct pac_volume *vol = io->vol;
	struct pac_unmapper *unmapper = &vol->unmapper;

	PAC_INJECT("unmap-withholds", unmapper->count = 0; return );
	if (status == 0) {
		vol->stats.unmapped_blocks += unmapper->count;
		pac_space_give_back(&vol->space, unmapper->places, unmapper->count);
	} else {
		/* Like a write that failed, it may still take effect. */
		unmapper->given_up = true;
		PAC_MUTATE("unmap-quarantine",
			   pac_space_quarantine(&vol->space, unmapper->places, unmapper->count),
			   pac_space_give_back(&vol->space, unmapper->places, unmapper->count));
	}
	unmapper->count = 0;
}

bool
pac_unmap_poll(struct pac_volume *vol)
{
	struct pac_unmapper *unmapper = &vol->unmapper;

	/* Writes that wait for places come first. */
	if (!vol->opts.discard_passdown || unmapper->count > 0 || unmapper->given_up ||
	    !pac_volume_updates(vol) || !STAILQ_EMPTY(&vol->granter.waiting)) {
		return false;
	}
	unmapper->count = pac_space_lend_discarded(&vol->space, unmapper->places);
	if (unmapper->count == 0) {
		return false;
	}
	unmapper->io.done = unmap_done;
	PAC_INJECT("unmap-withholds",
		   pac_space_give_back(&vol->space, unmapper->places, unmapper->count));
	pac_disk_unmap(vol, &unmapper->io, unmapper->places[0], unmapper->count);
	return true;
}
