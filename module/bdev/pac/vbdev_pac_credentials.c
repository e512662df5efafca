/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_credentials.h"
#include "vbdev_pac_keyring.h"
#include "vbdev_pac_stack.h"
#include "vbdev_pac_worker.h"

#include "crypto/secret_file.h"

#include "spdk/env.h"
#include "spdk/json.h"
#include "spdk/keyring_module.h"
#include "spdk/string.h"
#include "spdk/util.h"

#define FINGERPRINT_LABEL "bdev_pac key fingerprint"

/*
 * The keyring reveals a key's path only in the JSON that keyring_get_keys shows. *path stays NULL
 * if the key is not in a file. The caller frees *path.
 */
static bool
key_find_path(struct spdk_key *handle, char **path)
{
	static const struct spdk_json_object_decoder decoder = { "path", 0, spdk_json_decode_string,
								 true };
	const struct spdk_keyring_module *module = spdk_key_get_module(handle);
	struct vbdev_pac_description description;
	struct spdk_json_write_ctx *w;
	bool ok;

	if (module->dump_info == NULL) {
		return true;
	}
	w = vbdev_pac_description_begin(&description);
	if (w == NULL) {
		return false;
	}
	spdk_json_write_object_begin(w);
	module->dump_info(handle, w);
	spdk_json_write_object_end(w);
	ok = vbdev_pac_description_end(&description, w) &&
	     spdk_json_decode_object_relaxed(description.values, &decoder, 1, path) == 0;
	vbdev_pac_description_free(&description);
	return ok;
}

struct key_sync {
	char *path;
	struct pac_error err;
	pac_done_fn done;
	void *arg;
};

static void
key_sync_work(void *ctx)
{
	struct key_sync *sync = ctx;

	if (sync->path != NULL) {
		pac_key_file_sync(sync->path, &sync->err);
	}
}

static void
key_sync_done(void *ctx)
{
	struct key_sync *sync = ctx;

	sync->done(sync->arg, sync->err.code != 0 ? &sync->err : NULL);
	free(sync->path);
	free(sync);
}

static int
key_sync_file(const char *key_name, pac_done_fn done, void *arg, struct pac_error *err)
{
	struct spdk_key *handle = spdk_keyring_get_key(key_name);
	char *path = NULL;
	bool found = handle != NULL && key_find_path(handle, &path);
	struct key_sync *sync = found ? malloc(sizeof(*sync)) : NULL;

	spdk_keyring_put_key(handle);
	if (sync != NULL) {
		*sync = (struct key_sync){ .path = path, .done = done, .arg = arg };
		vbdev_pac_run_on_worker(key_sync_work, key_sync_done, sync);
		return 0;
	}
	free(path);
	if (found) {
		return pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for the key");
	}
	return pac_error_set(err, PAC_E_NO_KEY,
			     "the keyring does not tell where key '%s' is kept, so it cannot be "
			     "made durable: add it with keyring_file_add_key",
			     key_name);
}

/* NULL unless the key is a command's. It is valid until the app thread does something else. */
static struct vbdev_pac_key_command *
key_find_command(const char *key_name)
{
	struct spdk_key *handle = spdk_keyring_get_key(key_name);
	const struct vbdev_pac_key_source *source =
		handle != NULL ? vbdev_pac_keyring_get_source(handle) : NULL;

	spdk_keyring_put_key(handle);
	return source != NULL ? source->command : NULL;
}

int
vbdev_pac_key_sync(const char *key_name, pac_done_fn done, void *arg, struct pac_error *err)
{
	struct vbdev_pac_key_command *command = key_find_command(key_name);

	return command != NULL ? vbdev_pac_key_command_run(command, done, arg, err) :
				 key_sync_file(key_name, done, arg, err);
}

const struct pac_error *
vbdev_pac_key_check_source(const char *key_name)
{
	struct vbdev_pac_key_command *command = key_find_command(key_name);

	return command != NULL ? vbdev_pac_key_command_check(command) : NULL;
}

/* SPDK's own modules give only an errno, so a file is looked at again for the cause. */
static int
key_read_foreign(struct spdk_key *handle, uint8_t *file, struct pac_error *err)
{
	int length = spdk_key_get_key(handle, file, PAC_KEY_FILE_MAX);
	char *path = NULL;

	if (length >= 0) {
		return length;
	}
	if (length == -ENOBUFS) {
		return pac_error_set(err, PAC_E_KEY_MALFORMED, "it is larger than %d bytes",
				     PAC_KEY_FILE_MAX);
	}
	if (!key_find_path(handle, &path) || path == NULL ||
	    pac_secret_file_read_with(path, "key file", PAC_SECRET_FILE_PRIVATE, file,
				      PAC_KEY_FILE_MAX, err) >= 0) {
		pac_error_set(err, PAC_E_NO_KEY,
			      "the keyring's module '%s' refuses it (%s): add it with "
			      "keyring_pac_add_key instead",
			      spdk_key_get_module(handle)->name, spdk_strerror(-length));
	}
	free(path);
	return err->code;
}

