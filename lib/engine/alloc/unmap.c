/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/alloc/unmap.h"

#include "engine/alloc/allocator.h"
#include "engine/runtime/runtime.h"

static void
unmap_done(struct pac_disk_io *io, int status)
{
	struct pac_unmapper *unmapper = io->arg;
	struct pac_space *space = unmapper->space;

	PAC_INJECT("unmap-withholds", unmapper->count = 0; return );
	if (status == 0) {
		unmapper->unmapped_blocks += unmapper->count;
		pac_space_give_back(space, unmapper->pblocks, unmapper->count);
	} else {
		/* Like a failed write, a failed unmap may still take effect. */
		unmapper->given_up = true;
		PAC_MUTATE("unmap-quarantine",
			   pac_space_quarantine(space, unmapper->pblocks, unmapper->count),
			   pac_space_give_back(space, unmapper->pblocks, unmapper->count));
	}
	unmapper->count = 0;
}

bool
pac_unmap_poll(struct pac_unmapper *unmapper)
{
	/* Writes that wait for physical blocks come first. */
	if (!unmapper->rt->opts.discard_passdown || unmapper->count > 0 || unmapper->given_up ||
	    pac_is_paused(unmapper->rt, PAC_GATE_ALLOCATION) ||
	    !pac_can_update_tree(unmapper->rt) || !STAILQ_EMPTY(&unmapper->allocator->waiting)) {
		return false;
	}
	unmapper->count = pac_space_reserve_discarded(unmapper->space, unmapper->pblocks);
	if (unmapper->count == 0) {
		return false;
	}
	unmapper->io.done = unmap_done;
	unmapper->io.arg = unmapper;
	PAC_INJECT("unmap-withholds",
		   pac_space_give_back(unmapper->space, unmapper->pblocks, unmapper->count));
	pac_disk_unmap(unmapper->disk, &unmapper->io, unmapper->pblocks[0], unmapper->count);
	return true;
}
