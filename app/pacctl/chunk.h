/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Images are copied a chunk at a time, without their blocks of zeroes. */

#ifndef CTL_CHUNK_H
#define CTL_CHUNK_H

#include "engine/host.h"
#include "util/util.h"

#define CTL_CHUNK_BYTES (1u << 20)

/* Move *at to the next run of blocks that are not zeroes, and return its bytes: 0 at the end. */
static inline size_t
ctl_chunk_next_data(const uint8_t *chunk, size_t length, size_t *at)
{
	size_t run = 0;

	while (*at < length && pac_is_zero(chunk + *at, PAC_BLOCK_SIZE)) {
		*at += PAC_BLOCK_SIZE;
	}
	while (*at + run < length && !pac_is_zero(chunk + *at + run, PAC_BLOCK_SIZE)) {
		run += PAC_BLOCK_SIZE;
	}
	return run;
}

#endif
