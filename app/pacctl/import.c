/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Copying a raw image into a volume. Holes and blocks of zeroes take no space there. */

#include "chunk.h"
#include "commands.h"
#include "progress.h"
#include "volume.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

struct import_job {
	struct pac_posix volume;
	const char *path;
	int fd;
	/* Only a file or a block device is seekable, and so has an origin and a size. */
	bool seekable;
	off_t origin;
	uint64_t size;

	/* Bytes of the image that were read or skipped. */
	uint64_t offset;
	/* The volume matches the image up to here, and from here to offset the image is zeroes. */
	uint64_t settled;
	uint64_t data_bytes;
	bool changed;
	uint8_t *chunk;
};

static int
source_open(struct import_job *job, const struct ctl_args *args, struct pac_error *err)
{
	struct stat file;
	off_t end;

	job->path = args->operand;
	job->fd = strcmp(job->path, "-") == 0 ? dup(STDIN_FILENO) :
						open(job->path, O_RDONLY | O_NOCTTY);
	if (job->fd < 0 || fstat(job->fd, &file) != 0) {
		return pac_error_from_errno(err, "open", job->path);
	}
	if (S_ISDIR(file.st_mode) || isatty(job->fd)) {
		return pac_error_set(err, PAC_E_INVALID,
				     "'%s' is a %s: name a raw image, a device or a pipe",
				     job->path, S_ISDIR(file.st_mode) ? "folder" : "terminal");
	}
	job->seekable = S_ISREG(file.st_mode) || S_ISBLK(file.st_mode);
	if (job->seekable) {
		if ((job->origin = lseek(job->fd, 0, SEEK_CUR)) < 0 ||
		    (end = lseek(job->fd, 0, SEEK_END)) < 0) {
			return pac_error_from_errno(err, "seek in", job->path);
		}
		job->size = PAC_MAX(end - job->origin, 0);
	}
	return ctl_volume_check_distinct(args, &file, err);
}

/* Move to the first block from offset on that is not a hole. */
static int
source_skip_hole(struct import_job *job, struct pac_error *err)
{
	off_t data = lseek(job->fd, job->origin + job->offset, SEEK_DATA);

	if (data >= 0) {
		job->offset = (data - job->origin) / PAC_BLOCK_SIZE * PAC_BLOCK_SIZE;
	} else if (errno == ENXIO) {
		job->offset = PAC_MAX(job->offset, job->size);
	}
	/* Any other error comes from a device, which knows of no holes. */
	if (lseek(job->fd, job->origin + job->offset, SEEK_SET) < 0) {
		return pac_error_from_errno(err, "seek in", job->path);
	}
	return 0;
}

/* Fill the chunk. It is short only at the image's end. */
static int
source_read(struct import_job *job, size_t *length, struct pac_error *err)
{
	for (*length = 0; ctl_interrupt_check(err) == 0;) {
		ssize_t got = read(job->fd, job->chunk + *length, CTL_CHUNK_BYTES - *length);

		if (got < 0 && errno != EINTR) {
			return pac_error_from_errno(err, "read", job->path);
		}
		*length += PAC_MAX(got, 0);
		if (got == 0 || *length == CTL_CHUNK_BYTES) {
			/* The signal may have ended the pipe's writer too. */
			return ctl_interrupt_check(err);
		}
	}
	return err->code;
}

