/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "opening.h"

#include "commands.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <strings.h>

#define FILE_SCHEME "file:"

/* Whether a path, which need not exist yet, leads to a folder or to somewhere beneath it. */
static bool
is_within(const char *path, const char *folder)
{
	char outer[PATH_MAX], inner[PATH_MAX], copy[PATH_MAX], *given = copy;
	size_t length;

	snprintf(copy, sizeof(copy), "%s", path);
	while (realpath(given, inner) == NULL) {
		if (strcmp(given, ".") == 0 || strcmp(given, "/") == 0) {
			return false;
		}
		given = dirname(given);
	}
	if (realpath(folder, outer) == NULL) {
		return false;
	}
	length = strcmp(outer, "/") == 0 ? 0 : strlen(outer);
	return strncmp(inner, outer, length) == 0 &&
	       (inner[length] == '\0' || inner[length] == '/');
}

/* Whoever controls the store can read and change all that is in it. */
static int
places_check(const struct cli_args *args, struct pac_error *err)
{
	const char *uri = args->text[CLI_ANCHOR], *anchor = NULL;

	if (strncasecmp(uri, FILE_SCHEME "/", strlen(FILE_SCHEME "/")) == 0) {
		anchor = uri + strlen(FILE_SCHEME);
	}
	if (anchor != NULL && is_within(anchor, args->store)) {
		return pac_error_set(
			err, PAC_E_INVALID,
			"the anchor is in the store, where it could be rolled back too: "
			"keep it on a trusted disk");
	}
	if (is_within(args->text[CLI_KEY_FILE], args->store)) {
		return pac_error_set(err, PAC_E_INVALID,
				     "the key file is in the store, which is not trusted");
	}
	if (args->mountpoint == NULL) {
		return 0;
	}
	if (is_within(args->mountpoint, args->store)) {
		return pac_error_set(
			err, PAC_E_INVALID,
			"the mount point is in the store, so whatever copies the store "
			"would copy plaintext: choose another");
	}
	if (is_within(args->store, args->mountpoint) ||
	    (anchor != NULL && is_within(anchor, args->mountpoint))) {
		return pac_error_set(err, PAC_E_INVALID,
				     "the mount would hide the store or the anchor: choose another "
				     "mount point");
	}
	return 0;
}

int
cli_params_load(struct pacfs_params *params, const struct cli_args *args, struct pac_error *err)
{
	uint8_t *key = pac_secret_alloc(PAC_KEY_SIZE);
	int rc;

	*params = (struct pacfs_params){ args->store, args->text[CLI_ANCHOR], key, .log = cli_log };
	if (key == NULL) {
		return pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for the key");
	}
	pac_options_init(&params->opts);
	rc = cli_args_apply(args, &params->opts, err) ?: places_check(args, err);
	rc = rc ?: pac_process_guard(err);
	return rc ?: pac_key_file_read(args->text[CLI_KEY_FILE], key, err);
}

void
cli_params_free(struct pacfs_params *params)
{
	pac_secret_free((void *)params->key, PAC_KEY_SIZE);
}

int
cli_open(const struct cli_args *args, bool read_only, enum pac_adopt adopt, struct pacfs **fs,
	 struct pac_error *err)
{
	struct pacfs_params params;
	int rc = cli_params_load(&params, args, err);

	params.opts.read_only = read_only;
	params.opts.adopt = adopt;
	params.opts.base_fenced = args->text[CLI_STORE_FENCED] != NULL;
	rc = rc ?: pacfs_open(&params, fs, err);
	cli_params_free(&params);
	return rc;
}
