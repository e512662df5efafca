/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Where an imported disk comes from. It is unpacked on its way, and read a chunk at a time. */

#ifndef CTL_SOURCE_H
#define CTL_SOURCE_H

#include "args.h"
#include "packing.h"
#include "qemu.h"

struct ctl_source {
	const char *path;
	const struct ctl_packing *packing;
	/* The disk's size, or 0 while it is unknown. */
	uint64_t size;

	/* The present chunk, and its place in the disk. Only the last one is short. */
	uint8_t *chunk;
	size_t length;
	uint64_t offset;

	int fd;
	/* Only a file or a block device is seekable, and so has an origin. */
	bool seekable;
	off_t origin;
	/* The program that unpacks the image, and the pipe from a filter or the link to QEMU. */
	struct ctl_child child;
	int filtered;
	struct ctl_qemu qemu;
};

/* Open the operand, and read nothing yet. Close it, whether or not this fails. */
int ctl_source_open(struct ctl_source *source, const struct ctl_args *args, struct pac_error *err);

/* Read the chunk at offset 0. This refuses an image that is empty, or not what it is taken for. */
int ctl_source_start(struct ctl_source *source, const struct ctl_args *args, struct pac_error *err);

/* After a full chunk, read the next. What its offset skips is zeroes. */
int ctl_source_next(struct ctl_source *source, struct pac_error *err);

/*
 * Unpack a seekable image for nothing, to find any damage and to learn its size, and go back to the
 * first chunk. This succeeds early, with the size so far, once that exceeds the limit.
 */
int ctl_source_rehearse(struct ctl_source *source, uint64_t limit, struct pac_error *err);

void ctl_source_close(struct ctl_source *source);

#endif
