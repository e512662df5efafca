/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Rekeys and growths. The engine gets one at a time, so that a new header can be matched with the
 * name of its key, and so that a delete waits for one at most. All of it runs on the app thread.
 */

#include "vbdev_pac_volume.h"
#include "vbdev_pac_app.h"
#include "vbdev_pac_credentials.h"
#include "vbdev_pac_log.h"

#include "spdk/string.h"
#include "spdk/util.h"

/* A resize takes a few messages between reactors, and SPDK does not say when they are over. */
#define RESIZE_NS (SPDK_SEC_TO_NSEC / 2)

static bool g_app_stops;
static uint64_t g_resize_end;

/* Belongs to the app thread, but for request and the key while the engine has them. */
struct vbdev_pac_amendment {
	struct vbdev_pac *pac;
	struct vbdev_pac_request request;
	/* For a rekey. The name passes to the volume's config when the key takes effect. */
	char *key_name;
	struct vbdev_pac_fingerprint fingerprint;
	struct vbdev_pac_credentials *credentials;
	bool syncing; /* the key's file, whose failure then goes into request.err */
	bool taken; /* by the anchor */
	vbdev_pac_amend_fn done;
	void *arg;
	STAILQ_ENTRY(vbdev_pac_amendment) link;
};

static void
amendment_free(struct vbdev_pac_amendment *amendment)
{
	if (amendment != NULL) {
		vbdev_pac_credentials_free(amendment->credentials);
		free(amendment->key_name);
		free(amendment);
	}
}

static void
amendment_take_effect(struct vbdev_pac_amendment *amendment)
{
	struct vbdev_pac_config *config = &amendment->pac->config;

	amendment->taken = true;
	if (amendment->key_name != NULL) {
		VBDEV_PAC_NOTICELOG("%s: the key is now '%s'", config->name, amendment->key_name);
		free(config->key_name);
		config->key_name = amendment->key_name;
		amendment->key_name = NULL;
		vbdev_pac_key_watch_expect(&amendment->pac->key_watch, &amendment->fingerprint);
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
amend_resize(struct vbdev_pac *pac)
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
vbdev_pac_amended(void *ctx)
{
	struct vbdev_pac *pac = ctx;

	amend_resize(pac);
	if (pac->undecided != NULL) {
		amendment_take_effect(pac->undecided);
		amendment_free(pac->undecided);
		pac->undecided = NULL;
	} else if (pac->amending != NULL) {
		amendment_take_effect(pac->amending);
	}
}

char *
vbdev_pac_get_undecided_key(const struct vbdev_pac *pac)
{
	return pac->undecided != NULL ? pac->undecided->key_name : NULL;
}

void
vbdev_pac_amend_settle(struct vbdev_pac *pac, bool has_new_key)
{
	if (!has_new_key) {
		amendment_free(pac->undecided);
		pac->undecided = NULL;
	}
	vbdev_pac_amended(pac);
}

static void
amend_next(struct vbdev_pac *pac)
{
	struct vbdev_pac_amendment *next;

	while (pac->amending == NULL && (next = STAILQ_FIRST(&pac->amendments)) != NULL &&
	       !next->syncing) {
		STAILQ_REMOVE_HEAD(&pac->amendments, link);
		if (next->request.err.code != 0 ||
		    vbdev_pac_check_open(pac, &next->request.err) != 0) {
			next->done(next->arg, &next->request);
			amendment_free(next);
			continue;
		}
		for (int dev = 0; dev < PAC_DEVS; dev++) {
			next->request.amendment.dev_blocks[dev] =
				vbdev_pac_base_blocks(&pac->bases[dev]);
		}
		pac->amending = next;
		vbdev_pac_request_start(pac, &next->request);
	}
}

static void
amendment_ended(void *ctx)
{
	struct vbdev_pac_amendment *amendment = ctx;
	struct vbdev_pac *pac = amendment->pac;
	int code = amendment->request.err.code;
	bool undecided = code == PAC_E_UNDECIDED && !amendment->taken && pac->undecided == NULL;

	/* The same key under another name needs no new header. */
	if (code == 0) {
		amendment_take_effect(amendment);
	}
	vbdev_pac_credentials_free(amendment->credentials);
	amendment->credentials = NULL;
	amendment->done(amendment->arg, &amendment->request);

	pac->amending = NULL;
	if (undecided) {
		pac->undecided = amendment;
	}
	amend_next(pac);
	vbdev_pac_request_end(pac, &amendment->request);
	if (!undecided) {
		amendment_free(amendment);
	}
}

static void
amendment_synced(void *ctx, const struct pac_error *err)
{
	struct vbdev_pac_amendment *amendment = ctx;
	struct vbdev_pac *pac = amendment->pac;

	amendment->syncing = false;
	if (err != NULL) {
		amendment->request.err = *err;
	}
	amend_next(pac);
	vbdev_pac_resume(pac);
}

static int
amendment_set_key(struct vbdev_pac_amendment *amendment, const char *key_name,
		  struct pac_error *err)
{
	amendment->key_name = strdup(key_name);
	if (amendment->key_name == NULL) {
		return pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for the call");
	}
	amendment->credentials = vbdev_pac_credentials_get_key(key_name, err);
	if (amendment->credentials == NULL ||
	    vbdev_pac_key_watch_admit(&amendment->pac->key_watch, amendment->credentials, err) !=
		    0 ||
	    vbdev_pac_key_sync(key_name, amendment_synced, amendment, err) != 0) {
		return err->code;
	}
	amendment->syncing = true;
	amendment->pac->holds++;
	amendment->fingerprint = amendment->credentials->fingerprint;
	amendment->request.amendment.key = amendment->credentials->key;
	return 0;
}

int
vbdev_pac_amend(struct vbdev_pac *pac, const struct vbdev_pac_args *args, vbdev_pac_amend_fn done,
		void *arg, struct pac_error *err)
{
	struct vbdev_pac_amendment *amendment = calloc(1, sizeof(*amendment));
	bool if_new_key = args->key_name && !vbdev_pac_params_find(args->params, "reencrypt");

	if (amendment == NULL) {
		return pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for the call");
	}
	amendment->pac = pac;
	if (args->key_name != NULL && amendment_set_key(amendment, args->key_name, err) != 0) {
		amendment_free(amendment);
		return err->code;
	}
	amendment->done = done;
	amendment->arg = arg;
	amendment->request.type = VBDEV_PAC_REQUEST_AMEND;
	amendment->request.done = amendment_ended;
	amendment->request.ctx = amendment;
	/* A new key revokes the old one only if the data leaves the old volume key. */
	amendment->request.amendment.if_new_key = if_new_key;
	amendment->request.amendment.reencrypt = if_new_key || args->reencrypt;
	amendment->request.amendment.size_mib = args->size_mib;
	STAILQ_INSERT_TAIL(&pac->amendments, amendment, link);
	amend_next(pac);
	return 0;
}

void
vbdev_pac_amend_fini(struct vbdev_pac *pac)
{
	assert(pac->amending == NULL && STAILQ_EMPTY(&pac->amendments));
	amendment_free(pac->undecided);
}
