/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The life cycle of a volume, from its creation to its release. It runs on the app thread. */

#include "vbdev_pac_volume.h"
#include "vbdev_pac_credentials.h"
#include "vbdev_pac_thread.h"
#include "vbdev_pac_log.h"

#include "spdk/string.h"

struct vbdev_pac_list g_pac_volumes = TAILQ_HEAD_INITIALIZER(g_pac_volumes);
static uint64_t g_last_id;

void
vbdev_pac_resume(void *ctx)
{
	struct vbdev_pac *pac = ctx;

	pac->holds--;
	vbdev_pac_step(pac);
}

struct vbdev_pac_credentials *
vbdev_pac_load_credentials(struct vbdev_pac *pac)
{
	struct vbdev_pac_credentials *credentials;

	credentials = vbdev_pac_credentials_get(&pac->config, &pac->open_err);
	if (credentials != NULL) {
		pac->persistent = pac_anchor_is_persistent(credentials->anchor);
	}
	return credentials;
}

static void
volume_moved(void *ctx, const struct pac_error *err)
{
	vbdev_pac_resume(ctx);
}

static void
volume_start_thread(struct vbdev_pac *pac)
{
	struct spdk_cpuset cpumask;

	if (pac->config.update_cpumask != NULL) {
		/* This cannot fail: the mask was checked before the open. */
		vbdev_pac_config_cpumask(&pac->config, &cpumask, &pac->open_err);
	}
	pac->thread = vbdev_pac_thread_get(pac->config.update_cpumask != NULL ? &cpumask : NULL);
	pac->holds++;
	vbdev_pac_update_move(pac->disk.update, pac->thread, volume_moved, pac);
}

void
vbdev_pac_answer_create(struct vbdev_pac *pac)
{
	vbdev_pac_create_fn done = pac->create_done;

	pac->create_done = NULL;
	if (done != NULL) {
		done(pac->create_arg, pac->config.name,
		     pac->open_err.code != 0 ? &pac->open_err : NULL);
	}
}

static void
volume_end_examine(struct vbdev_pac *pac)
{
	if (pac->examining) {
		pac->examining = false;
		spdk_bdev_module_examine_done(&g_pac_if);
	}
}

static void
volume_opened(void *ctx, const struct pac_error *err)
{
	struct vbdev_pac *pac = ctx;

	if (err != NULL) {
		pac->open_err = *err;
		pac->state = VBDEV_PAC_RELEASE;
	} else {
		vbdev_pac_config_forget_origin(&pac->config);
	}
	/* A destroyed volume must not wait for a retry, or be saved in a config. */
	if (err != NULL && err->code == PAC_E_DESTROYED) {
		VBDEV_PAC_NOTICELOG("%s: %s", pac->config.name, err->message);
		pac->stopping = true;
	}
	vbdev_pac_resume(pac);
}

static enum vbdev_pac_urgency
volume_urgency(void *ctx)
{
	const struct vbdev_pac *pac = ctx;

	if (pac->reset.bdev_io != NULL) {
		return VBDEV_PAC_URGENCY_RESET;
	}
	/* At shutdown, exports wait for their I/O before SPDK tells this module to stop. */
	if (vbdev_pac_get_phase(pac) != NULL || vbdev_pac_app_stops() ||
	    vbdev_pac_module_is_stopping()) {
		return VBDEV_PAC_URGENCY_OPERATOR;
	}
	return VBDEV_PAC_URGENCY_NONE;
}

static const struct vbdev_pac_update_ops g_update_ops = {
	.accept = vbdev_pac_accept,
	.header_updated = vbdev_pac_header_updated,
	.urgency = volume_urgency,
};

void
vbdev_pac_open_engine(struct vbdev_pac *pac, pac_done_fn done)
{
	struct vbdev_pac_credentials *credentials = pac->credentials;

	pac->credentials = NULL;
	vbdev_pac_update_open(pac->disk.update, credentials, done, pac);
	vbdev_pac_credentials_free(credentials);
}

static void
volume_key_synced(void *pac, const struct pac_error *err)
{
	if (err != NULL) {
		volume_opened(pac, err);
	} else {
		vbdev_pac_open_engine(pac, volume_opened);
	}
}

