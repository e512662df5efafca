/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Deleting a volume, destroying it, or taking it offline. Everything here runs on the app thread.
 */

#include "vbdev_pac_volume.h"
#include "vbdev_pac_examine.h"
#include "vbdev_pac_log.h"
#include "vbdev_pac_stack.h"

enum fate {
	FATE_OFFLINE,
	FATE_DELETE,
	FATE_DESTROY,
};

/* Forget everything but the volume's settings, as if it had just been created with offline. */
static void
volume_keep_offline(struct vbdev_pac *pac)
{
	struct pac_options *opts = &pac->config.opts;

	*pac = (struct vbdev_pac){
		.disk.bdev = { .name = pac->config.name, .uuid = pac->disk.bdev.uuid },
		.config = pac->config,
		.id = pac->id,
		.persistent = true,
		.state = VBDEV_PAC_WAIT,
		.link = pac->link,
	};
	STAILQ_INIT(&pac->deleters);
	STAILQ_INIT(&pac->header_updates);
	pac->config.wait_for_base = pac->config.in_background = true;

	/* The same volume must come back, but it may be restored, grown or upgraded meanwhile. */
	memcpy(opts->uuid, &pac->disk.bdev.uuid, PAC_UUID_SIZE);
	opts->format = opts->force = false;
	vbdev_pac_config_forget_origin(&pac->config);
	opts->size_mib = 0;
	opts->leaves = 0;
	VBDEV_PAC_NOTICELOG("%s: offline, until bdev_pac_retry", pac->config.name);
}

void
vbdev_pac_retire(struct vbdev_pac *pac)
{
	struct vbdev_pac_deleter *deleter;

	spdk_poller_unregister(&pac->base_poller);
	vbdev_pac_answer_create(pac);
	vbdev_pac_end_attempt(pac);
	while ((deleter = STAILQ_FIRST(&pac->deleters)) != NULL) {
		STAILQ_REMOVE_HEAD(&pac->deleters, link);
		deleter->done(deleter->arg, pac->close_err.code != 0 ? &pac->close_err : NULL);
		free(deleter);
	}
	/* To the bdev layer, an error would mean that the bdev is still registered. */
	if (pac->destructing) {
		spdk_bdev_destruct_done(&pac->disk.bdev, 0);
	}
	vbdev_pac_header_update_fini(pac);
	free(pac->snapshot.anchor);
	if (pac->config.offline && !vbdev_pac_module_is_stopping()) {
		volume_keep_offline(pac);
	} else {
		TAILQ_REMOVE(&g_pac_volumes, pac, link);
		vbdev_pac_config_free(&pac->config);
		free(pac);
	}
	vbdev_pac_rebalance_caches();
	vbdev_pac_config_changed();
}

static void
volume_stop(struct vbdev_pac *pac, enum fate fate, pac_done_fn done, void *arg)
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
	pac->destroying |= fate == FATE_DESTROY;
	pac->config.offline = fate == FATE_OFFLINE;
	if (fate != FATE_OFFLINE) {
		/* The next volume of this name may hold a guest's data. */
		vbdev_pac_examine_revoke(pac->config.name);
	}
	vbdev_pac_step(pac);
}

void
vbdev_pac_delete(struct vbdev_pac *pac, pac_done_fn done, void *arg)
{
	volume_stop(pac, FATE_DELETE, done, arg);
}

static bool
rests_on(struct spdk_bdev *bdev, const struct spdk_bdev *bottom, int depth)
{
	struct vbdev_pac_description description;
	struct spdk_bdev *base;
	bool found = bdev == bottom;
	ssize_t cursor = 0;

	if (vbdev_pac_description_load(&description, bdev) && depth < VBDEV_PAC_MAX_STACK_DEPTH) {
		while (!found &&
		       (base = vbdev_pac_description_next_base(&description, &cursor)) != NULL) {
			found = rests_on(base, bottom, depth + 1);
		}
	}
	vbdev_pac_description_free(&description);
	return found;
}

/* A raid that loses a member goes on without it or breaks up, and no retry could undo that. */
static const struct spdk_bdev *
raid_above(const struct vbdev_pac *pac)
{
	VBDEV_PAC_FOREACH_BDEV(bdev) {
		if (strcmp(spdk_bdev_get_module_name(bdev), "raid") == 0 &&
		    rests_on(bdev, &pac->disk.bdev, 0)) {
			return bdev;
		}
	}
	return NULL;
}

void
vbdev_pac_take_offline(struct vbdev_pac *pac, pac_done_fn done, void *arg)
{
	const struct spdk_bdev *raid = raid_above(pac);
	struct pac_error err;

	if (pac->create_done != NULL || (pac->stopping && !pac->config.offline)) {
		pac_error_set(&err, PAC_E_BUSY, "volume '%s' is still %s: try again",
			      pac->config.name, vbdev_pac_get_phase(pac) ?: "opening");
	} else if (raid != NULL) {
		pac_error_set(&err, PAC_E_BASE_CLAIMED,
			      "volume '%s' is beneath raid '%s': take it out with "
			      "bdev_raid_remove_base_bdev first, or stop the target",
			      pac->config.name, raid->name);
	} else if (!pac->persistent) {
		pac_error_set(&err, PAC_E_INVALID,
			      "volume '%s' has a memory: anchor, so it could not be opened again",
			      pac->config.name);
	} else {
		volume_stop(pac, FATE_OFFLINE, done, arg);
		return;
	}
	done(arg, &err);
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
	volume_stop(pac, FATE_DESTROY, done, arg);
}
