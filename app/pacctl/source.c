/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "source.h"

#include "chunk.h"
#include "progress.h"
#include "volume.h"

#include "crypto/key.h"

#include <fcntl.h>
#include <unistd.h>

/* Turn CTL_E_READER into a message. A terminal's signal may have ended the reader too. */
static int
reader_explain(const struct ctl_source *source, int rc, struct pac_error *err)
{
	const struct ctl_packing *packing = source->packing;

	if (rc != CTL_E_READER) {
		return rc;
	}
	if (ctl_interrupt_check(err) != 0) {
		return err->code;
	}
	if (source->child.status == CTL_CHILD_ABSENT) {
		return pac_error_set(err, PAC_E_UNSUPPORTED,
				     "%s. To import a %s image, install the package %s",
				     source->child.complaint, packing->name, packing->remedy);
	}
	return pac_error_set(err, PAC_E_IO,
			     "cannot read '%s' as %s (%s). Check that it is whole and not in use, "
			     "or name its true format with --image-format",
			     source->path, packing->name, source->child.complaint);
}

static int
file_open(struct ctl_source *source, const struct ctl_args *args, struct pac_error *err)
{
	struct stat file;
	off_t end;

	source->fd = strcmp(source->path, "-") == 0 ? dup(STDIN_FILENO) :
						      open(source->path, O_RDONLY | O_NOCTTY);
	if (source->fd < 0 || fstat(source->fd, &file) != 0) {
		return pac_error_from_errno(err, "open", source->path);
	}
	if (S_ISDIR(file.st_mode) || isatty(source->fd)) {
		return pac_error_set(err, PAC_E_INVALID,
				     "'%s' is a %s: name an image, a device or a pipe",
				     source->path, S_ISDIR(file.st_mode) ? "folder" : "terminal");
	}
	source->seekable = S_ISREG(file.st_mode) || S_ISBLK(file.st_mode);
	if (source->seekable) {
		if ((source->origin = lseek(source->fd, 0, SEEK_CUR)) < 0 ||
		    (end = lseek(source->fd, 0, SEEK_END)) < 0) {
			return pac_error_from_errno(err, "seek in", source->path);
		}
		source->size = PAC_MAX(end - source->origin, 0);
	}
	return ctl_volume_check_distinct(args, &file, err);
}

static int
file_seek(struct ctl_source *source, struct pac_error *err)
{
	if (source->seekable && lseek(source->fd, source->origin + source->offset, SEEK_SET) < 0) {
		return pac_error_from_errno(err, "seek in", source->path);
	}
	return 0;
}

/* Move to the first block from offset on that is not a hole. */
static int
file_skip_hole(struct ctl_source *source, struct pac_error *err)
{
	off_t data = lseek(source->fd, source->origin + source->offset, SEEK_DATA);

	if (data >= 0) {
		source->offset = (data - source->origin) / PAC_BLOCK_SIZE * PAC_BLOCK_SIZE;
	} else if (errno == ENXIO) {
		source->offset = PAC_MAX(source->offset, source->size);
	}
	/* Any other error comes from a device, which knows of no holes. */
	return file_seek(source, err);
}

static int
stream_read(struct ctl_source *source, int fd, struct pac_error *err)
{
	for (source->length = 0; ctl_interrupt_check(err) == 0;) {
		ssize_t got =
			read(fd, source->chunk + source->length, CTL_CHUNK_BYTES - source->length);

		if (got < 0 && errno != EINTR) {
			return pac_error_from_errno(err, "read", source->path);
		}
		source->length += PAC_MAX(got, 0);
		if (got == 0 || source->length == CTL_CHUNK_BYTES) {
			/* The signal may have ended the pipe's writer too. */
			return ctl_interrupt_check(err);
		}
	}
	return err->code;
}

static void
reader_stop(struct ctl_source *source)
{
	ctl_child_stop(&source->child);
	if (source->filtered != 0) {
		close(source->filtered);
		source->filtered = 0;
	}
}

static int
filter_start(struct ctl_source *source, struct pac_error *err)
{
	const char *const argv[] = { source->packing->name, "-dc", NULL };
	struct ctl_child_params params = { .argv = argv, .image = source->fd };
	int ends[2], rc;

	if (pipe(ends) != 0) {
		return pac_error_from_errno(err, "make a pipe for", argv[0]);
	}
	source->filtered = ends[0];
	params.output = ends[1];
	rc = ctl_child_start(&source->child, &params, err);
	close(ends[1]);
	return rc;
}