static enum vbdev_pac_state
volume_open(struct vbdev_pac *pac)
{
	pac->credentials = vbdev_pac_load_credentials(pac);
	if (pac->credentials == NULL ||
	    vbdev_pac_key_watch_start(&pac->key_watch, &pac->config, &pac->credentials->fingerprint,
				      &pac->open_err) != 0) {
		return VBDEV_PAC_RELEASE;
	}
	pac->disk.update = vbdev_pac_update_create(&pac->config, pac->bases, &g_update_ops, pac,
						   &pac->open_err);
	if (pac->disk.update == NULL) {
		return VBDEV_PAC_RELEASE;
	}
	if (!vbdev_pac_config_makes_volume(&pac->config)) {
		vbdev_pac_open_engine(pac, volume_opened);
	} else if (vbdev_pac_key_sync(pac->config.key_name, volume_key_synced, pac,
				      &pac->open_err) != 0) {
		return VBDEV_PAC_RELEASE;
	}
	pac->holds++;
	return VBDEV_PAC_REGISTER;
}

static enum vbdev_pac_state
volume_claim(struct vbdev_pac *pac)
{
	struct spdk_cpuset cpumask;
	int rc;

	vbdev_pac_forget_rejected(pac);
	if (pac->stopping) {
		pac_error_set(
			&pac->open_err, PAC_E_NO_DEVICE,
			"volume '%s' was deleted, or the target stopped, before it could open",
			pac->config.name);
		return VBDEV_PAC_RELEASE;
	}
	rc = vbdev_pac_check_identity(pac, &pac->disk.bdev.uuid, &pac->open_err);
	if (rc == 0 && pac->config.update_cpumask != NULL) {
		rc = vbdev_pac_config_cpumask(&pac->config, &cpumask, &pac->open_err);
	}
	if (rc == 0) {
		rc = vbdev_pac_claim_bases(pac);
	}
	if (rc == 0 && pac->config.opts.discard_passdown && !pac->config.opts.read_only &&
	    !spdk_bdev_io_type_supported(pac->bases[PAC_DEV_DATA].bdev, SPDK_BDEV_IO_TYPE_UNMAP)) {
		rc = pac_error_set(
			&pac->open_err, PAC_E_UNSUPPORTED,
			"base '%s' has no unmap: leave out discard_passdown, or enable unmap on it",
			pac->config.base_names[PAC_DEV_DATA]);
	}
	if (rc == PAC_E_NO_DEVICE && pac->config.wait_for_base) {
		return vbdev_pac_start_waiting(pac);
	}
	return rc == 0 ? volume_open(pac) : VBDEV_PAC_RELEASE;
}

/* The open has already written to the bases and the anchor, so the error must say so. */
static void
volume_fail_late(struct vbdev_pac *pac, const char *cause)
{
	pac_error_set(&pac->open_err, PAC_E_UNDECIDED,
		      "volume '%s' was %s, but is closed again because its bdev cannot be "
		      "registered: %s",
		      pac->config.name, pac->config.opts.format ? "formatted" : "opened", cause);
}

/* The open has shown which of the two keys is the volume's. */
static void
volume_settle_key(struct vbdev_pac *pac)
{
	if (pac->keys_swapped) {
		VBDEV_PAC_NOTICELOG("%s: the key is now '%s'", pac->config.name,
				    pac->config.key_name);
	}
	pac->keys_swapped = false;
	free(pac->config.other_key_name);
	pac->config.other_key_name = NULL;
}

/* After a failed open. Returns true if the other key has taken the first one's place. */
static bool
volume_swap_keys(struct vbdev_pac *pac)
{
	int code = pac->open_err.code;
	bool about_key =
		code == PAC_E_WRONG_KEY || code == PAC_E_NO_KEY || code == PAC_E_KEY_MALFORMED;

	if (pac->keys_swapped ||
	    (pac->config.other_key_name != NULL && about_key && !pac->stopping)) {
		PAC_SWAP(pac->config.key_name, pac->config.other_key_name);
		pac->keys_swapped = !pac->keys_swapped;
	}
	return pac->keys_swapped;
}

