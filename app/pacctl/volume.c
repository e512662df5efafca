/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "volume.h"

#include "progress.h"

#include "crypto/key.h"

#include <strings.h>

#define FILE_SCHEME "file:"

const char *
ctl_anchor_path(const char *uri)
{
	return uri != NULL && strncasecmp(uri, FILE_SCHEME, strlen(FILE_SCHEME)) == 0 ?
		       uri + strlen(FILE_SCHEME) :
		       NULL;
}

int
ctl_anchor_load(struct pac_posix_anchor *anchor, struct pac_seal *seal, struct pac_error *err)
{
	struct pac_anchor_call load = { .type = PAC_ANCHOR_LOAD };

	if (pac_posix_anchor_call(anchor, &load, err) != 0) {
		return err->code;
	}
	memcpy(seal, load.record, sizeof(*seal));
	return pac_seal_parse(seal, err);
}

static struct pac_posix_params
params_make(const struct ctl_args *args, const char *base, bool writable)
{
	return (struct pac_posix_params){
		.base = base,
		.meta = args->text[CTL_OPT_META],
		.key_file = args->text[CTL_OPT_KEY_FILE],
		.anchor = args->text[CTL_OPT_ANCHOR],
		.snapshot_anchor = args->text[CTL_OPT_SNAPSHOT_ANCHOR],
		.new_key_file = args->text[CTL_OPT_NEW_KEY_FILE],
		.writable = writable,
		.warn = ctl_warn,
	};
}

int
ctl_attach_without_bases(struct pac_posix *volume, const struct ctl_args *args,
			 struct pac_error *err)
{
	const struct pac_posix_params params = params_make(args, NULL, false);

	return pac_posix_attach(volume, &params, &args->opts, err);
}

int
ctl_volume_attach(struct pac_posix *volume, const struct ctl_args *args, bool writable,
		  struct pac_error *err)
{
	const struct pac_posix_params params =
		params_make(args, args->text[CTL_OPT_BASE], writable);
	struct stat file;

	if (stat(params.base, &file) == 0 && pac_posix_path_is(params.meta, &file)) {
		*volume = (struct pac_posix){};
		return pac_error_set(
			err, PAC_E_INVALID,
			"--base and --meta are both '%s': for one base, leave out --meta",
			params.base);
	}
	return pac_posix_attach(volume, &params, &args->opts, err);
}

int
ctl_volume_check_new_key(const struct pac_posix *volume, const struct ctl_args *args,
			 struct pac_error *err)
{
	if (volume->new_key == NULL) {
		return 0;
	}
	return pac_key_check_random(volume->new_key, err) ?:
		       pac_key_file_sync(args->text[CTL_OPT_NEW_KEY_FILE], err);
}

int
ctl_volume_peek(struct pac_posix_peek *peek, struct pac_header *header, const struct ctl_args *args,
		const uint8_t *key, struct pac_error *err)
{
	const struct pac_posix_params params = { .base = args->text[CTL_OPT_BASE],
						 .meta = args->text[CTL_OPT_META] };
	struct pac_posix_anchor anchor = {};
	int rc = pac_posix_anchor_open(&anchor, args->text[CTL_OPT_ANCHOR], &args->opts, err);

	rc = rc ?: pac_posix_peek_volume(peek, header, &params, &anchor, key, err);
	pac_posix_anchor_close(&anchor);
	return rc;
}

int
ctl_volume_start(struct pac_posix *volume, const struct ctl_args *args,
		 const struct pac_options *opts, struct pac_error *err)
{
	int rc = ctl_volume_attach(volume, args, !opts->inspect, err);

	return rc ?: pac_posix_open(volume, &volume->anchor, opts, err);
}

static void
scrub_found(void *arg, const struct pac_range *range)
{
	ctl_ranges_add(arg, range);
}

int
ctl_volume_watch(const struct pac_progress *progress, struct pac_error *err)
{
	ctl_progress_show(progress->phase ?: "", progress->done, progress->total ?: 1);
	return ctl_interrupt_check(err);
}

int
ctl_volume_scrub(struct pac_posix *volume, struct pac_error *err)
{
	/* Static, because a scrub that is stopped still finishes the I/O that it has begun. */
	static struct ctl_ranges bad;
	const struct pac_scrub_options opts = { .bad = scrub_found, .arg = &bad };
	uint64_t bad_blocks, bad_metadata;
	struct pac_stats stats;

	if (pac_posix_scrub(volume, &opts, ctl_volume_watch, err) != 0) {
		return ctl_interrupt_check(err) ?: err->code;
	}
	pac_volume_get_stats(volume->host.vol, &stats);
	ctl_report_number("verified_blocks", stats.scrub.verified_blocks);
	ctl_report_number("bad_metadata", stats.scrub.bad_metadata);
	ctl_report_number("mended_metadata", stats.scrub.mended_metadata);
	bad_blocks = ctl_report_bad_blocks(&bad);
	bad_metadata = stats.scrub.bad_metadata - stats.scrub.mended_metadata;
	if (bad_blocks == 0 && bad_metadata == 0) {
		return 0;
	}
	if (bad_blocks == 0) {
		return pac_error_set(err, PAC_E_DAMAGED,
				     "some metadata is damaged, but every block can be read. Check "
				     "the disk, and run 'pacctl recover'.");
	}
	return pac_error_set(
		err, PAC_E_DAMAGED,
		"the volume is damaged. %sBlocks that cannot be read must be written "
		"again, from a backup.",
		stats.state == PAC_STATE_INSPECTED &&
				(bad_metadata > 0 || bad_blocks > stats.lost_blocks) ?
			"Check the disk, copy the base, and run 'pacctl recover'. If a "
			"leaf is bad, add --mark-lost. " :
			"");
}

void
ctl_volume_report(const struct pac_posix *volume)
{
	struct pac_stats stats;

	pac_volume_get_stats(volume->host.vol, &stats);
	ctl_report_info(&stats.info);
	ctl_report_number("seal_counter", stats.seal_counter);
	ctl_report_recovery(volume->host.vol);
}

int
ctl_volume_check_distinct(const struct ctl_args *args, const struct stat *image,
			  struct pac_error *err)
{
	const struct {
		const char *path;
		const char *role;
	} own[] = {
		{ args->text[CTL_OPT_BASE], "base" },
		{ args->text[CTL_OPT_META], "metadata base" },
		{ args->text[CTL_OPT_KEY_FILE], "key file" },
		{ ctl_anchor_path(args->text[CTL_OPT_ANCHOR]), "anchor" },
	};

	for (size_t i = 0; i < PAC_COUNTOF(own); i++) {
		if (pac_posix_path_is(own[i].path, image)) {
			return pac_error_set(err, PAC_E_INVALID,
					     "the image '%s' is the volume's own %s: name another",
					     args->operand, own[i].role);
		}
	}
	return 0;
}
