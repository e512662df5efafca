/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The end of a volume's service: the last checkpoint, perhaps its destruction, and its lease. */

#include "engine/volume.h"

void
pac_volume_close(struct pac_volume *vol, pac_done_fn done, void *arg)
{
	assert(vol->phase == PAC_PHASE_SERVE && vol->done == NULL);
	vol->done = done;
	vol->done_arg = arg;
}

void
pac_volume_destroy(struct pac_volume *vol, pac_done_fn done, void *arg)
{
	pac_volume_close(vol, done, arg);
	vol->destroyer.asked = true;
}

bool
pac_volume_has_strays_on(const struct pac_volume *vol, enum pac_dev dev)
{
	return vol->disk.write_failed[dev] ||
	       (dev == PAC_DEV_DATA && vol->space.quarantine_count > 0);
}

bool
pac_volume_has_stray_writes(const struct pac_volume *vol)
{
	return pac_volume_has_strays_on(vol, PAC_DEV_DATA) ||
	       pac_volume_has_strays_on(vol, PAC_DEV_META);
}

void
pac_volume_fence_strays(struct pac_volume *vol)
{
	for (int dev = 0; dev < PAC_DEVS; dev++) {
		if (pac_volume_has_strays_on(vol, dev)) {
			pac_disk_reset(vol, dev);
		}
	}
}

bool
pac_volume_quiesce(struct pac_volume *vol)
{
	if (!pac_disk_idle(&vol->disk)) {
		return false;
	}
	/* The next open takes the places and slots of failed writes for free. */
	if (PAC_MUTATE("reset-before-close", !vol->close_fenced, false)) {
		vol->close_fenced = true;
		pac_volume_fence_strays(vol);
		pac_disk_poll(vol);
	}
	return pac_disk_idle(&vol->disk);
}

void
pac_volume_leave(struct pac_volume *vol, const struct pac_error *err)
{
	if (err != NULL) {
		vol->outcome = *err;
	}
	vol->phase = PAC_PHASE_LEAVE;
}

/* Whether clients, the operator and the tasks have nothing more to come. */
static bool
users_have_left(const struct pac_volume *vol)
{
	return pac_load(&vol->shared.channels) == NULL && vol->tuner.request == NULL &&
	       vol->amender.current == NULL && STAILQ_EMPTY(&vol->amender.queue) &&
	       vol->scrub.state == PAC_SCRUB_IDLE &&
	       vol->reencryption.state == PAC_REENCRYPTION_IDLE;
}

/* The seal and the checkpoint start by themselves. */
static bool
work_is_left(const struct pac_volume *vol)
{
	bool checkpointed = pac_checkpoint_is_current(vol) && !pac_checkpoint_is_ordered(vol) &&
			    vol->amender.state == PAC_AMENDER_IDLE;

	return vol->sealer.state != PAC_SEALER_IDLE || vol->swap.state != PAC_SWAP_IDLE ||
	       (pac_volume_updates(vol) && !checkpointed);
}

static bool
close_step(struct pac_volume *vol)
{
	const struct pac_error *obstacle = pac_seal_obstacle(vol);
	struct pac_error err;

	if ((obstacle == NULL && work_is_left(vol)) || !pac_volume_quiesce(vol)) {
		return false;
	}
	if (!vol->destroyer.asked) {
		if (obstacle == NULL && pac_seal_is_current(vol)) {
			pac_owner_let_go(vol);
		}
		pac_volume_leave(vol,
				 pac_seal_is_current(vol) || vol->opts.inspect ? NULL : obstacle);
	} else if (obstacle != NULL) {
		pac_error_set(&err, obstacle->code, "the volume is closed, but not destroyed: %s",
			      obstacle->message);
		pac_volume_leave(vol, &err);
	} else {
		vol->phase = PAC_PHASE_DESTROY;
		vol->close_fenced = false;
	}
	return true;
}

static bool
destroy_step(struct pac_volume *vol)
{
	const struct pac_error *obstacle = pac_seal_obstacle(vol);
	struct pac_error err;
	enum pac_step step;

	if (obstacle != NULL) {
		pac_error_set(&err, PAC_E_UNDECIDED,
			      "the volume is closed, and may or may not be destroyed; opening it "
			      "tells which, and finishes the work: %s",
			      obstacle->message);
		pac_volume_leave(vol, &err);
		return true;
	}
	step = pac_destroy_step(vol);
	if (step == PAC_STEP_DONE) {
		pac_volume_leave(vol, NULL);
	}
	return step != PAC_STEP_WAIT;
}

bool
pac_close_poll(struct pac_volume *vol)
{
	switch (vol->phase) {
	case PAC_PHASE_SERVE:
		if (!users_have_left(vol)) {
			return false;
		}
		vol->phase = PAC_PHASE_CLOSE;
		return true;
	case PAC_PHASE_CLOSE:
		return close_step(vol);
	case PAC_PHASE_DESTROY:
		return destroy_step(vol);
	default:
		/* The next owner starts only when nothing of this one's can reach a base. */
		if (pac_volume_quiesce(vol) && pac_owner_leave(vol) && pac_swap_release(vol)) {
			pac_volume_finish(vol, PAC_PHASE_ENDED,
					  vol->outcome.code != 0 ? &vol->outcome : NULL);
		}
		return false;
	}
}