static enum vbdev_pac_state
volume_register(struct vbdev_pac *pac)
{
	struct pac_error err;
	int rc;

	vbdev_pac_describe(pac);
	vbdev_pac_rebalance_caches();
	/* SPDK cannot reserve names: another module may have taken this one during the open. */
	if (vbdev_pac_check_identity(pac, &pac->disk.bdev.uuid, &err) != 0) {
		volume_fail_late(pac, err.message);
		return VBDEV_PAC_CLOSE;
	}
	vbdev_pac_io_device_register(&pac->disk);
	rc = spdk_bdev_register(&pac->disk.bdev);
	if (rc != 0) {
		volume_fail_late(pac, spdk_strerror(-rc));
		/* If the bdev reached SPDK's list, the bdev layer is already unregistering it. */
		return spdk_bdev_get_by_name(pac->config.name) == &pac->disk.bdev ?
			       VBDEV_PAC_UNREGISTER :
			       VBDEV_PAC_DRAIN;
	}
	VBDEV_PAC_NOTICELOG("%s: open on '%s', with crypto kernel %s and hash kernel %s",
			    pac->config.name, pac->config.base_names[PAC_DEV_DATA],
			    pac_gcm_kernel_name(), pac_hash_kernel_name());
	spdk_poller_unregister(&pac->base_poller);
	pac->refusal = pac->missing = (struct pac_error){};
	volume_settle_key(pac);
	vbdev_pac_config_changed();
	if (vbdev_pac_has_reactors()) {
		volume_start_thread(pac);
	}
	volume_end_examine(pac);

	/*
	 * Clients cannot claim the new bdev while other modules examine it, so answer later.
	 * Without memory for that, the answer comes early, and a client may have to try again.
	 */
	vbdev_pac_await_examine(pac);
	return VBDEV_PAC_ANNOUNCE;
}

static void
volume_drained(void *io_device)
{
	vbdev_pac_resume(SPDK_CONTAINEROF(io_device, struct vbdev_pac, disk));
}

void
vbdev_pac_note_close(struct vbdev_pac *pac, const struct pac_error *err)
{
	if (err != NULL) {
		pac_error_set(&pac->close_err, err->code, "volume '%s'%s: %s", pac->config.name,
			      pac->destroying ? "" :
						" is closed, but its last writes are not sealed",
			      err->message);
		VBDEV_PAC_ERRLOG("%s", pac->close_err.message);
	} else if (pac->destroying) {
		VBDEV_PAC_NOTICELOG("%s: destroyed", pac->config.name);
	}
}

static void
volume_closed(void *pac, const struct pac_error *err)
{
	vbdev_pac_note_close(pac, err);
	vbdev_pac_resume(pac);
}

void
vbdev_pac_release(struct vbdev_pac *pac)
{
	spdk_uuid_set_null(&pac->reserved_uuid);
	vbdev_pac_credentials_free(pac->credentials);
	pac->credentials = NULL;
	vbdev_pac_key_watch_stop(&pac->key_watch);
	vbdev_pac_update_free(pac->disk.update);
	pac->disk.update = NULL;
	vbdev_pac_thread_put(pac->thread);
	pac->thread = NULL;
	vbdev_pac_forget_rejected(pac);
	for (int dev = 0; dev < PAC_DEVS; dev++) {
		vbdev_pac_base_close(&pac->bases[dev]);
	}
	volume_end_examine(pac);
}

/* Do the work of the current state. Returns false if the volume must wait, or was freed. */
static bool
volume_advance(struct vbdev_pac *pac)
{
	switch (pac->state) {
	case VBDEV_PAC_CLAIM:
		pac->state = volume_claim(pac);
		return true;
	case VBDEV_PAC_WAIT:
		if (pac->stopping) {
			pac->state = VBDEV_PAC_RELEASE;
		}
		return pac->stopping;
	case VBDEV_PAC_REGISTER:
		pac->state = volume_register(pac);
		return true;
	case VBDEV_PAC_ANNOUNCE:
		pac->state = VBDEV_PAC_SERVE;
		vbdev_pac_answer_create(pac);
		vbdev_pac_end_attempt(pac);
		return true;
	case VBDEV_PAC_SERVE:
		if (pac->stopping) {
			pac->state = VBDEV_PAC_UNREGISTER;
			spdk_bdev_unregister(&pac->disk.bdev, NULL, NULL);
		}
		return false;
	case VBDEV_PAC_UNREGISTER:
		return false;
	case VBDEV_PAC_DRAIN:
		pac->state = VBDEV_PAC_CLOSE;
		pac->holds++;
		spdk_io_device_unregister(&pac->disk, volume_drained);
		return false;
	case VBDEV_PAC_CLOSE:
		pac->state = VBDEV_PAC_RELEASE;
		if (pac->shut) {
			return true;
		}
		pac->holds++;
		vbdev_pac_update_close(pac->disk.update, pac->destroying, volume_closed, pac);
		return false;
	case VBDEV_PAC_RELEASE:
		if (pac->close_err.code != 0 && !pac->destroying) {
			vbdev_pac_module_note_unsealed();
		}
		vbdev_pac_release(pac);
		if (volume_swap_keys(pac)) {
			pac->state = VBDEV_PAC_CLAIM;
			return true;
		}
		if (pac->stopping || pac->create_done != NULL) {
			vbdev_pac_retire(pac);
		} else {
			vbdev_pac_give_up(pac);
		}
		return false;
	}
	return false;
}

