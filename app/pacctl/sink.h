/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Where an exported image goes. Until it is finished, nobody can take it for a whole one:
 * a file has no name, a device lacks its first chunk, and a stream is short.
 */

#ifndef CTL_SINK_H
#define CTL_SINK_H

#include "args.h"
#include "posix/device.h"

struct ctl_sink {
	const struct ctl_sink_ops *ops;
	const char *name;
	bool force;
	/* What is written to. */
	struct pac_posix_device out;
	/* The image's size, and how much of the image has been written or skipped. */
	uint64_t size;
	uint64_t offset;

	/* A file: the name that it will get, and the file that it will replace. */
	char *path;
	struct pac_posix_device replaced;
	/* A device: the first chunk. A stream: zeroes. */
	uint8_t *chunk;
};

/* Check what the operand names, and change nothing. Close it, whether or not this fails. */
int ctl_sink_open(struct ctl_sink *sink, const struct ctl_args *args, struct pac_error *err);

/* Whether the destination's old contents are lost as soon as the export begins. */
bool ctl_sink_overwrites(const struct ctl_sink *sink);

int ctl_sink_begin(struct ctl_sink *sink, uint64_t size, struct pac_error *err);

/* Offsets only rise, and what they skip is zeroes. A write lies within one aligned chunk. */
int ctl_sink_write(struct ctl_sink *sink, uint64_t offset, const void *data, size_t length,
		   struct pac_error *err);

/* Make the image whole and durable. */
int ctl_sink_finish(struct ctl_sink *sink, struct pac_error *err);

/* A file that was not finished vanishes. */
void ctl_sink_close(struct ctl_sink *sink);

#endif
