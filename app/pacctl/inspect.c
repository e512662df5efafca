/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The read-only commands: info and verify. */

#include "commands.h"
#include "volume.h"

#include "posix/peek.h"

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
	case PAC_SEAL_SNAPSHOT:
		return "snapshot";
	case PAC_SEAL_CLONING:
		return "cloning";
	default:
		return "ready";
	}
}

static void
seal_report(const struct pac_seal *seal)
{
	ctl_report_uuid(seal->uuid);
	ctl_report_number("format", seal->version);
	ctl_report_number("seal_counter", seal->counter);
	ctl_report_text("anchor_state", seal_state_name(seal));
	ctl_report_snapshot(seal);
}

static int
info_of_anchor(const struct ctl_args *args, struct pac_error *err)
{
	struct pac_posix_anchor anchor = {};
	struct pac_posix_peek peek;
	int rc = pac_posix_anchor_open(&anchor, args->text[CTL_OPT_ANCHOR], &args->opts, err);

	rc = rc ?: pac_posix_peek_anchor(&peek, &anchor, err);
	pac_posix_anchor_close(&anchor);
	if (rc == 0) {
		seal_report(&peek.seal);
	}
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
	int failure = 0;

	for (int copy = 0; copy < 2 && base->size >= PAC_HEADER_AREA_BLOCKS * PAC_BLOCK_SIZE;
	     copy++) {
		int rc = pac_posix_peek_block(base, PAC_HEADER_BLOCK(copy), &block);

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
	int rc = pac_posix_peek_open(&base, args->text[CTL_OPT_BASE], err);

	rc = rc ?: base_describe(&base, err);
	pac_posix_device_close(&base);
	return rc;
}

/* The volume is attached. */
static int
volume_inspect(struct pac_posix *volume, const struct ctl_args *args, struct pac_error *err)
{
	struct pac_options opts = args->opts;

	opts.inspect = true;
	if (pac_posix_open(volume, &volume->anchor, &opts, err) != 0) {
		return err->code;
	}
	ctl_volume_report(volume);
	seal_report(&volume->host.record);
	return 0;
}

/* The journal and the tree change under a reader, so only the header is checked. */
static int
info_of_open_volume(const struct ctl_args *args, const uint8_t *key, struct pac_error *err)
{
	struct pac_posix_peek peek;
	struct pac_header header;
	struct pac_info info;

	if (ctl_volume_peek(&peek, &header, args, key, err) != 0) {
		return err->code;
	}
	pac_header_describe(&header, &info);
	ctl_report_info(&info);
	seal_report(&peek.seal);
	format_report_lacks(&info);
	ctl_report_flag("in_use", true);
	ctl_report_text("checked", "only the header, so a rollback would go unnoticed");
	ctl_report_flag("authenticated", !peek.unproven);
	return 0;
}

static int
info_of_volume(const struct ctl_args *args, struct pac_error *err)
{
	struct pac_posix volume;
	int rc = ctl_volume_attach(&volume, args, false, err);

	if (rc == 0 && !volume.is_snapshot) {
		rc = pac_posix_peek_claim(&volume.anchor, err);
	}
	rc = rc ?: volume_inspect(&volume, args, err);
	if (rc == 0) {
		format_report_lacks(&volume.info);
		ctl_report_flag("in_use", false);
		ctl_report_flag("authenticated", true);
	} else if (rc == PAC_E_IN_USE) {
		rc = info_of_open_volume(args, volume.key, err);
	}
	return pac_posix_detach(&volume, rc, err);
}

int
ctl_info(const struct ctl_args *args, struct pac_error *err)
{
	bool has_base = ctl_args_has(args, CTL_OPT_BASE);
	int rc;

	if (has_base == ctl_args_has(args, CTL_OPT_ANCHOR) ||
	    ctl_args_has(args, CTL_OPT_KEY_FILE) || ctl_args_has(args, CTL_OPT_META)) {
		return ctl_args_require(args, CTL_VOLUME_REQUIRED, err) ?:
									  info_of_volume(args, err);
	}
	rc = has_base ? info_of_base(args, err) : info_of_anchor(args, err);
	if (rc == 0) {
		ctl_report_flag("authenticated", false);
	}
	return rc;
}

int
ctl_verify(const struct ctl_args *args, struct pac_error *err)
{
	struct pac_posix volume;
	int rc = ctl_volume_attach(&volume, args, false, err);

	rc = rc ?: volume_inspect(&volume, args, err);
	rc = rc ?: ctl_volume_scrub(&volume, err);
	return pac_posix_detach(&volume, rc, err);
}
