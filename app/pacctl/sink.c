/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "sink.h"

#include "chunk.h"
#include "progress.h"
#include "volume.h"

#include "util/path.h"
#include "util/remote.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <linux/fs.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* The most that a device is asked to zero at once, so that progress shows and a signal is heard. */
#define ZERO_BYTES (256ULL << 20)

/* write and zero act at sink->offset. zero may do less than it is asked, and says how much. */
struct ctl_sink_ops {
	int (*begin)(struct ctl_sink *sink, struct pac_error *err);
	int (*write)(struct ctl_sink *sink, const void *data, size_t length, struct pac_error *err);
	int (*zero)(struct ctl_sink *sink, uint64_t *length, struct pac_error *err);
	int (*finish)(struct ctl_sink *sink, struct pac_error *err);
};

static int
sink_check(const struct ctl_sink *sink, bool succeeded, struct pac_error *err)
{
	return succeeded ? 0 : pac_error_from_errno(err, "write", sink->name);
}

static int
sink_write_at(const struct ctl_sink *sink, uint64_t offset, const void *data, size_t length,
	      struct pac_error *err)
{
	const struct iovec iov = { (void *)data, length };

	errno = -pac_posix_device_transfer(&sink->out, true, &iov, 1, offset);
	return sink_check(sink, errno == 0, err);
}

/* The file has no name until it is whole, so a kill or a power loss leaves nothing of it. */
static int
file_begin(struct ctl_sink *sink, struct pac_error *err)
{
	const char *folder = dirname(strdupa(sink->path));
	int fd = open(folder, O_TMPFILE | O_WRONLY, 0600);

	if (fd < 0 && errno == EOPNOTSUPP) {
		return pac_error_set(
			err, PAC_E_UNSUPPORTED,
			"%s has no unnamed files (O_TMPFILE), so a killed export to '%s' would "
			"leave plaintext there. Name a file elsewhere, or accept that risk: export "
			"to -, and redirect the output",
			pac_remote_file_system(folder) ?: "the file system", sink->name);
	}
	if (fd < 0) {
		return pac_error_from_errno(err, "create", sink->name);
	}
	sink->out = (struct pac_posix_device){ .path = sink->name, .fd = fd };
	return 0;
}

static int
file_write(struct ctl_sink *sink, const void *data, size_t length, struct pac_error *err)
{
	return sink_write_at(sink, sink->offset, data, length, err);
}

/* The range stays a hole in the file. */
static int
file_zero(struct ctl_sink *sink, uint64_t *length, struct pac_error *err)
{
	return 0;
}

