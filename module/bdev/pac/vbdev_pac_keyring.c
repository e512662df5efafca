/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_keyring.h"
#include "vbdev_pac_log.h"

#include "crypto/key.h"
#include "crypto/secret_file.h"

#include "spdk/keyring_module.h"

static struct spdk_keyring_module g_module, g_file_module;

void
vbdev_pac_key_source_free(struct vbdev_pac_key_source *source)
{
	free(source->path);
	free(source->credential);
	free(source->kernel_key);
	vbdev_pac_key_command_release(source->command);
	*source = (struct vbdev_pac_key_source){};
}

/* systemd keeps other users from the folder, by means that a file's mode does not show. */
static int
credential_read(const char *name, void *buffer, size_t size, struct pac_error *err)
{
	const char *folder = getenv("CREDENTIALS_DIRECTORY");
	char path[PATH_MAX] = "";

	if (strchr(name, '/') != NULL || strlen(name) > NAME_MAX) {
		return pac_error_set(
			err, PAC_E_INVALID,
			"credential must be a name of at most %d bytes, and not a path", NAME_MAX);
	}
	if (folder != NULL) {
		snprintf(path, sizeof(path), "%s/%s", folder, name);
	}
	if (folder == NULL || (access(path, F_OK) != 0 && errno == ENOENT)) {
		return pac_error_set(err, PAC_E_NO_KEY,
				     "systemd gave the target no credential '%s'%s: name it in a "
				     "LoadCredentialEncrypted= or LoadCredential= line of the "
				     "target's unit, and restart the unit",
				     name, folder == NULL ? ", nor any other" : "");
	}
	return pac_secret_file_read(path, "credential", buffer, size, err);
}

int
vbdev_pac_key_source_read(const struct vbdev_pac_key_source *source, void *buffer, size_t size,
			  struct pac_error *err)
{
	if (source->path != NULL) {
		return pac_secret_file_read_with(source->path, "key file", PAC_SECRET_FILE_PRIVATE,
						 buffer, size, err);
	}
	if (source->credential != NULL) {
		return credential_read(source->credential, buffer, size, err);
	}
	if (source->kernel_key != NULL) {
		return pac_key_kernel_read(source->kernel_key, buffer, size, err);
	}
	return vbdev_pac_key_command_read(source->command, buffer, size, err);
}

const struct vbdev_pac_key_source *
vbdev_pac_keyring_get_source(struct spdk_key *key)
{
	const struct spdk_keyring_module *module = spdk_key_get_module(key);

	return module == &g_module || module == &g_file_module ? spdk_key_get_ctx(key) : NULL;
}

int
vbdev_pac_keyring_add(const char *name, struct vbdev_pac_key_source *source, struct pac_error *err)
{
	const struct spdk_key_opts opts = {
		.size = sizeof(opts),
		.name = name,
		.module = source->as_keyring_file ? &g_file_module : &g_module,
		.ctx = source,
	};
	uint8_t no_room;
	/* The process may not be guarded yet, so the key is given no room, and found too large. */
	int rc = vbdev_pac_key_source_read(source, &no_room, 0, err);

	if (rc < 0 && rc != PAC_E_KEY_MALFORMED) {
		return rc;
	}
	rc = spdk_keyring_add_key(&opts);
	if (rc == -EEXIST) {
		return pac_error_set(err, rc,
				     "the keyring has a key of that name already: remove it first, "
				     "or choose another name");
	}
	if (rc == -EINVAL) {
		return pac_error_set(err, rc,
				     "SPDK's keyring takes no name with a colon in it: choose "
				     "another name");
	}
	return rc == 0 ? 0 : pac_error_set(err, rc, "there is no memory for the key");
}

int
vbdev_pac_keyring_remove(const char *name, struct pac_error *err)
{
	struct spdk_key *key = spdk_keyring_get_key(name);
	struct spdk_keyring_module *module;
	bool ours;

	if (key == NULL) {
		return pac_error_set(err, PAC_E_NO_KEY,
				     "the keyring has no such key: keyring_get_keys lists them");
	}
	module = spdk_key_get_module(key);
	ours = vbdev_pac_keyring_get_source(key) != NULL;
	spdk_keyring_put_key(key);
	if (!ours || spdk_keyring_remove_key(name, module) != 0) {
		return pac_error_set(err, PAC_E_INVALID,
				     "it belongs to the keyring's module '%s': remove it there",
				     module->name);
	}
	return 0;
}

