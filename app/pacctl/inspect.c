/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The read-only commands: info and verify. */

#include "commands.h"
#include "volume.h"

static const char *const g_format_1_lacks[] = {
	"a record of network exports: after a reboot or a move, remote clients are not kept out",
	"a record of an owner that never let go: a takeover does not ask for base_fenced",
	"a replaceable anchor secret: re-encryption keeps the TPM's secret",
	"encrypted metadata: a stolen disk shows which blocks were written, and in what order",
	/* This last item applies only to a DMT. */
	"a copy of each branch's shape: a bad sector in the tree may need --accept-rollback",
};

static void
format_report_lacks(const struct pac_info *info)
{
	if (info->format == 1) {
		ctl_report_lines("lacks", g_format_1_lacks,
				 PAC_COUNTOF(g_format_1_lacks) - (info->tree != PAC_TREE_DMT));
		ctl_report_text("advice", "'pacctl upgrade' adds these");
	} else if (info->converting) {
		ctl_report_text("advice", "an upgrade is unfinished: repeat 'pacctl upgrade'");
	}
}

static const char *
seal_state_name(const struct pac_seal *seal)
{
	if (seal->state & PAC_SEAL_MOVING) {
		return "moving";
	}
	switch (seal->state) {
	case PAC_SEAL_FORMATTING:
		return "formatting";
	case PAC_SEAL_DESTROYING:
		return "destroying";
	default:
		return "ready";
	}
}

static int
anchor_describe(struct pac_posix_anchor *anchor, struct pac_error *err)
{
	struct pac_seal seal;

	if (ctl_anchor_load(anchor, &seal, err) != 0) {
		return err->code;
	}
	ctl_report_uuid(seal.uuid);
	ctl_report_number("format", seal.version);
	ctl_report_number("seal_counter", seal.counter);
	ctl_report_text("anchor_state", seal_state_name(&seal));
	return 0;
}

static int
info_of_anchor(const struct ctl_args *args, struct pac_error *err)
{
	struct pac_posix_anchor anchor = {};
	int rc = pac_posix_anchor_open(&anchor, args->text[CTL_OPT_ANCHOR], &args->opts, err);

	rc = rc ?: anchor_describe(&anchor, err);
	pac_posix_anchor_close(&anchor);
	return rc;
}

static int
header_describe(const struct pac_header *header, struct pac_error *err)
{
	struct pac_layout layout;
	struct pac_info info;

	if (pac_header_parse(header, &layout, err) != 0) {
		return err->code;
	}
	pac_header_describe(header, &info);
	ctl_report_info(&info);
	ctl_report_text("holds", layout.meta == PAC_DEV_META ? "metadata" : "data and metadata");
	format_report_lacks(&info);
	return 0;
}

/* Report the base's unauthenticated header, which needs neither the key nor the anchor. */
static int
base_describe(const struct pac_posix_device *base, struct pac_error *err)
{
	union {
		struct pac_header header;
		struct pac_label label;
	} block;
	const struct iovec iov = { &block, sizeof(block) };
	int failure = 0;

	for (int copy = 0; copy < 2 && base->size >= PAC_HEADER_AREA_BLOCKS * PAC_BLOCK_SIZE;
	     copy++) {
		int rc = pac_posix_device_transfer(base, false, &iov, 1,
						   PAC_HEADER_BLOCK(copy) * PAC_BLOCK_SIZE);

		if (rc != 0) {
			failure = rc;
			continue;
		}
		if (pac_header_is_whole(&block.header)) {
			return header_describe(&block.header, err);
		}
		if (PAC_HEADER_BLOCK(copy) == PAC_LABEL_BLOCK &&
		    memcmp(block.label.magic, PAC_LABEL_MAGIC, PAC_MAGIC_SIZE) == 0) {
			ctl_report_uuid(block.label.uuid);
			ctl_report_text("holds", "data");
			return 0;
		}
	}
	if (failure != 0) {
		errno = -failure;
		return pac_error_from_errno(err, "read", base->path);
	}
	return pac_error_set(err, PAC_E_NOT_A_VOLUME,
			     "'%s' has no whole header of a bdev_pac volume: check the path",
			     base->path);
}

static int
info_of_base(const struct ctl_args *args, struct pac_error *err)
{
	struct pac_posix_device base = {};
	int rc = pac_posix_device_open(&base, args->text[CTL_OPT_BASE], false, err);

	rc = rc ?: base_describe(&base, err);
	pac_posix_device_close(&base);
	return rc;
}

static int
volume_inspect(struct pac_posix *volume, const struct ctl_args *args, struct pac_error *err)
{
	struct pac_options opts = args->opts;

	opts.inspect = true;
	if (ctl_volume_start(volume, args, &opts, err) != 0) {
		return err->code;
	}
	ctl_volume_report(volume);
	return anchor_describe(&volume->anchor, err);
}

int
ctl_info(const struct ctl_args *args, struct pac_error *err)
{
	bool has_base = ctl_args_has(args, CTL_OPT_BASE);
	bool whole = has_base == ctl_args_has(args, CTL_OPT_ANCHOR) ||
		     ctl_args_has(args, CTL_OPT_KEY_FILE) || ctl_args_has(args, CTL_OPT_META);
	struct pac_posix volume;
	int rc;

	if (!whole) {
		rc = has_base ? info_of_base(args, err) : info_of_anchor(args, err);
	} else if ((rc = ctl_args_require(args, CTL_VOLUME_REQUIRED, err)) == 0) {
		rc = volume_inspect(&volume, args, err);
		if (rc == 0) {
			format_report_lacks(&volume.info);
		}
		rc = pac_posix_detach(&volume, rc, err);
	}
	if (rc == 0) {
		ctl_report_flag("authenticated", whole);
	}
	return rc;
}

int
ctl_verify(const struct ctl_args *args, struct pac_error *err)
{
	struct pac_posix volume;
	int rc = volume_inspect(&volume, args, err);

	rc = rc ?: ctl_volume_scrub(&volume, err);
	return pac_posix_detach(&volume, rc, err);
}