/* Fails with EEXIST if the name is taken. */
static bool
file_link(const struct ctl_sink *sink, const char *path)
{
	char self[32];

	snprintf(self, sizeof(self), "/proc/self/fd/%d", sink->out.fd);
	return linkat(AT_FDCWD, self, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}

/* Only a rename replaces a file in one step, so the whole image has another name for a moment. */
static int
file_replace(const struct ctl_sink *sink, struct pac_error *err)
{
	char *passing;
	int rc;

	rc = asprintf(&passing, "%s/pacctl-export-%" PRIx64, dirname(strdupa(sink->path)),
		      pac_clock_ns());
	passing = ctl_must(rc < 0 ? NULL : passing);
	rc = sink_check(sink, file_link(sink, passing), err);
	if (rc == 0 && (rc = sink_check(sink, rename(passing, sink->path) == 0, err)) != 0) {
		unlink(passing);
	}
	free(passing);
	return rc;
}

static int
file_name(const struct ctl_sink *sink, struct pac_error *err)
{
	if (file_link(sink, sink->path)) {
		return 0;
	}
	if (errno != EEXIST) {
		return sink_check(sink, false, err);
	}
	if (!sink->force) {
		return pac_error_set(err, PAC_E_UNCONFIRMED,
				     "'%s' has appeared during the export, and was left alone",
				     sink->name);
	}
	return file_replace(sink, err);
}

static int
file_finish(struct ctl_sink *sink, struct pac_error *err)
{
	int fd = sink->out.fd;
	int rc = sink_check(sink, ftruncate(fd, sink->size) == 0 && fsync(fd) == 0, err);

	rc = rc ?: file_name(sink, err);
	/* The file's count of links has changed too. */
	rc = rc ?: sink_check(sink, fsync(fd) == 0, err);
	if (rc == 0 && !pac_path_sync_folder(sink->path)) {
		return pac_error_from_errno(err, "sync the folder of", sink->path);
	}
	return rc;
}

static const struct ctl_sink_ops g_file_ops = { file_begin, file_write, file_zero, file_finish };

/* The first chunk, with any partition table or superblock, is cleared first and written last. */
static int
device_begin(struct ctl_sink *sink, struct pac_error *err)
{
	if (sink->out.size < sink->size) {
		return pac_error_set(err, PAC_E_BASE_TOO_SMALL,
				     "'%s' has %" PRIu64 " MiB, and the image needs %" PRIu64
				     ": name a larger device",
				     sink->name, sink->out.size >> 20, sink->size >> 20);
	}
	return sink_write_at(sink, 0, sink->chunk, PAC_MIN(sink->size, CTL_CHUNK_BYTES), err) ?:
		       sink_check(sink, fdatasync(sink->out.fd) == 0, err);
}

static int
device_write(struct ctl_sink *sink, const void *data, size_t length, struct pac_error *err)
{
	if (sink->offset >= CTL_CHUNK_BYTES) {
		return file_write(sink, data, length, err);
	}
	memcpy(sink->chunk + sink->offset, data, length);
	return 0;
}

static int
device_zero(struct ctl_sink *sink, uint64_t *length, struct pac_error *err)
{
	uint64_t range[2] = { sink->offset, *length = PAC_MIN(*length, ZERO_BYTES) };

	/* A thin device can drop the range. The kernel writes zeroes to any other. */
	return sink_check(sink,
			  fallocate(sink->out.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
				    range[0], range[1]) == 0 ||
				  ioctl(sink->out.fd, BLKZEROOUT, range) == 0,
			  err);
}

static int
device_finish(struct ctl_sink *sink, struct pac_error *err)
{
	int rc = sink_check(sink, fdatasync(sink->out.fd) == 0, err);

	rc = rc ?: sink_write_at(sink, 0, sink->chunk, PAC_MIN(sink->size, CTL_CHUNK_BYTES), err);
	return rc ?: sink_check(sink, fdatasync(sink->out.fd) == 0, err);
}

static const struct ctl_sink_ops g_device_ops = { device_begin, device_write, device_zero,
						  device_finish };

static int
stream_begin(struct ctl_sink *sink, struct pac_error *err)
{
	return 0;
}

static int
stream_write(struct ctl_sink *sink, const void *data, size_t length, struct pac_error *err)
{
	for (size_t done = 0; done < length;) {
		ssize_t put = write(sink->out.fd, (const char *)data + done, length - done);

		if (ctl_interrupt_check(err) != 0 || sink_check(sink, put >= 0, err) != 0) {
			return err->code;
		}
		done += put;
	}
	return 0;
}

static int
stream_zero(struct ctl_sink *sink, uint64_t *length, struct pac_error *err)
{
	*length = PAC_MIN(*length, CTL_CHUNK_BYTES);
	return stream_write(sink, sink->chunk, *length, err);
}

/* Standard output may be a file. A pipe cannot be synced. */
static int
stream_finish(struct ctl_sink *sink, struct pac_error *err)
{
	return sink_check(sink, fsync(sink->out.fd) == 0 || errno == EINVAL, err);
}

static const struct ctl_sink_ops g_stream_ops = { stream_begin, stream_write, stream_zero,
						  stream_finish };

static int
stream_open(struct ctl_sink *sink, int fd, struct pac_error *err)
{
	if (fd < 0) {
		return pac_error_from_errno(err, "open", sink->name);
	}
	sink->ops = &g_stream_ops;
	sink->out = (struct pac_posix_device){ .path = sink->name, .fd = fd };
	if (isatty(fd)) {
		return pac_error_set(err, PAC_E_INVALID,
				     "'%s' is a terminal: name a file, or add a pipe", sink->name);
	}
	return 0;
}

/* A file or a block device that exists. */
static int
overwrite_open(struct ctl_sink *sink, const struct stat *file, struct pac_error *err)
{
	if (!sink->force) {
		return pac_error_set(err, PAC_E_UNCONFIRMED,
				     "'%s' exists: add --force to overwrite it", sink->name);
	}
	if (S_ISBLK(file->st_mode)) {
		sink->ops = &g_device_ops;
		return pac_posix_device_open(&sink->out, sink->name, PAC_POSIX_WRITE, err);
	}
	/* A symbolic link stays, and what it names is replaced. */
	sink->path = realpath(sink->name, NULL);
	if (sink->path == NULL) {
		return pac_error_from_errno(err, "resolve", sink->name);
	}
	return pac_posix_device_open(&sink->replaced, sink->name, PAC_POSIX_READ, err);
}

int
ctl_sink_open(struct ctl_sink *sink, const struct ctl_args *args, struct pac_error *err)
{
	struct stat file;

	*sink = (struct ctl_sink){
		.ops = &g_file_ops,
		.name = args->operand,
		.force = ctl_args_has(args, CTL_OPT_FORCE),
		.chunk = ctl_must(calloc(1, CTL_CHUNK_BYTES)),
	};
	if (fstat(STDOUT_FILENO, &file) == 0 &&
	    (strcmp(sink->name, "-") == 0 || pac_posix_path_is(sink->name, &file))) {
		ctl_report_yield_stdout();
		return ctl_volume_check_distinct(args, &file, err) ?:
			       stream_open(sink, dup(STDOUT_FILENO), err);
	}
	if (lstat(sink->name, &file) != 0 && errno == ENOENT && sink->name[0] != '\0') {
		sink->path = ctl_must(strdup(sink->name));
		return 0;
	}
	if (stat(sink->name, &file) != 0) {
		return pac_error_from_errno(err, "open", sink->name);
	}
	if (ctl_volume_check_distinct(args, &file, err) != 0) {
		return err->code;
	}
	if (S_ISREG(file.st_mode) || S_ISBLK(file.st_mode)) {
		return overwrite_open(sink, &file, err);
	}
	return stream_open(sink, open(sink->name, O_WRONLY | O_NOCTTY), err);
}

bool
ctl_sink_overwrites(const struct ctl_sink *sink)
{
	return sink->ops == &g_device_ops;
}

int
ctl_sink_begin(struct ctl_sink *sink, uint64_t size, struct pac_error *err)
{
	sink->size = size;
	return sink->ops->begin(sink, err);
}

static int
sink_skip_to(struct ctl_sink *sink, uint64_t offset, struct pac_error *err)
{
	while (sink->offset < offset) {
		uint64_t length = offset - sink->offset;

		if (ctl_interrupt_check(err) != 0 || sink->ops->zero(sink, &length, err) != 0) {
			return err->code;
		}
		sink->offset += length;
		ctl_progress_show("export", sink->offset, sink->size);
	}
	return 0;
}

int
ctl_sink_write(struct ctl_sink *sink, uint64_t offset, const void *data, size_t length,
	       struct pac_error *err)
{
	if (sink_skip_to(sink, offset, err) != 0 ||
	    sink->ops->write(sink, data, length, err) != 0) {
		return err->code;
	}
	sink->offset += length;
	return 0;
}

int
ctl_sink_finish(struct ctl_sink *sink, struct pac_error *err)
{
	return sink_skip_to(sink, sink->size, err) ?: sink->ops->finish(sink, err);
}

void
ctl_sink_close(struct ctl_sink *sink)
{
	pac_posix_device_close(&sink->out);
	pac_posix_device_close(&sink->replaced);
	free(sink->path);
	free(sink->chunk);
}
