/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume/steps.h"

#include "engine/volume/volume.h"

static enum pac_step
stage_run(struct pac_volume *vol, void (*write)(struct pac_volume *vol))
{
	if (pac_ends_step(vol) != PAC_STEP_DONE || !pac_disk_is_idle(&vol->disk)) {
		return PAC_STEP_WAIT;
	}
	switch (vol->stage.state) {
	case PAC_STAGE_BEGIN:
		vol->stage.state = PAC_STAGE_WRITE;
		write(vol);
		break;
	case PAC_STAGE_WRITE:
		vol->stage.state = PAC_STAGE_FLUSH;
		PAC_OMIT("format-flushes", pac_flush(&vol->flusher));
		break;
	case PAC_STAGE_FLUSH:
		vol->stage.state = PAC_STAGE_BEGIN;
		return PAC_STEP_DONE;
	}
	return PAC_STEP_AGAIN;
}

enum pac_step
pac_steps_run(struct pac_volume *vol, const struct pac_volume_step *steps,
	      struct pac_cursor *cursor)
{
	const struct pac_volume_step *step;
	enum pac_step result;

	while (steps[cursor->step].only_if != NULL && !steps[cursor->step].only_if(vol)) {
		++cursor->step;
	}
	step = &steps[cursor->step];
	assert(step->name != NULL);
	if (step->write != NULL) {
		result = stage_run(vol, step->write);
	} else if (step->run != NULL) {
		result = step->run(vol);
	} else {
		result = pac_step_when(pac_volume_is_idle(vol));
	}
	if (!pac_can_write(&vol->rt)) {
		return PAC_STEP_AGAIN;
	}
	if (result != PAC_STEP_DONE) {
		return result;
	}
	if (step->then != NULL) {
		step->then(vol);
	}
	cursor->pass = 0;
	return steps[++cursor->step].name == NULL ? PAC_STEP_DONE : PAC_STEP_AGAIN;
}