static int
keyring_add_key(struct spdk_key *key, void *ctx)
{
	struct vbdev_pac_key_source *kept = spdk_key_get_ctx(key), *given = ctx;

	*kept = *given;
	*given = (struct vbdev_pac_key_source){};
	return 0;
}

static void
keyring_remove_key(struct spdk_key *key)
{
	vbdev_pac_key_source_free(spdk_key_get_ctx(key));
}

/* For the keyring's other users, such as TLS, whose replies cannot carry the cause. */
static int
keyring_get_key(struct spdk_key *key, void *buffer, int size)
{
	struct pac_error err;
	int length = vbdev_pac_key_source_read(spdk_key_get_ctx(key), buffer, size, &err);

	if (length < 0) {
		VBDEV_PAC_ERRLOG("key '%s' cannot be read: %s", spdk_key_get_name(key),
				 err.message);
	}
	return length == PAC_E_KEY_MALFORMED ? -ENOBUFS : length;
}

static size_t
keyring_get_ctx_size(void)
{
	return sizeof(struct vbdev_pac_key_source);
}

static void
command_write(const struct vbdev_pac_key_command_opts *opts, struct spdk_json_write_ctx *w)
{
	spdk_json_write_named_array_begin(w, "command");
	for (char *const *word = opts->argv; *word != NULL; word++) {
		spdk_json_write_string(w, *word);
	}
	spdk_json_write_array_end(w);
	spdk_json_write_named_uint32(w, "timeout_ms", opts->timeout_ms);
	spdk_json_write_named_uint32(w, "check_interval_s", opts->check_interval_s);
}

/* Writes the parameters that add the key again. */
static void
keyring_dump_info(struct spdk_key *key, struct spdk_json_write_ctx *w)
{
	const struct vbdev_pac_key_source *source = spdk_key_get_ctx(key);

	if (source->path != NULL) {
		spdk_json_write_named_string(w, "path", source->path);
	} else if (source->credential != NULL) {
		spdk_json_write_named_string(w, "credential", source->credential);
	} else if (source->kernel_key != NULL) {
		spdk_json_write_named_string(w, "kernel_key", source->kernel_key);
	} else {
		command_write(vbdev_pac_key_command_get_opts(source->command), w);
	}
}

static void
key_write_config(void *w, struct spdk_key *key)
{
	const struct vbdev_pac_key_source *source = vbdev_pac_keyring_get_source(key);

	if (source == NULL) {
		return;
	}
	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "method",
				     source->as_keyring_file ? "keyring_file_add_key" :
							       "keyring_pac_add_key");
	spdk_json_write_named_object_begin(w, "params");
	spdk_json_write_named_string(w, "name", spdk_key_get_name(key));
	keyring_dump_info(key, w);
	spdk_json_write_object_end(w);
	spdk_json_write_object_end(w);
}

static void
keyring_write_config(struct spdk_json_write_ctx *w)
{
	spdk_keyring_for_each_key(NULL, w, key_write_config, 0);
}

static struct spdk_keyring_module g_module = {
	.name = "keyring_pac",
	.cleanup = vbdev_pac_key_commands_stop,
	.write_config = keyring_write_config,
	.add_key = keyring_add_key,
	.remove_key = keyring_remove_key,
	.get_key = keyring_get_key,
	.get_ctx_size = keyring_get_ctx_size,
	.dump_info = keyring_dump_info,
};
SPDK_KEYRING_REGISTER_MODULE(keyring_pac, &g_module);

/* Only another name for some of the same module's keys, so it is not registered. */
static struct spdk_keyring_module g_file_module = {
	.name = "keyring_file",
	.add_key = keyring_add_key,
	.remove_key = keyring_remove_key,
	.get_key = keyring_get_key,
	.get_ctx_size = keyring_get_ctx_size,
	.dump_info = keyring_dump_info,
};
