/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Converting a volume to the newest format. A header update begins that, and a sweep ends it. */

#include "commands.h"
#include "volume.h"

static int
volume_upgrade(struct pac_posix *volume, struct pac_error *err)
{
	struct pac_header_update update = { .kind = PAC_UPDATE_UPGRADE };
	struct pac_error cause;

	if (pac_posix_update_header(volume, &update, &cause) != 0) {
		return pac_error_set(err, cause.code, "%s: %s",
				     cause.code == PAC_E_UNDECIDED ?
					     "the upgrade is unfinished, so repeat this command" :
					     "the volume keeps its format",
				     cause.message);
	}
	return 0;
}

static int
conversion_finish(struct pac_posix *volume, struct pac_error *err)
{
	struct pac_error cause;

	if (pac_posix_await_reencryption(volume, NULL, &cause) != 0) {
		return pac_error_set(
			err, cause.code,
			"the volume opens, but the upgrade is unfinished, so repeat this "
			"command once this is fixed: %s",
			cause.message);
	}
	return 0;
}

/* In format 2, each branch of a DMT has an outline, which is made when the branch is loaded. */
static int
shapes_copy(struct pac_posix *volume, const struct ctl_args *args, struct pac_error *err)
{
	struct pac_options opts = args->opts;
	int rc = pac_posix_close(volume, 0, err);

	opts.visit_branches = true;
	return rc ?: pac_posix_open(volume, &volume->anchor, &opts, err);
}

int
ctl_upgrade(const struct ctl_args *args, struct pac_error *err)
{
	struct pac_posix volume;
	struct pac_info before;
	int rc = ctl_volume_start(&volume, args, &args->opts, err);

	rc = rc ?: pac_posix_check_online(&volume, err);
	before = volume.info;
	rc = rc ?: volume_upgrade(&volume, err);
	if (rc == 0 && volume.info.tree == PAC_TREE_DMT) {
		rc = shapes_copy(&volume, args, err);
	}
	rc = rc ?: conversion_finish(&volume, err);
	if (rc == 0) {
		ctl_report_uuid(volume.info.uuid);
		ctl_report_number("previous_format", before.format);
		ctl_report_number("format", volume.info.format);
		ctl_report_text("leaves", pac_leaf_types.words[volume.info.leaves]);
		ctl_report_flag("upgraded",
				volume.info.format != before.format || before.converting);
	}
	return pac_posix_detach(&volume, rc, err);
}
