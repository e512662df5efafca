/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "reader.h"

#include "progress.h"
#include "volume.h"

#include <libgen.h>
#include <unistd.h>

int
ctl_anchor_check_place(const struct ctl_args *args, enum ctl_option option, struct pac_error *err)
{
	const char *path = ctl_anchor_path(args->text[option]);
	const char *folder = path != NULL ? dirname(strdupa(path)) : NULL;

	if (folder != NULL && eaccess(folder, W_OK | X_OK) != 0) {
		return pac_error_set(err, PAC_E_ANCHOR_DOWN,
				     "the anchor in --%s cannot be made in '%s': %s",
				     ctl_option_name(option), folder, strerror(errno));
	}
	return 0;
}

/* Whether a file's name is in the folder, or at any depth beneath it. The file need not exist. */
static bool
path_is_within(const char *path, const struct stat *folder)
{
	char *real = realpath(dirname(strdupa(path)), NULL);
	bool within = false;

	for (char *at = real; at != NULL && !within; at = at[1] != '\0' ? dirname(at) : NULL) {
		within = pac_posix_path_is(at, folder);
	}
	free(real);
	return within;
}

int
ctl_folder_check_apart(const struct ctl_args *args, const char *folder, struct pac_error *err)
{
	const char *const paths[CTL_OPTS] = {
		[CTL_OPT_KEY_FILE] = args->text[CTL_OPT_KEY_FILE],
		[CTL_OPT_NEW_KEY_FILE] = args->text[CTL_OPT_NEW_KEY_FILE],
		[CTL_OPT_ANCHOR] = ctl_anchor_path(args->text[CTL_OPT_ANCHOR]),
		[CTL_OPT_SNAPSHOT_ANCHOR] = ctl_anchor_path(args->text[CTL_OPT_SNAPSHOT_ANCHOR]),
	};
	struct stat untrusted;

	if (stat(folder, &untrusted) != 0) {
		return 0;
	}
	for (enum ctl_option option = 0; option < CTL_OPTS; option++) {
		if (paths[option] != NULL && path_is_within(paths[option], &untrusted)) {
			return pac_error_set(
				err, PAC_E_INVALID,
				"--%s names a file in the backup's folder, which is not "
				"trusted: keep keys and anchors outside '%s'",
				ctl_option_name(option), folder);
		}
	}
	return 0;
}

struct pac_options
ctl_reading_options(const struct ctl_args *args)
{
	struct pac_options opts = args->opts;

	opts.inspect = true;
	/* An inventory reads past the cache. */
	opts.tuning.cache_mib = 1;
	/* A view that fails has ended for good, so there is little to wait for. */
	opts.limits.outage_ms = 1000;
	return opts;
}

static int
chain_get(void *ctx, enum pac_dev dev, uint64_t block, void *buf, size_t count,
	  struct pac_error *err)
{
	const struct ctl_backup_reader *reader = ctx;

	return ctl_chain_read(reader->chain, reader->layers, ctl_address(dev, block), count, buf,
			      err);
}

static int
chain_gather(void *ctx, enum pac_dev dev, const uint64_t *blocks, size_t count, void *buf,
	     struct pac_error *err)
{
	return ctl_gather(chain_get, ctx, dev, blocks, count, buf, err);
}

/* The engine would retry a failed read, and could not tell its cause. So it gets zeroes. */
static int
base_read(struct ctl_backup_reader *reader, enum pac_dev dev, void *buf, uint64_t offset,
	  uint64_t length)
{
	if (reader->error.code != 0 || ctl_interrupt_check(&reader->error) != 0 ||
	    chain_get(reader, dev, offset / PAC_BLOCK_SIZE, buf, length / PAC_BLOCK_SIZE,
		      &reader->error) != 0) {
		memset(buf, 0, length);
	}
	return 0;
}

static int
data_read(void *ctx, void *buf, uint64_t offset, uint64_t length)
{
	return base_read(ctx, PAC_DEV_DATA, buf, offset, length);
}

static int
meta_read(void *ctx, void *buf, uint64_t offset, uint64_t length)
{
	return base_read(ctx, PAC_DEV_META, buf, offset, length);
}

/* The engine's advice is for a volume on a disk. An inventory finds the same damage. */
static void
warning_drop(const char *format, ...)
{
}

static int
refusal_explain(struct pac_error *err)
{
	switch (err->code) {
	case PAC_E_WRONG_KEY:
		return pac_error_set(err, err->code,
				     "the key does not open the backup, which needs a key that the "
				     "volume had when the backup was made");
	case PAC_E_ANCHOR_DOWN:
	case PAC_E_ANCHOR_MISSING:
	case PAC_E_ANCHOR_DAMAGED:
	case PAC_E_ANCHOR_FOREIGN:
	case PAC_E_NO_MEMORY:
	case PAC_E_UNSUPPORTED:
		return err->code;
	default:
		return pac_error_set(
			err, PAC_E_BAD_PAGE,
			"the header, the checkpoint, the journal or the Merkle root is "
			"not the snapshot's, but an altered or older one");
	}
}

int
ctl_backup_reader_open(struct ctl_backup_reader *reader, const struct ctl_chain *chain,
		       struct pac_posix_anchor *anchor, uint8_t *key, const struct ctl_args *args,
		       struct pac_error *err)
{
	const struct ctl_layer *top = chain->layers[chain->count - 1];
	const struct pac_options opts = ctl_reading_options(args);
	struct pac_posix *volume = &reader->volume;
	int rc;

	*reader = (struct ctl_backup_reader){ .chain = chain,
					      .layers = chain->count,
					      .volume = { .key = key, .warn = warning_drop } };
	for (enum pac_dev dev = 0; dev < PAC_DEVS; dev++) {
		volume->bases[dev] = (struct pac_posix_device){
			.path = top->path,
			.fd = -1,
			.size = top->header.base_blocks[dev] * PAC_BLOCK_SIZE,
			.read = dev == PAC_DEV_DATA ? data_read : meta_read,
			.ctx = reader,
		};
	}
	pac_posix_anchor_give(&volume->anchor, (const uint8_t *)&top->header.record);
	rc = pac_posix_open(volume, anchor ?: &volume->anchor, &opts, err);
	if (reader->error.code != 0) {
		*err = reader->error;
		return err->code;
	}
	reader->source = (struct pac_source){ volume->host.vol, chain_gather, reader };
	return rc != 0 ? refusal_explain(err) : 0;
}

void
ctl_backup_reader_close(struct ctl_backup_reader *reader)
{
	struct pac_error ignored;

	pac_posix_close(&reader->volume, 0, &ignored);
}

void
ctl_backup_reader_report(const struct ctl_backup_reader *reader, const struct ctl_blocks *blocks)
{
	const struct pac_seal *record = &reader->volume.host.record;

	ctl_report_number("data_bytes", blocks->found.data_blocks * PAC_BLOCK_SIZE);
	ctl_report_uuid(record->uuid);
	ctl_report_snapshot(record);
	ctl_report_number("seal_counter", record->counter);
	ctl_report_number("lost_blocks", record->checkpoint.lost_blocks);
}