static int
key_read(const char *name, uint8_t *file, uint8_t key[PAC_KEY_SIZE], struct pac_error *err)
{
	struct spdk_key *handle = spdk_keyring_get_key(name);
	const struct vbdev_pac_key_source *source;
	struct pac_error cause;
	int length;

	if (handle == NULL) {
		return pac_error_set(
			err, PAC_E_NO_KEY,
			"the keyring has no key '%s': add it with keyring_file_add_key "
			"or keyring_pac_add_key",
			name);
	}
	source = vbdev_pac_keyring_get_source(handle);
	length = source != NULL ?
			 vbdev_pac_key_source_read(source, file, PAC_KEY_FILE_MAX, &cause) :
			 key_read_foreign(handle, file, &cause);
	spdk_keyring_put_key(handle);
	if (length == PAC_E_KEY_MALFORMED) {
		return pac_error_set(err, length,
				     "key '%s' is malformed: %s. To make a key, run 'openssl rand "
				     "-hex 32'",
				     name, cause.message);
	}
	if (length < 0) {
		return pac_error_set(err, PAC_E_NO_KEY, "key '%s' cannot be read: %s", name,
				     cause.message);
	}
	if (pac_key_parse(file, length, key, &cause) != 0) {
		return pac_error_set(err, cause.code, "key '%s' is malformed. %s", name,
				     cause.message);
	}
	return 0;
}

static int
key_fingerprint(const uint8_t key[PAC_KEY_SIZE], struct vbdev_pac_fingerprint *fingerprint,
		struct pac_error *err)
{
	if (pac_key_derive(key, NULL, 0, FINGERPRINT_LABEL, 0, fingerprint->bytes) != 0) {
		return pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for the key");
	}
	return 0;
}

struct anchor_args {
	const char *uri;
	struct pac_anchor_opts opts;
	struct pac_error *err;
};

static void *
anchor_start(void *ctx)
{
	const struct anchor_args *args = ctx;

	return pac_anchor_create(args->uri, &args->opts, args->err);
}

static struct pac_anchor *
anchor_create(const struct vbdev_pac_config *config, const char *uri, struct pac_error *err)
{
	struct anchor_args args = {
		.uri = uri,
		.opts = { config->opts.lease_ms, config->opts.anchor_timeout_ms },
		.err = err,
	};

	/* The anchor's thread must not be tied to this reactor's core. */
	return spdk_call_unaffinitized(anchor_start, &args);
}

struct pac_anchor *
vbdev_pac_snapshot_anchor_create(const struct vbdev_pac_config *config, const char *parameter,
				 const char *uri, struct pac_error *err)
{
	struct pac_error cause = { PAC_E_NO_MEMORY, "There is no memory for the anchor." };
	struct pac_anchor *anchor = anchor_create(config, uri, &cause);

	if (anchor == NULL) {
		pac_error_set(err, cause.code, "%s cannot be used: %s", parameter, cause.message);
	} else if (!pac_anchor_is_persistent(anchor)) {
		pac_error_set(err, PAC_E_INVALID,
			      "%s cannot be a memory: anchor, which keeps nothing: use a file, a "
			      "TPM or etcd",
			      parameter);
		pac_anchor_release(anchor);
		return NULL;
	}
	return anchor;
}

static int
credentials_add_origin(struct vbdev_pac_credentials *credentials,
		       const struct vbdev_pac_config *config, struct pac_error *err)
{
	bool clones = config->clone_of != NULL;

	if (config->opts.derive == PAC_DERIVE_NONE) {
		return 0;
	}
	if (clones && key_read(config->origin_key_name, credentials->key_file,
			       credentials->origin_key, err) != 0) {
		return err->code;
	}
	credentials->snapshot_anchor =
		vbdev_pac_snapshot_anchor_create(config, clones ? "clone_of" : "revert_to",
						 config->clone_of ?: config->revert_to, err);
	return credentials->snapshot_anchor != NULL ? 0 : err->code;
}

struct vbdev_pac_credentials *
vbdev_pac_credentials_get_key(const char *key_name, struct pac_error *err)
{
	struct vbdev_pac_credentials *credentials;

	if (pac_process_guard(err) != 0) {
		return NULL;
	}
	credentials = pac_secret_alloc(sizeof(*credentials));
	if (credentials == NULL) {
		pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for the key");
		return NULL;
	}
	if (key_read(key_name, credentials->key_file, credentials->key, err) != 0 ||
	    key_fingerprint(credentials->key, &credentials->fingerprint, err) != 0) {
		vbdev_pac_credentials_free(credentials);
		return NULL;
	}
	return credentials;
}

struct vbdev_pac_credentials *
vbdev_pac_credentials_get(const struct vbdev_pac_config *config, struct pac_error *err)
{
	struct vbdev_pac_credentials *credentials =
		vbdev_pac_credentials_get_key(config->key_name, err);

	if (credentials == NULL) {
		return NULL;
	}
	if (!vbdev_pac_config_makes_volume(config) ||
	    pac_key_check_random(credentials->key, err) == 0) {
		credentials->anchor = anchor_create(config, config->anchor, err);
	}
	if (credentials->anchor == NULL || credentials_add_origin(credentials, config, err) != 0) {
		vbdev_pac_credentials_free(credentials);
		return NULL;
	}
	return credentials;
}

void
vbdev_pac_credentials_free(struct vbdev_pac_credentials *credentials)
{
	if (credentials == NULL) {
		return;
	}
	pac_anchor_release(credentials->anchor);
	pac_anchor_release(credentials->snapshot_anchor);
	pac_secret_free(credentials, sizeof(*credentials));
}
