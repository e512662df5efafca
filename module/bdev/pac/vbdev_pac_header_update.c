/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Header updates: key changes and growths. The engine gets one at a time, so that a new header can
 * be matched with its key's name, and a delete waits for one at most. This runs on the app thread.
 */

#include "vbdev_pac_volume.h"

#include "vbdev_pac_credentials.h"
#include "vbdev_pac_log.h"
#include "vbdev_pac_slots.h"
#include "vbdev_pac_worker.h"

#include "spdk/string.h"
#include "spdk/util.h"

/* Time to allow for a resize's messages between reactors, whose end SPDK does not report. */
#define RESIZE_NS (SPDK_SEC_TO_NSEC / 2)

static bool g_app_stops;
static uint64_t g_resize_end;

/* Belongs to the app thread, except for request and the key while the engine uses them. */
struct vbdev_pac_header_update {
	struct vbdev_pac *pac;
	struct vbdev_pac_request request;
	/* For a rekey. The name passes to the volume's config when the key takes effect. */
	char *key_name;
	struct vbdev_pac_fingerprint fingerprint;
	struct vbdev_pac_credentials *credentials;
	bool syncing; /* the key file or the config is being synced; a failure goes into request.err
		       */
	bool known_key; /* the volume has the key already, so it need not look random */
	bool announced; /* the application's config names the new key, or is about to */
	struct pac_error announce_err;
	bool taken; /* the anchor has accepted the new header */
	vbdev_pac_header_fn done;
	void *arg;
	STAILQ_ENTRY(vbdev_pac_header_update) link;
};

static void
update_free(struct vbdev_pac_header_update *update)
{
	if (update != NULL) {
		vbdev_pac_credentials_free(update->credentials);
		free(update->key_name);
		free(update);
	}
}

static void
update_take_effect(struct vbdev_pac_header_update *update)
{
	struct vbdev_pac_config *config = &update->pac->config;

	update->taken = true;
	if (update->key_name != NULL) {
		VBDEV_PAC_NOTICELOG("%s: the key is now '%s'", config->name, update->key_name);
		free(config->key_name);
		config->key_name = update->key_name;
		update->key_name = NULL;
		vbdev_pac_key_watch_expect(&update->pac->key_watch, &update->fingerprint);
		vbdev_pac_config_changed();
	}
}

uint64_t
vbdev_pac_prepare_stop(void)
{
	uint64_t now = pac_clock_ns();
	struct vbdev_pac *pac;

	g_app_stops = true;
	TAILQ_FOREACH(pac, &g_pac_volumes, link) {
		if (pac->disk.update != NULL) {
			vbdev_pac_update_hurry(pac->disk.update);
		}
	}
	return g_resize_end > now ? (g_resize_end - now) / 1000 : 0;
}

bool
vbdev_pac_app_stops(void)
{
	return g_app_stops;
}

static void
resize_bdev(struct vbdev_pac *pac)
{
	uint64_t blocks;
	int rc;

	vbdev_pac_update_get_info(pac->disk.update, &pac->info);
	blocks = pac->info.size / pac->info.block_size;
	if (g_app_stops || (pac->state != VBDEV_PAC_ANNOUNCE && pac->state != VBDEV_PAC_SERVE) ||
	    blocks == spdk_bdev_get_num_blocks(&pac->disk.bdev)) {
		return;
	}
	g_resize_end = pac_clock_ns() + RESIZE_NS;
	rc = spdk_bdev_notify_blockcnt_change(&pac->disk.bdev, blocks);
	if (rc != 0) {
		VBDEV_PAC_ERRLOG("%s: clients see the new size only after a reopen: %s",
				 pac->config.name, spdk_strerror(-rc));
	}
}

void
vbdev_pac_header_updated(void *ctx)
{
	struct vbdev_pac *pac = ctx;

	resize_bdev(pac);
	vbdev_pac_rebalance_caches();
	if (pac->undecided != NULL) {
		update_take_effect(pac->undecided);
		update_free(pac->undecided);
		pac->undecided = NULL;
	} else if (pac->header_update != NULL) {
		update_take_effect(pac->header_update);
	}
}