static int
qemu_start(struct ctl_source *source, const struct ctl_args *args, struct pac_error *err)
{
	const struct ctl_qemu_image image = {
		.driver = source->packing->name,
		.path = source->path,
		.fd = source->fd,
		.trusted = ctl_args_has(args, CTL_OPT_ALLOW_OTHER_FILES),
	};
	int rc;

	if (!source->seekable || source->origin != 0) {
		return pac_error_set(
			err, PAC_E_INVALID,
			"a %s image cannot be read as a stream: save it in a file, and "
			"name that file",
			image.driver);
	}
	rc = ctl_qemu_open(&source->qemu, &source->child, &image, err);
	source->size = source->qemu.size;
	return rc;
}

/* Fill the chunk from offset on. */
static int
chunk_read(struct ctl_source *source, struct pac_error *err)
{
	int rc;

	switch (source->packing->reader) {
	case CTL_READER_QEMU:
		source->length = PAC_MIN(source->size - source->offset, CTL_CHUNK_BYTES);
		return ctl_qemu_read(&source->qemu, source->chunk, source->length, source->offset,
				     err);
	case CTL_READER_FILTER:
		rc = stream_read(source, source->filtered, err);
		if (rc == 0 && source->length < CTL_CHUNK_BYTES &&
		    ctl_child_wait(&source->child) != 0) {
			return CTL_E_READER;
		}
		return rc;
	default:
		return stream_read(source, source->fd, err);
	}
}

static int
first_chunk_read(struct ctl_source *source, struct pac_error *err)
{
	int rc;

	source->offset = 0;
	source->qemu.data_end = 0;
	if (source->packing->reader == CTL_READER_FILTER) {
		reader_stop(source);
		rc = file_seek(source, err) ?: filter_start(source, err);
	} else {
		rc = file_seek(source, err);
	}
	return reader_explain(source, rc ?: chunk_read(source, err), err);
}

int
ctl_source_open(struct ctl_source *source, const struct ctl_args *args, struct pac_error *err)
{
	*source = (struct ctl_source){ .path = args->operand,
				       .fd = -1,
				       .chunk = ctl_must(malloc(CTL_CHUNK_BYTES)) };
	if (file_open(source, args, err) != 0) {
		return err->code;
	}
	return ctl_packing_choose(&source->packing, args->text[CTL_OPT_IMAGE_FORMAT], source->path,
				  err);
}

int
ctl_source_start(struct ctl_source *source, const struct ctl_args *args, struct pac_error *err)
{
	enum ctl_reader reader = source->packing->reader;
	bool named = ctl_args_has(args, CTL_OPT_IMAGE_FORMAT);
	int rc = 0;

	/* The first chunk is plaintext, and may arrive before the key. */
	if (pac_process_guard(err) != 0) {
		return err->code;
	}
	if (reader == CTL_READER_QEMU) {
		rc = reader_explain(source, qemu_start(source, args, err), err);
	} else if (reader == CTL_READER_FILTER) {
		source->size = 0;
	}
	rc = rc ?: first_chunk_read(source, err);
	if (rc == 0 && source->length == 0) {
		return pac_error_set(err, PAC_E_INVALID,
				     "the image '%s' is empty, so the volume was left alone",
				     source->path);
	}
	if (reader == CTL_READER_FILTER || (reader == CTL_READER_RAW && !named)) {
		rc = rc	   ?:
			     ctl_packing_check_raw(source->packing, source->path, source->chunk,
						   source->length, err);
	}
	return rc;
}

int
ctl_source_next(struct ctl_source *source, struct pac_error *err)
{
	int rc = 0;

	source->offset += source->length;
	if (source->packing->reader == CTL_READER_QEMU) {
		rc = ctl_qemu_skip_zeroes(&source->qemu, &source->offset, err);
		if (source->offset < source->size) {
			source->offset -= source->offset % PAC_BLOCK_SIZE;
		}
	} else if (source->packing->reader == CTL_READER_RAW && source->seekable) {
		rc = file_skip_hole(source, err);
	}
	return reader_explain(source, rc ?: chunk_read(source, err), err);
}

int
ctl_source_rehearse(struct ctl_source *source, uint64_t limit, struct pac_error *err)
{
	if (!source->seekable || source->packing->reader == CTL_READER_RAW) {
		return 0;
	}
	while (source->length == CTL_CHUNK_BYTES && source->offset + source->length <= limit) {
		ctl_progress_show("check", source->offset, source->size);
		if (ctl_source_next(source, err) != 0) {
			return err->code;
		}
	}
	source->size = PAC_MAX(source->size, source->offset + source->length);
	return first_chunk_read(source, err);
}

void
ctl_source_close(struct ctl_source *source)
{
	reader_stop(source);
	ctl_qemu_close(&source->qemu);
	if (source->fd >= 0) {
		close(source->fd);
	}
	free(source->chunk);
}
