/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume.h"

static void
block_wipe(struct pac_volume *vol, enum pac_dev dev, uint64_t block)
{
	pac_disk_write(vol, dev, block, "", 0, NULL, NULL);
}

/* The keys are in the headers and nowhere else, so this ends the data too. */
static void
fronts_wipe(struct pac_volume *vol)
{
	for (int copy = 0; copy < 2 && !vol->destroyer.spare_headers; copy++) {
		block_wipe(vol, vol->layout.meta, PAC_HEADER_BLOCK(copy));
		block_wipe(vol, vol->layout.meta, PAC_MARKER_BLOCK(copy));
	}
	if (vol->layout.meta == PAC_DEV_META && !vol->destroyer.spare_label) {
		block_wipe(vol, PAC_DEV_DATA, PAC_LABEL_BLOCK);
	}
}

enum pac_step
pac_destroy_step(struct pac_volume *vol)
{
	struct pac_seal next;

	if (!pac_disk_idle(&vol->disk) || vol->swap.state != PAC_SWAP_IDLE) {
		return PAC_STEP_WAIT;
	}
	switch (vol->destroyer.state) {
	case PAC_DESTROY_MARK:
		next = vol->anchored;
		next.state = PAC_SEAL_DESTROYING;
		pac_swap_start(vol, &next);
		break;
	case PAC_DESTROY_WIPE:
		fronts_wipe(vol);
		break;
	case PAC_DESTROY_FLUSH:
		pac_disk_flush(vol);
		break;
	case PAC_DESTROY_REMOVE:
		pac_swap_remove(vol);
		break;
	case PAC_DESTROY_DONE:
		return PAC_STEP_DONE;
	}
	vol->destroyer.state++;
	return PAC_STEP_AGAIN;
}
