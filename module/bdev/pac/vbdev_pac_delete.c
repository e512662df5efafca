/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Deleting and destroying a volume. Everything here runs on the app thread. */

#include "vbdev_pac_volume.h"

static void
volume_stop(struct vbdev_pac *pac, bool destroy, pac_done_fn done, void *arg)
{
	struct vbdev_pac_deleter *deleter = calloc(1, sizeof(*deleter));
	struct pac_error err;

	if (deleter == NULL) {
		pac_error_set(&err, PAC_E_NO_MEMORY, "there is no memory to delete the volume");
		done(arg, &err);
		return;
	}
	deleter->done = done;
	deleter->arg = arg;
	STAILQ_INSERT_TAIL(&pac->deleters, deleter, link);
	pac->stopping = true;
	pac->destroying |= destroy;
	vbdev_pac_step(pac);
}

void
vbdev_pac_delete(struct vbdev_pac *pac, pac_done_fn done, void *arg)
{
	volume_stop(pac, false, done, arg);
}

/* Refuse a destroy that is bound to fail, before the volume stops serving its clients. */
static int
destroy_check(const struct vbdev_pac *pac, const struct spdk_uuid *uuid,
	      const struct pac_stats *stats, struct pac_error *err)
{
	const char *name = pac->config.name, *phase = vbdev_pac_get_phase(pac);

	if (!spdk_uuid_is_null(&pac->disk.bdev.uuid) &&
	    spdk_uuid_compare(uuid, &pac->disk.bdev.uuid) != 0) {
		return pac_error_set(
			err, PAC_E_INVALID,
			"uuid is not that of volume '%s': check that it is the one to destroy",
			name);
	}
	if (pac->destroying) {
		return 0;
	}
	/* Not PAC_E_NO_DEVICE, which a script that repeats this call takes for a success. */
	if (phase != NULL) {
		return pac_error_set(err, PAC_E_BUSY,
				     "volume '%s' is %s, and only an open one can be destroyed: "
				     "try again once it is open",
				     name, phase);
	}
	if (pac->config.opts.read_only) {
		return pac_error_set(
			err, PAC_E_READ_ONLY,
			"volume '%s' was opened with read_only: open it without, to destroy it",
			name);
	}
	if (stats->state == PAC_STATE_FAILED || stats->state == PAC_STATE_FENCED) {
		return pac_error_set(
			err, stats->last_error.code,
			"volume '%s' has stopped, so bring it back with bdev_pac_retry "
			"before destroying it: %s",
			name, stats->last_error.message);
	}
	if (!stats->anchor_healthy) {
		return pac_error_set(
			err, PAC_E_ANCHOR_DOWN,
			"the anchor of volume '%s' does not answer: fix its store, then try again",
			name);
	}
	return 0;
}

void
vbdev_pac_destroy(struct vbdev_pac *pac, const struct spdk_uuid *uuid,
		  const struct pac_stats *stats, pac_done_fn done, void *arg)
{
	struct pac_error err;

	if (destroy_check(pac, uuid, stats, &err) != 0) {
		done(arg, &err);
		return;
	}
	volume_stop(pac, true, done, arg);
}
