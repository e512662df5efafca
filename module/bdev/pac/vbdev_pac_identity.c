/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Detects conflicts of names and uuids. Everything here runs on the app thread. */

#include "vbdev_pac_volume.h"

/* The name of the bdev, or of the opening volume, that has this name or uuid; or NULL. */
static const char *
identity_find_holder(const struct vbdev_pac *pac, const char *text)
{
	const struct spdk_bdev *bdev = spdk_bdev_get_by_name(text);
	char uuid[SPDK_UUID_STRING_LEN];
	const struct vbdev_pac *other;

	if (bdev != NULL) {
		return spdk_bdev_get_name(bdev);
	}
	TAILQ_FOREACH(other, &g_pac_volumes, link) {
		if (other == pac || spdk_uuid_is_null(&other->reserved_uuid)) {
			continue;
		}
		spdk_uuid_fmt_lower(uuid, sizeof(uuid), &other->reserved_uuid);
		if (strcmp(text, uuid) == 0 || strcmp(text, other->config.name) == 0) {
			return other->config.name;
		}
	}
	return NULL;
}

static const char *
identity_remedy(const struct vbdev_pac_config *config)
{
	if (config->opts.format) {
		return "format with another uuid";
	}
	if (config->clone_of != NULL) {
		return "give the clone another uuid";
	}
	return config->opts.read_only ? "open this volume in another target, or a snapshot of it "
					"under another uuid" :
					"open this volume in another target";
}

int
vbdev_pac_check_identity(const struct vbdev_pac *pac, const struct spdk_uuid *uuid,
			 struct pac_error *err)
{
	char text[SPDK_UUID_STRING_LEN];
	const char *holder;

	if (identity_find_holder(pac, pac->config.name) != NULL) {
		return pac_error_set(
			err, PAC_E_CONFLICT,
			"another bdev answers to '%s' already: delete it, or choose another name",
			pac->config.name);
	}
	if (spdk_uuid_is_null(uuid)) {
		return 0;
	}
	spdk_uuid_fmt_lower(text, sizeof(text), uuid);
	holder = identity_find_holder(pac, text);
	if (holder != NULL) {
		return pac_error_set(err, PAC_E_CONFLICT,
				     "bdev '%s' has the uuid %s already: delete it, or %s", holder,
				     text, identity_remedy(&pac->config));
	}
	return 0;
}

/* A snapshot may be open beside its origin, and beside other readers. */
static int
identity_choose_uuid(const struct vbdev_pac *pac, const struct pac_info *info,
		     struct spdk_uuid *uuid, struct pac_error *err)
{
	struct spdk_uuid space;

	memcpy(uuid, info->snapshot ? pac->config.opts.uuid : info->uuid, sizeof(*uuid));
	if (!spdk_uuid_is_null(uuid)) {
		return 0;
	}
	memcpy(&space, info->snapshot_id, sizeof(space));
	if (spdk_uuid_generate_sha1(uuid, &space, pac->config.name, strlen(pac->config.name))) {
		return pac_error_set(err, PAC_E_UNSUPPORTED,
				     "SPDK cannot derive a uuid for the snapshot: give it one");
	}
	return 0;
}

int
vbdev_pac_accept(void *ctx, const struct pac_info *info, struct pac_error *err)
{
	struct vbdev_pac *pac = ctx;
	struct spdk_uuid uuid;

	assert(spdk_thread_is_app_thread(NULL));
	/* A volume that is reopening still has its bdev, and so its name and its uuid. */
	if (pac->shut && info->size < pac->info.size) {
		return pac_error_set(err, PAC_E_CONFLICT,
				     "the base holds the volume as it was before a growth, and a "
				     "bdev cannot shrink: delete the volume and create it again");
	}
	if (pac->shut &&
	    memcmp(info->snapshot_id, pac->info.snapshot_id, PAC_SNAPSHOT_ID_SIZE) != 0) {
		return pac_error_set(err, PAC_E_CONFLICT,
				     "the anchor has been replaced, and a bdev cannot change to or "
				     "from a snapshot: delete the volume and create it again");
	}
	if (pac->shut) {
		return 0;
	}
	if (identity_choose_uuid(pac, info, &uuid, err) != 0 ||
	    vbdev_pac_check_identity(pac, &uuid, err) != 0) {
		return err->code;
	}
	pac->reserved_uuid = uuid;
	return 0;
}

