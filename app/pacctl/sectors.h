/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The size of the sectors that a disk was laid out for. */

#ifndef CTL_SECTORS_H
#define CTL_SECTORS_H

#include "util/error.h"

#include <stdint.h>

struct ctl_sectors {
	/* 512 or 4096, or 0 if nothing on the disk depends on it. */
	uint32_t size;
	/* What depends on it, for messages. */
	const char *evidence;
};

/* head is the disk's first MiB, or all of a smaller disk. disk_size is 0 if it is unknown. */
int ctl_sectors_detect(struct ctl_sectors *sectors, const uint8_t *head, size_t length,
		       uint64_t disk_size, struct pac_error *err);

#endif
