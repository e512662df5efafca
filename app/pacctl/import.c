/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Copying a disk into a volume. Holes and blocks of zeroes take no space there. */

#include "chunk.h"
#include "commands.h"
#include "format.h"
#include "progress.h"
#include "sectors.h"
#include "source.h"

#include <inttypes.h>

#define MIB (1u << 20)

struct import_job {
	struct pac_posix volume;
	struct ctl_source source;
	struct ctl_sectors sectors;
	/* The volume matches the disk up to here. From here to the chunk, the disk is zeroes. */
	uint64_t settled;
	uint64_t data_bytes;
	bool changed;
};

static int
usage_check(const struct ctl_args *args, struct pac_error *err)
{
	const char *sector_size = args->text[CTL_OPT_SECTOR_SIZE];
	enum ctl_option option;

	if (sector_size != NULL && strcmp(sector_size, "512") != 0 &&
	    strcmp(sector_size, "4096") != 0) {
		return pac_error_set(err, PAC_E_INVALID,
				     "--sector-size needs 512 or 4096, not '%s'", sector_size);
	}
	PAC_FOREACH_BIT(option, CTL_SHAPE_OPTIONS | CTL_BIT(UUID)) {
		if (ctl_args_has(args, option) && !ctl_args_has(args, CTL_OPT_CREATE)) {
			return pac_error_set(err, PAC_E_INVALID,
					     "--%s describes a new volume, so it needs --create",
					     ctl_option_name(option));
		}
	}
	return 0;
}

static int
source_start(struct import_job *job, const struct ctl_args *args, struct pac_error *err)
{
	struct ctl_source *source = &job->source;

	if (ctl_source_start(source, args, err) != 0) {
		return err->code;
	}
	if (ctl_args_has(args, CTL_OPT_SECTOR_SIZE)) {
		job->sectors =
			(struct ctl_sectors){ atoi(args->text[CTL_OPT_SECTOR_SIZE]), "disk" };
		return 0;
	}
	return ctl_sectors_detect(&job->sectors, source->chunk, source->length, source->size, err);
}

static int
sectors_check(const struct import_job *job, uint32_t block_size, struct pac_error *err)
{
	if (job->sectors.size == 0 || job->sectors.size == block_size) {
		return 0;
	}
	return pac_error_set(
		err, PAC_E_INVALID,
		"the image's %s needs sectors of %u bytes, and the volume has blocks of "
		"%u, so a guest could not use it. 'pacctl import --create' makes a "
		"volume that suits the image, and so does 'pacctl format --block-size "
		"%u'. To import it all the same, give --sector-size %u",
		job->sectors.evidence, job->sectors.size, block_size, job->sectors.size,
		block_size);
}

static int
size_check(const struct import_job *job, uint64_t volume_size, struct pac_error *err)
{
	const struct ctl_source *source = &job->source;
	uint64_t size = PAC_MAX(source->size, source->offset + source->length);
	bool exact = source->seekable && source->packing->reader != CTL_READER_FILTER;

	if (size <= volume_size) {
		return 0;
	}
	return pac_error_set(err, PAC_E_BASE_TOO_SMALL,
			     "the image has %s%" PRIu64 " bytes, and the volume only %" PRIu64
			     " MiB: grow the volume, or format a larger one",
			     exact ? "" : "at least ", size, volume_size / MIB);
}

/* Refuse a file that is too large or, with thorough, damaged anywhere. */
static int
source_check(struct import_job *job, uint64_t volume_size, bool thorough, struct pac_error *err)
{
	int rc = size_check(job, volume_size, err);

	if (rc == 0 && (thorough || job->source.size == 0)) {
		rc = ctl_source_rehearse(&job->source, volume_size, err);
	}
	return rc ?: size_check(job, volume_size, err);
}

/* Zero the volume from job->settled to end. */
static int
zeroes_store(struct import_job *job, uint64_t end, struct pac_error *err)
{
	uint64_t start = job->settled;

	job->changed = true;
	job->settled = end;
	if (start == end) {
		return 0;
	}
	return pac_posix_zero(&job->volume, start, end - start, err);
}

static int
chunk_store(struct import_job *job, struct pac_error *err)
{
	const struct ctl_source *source = &job->source;
	size_t padded = PAC_DIV_UP(source->length, PAC_BLOCK_SIZE) * PAC_BLOCK_SIZE;
	uint8_t *chunk = source->chunk;

	ctl_progress_show("import", source->offset, source->size);
	if (size_check(job, job->volume.info.size, err) != 0) {
		return err->code;
	}
	memset(chunk + source->length, 0, padded - source->length);
	for (size_t at = 0, run; (run = ctl_chunk_next_data(chunk, padded, &at)) > 0; at += run) {
		if (zeroes_store(job, source->offset + at, err) != 0 ||
		    pac_posix_write(&job->volume, source->offset + at, chunk + at, run, err) != 0) {
			return err->code;
		}
		job->settled += run;
		job->data_bytes += run;
	}
	return 0;
}

