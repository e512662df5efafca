/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume.h"

enum pac_step
pac_stage_step(struct pac_volume *vol, struct pac_stage *stage,
	       void (*begin)(struct pac_volume *vol))
{
	if (pac_ends_step(vol, &stage->ends) != PAC_STEP_DONE || !pac_disk_idle(&vol->disk)) {
		return PAC_STEP_WAIT;
	}
	switch (stage->state) {
	case PAC_STAGE_BEGIN:
		stage->state = PAC_STAGE_WRITE;
		begin(vol);
		break;
	case PAC_STAGE_WRITE:
		stage->state = PAC_STAGE_FLUSH;
		PAC_OMIT("format-flushes", pac_flush(vol));
		break;
	case PAC_STAGE_FLUSH:
		stage->state = PAC_STAGE_BEGIN;
		return PAC_STEP_DONE;
	}
	return PAC_STEP_AGAIN;
}