void
vbdev_pac_step(struct vbdev_pac *pac)
{
	if (pac->stopping && pac->disk.update != NULL) {
		vbdev_pac_update_hurry(pac->disk.update);
	}
	while (pac->holds == 0 && volume_advance(pac)) {
	}
	vbdev_pac_module_check_settled();
}

static int
create_check(const struct vbdev_pac_config *config, struct pac_error *err)
{
	const struct vbdev_pac *other = vbdev_pac_find(config->name, err);

	if (vbdev_pac_module_is_stopping()) {
		return pac_error_set(err, PAC_E_NO_DEVICE, "the target is shutting down");
	}
	return other != NULL ? vbdev_pac_refuse_repeat(other, config, err) : pac_gcm_init(err);
}

static int
create_start(struct vbdev_pac *pac)
{
	struct vbdev_pac_config *config = &pac->config;

	config->in_background |= config->offline;
	config->wait_for_base |= config->in_background;
	pac->state = VBDEV_PAC_WAIT;
	/* A volume that is refused before its anchor is looked at must stay in the config. */
	pac->persistent = true;
	if ((config->in_background && vbdev_pac_watch_bases(pac) != 0) ||
	    (!config->offline && vbdev_pac_start_claim(pac) != 0)) {
		spdk_poller_unregister(&pac->base_poller);
		return -ENOMEM;
	}
	return 0;
}

void
vbdev_pac_create(struct vbdev_pac_config *config, vbdev_pac_create_fn done, void *arg)
{
	struct vbdev_pac *pac = NULL;
	struct pac_error err;

	if (create_check(config, &err) != 0) {
		goto fail;
	}
	pac = calloc(1, sizeof(*pac));
	if (pac != NULL) {
		pac->config = *config;
	}
	if (pac == NULL || create_start(pac) != 0) {
		pac_error_set(&err, PAC_E_NO_MEMORY, "there is no memory for the volume");
		goto fail;
	}
	pac->disk.bdev.name = config->name;
	memcpy(&pac->disk.bdev.uuid, config->opts.uuid, PAC_UUID_SIZE);
	pac->id = ++g_last_id;
	pac->create_done = done;
	pac->create_arg = arg;
	STAILQ_INIT(&pac->deleters);
	STAILQ_INIT(&pac->header_updates);
	TAILQ_INSERT_TAIL(&g_pac_volumes, pac, link);
	if (pac->config.in_background) {
		vbdev_pac_answer_create(pac);
	}
	return;
fail:
	done(arg, config->name, &err);
	vbdev_pac_config_free(config);
	free(pac);
}

void
vbdev_pac_request_start(struct vbdev_pac *pac, struct vbdev_pac_request *request)
{
	assert(vbdev_pac_get_phase(pac) == NULL);
	pac->holds++;
	pac->requests++;
	pac->reconfiguring |= request->type == VBDEV_PAC_REQUEST_RECONFIG;
	vbdev_pac_update_request(pac->disk.update, request);
}

void
vbdev_pac_request_end(struct vbdev_pac *pac, const struct vbdev_pac_request *request)
{
	if (request->type == VBDEV_PAC_REQUEST_RECONFIG) {
		pac->reconfiguring = false;
		if (request->err.code == 0) {
			pac->config.opts.tuning = request->tuning;
			vbdev_pac_rebalance_caches();
		}
	}
	pac->requests--;
	vbdev_pac_reopen_step(pac);
	vbdev_pac_resume(pac);
}