static int
image_copy(struct import_job *job, struct pac_error *err)
{
	int rc = chunk_store(job, err);

	while (rc == 0 && job->source.length == CTL_CHUNK_BYTES) {
		rc = ctl_source_next(&job->source, err);
		rc = rc ?: chunk_store(job, err);
	}
	rc = rc ?: zeroes_store(job, job->volume.info.size, err);
	return rc ?: pac_posix_flush(&job->volume, err);
}

/*
 * Opening a volume for writing changes its anchor. So all that can be refused beforehand is checked
 * on an inspected volume.
 */
static int
volume_reopen(struct import_job *job, const struct ctl_args *args, const struct pac_options *opts,
	      struct pac_error *err)
{
	struct pac_posix *volume = &job->volume;
	struct pac_options looking = args->opts;
	bool holds_data;
	int rc;

	looking.inspect = true;
	rc = ctl_volume_attach(volume, args, true, err);
	rc = rc ?: pac_posix_open(volume, &volume->anchor, &looking, err);
	if (rc != 0) {
		return rc;
	}
	holds_data =
		pac_volume_skip_blank(volume->host.vol, 0) < volume->info.size / PAC_BLOCK_SIZE;
	rc = pac_posix_close(volume, 0, err);
	if (rc == 0 && holds_data && !ctl_args_has(args, CTL_OPT_FORCE)) {
		return pac_error_set(err, PAC_E_UNCONFIRMED,
				     "the volume holds data: add --force to replace all of it");
	}
	rc = rc ?: source_start(job, args, err);
	rc = rc ?: sectors_check(job, volume->info.block_size, err);
	rc = rc ?: source_check(job, volume->info.size, holds_data, err);
	return rc ?: pac_posix_open(volume, &volume->anchor, opts, err);
}

/* A stream's size is unknown, so its volume is as large as fits unless the operator says. */
static int
volume_create(struct import_job *job, const struct ctl_args *args, struct pac_options *opts,
	      struct pac_error *err)
{
	uint64_t limit = (opts->size_mib ?: PAC_MAX_BLOCKS / PAC_MIB_BLOCKS) * MIB;
	int rc = source_start(job, args, err);

	opts->block_size = opts->block_size ?: job->sectors.size;
	rc = rc ?: sectors_check(job, opts->block_size, err);
	rc = rc ?: source_check(job, limit, ctl_args_has(args, CTL_OPT_FORCE), err);
	opts->size_mib = opts->size_mib ?: PAC_DIV_UP(job->source.size, MIB);
	rc = rc ?: ctl_format_with_bases(&job->volume, args, opts, err);
	if (rc == 0) {
		job->changed = true;
		ctl_report_info(&job->volume.info);
	}
	return rc;
}

static int
import_run(struct import_job *job, const struct ctl_args *args, struct pac_error *err)
{
	struct pac_options opts = args->opts;
	int rc;

	/* Only the end has to be durable, and a TPM wears with each seal. */
	opts.write_mode = PAC_WRITE_BACK;
	opts.tuning.seal_interval_ms = 0;
	rc = ctl_args_has(args, CTL_OPT_CREATE) ? volume_create(job, args, &opts, err) :
						  volume_reopen(job, args, &opts, err);
	rc = rc ?: pac_posix_check_online(&job->volume, err);
	rc = rc ?: image_copy(job, err);
	return pac_posix_detach(&job->volume, rc, err);
}

int
ctl_import(const struct ctl_args *args, struct pac_error *err)
{
	struct import_job job = {};
	int rc = usage_check(args, err);

	if (rc != 0) {
		return rc;
	}
	rc = ctl_source_open(&job.source, args, err);
	rc = rc ?: import_run(&job, args, err);
	if (rc == 0) {
		ctl_report_text("image_format", job.source.packing->name);
		ctl_report_number("image_bytes", job.source.offset + job.source.length);
		ctl_report_number("data_bytes", job.data_bytes);
	} else if (job.changed) {
		ctl_warn("the volume holds only a part of the image: import it again, with "
			 "--force%s",
			 ctl_args_has(args, CTL_OPT_CREATE) ? " in place of --create" : "");
	}
	ctl_source_close(&job.source);
	return rc;
}