char *
vbdev_pac_get_undecided_key(const struct vbdev_pac *pac)
{
	return pac->undecided != NULL ? pac->undecided->key_name : NULL;
}

const char *
vbdev_pac_get_other_key(const struct vbdev_pac *pac)
{
	const struct vbdev_pac_header_update *update = pac->undecided		  ?:
							       pac->header_update ?:
							       STAILQ_FIRST(&pac->header_updates);

	return update != NULL && update->key_name != NULL ? update->key_name :
							    pac->config.other_key_name;
}

void
vbdev_pac_resolve_undecided(struct vbdev_pac *pac, bool has_new_key)
{
	if (!has_new_key) {
		update_free(pac->undecided);
		pac->undecided = NULL;
	}
	vbdev_pac_header_updated(pac);
}

static void update_synced(void *ctx, const struct pac_error *err);

static void
announce_work(void *ctx)
{
	struct vbdev_pac_header_update *update = ctx;

	g_pac_app_ops->save_config(&update->announce_err);
}

static void
announce_done(void *ctx)
{
	struct vbdev_pac_header_update *update = ctx;

	update_synced(update, update->announce_err.code != 0 ? &update->announce_err : NULL);
}

/*
 * The config must name both keys before the header changes, or a crash in between would leave a
 * volume that the config cannot open. Returns true if the update has to wait for that.
 */
static bool
update_announce(struct vbdev_pac_header_update *update)
{
	if (update->announced || update->key_name == NULL || g_pac_app_ops == NULL ||
	    update->request.err.code != 0) {
		return false;
	}
	update->announced = update->syncing = true;
	update->pac->holds++;
	vbdev_pac_run_on_worker(announce_work, announce_done, update);
	return true;
}

static void
start_next(struct vbdev_pac *pac)
{
	struct vbdev_pac_header_update *next;

	while (pac->header_update == NULL && (next = STAILQ_FIRST(&pac->header_updates)) != NULL &&
	       !next->syncing && !update_announce(next)) {
		STAILQ_REMOVE_HEAD(&pac->header_updates, link);
		if (next->request.err.code != 0 ||
		    vbdev_pac_check_open(pac, &next->request.err) != 0) {
			next->done(next->arg, &next->request);
			update_free(next);
			continue;
		}
		for (int dev = 0; dev < PAC_DEVS; dev++) {
			next->request.header.dev_blocks[dev] =
				vbdev_pac_base_blocks(&pac->bases[dev]);
		}
		pac->header_update = next;
		vbdev_pac_request_start(pac, &next->request);
	}
}

static void
update_ended(void *ctx)
{
	struct vbdev_pac_header_update *update = ctx;
	struct vbdev_pac *pac = update->pac;
	int code = update->request.err.code;
	bool undecided = code == PAC_E_UNDECIDED && !update->taken && pac->undecided == NULL;

	/* A rekey to the same key under another name succeeds without a new header. */
	if (code == 0) {
		update_take_effect(update);
	}
	vbdev_pac_credentials_free(update->credentials);
	update->credentials = NULL;
	update->done(update->arg, &update->request);

	pac->header_update = NULL;
	if (undecided) {
		pac->undecided = update;
	}
	start_next(pac);
	vbdev_pac_request_end(pac, &update->request);
	if (!undecided) {
		update_free(update);
	}
}

static void
update_synced(void *ctx, const struct pac_error *err)
{
	struct vbdev_pac_header_update *update = ctx;
	struct vbdev_pac *pac = update->pac;

	update->syncing = false;
	if (err != NULL) {
		update->request.err = *err;
	}
	start_next(pac);
	vbdev_pac_resume(pac);
}

