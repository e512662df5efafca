/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Closes and reopens a volume while its bdev stays registered. The bases stay claimed, and clients'
 * I/O waits. If the open fails, the volume is "shut": I/O fails until the next attempt.
 *
 * This runs on the app thread. A reopen holds the volume throughout, so a delete waits for it.
 */

#include "vbdev_pac_volume.h"
#include "vbdev_pac_log.h"

static void
reopen_ended(struct spdk_io_channel_iter *iter, int status)
{
	struct vbdev_pac *pac = spdk_io_channel_iter_get_ctx(iter);

	pac->reopen.stage = VBDEV_PAC_REOPEN_NONE;
	vbdev_pac_end_attempt(pac);
	vbdev_pac_resume(pac);
}

static void
reopen_end(struct vbdev_pac *pac)
{
	vbdev_pac_credentials_free(pac->credentials);
	pac->credentials = NULL;
	vbdev_pac_io_set_gate(&pac->disk, pac->shut ? VBDEV_PAC_GATE_FAIL : VBDEV_PAC_GATE_OPEN,
			      reopen_ended, pac);
}

static void
reopen_moved(void *pac, const struct pac_error *err)
{
	reopen_end(pac);
}

static void reopen_open(struct vbdev_pac *pac);

/* A rekey that ended undecided may have left the volume under its new key. */
static bool
reopen_try_new_key(struct vbdev_pac *pac)
{
	struct vbdev_pac_config config = pac->config;
	struct pac_error ignored;

	config.key_name = vbdev_pac_get_undecided_key(pac);
	if (config.key_name == NULL || pac->reopen.new_key) {
		return false;
	}
	pac->credentials = vbdev_pac_credentials_get(&config, &ignored);
	if (pac->credentials == NULL) {
		return false;
	}
	pac->reopen.new_key = true;
	reopen_open(pac);
	return true;
}

static void
reopen_opened(void *ctx, const struct pac_error *err)
{
	struct vbdev_pac *pac = ctx;

	if (err != NULL) {
		pac->open_err = *err;
		if (err->code == PAC_E_WRONG_KEY && reopen_try_new_key(pac)) {
			return;
		}
		VBDEV_PAC_ERRLOG("%s: cannot open again, so all I/O fails until a bdev_pac_retry "
				 "succeeds: %s",
				 pac->config.name, pac->open_err.message);
		pac->stopping |= pac->open_err.code == PAC_E_DESTROYED;
		reopen_end(pac);
		return;
	}
	VBDEV_PAC_NOTICELOG("%s: open again", pac->config.name);
	pac->shut = false;
	pac->open_err = pac->close_err = (struct pac_error){};
	vbdev_pac_resolve_undecided(pac, pac->reopen.new_key);
	if (vbdev_pac_has_reactors()) {
		vbdev_pac_update_move(pac->disk.update, pac->thread, reopen_moved, pac);
	} else {
		reopen_end(pac);
	}
}

static void
reopen_open(struct vbdev_pac *pac)
{
	if (pac->stopping || vbdev_pac_module_is_stopping()) {
		pac_error_set(&pac->open_err, PAC_E_NO_DEVICE,
			      "volume '%s' was deleted, or lost a base, or the target stopped, "
			      "before it could open again",
			      pac->config.name);
		reopen_end(pac);
		return;
	}
	vbdev_pac_open_engine(pac, reopen_opened);
}

static void
reopen_closed(void *ctx, const struct pac_error *err)
{
	struct vbdev_pac *pac = ctx;

	pac->shut = true;
	pac->freezer = (struct vbdev_pac_freezer){};
	vbdev_pac_note_close(pac, err);
	reopen_open(pac);
}

void
vbdev_pac_reopen_step(struct vbdev_pac *pac)
{
	if (pac->reopen.stage != VBDEV_PAC_REOPEN_AWAIT_REQUESTS || pac->requests > 0) {
		return;
	}
	pac->reopen.stage = VBDEV_PAC_REOPEN_REPLACE;
	if (pac->shut) {
		reopen_open(pac);
	} else {
		vbdev_pac_update_close(pac->disk.update, false, reopen_closed, pac);
	}
}

static void
reopen_held(struct spdk_io_channel_iter *iter, int status)
{
	struct vbdev_pac *pac = spdk_io_channel_iter_get_ctx(iter);

	pac->reopen.stage = VBDEV_PAC_REOPEN_AWAIT_REQUESTS;
	vbdev_pac_reopen_step(pac);
}

int
vbdev_pac_reopen(struct vbdev_pac *pac, struct pac_error *err)
{
	struct pac_options *opts = &pac->config.opts;

	/* The open must find the same volume that the bdev presents, which may have grown. */
	opts->format = opts->force = false;
	opts->size_mib = 0;
	opts->block_size = pac->info.block_size;
	memcpy(opts->uuid, &pac->disk.bdev.uuid, PAC_UUID_SIZE);

	/* Only an open volume can take a new key, so one whose key is lost must not be closed. */
	vbdev_pac_key_watch_check(&pac->key_watch);
	if (!pac->shut && !pac->key_watch.at_hand) {
		*err = pac->key_watch.err;
		return err->code;
	}
	pac->credentials = vbdev_pac_credentials_get(&pac->config, err);
	if (pac->credentials == NULL) {
		return err->code;
	}
	VBDEV_PAC_NOTICELOG("%s: opening again, for bdev_pac_retry", pac->config.name);
	pac->holds++;
	pac->reopen.stage = VBDEV_PAC_REOPEN_HOLD_IO;
	pac->reopen.new_key = false;
	vbdev_pac_update_hurry(pac->disk.update);
	vbdev_pac_io_set_gate(&pac->disk, VBDEV_PAC_GATE_HOLD, reopen_held, pac);
	return 0;
}
