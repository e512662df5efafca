/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Closing a volume: the last checkpoint, perhaps a destroy, and the release of the anchor. */

#include "engine/volume/volume.h"

void
pac_volume_finish(struct pac_volume *vol, enum pac_phase phase, const struct pac_error *err)
{
	pac_done_fn done = vol->done;

	vol->rt.phase = phase;
	vol->done = NULL;
	vol->rt.transitioning = false;
	/* A volume that has opened may have work of its own, and a lease to watch. */
	vol->rt.deadline = phase == PAC_PHASE_SERVE ? vol->rt.now : PAC_NEVER;
	done(vol->done_arg, err);
}

void
pac_volume_close(struct pac_volume *vol, pac_done_fn done, void *arg)
{
	assert(vol->rt.phase == PAC_PHASE_SERVE && vol->done == NULL);
	vol->rt.transitioning = true;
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
pac_volume_quiesce(struct pac_volume *vol)
{
	if (!pac_disk_is_idle(&vol->disk)) {
		return false;
	}
	/* The next open will reuse the physical blocks and slots that failed writes may reach. */
	if (PAC_MUTATE("reset-before-close", !vol->flusher.winding_down, false)) {
		pac_flush_wind_down(&vol->flusher, true);
		pac_alloc_cancel_late_writes(&vol->allocator);
		pac_parts_poll_disk(vol, false);
	}
	return pac_disk_is_idle(&vol->disk);
}

void
pac_volume_leave(struct pac_volume *vol, const struct pac_error *err)
{
	if (err != NULL) {
		vol->outcome = *err;
	}
	vol->rt.phase = PAC_PHASE_LEAVE;
}

/* Whether every channel has closed, and no request or background task is left. */
static bool
users_have_left(const struct pac_volume *vol)
{
	return pac_load(&vol->rt.shared.ports) == NULL && vol->reconfig.request == NULL &&
	       vol->reconfig.state == PAC_RECONFIG_IDLE &&
	       vol->auto_compactor.state == PAC_AUTO_COMPACT_REST &&
	       vol->header_updater.current == NULL && STAILQ_EMPTY(&vol->header_updater.queue) &&
	       pac_freeze_is_idle(&vol->freezer) && vol->scrub.state == PAC_SCRUB_IDLE &&
	       vol->reencryption.state == PAC_REENCRYPTION_IDLE;
}

/* The last seal and checkpoint start by themselves, so a close only waits for them. */
static bool
work_is_left(const struct pac_volume *vol)
{
	bool checkpointed = pac_checkpoint_is_current(&vol->checkpointer) &&
			    !pac_checkpoint_is_ordered(&vol->checkpointer) &&
			    vol->header_updater.state == PAC_UPDATER_IDLE;

	return vol->sealer.state != PAC_SEALER_IDLE || !pac_anchor_client_is_idle(&vol->anchor) ||
	       (pac_can_update_tree(&vol->rt) && !checkpointed);
}

static bool
close_step(struct pac_volume *vol)
{
	const struct pac_error *blocking = pac_seal_blocking_error(&vol->rt);
	struct pac_error err;

	if ((blocking == NULL && work_is_left(vol)) || !pac_volume_quiesce(vol)) {
		return false;
	}
	if (!vol->destroyer.asked) {
		if (blocking == NULL && pac_seal_is_current(&vol->sealer)) {
			pac_owner_release(&vol->owner);
		}
		pac_volume_leave(vol,
				 pac_seal_is_current(&vol->sealer) || pac_only_reads(&vol->rt) ?
					 NULL :
					 blocking);
	} else if (blocking != NULL) {
		pac_error_set(&err, blocking->code, "the volume is closed, but not destroyed: %s",
			      blocking->message);
		pac_volume_leave(vol, &err);
	} else {
		vol->rt.phase = PAC_PHASE_DESTROY;
		pac_flush_wind_down(&vol->flusher, false);
	}
	return true;
}

static bool
destroy_step(struct pac_volume *vol)
{
	const struct pac_error *blocking = pac_seal_blocking_error(&vol->rt);
	struct pac_error err;
	enum pac_step step;

	if (blocking != NULL) {
		pac_error_set(&err, PAC_E_UNDECIDED,
			      "the volume is closed, and may or may not be destroyed; opening it "
			      "tells which, and finishes the work: %s",
			      blocking->message);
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
	switch (vol->rt.phase) {
	case PAC_PHASE_SERVE:
		if (!users_have_left(vol)) {
			return false;
		}
		vol->rt.phase = PAC_PHASE_CLOSE;
		return true;
	case PAC_PHASE_CLOSE:
		return close_step(vol);
	case PAC_PHASE_DESTROY:
		return destroy_step(vol);
	default:
		/* The next owner may start only when no write of this owner can reach a base. */
		if (pac_volume_quiesce(vol) && pac_owner_leave(&vol->owner, &vol->outcome) &&
		    pac_anchor_client_release(&vol->anchor)) {
			pac_volume_finish(vol, PAC_PHASE_ENDED,
					  vol->outcome.code != 0 ? &vol->outcome : NULL);
		}
		return false;
	}
}
