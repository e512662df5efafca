/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Planning and making a volume. */

#include "format.h"

#include "commands.h"

#include "crypto/key.h"
#include "util/path.h"

#include <fcntl.h>
#include <unistd.h>

/* A mistyped device must not become a file in memory. */
#define DEVICES "/dev/"

static int
layout_plan(struct pac_layout *layout, const struct pac_options *opts, bool two_bases,
	    struct pac_error *err)
{
	const uint64_t endless[PAC_DEVS] = { INT64_MAX, two_bases ? INT64_MAX : 0 };

	return pac_layout_plan(layout, opts, endless, err);
}

int
ctl_size(const struct ctl_args *args, struct pac_error *err)
{
	bool two_bases = ctl_args_has(args, CTL_OPT_TWO_BASES);
	struct pac_layout layout;

	if (layout_plan(&layout, &args->opts, two_bases, err) != 0) {
		return err->code;
	}
	ctl_report_number("size_mib", args->opts.size_mib);
	ctl_report_number("base_mib", PAC_DIV_UP(layout.needs[PAC_DEV_DATA], PAC_MIB_BLOCKS));
	if (two_bases) {
		ctl_report_number("meta_mib",
				  PAC_DIV_UP(layout.needs[PAC_DEV_META], PAC_MIB_BLOCKS));
	}
	return 0;
}

int
ctl_format_attached(struct pac_posix *volume, const struct ctl_args *args, struct pac_options opts,
		    struct pac_error *err)
{
	const char *key_file = args->text[CTL_OPT_KEY_FILE];
	int rc = 0;

	opts.format = true;
	opts.force |= ctl_args_has(args, CTL_OPT_FORCE);
	if (key_file != NULL) {
		rc = pac_key_check_random(volume->key, err);
		rc = rc ?: pac_key_file_sync(key_file, err);
	}
	return rc ?: pac_posix_open(volume, &volume->anchor, &opts, err);
}

static int
volume_format(struct pac_posix *volume, const struct ctl_args *args, struct pac_options opts,
	      struct pac_error *err)
{
	int rc = ctl_volume_attach(volume, args, true, err);

	return rc ?: ctl_format_attached(volume, args, opts, err);
}

int
ctl_format(const struct ctl_args *args, struct pac_error *err)
{
	struct pac_posix volume;
	int rc = volume_format(&volume, args, args->opts, err);

	if (rc == 0) {
		ctl_report_info(&volume.info);
	}
	return pac_posix_detach(&volume, rc, err);
}

static bool
base_is_to_make(const char *path)
{
	return path != NULL && strncmp(path, DEVICES, strlen(DEVICES)) != 0 &&
	       access(path, F_OK) != 0 && errno == ENOENT;
}

int
ctl_base_make(const char *path, uint64_t blocks, bool *made, struct pac_error *err)
{
	off_t size = PAC_DIV_UP(blocks, PAC_MIB_BLOCKS) * PAC_MIB_BLOCKS * PAC_BLOCK_SIZE;
	int fd, rc = 0;

	*made = false;
	if (!base_is_to_make(path)) {
		return 0;
	}
	fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
	*made = fd >= 0;
	if (fd < 0 || ftruncate(fd, size) != 0 || fsync(fd) != 0 || !pac_path_sync_folder(path)) {
		rc = pac_error_from_errno(err, "create", path);
	}
	if (*made) {
		close(fd);
	}
	return rc;
}

int
ctl_format_with_bases(struct pac_posix *volume, const struct ctl_args *args,
		      const struct pac_options *opts, struct pac_error *err)
{
	const char *paths[PAC_DEVS] = {
		[PAC_DEV_DATA] = args->text[CTL_OPT_BASE], [PAC_DEV_META] = args->text[CTL_OPT_META]
	};
	bool made[PAC_DEVS] = {};
	struct pac_layout layout;
	struct stat file;
	int rc = 0;

	for (int dev = 0; dev < PAC_DEVS && rc == 0; dev++) {
		if (!base_is_to_make(paths[dev])) {
			continue;
		}
		if (opts->size_mib == 0) {
			rc = pac_error_set(
				err, PAC_E_INVALID,
				"'%s' does not exist, and a stream does not tell how large "
				"to make it: add --size-mib",
				paths[dev]);
		}
		rc = rc ?: layout_plan(&layout, opts, paths[PAC_DEV_META] != NULL, err);
		rc = rc ?: ctl_base_make(paths[dev], layout.needs[dev], &made[dev], err);
	}
	rc = rc ?: volume_format(volume, args, *opts, err);

	/* A base that was written to may belong to the anchor by now. */
	for (int dev = 0; dev < PAC_DEVS && rc != 0; dev++) {
		if (made[dev] && stat(paths[dev], &file) == 0 && file.st_blocks == 0) {
			unlink(paths[dev]);
		}
	}
	return rc;
}
