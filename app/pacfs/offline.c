/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The commands for a file system that is not mounted. */

#include "commands.h"
#include "opening.h"
#include "posix/posix.h"
#include "posix/tool.h"
#include "util/path.h"
#include "util/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

int
cli_init(const struct cli_args *args, struct pac_error *err)
{
	bool is_new = mkdir(args->store, 0777) == 0;
	struct pacfs_params params;
	int rc;

	if (is_new ? !pac_path_sync_folder(args->store) : errno != EEXIST) {
		return pac_error_from_errno(err, "create", args->store);
	}
	rc = cli_params_load(&params, args, err) ?: pac_key_check_random(params.key, err);
	rc = rc ?: pac_key_file_sync(args->text[CLI_KEY_FILE], err) ?: pacfs_create(&params, err);
	if (rc != 0 && is_new) {
		rmdir(args->store);
	}
	cli_params_free(&params);
	return rc;
}

/* One line for each path, with the escapes that printf %b undoes. */
static void
path_print(void *arg, const char *path)
{
	while (*path != '\0') {
		size_t length = *path == '\\' ? 0 : pac_text_printable(path);

		if (length == 0) {
			printf("\\0%03o", (unsigned char)*path++);
		}
		fwrite(path, 1, length, stdout);
		path += length;
	}
	putchar('\n');
}

static int
findings_report(const struct pacfs_findings *found, bool repairs, struct pac_error *err)
{
	if (found->damaged > 0 || found->catalog_damaged) {
		return pac_error_set(err, PAC_E_DAMAGED,
				     "damaged: %" PRIu64 " of %" PRIu64
				     " files%s. Delete them, or replace them from a backup",
				     found->damaged, found->files,
				     found->catalog_damaged ? ", and part of the catalog" : "");
	}
	if (found->bad_copies && !repairs) {
		return pac_error_set(
			err, PAC_E_DAMAGED,
			"no file is damaged, but some metadata is good in only one of its "
			"two copies: run this again with --repair");
	}
	fprintf(stderr, "pacfs: checked %" PRIu64 " files and directories, and none is damaged\n",
		found->files);
	return 0;
}

int
cli_verify(const struct cli_args *args, struct pac_error *err)
{
	bool repairs = args->text[CLI_REPAIR] != NULL;
	struct pacfs_findings found = {};
	struct pacfs *fs;
	int rc = cli_open(args, !repairs, PAC_ADOPT_NONE, &fs, err);

	if (rc != 0) {
		return rc;
	}
	rc = pacfs_verify(fs, path_print, NULL, &found);
	if (pacfs_close(fs, err) != 0) {
		return err->code;
	}
	return rc != 0 ? pac_error_set(err, PAC_E_IO, "cannot verify: %s", strerror(-rc)) :
			 findings_report(&found, repairs, err);
}

int
cli_adopt(const struct cli_args *args, struct pac_error *err)
{
	struct pacfs *fs;

	if (args->text[CLI_ACCEPT_ROLLBACK] == NULL) {
		return pac_error_set(
			err, PAC_E_UNCONFIRMED,
			"without its anchor, nothing shows that the store is the latest "
			"one: add --accept-rollback to trust it as it is");
	}
	return cli_open(args, false, PAC_ADOPT_NEWEST, &fs, err) ?: pacfs_close(fs, err);
}