static int
size_check(const struct import_job *job, uint64_t size, struct pac_error *err)
{
	if (size <= job->volume.info.size) {
		return 0;
	}
	return pac_error_set(err, PAC_E_BASE_TOO_SMALL,
			     "the image has %s%" PRIu64 " bytes, and the volume only %" PRIu64
			     " MiB: grow the volume, or format a larger one",
			     job->seekable ? "" : "at least ", size, job->volume.info.size >> 20);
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
chunk_store(struct import_job *job, size_t length, struct pac_error *err)
{
	size_t padded = PAC_DIV_UP(length, PAC_BLOCK_SIZE) * PAC_BLOCK_SIZE;

	memset(job->chunk + length, 0, padded - length);
	for (size_t at = 0, run; (run = ctl_chunk_next_data(job->chunk, padded, &at)) > 0;
	     at += run) {
		if (zeroes_store(job, job->offset + at, err) != 0 ||
		    pac_posix_write(&job->volume, job->offset + at, job->chunk + at, run, err) !=
			    0) {
			return err->code;
		}
		job->settled += run;
		job->data_bytes += run;
	}
	job->offset += length;
	return 0;
}

/* Read the next chunk, and check that it fits. */
static int
chunk_fetch(struct import_job *job, size_t *length, struct pac_error *err)
{
	int rc;

	ctl_progress_show("import", job->offset, job->size);
	rc = job->seekable ? source_skip_hole(job, err) : 0;
	rc = rc ?: source_read(job, length, err);
	return rc ?: size_check(job, job->offset + *length, err);
}

/*
 * Opening a volume for writing changes its anchor. So all that can be refused beforehand is checked
 * on an inspected volume. That includes the first chunk, which is left in job->chunk.
 */
static int
import_check(struct import_job *job, const struct ctl_args *args, size_t *length,
	     struct pac_error *err)
{
	struct pac_posix *volume = &job->volume;
	struct pac_options opts = args->opts;
	int rc;

	opts.inspect = true;
	rc = pac_posix_open(volume, &volume->anchor, &opts, err);
	rc = rc ?: size_check(job, job->size, err);
	if (rc == 0 && !ctl_args_has(args, CTL_OPT_FORCE) &&
	    pac_volume_skip_blank(volume->host.vol, 0) < volume->info.size / PAC_BLOCK_SIZE) {
		rc = pac_error_set(err, CTL_E_UNCONFIRMED,
				   "the volume holds data: add --force to replace all of it");
	}
	rc = rc ?: chunk_fetch(job, length, err);
	if (rc == 0 && job->offset + *length == 0) {
		rc = pac_error_set(err, PAC_E_INVALID,
				   "the image '%s' is empty, so the volume was left alone",
				   job->path);
	}
	return pac_posix_close(volume, rc, err);
}

/* length is that of the first chunk, which has been fetched. */
static int
image_copy(struct import_job *job, size_t length, struct pac_error *err)
{
	int rc = chunk_store(job, length, err);

	while (rc == 0 && length == CTL_CHUNK_BYTES) {
		rc = chunk_fetch(job, &length, err);
		rc = rc ?: chunk_store(job, length, err);
	}
	rc = rc ?: zeroes_store(job, job->volume.info.size, err);
	return rc ?: pac_posix_flush(&job->volume, err);
}

static int
import_run(struct import_job *job, const struct ctl_args *args, struct pac_error *err)
{
	struct pac_posix *volume = &job->volume;
	struct pac_options opts = args->opts;
	size_t length = 0;
	int rc;

	/* Only the end has to be durable, and a TPM wears with each seal. */
	opts.write_mode = PAC_WRITE_BACK;
	opts.tuning.seal_interval_ms = 0;
	rc = ctl_volume_attach(volume, args, true, err);
	rc = rc ?: import_check(job, args, &length, err);
	rc = rc ?: pac_posix_open(volume, &volume->anchor, &opts, err);
	rc = rc ?: pac_posix_check_online(volume, err);
	rc = rc ?: image_copy(job, length, err);
	return pac_posix_detach(volume, rc, err);
}

int
ctl_import(const struct ctl_args *args, struct pac_error *err)
{
	struct import_job job = { .chunk = ctl_must(malloc(CTL_CHUNK_BYTES)) };
	int rc = source_open(&job, args, err);

	rc = rc ?: import_run(&job, args, err);
	if (rc == 0) {
		ctl_report_number("image_bytes", job.offset);
		ctl_report_number("data_bytes", job.data_bytes);
	} else if (job.changed) {
		ctl_warn(
			"the volume holds only a part of the image: import it again, with --force");
	}
	if (job.fd >= 0) {
		close(job.fd);
	}
	free(job.chunk);
	return rc;
}