static int
update_set_key(struct vbdev_pac_header_update *update, const char *key_name, struct pac_error *err)
{
	if (update->request.header.kind == PAC_UPDATE_REKEY &&
	    (update->key_name = strdup(key_name)) == NULL) {
		return pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for the call");
	}
	update->credentials = vbdev_pac_credentials_get_key(key_name, err);
	if (update->credentials == NULL ||
	    (!update->known_key &&
	     vbdev_pac_key_watch_admit(&update->pac->key_watch, update->credentials, err) != 0) ||
	    vbdev_pac_key_sync(key_name, update_synced, update, err) != 0) {
		return err->code;
	}
	update->syncing = true;
	update->pac->holds++;
	update->fingerprint = update->credentials->fingerprint;
	update->request.header.key = update->credentials->key;
	return 0;
}

/* The volume must still open at the next start, so another of its keys takes this one's place. */
static int
update_replace_own_key(struct vbdev_pac_header_update *update, struct pac_error *err)
{
	const struct vbdev_pac *pac = update->pac;
	char *successor = vbdev_pac_slots_find_successor(pac);
	int rc;

	if (successor == NULL) {
		return pac_error_set(
			err, PAC_E_NO_KEY,
			"the target opens the volume with key '%s', and has none of its "
			"other keys: add one to the keyring first",
			pac->config.key_name);
	}
	update->request.header.kind = PAC_UPDATE_REKEY;
	update->request.header.reencrypt = true;
	update->known_key = true;
	rc = update_set_key(update, successor, err);
	free(successor);
	return rc;
}

static int
update_set_removal(struct vbdev_pac_header_update *update, const struct vbdev_pac_args *args,
		   struct pac_error *err)
{
	const struct vbdev_pac *pac = update->pac;
	struct pac_key_id *id = &update->request.header.key_id;

	if ((args->key_name == NULL) == (args->key_id == NULL)) {
		return pac_error_set(err, PAC_E_INVALID, "give either key_name or key_id");
	}
	/* An update that is ahead of this one could change which key is the volume's own. */
	if (pac->header_update != NULL || pac->undecided != NULL ||
	    !STAILQ_EMPTY(&pac->header_updates)) {
		return pac_error_set(err, PAC_E_BUSY,
				     "its header is still being changed: try again");
	}
	if (args->key_id != NULL ? pac_key_id_parse(args->key_id, id, err) :
				   vbdev_pac_slots_get_id(pac, args->key_name, id, err)) {
		return err->code;
	}
	if (pac->info.key_count > 1 && pac_key_id_equal(id, &pac->info.own_key_id)) {
		return update_replace_own_key(update, err);
	}
	return 0;
}

int
vbdev_pac_update_header(struct vbdev_pac *pac, enum pac_update_kind kind,
			const struct vbdev_pac_args *args, vbdev_pac_header_fn done, void *arg,
			struct pac_error *err)
{
	struct vbdev_pac_header_update *update = calloc(1, sizeof(*update));
	bool if_new_key =
		kind == PAC_UPDATE_REKEY && !vbdev_pac_params_find(args->params, "reencrypt");

	if (update == NULL) {
		return pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for the call");
	}
	update->pac = pac;
	update->done = done;
	update->arg = arg;
	update->request.type = VBDEV_PAC_REQUEST_HEADER_UPDATE;
	update->request.done = update_ended;
	update->request.ctx = update;
	/* A new key revokes the old key only if the data is re-encrypted. */
	update->request.header = (struct pac_header_update){
		.kind = kind,
		.if_new_key = if_new_key,
		.reencrypt = if_new_key || args->reencrypt,
		.size_mib = args->size_mib,
	};
	if (kind == PAC_UPDATE_REMOVE_KEY ?
		    update_set_removal(update, args, err) :
		    args->key_name != NULL && update_set_key(update, args->key_name, err)) {
		update_free(update);
		return err->code;
	}
	STAILQ_INSERT_TAIL(&pac->header_updates, update, link);
	start_next(pac);
	return 0;
}

void
vbdev_pac_header_update_fini(struct vbdev_pac *pac)
{
	assert(pac->header_update == NULL && STAILQ_EMPTY(&pac->header_updates));
	if (vbdev_pac_get_undecided_key(pac) != NULL) {
		PAC_SWAP(pac->config.other_key_name, pac->undecided->key_name);
	}
	update_free(pac->undecided);
}
