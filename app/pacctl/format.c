/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Planning and making a volume. */

#include "commands.h"
#include "volume.h"

#include "crypto/key.h"

int
ctl_size(const struct ctl_args *args, struct pac_error *err)
{
	bool two_bases = ctl_args_has(args, CTL_OPT_TWO_BASES);
	const uint64_t endless[PAC_DEVS] = { INT64_MAX, two_bases ? INT64_MAX : 0 };
	struct pac_layout layout;

	if (pac_layout_plan(&layout, &args->opts, endless, err) != 0) {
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
ctl_format(const struct ctl_args *args, struct pac_error *err)
{
	struct pac_options opts = args->opts;
	struct pac_posix volume;
	int rc;

	opts.format = true;
	opts.force = ctl_args_has(args, CTL_OPT_FORCE);
	rc = ctl_volume_attach(&volume, args, true, err);
	rc = rc ?: pac_key_check_random(volume.key, err);
	rc = rc ?: pac_key_file_sync(args->text[CTL_OPT_KEY_FILE], err);
	rc = rc ?: pac_posix_open(&volume, &volume.anchor, &opts, err);
	if (rc == 0) {
		ctl_report_info(&volume.info);
	}
	return pac_posix_detach(&volume, rc, err);
}
