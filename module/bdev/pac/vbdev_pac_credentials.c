/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_credentials.h"

#include "spdk/env.h"
#include "spdk/keyring.h"
#include "spdk/string.h"

static int
key_read(const char *name, uint8_t *file, uint8_t key[PAC_KEY_SIZE], struct pac_error *err)
{
	struct spdk_key *handle = spdk_keyring_get_key(name);
	int length;

	if (handle == NULL) {
		return pac_error_set(
			err, PAC_E_NO_KEY,
			"the keyring has no key '%s': add it with keyring_file_add_key", name);
	}
	length = spdk_key_get_key(handle, file, PAC_KEY_FILE_MAX);
	spdk_keyring_put_key(handle);
	if (length == -ENOBUFS) {
		return pac_error_set(
			err, PAC_E_KEY_MALFORMED,
			"key '%s' is larger than %d bytes, but a key is 32 raw bytes or "
			"64 hex digits: make one with `openssl rand -hex 32`",
			name, PAC_KEY_FILE_MAX);
	}
	if (length < 0) {
		return pac_error_set(
			err, PAC_E_NO_KEY,
			"key '%s' cannot be read (%s): check that its file exists, has "
			"mode 0600 and belongs to the target's user",
			name, spdk_strerror(-length));
	}
	return pac_key_parse(file, length, key, err);
}

struct anchor_args {
	const char *uri;
	struct pac_anchor_opts opts;
	struct pac_error *err;
};

static void *
anchor_create(void *ctx)
{
	const struct anchor_args *args = ctx;

	return pac_anchor_create(args->uri, &args->opts, args->err);
}

struct vbdev_pac_credentials *
vbdev_pac_credentials_get_key(const char *key_name, struct pac_error *err)
{
	struct vbdev_pac_credentials *credentials = pac_secret_alloc(sizeof(*credentials));

	if (credentials == NULL) {
		pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for the key");
		return NULL;
	}
	if (key_read(key_name, credentials->key_file, credentials->key, err) != 0) {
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
	struct anchor_args args = {
		.uri = config->anchor,
		.opts = { config->opts.lease_ms, config->opts.anchor_timeout_ms },
		.err = err,
	};

	if (credentials == NULL) {
		return NULL;
	}
	/* The anchor's thread must not be tied to this reactor's core. */
	credentials->anchor = spdk_call_unaffinitized(anchor_create, &args);
	if (credentials->anchor == NULL) {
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
	pac_secret_free(credentials, sizeof(*credentials));
}