/* A bdev may go by an alias. Either name may be NULL. */
static bool
is_same_base(const char *a, const char *b)
{
	if (a == NULL || b == NULL) {
		return a == b;
	}
	return strcmp(a, b) == 0 || (spdk_bdev_get_by_name(a) != NULL &&
				     spdk_bdev_get_by_name(a) == spdk_bdev_get_by_name(b));
}

/* Zero stands for a parameter that was left out, or a value that is not known yet. */
static bool
contradicts(uint32_t asked, uint32_t present)
{
	return asked != 0 && present != 0 && asked != present;
}

/* The first parameter that differs in the volume's identity or its guarantees, or NULL. */
static const char *
repeat_find_difference(const struct vbdev_pac *pac, const struct vbdev_pac_config *config)
{
	const struct pac_options *asked = &config->opts, *present = &pac->config.opts;
	bool open = vbdev_pac_get_phase(pac) == NULL;
	struct spdk_uuid uuid;

	memcpy(&uuid, asked->uuid, sizeof(uuid));
	if (strcmp(config->name, pac->config.name) != 0) {
		return "name";
	}
	if (!is_same_base(config->base_names[PAC_DEV_DATA], pac->config.base_names[PAC_DEV_DATA])) {
		return "base_bdev_name";
	}
	if (!is_same_base(config->base_names[PAC_DEV_META], pac->config.base_names[PAC_DEV_META])) {
		return "meta_bdev_name";
	}
	if (strcmp(config->anchor, pac->config.anchor) != 0) {
		return "anchor";
	}
	if (!spdk_uuid_is_null(&uuid) && spdk_uuid_compare(&uuid, &pac->disk.bdev.uuid) != 0) {
		return "uuid";
	}
	if (contradicts(asked->cipher, open ? pac->info.cipher : present->cipher)) {
		return "cipher";
	}
	if (contradicts(asked->block_size, open ? pac->info.block_size : present->block_size)) {
		return "block_size";
	}
	if (asked->format && !open && !present->format) {
		return "format";
	}
	if (config->clone_of != NULL && !open && pac->config.clone_of == NULL) {
		return "clone_of";
	}
	/* A volume that is open may have been written since any revert. */
	if (config->revert_to != NULL &&
	    strcmp(config->revert_to, pac->config.revert_to ?: "") != 0) {
		return "revert_to";
	}
	if (asked->read_only != present->read_only) {
		return "read_only";
	}
	return asked->write_mode != present->write_mode ? "write_mode" : NULL;
}

int
vbdev_pac_refuse_repeat(const struct vbdev_pac *pac, const struct vbdev_pac_config *config,
			struct pac_error *err)
{
	const char *name = pac->config.name, *phase = vbdev_pac_get_phase(pac);
	const char *difference = repeat_find_difference(pac, config);
	const struct pac_error *refusal = vbdev_pac_get_refusal(pac);

	if (phase != NULL && !vbdev_pac_awaits_retry(pac)) {
		return pac_error_set(err, PAC_E_BUSY,
				     "volume '%s' is still %s: try again, or choose another name",
				     name, phase);
	}
	if (difference != NULL) {
		return pac_error_set(err, PAC_E_CONFLICT,
				     "volume '%s' is there already, but differs in %s: delete it "
				     "with bdev_pac_delete, or choose another name",
				     name, difference);
	}
	if (pac->state == VBDEV_PAC_WAIT &&
	    vbdev_pac_check_identity(pac, &pac->disk.bdev.uuid, err) != 0) {
		return err->code;
	}
	if (pac->config.offline && !config->offline) {
		return pac_error_set(
			err, PAC_E_NO_DEVICE,
			"volume '%s' is there already, and is offline: open it with bdev_pac_retry",
			name);
	}
	if (refusal->code != 0) {
		return pac_error_set(err, refusal->code,
				     "volume '%s' is there already, and waits for bdev_pac_retry "
				     "because it did not open: %s",
				     name, refusal->message);
	}
	if (phase != NULL && !config->wait_for_base) {
		return pac_error_set(err, PAC_E_NO_DEVICE,
				     "volume '%s' is there already, and waits for a base: add it",
				     name);
	}
	return pac_error_set(err, PAC_E_NAME_TAKEN,
			     "there is a volume '%s' already, which is %s: delete it with "
			     "bdev_pac_delete, or choose another name",
			     name, phase != NULL ? phase : "open");
}
