/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A disk, a clock and an anchor in memory, on which nothing happens until a test says so. */

#ifndef PAC_UT_MOCK_HOST_H
#define PAC_UT_MOCK_HOST_H

#include "engine/ondisk/format.h"

#define MOCK_MAX_IOS 256

struct mock_host {
	uint64_t now;

	/* What completed writes have left on the disk, and how often each block was written. */
	union pac_page *blocks;
	uint32_t *block_writes;
	uint64_t block_count;
	/* The outstanding I/O, oldest first. */
	struct pac_dev_io *ios[MOCK_MAX_IOS];
	uint32_t io_count;
	/* How much I/O of each type was submitted. */
	uint32_t submitted[PAC_DEV_UNMAP + 1];

	/* The anchor's record, and the latest anchor write. */
	struct pac_seal record;
	struct pac_anchor_call call;
	bool call_outstanding;
	uint32_t calls;

	/* The latest violation. */
	struct pac_violation violation;
	uint32_t violations;
};

extern struct mock_host g_host;
extern const struct pac_host_ops g_mock_host_ops;

/* Start afresh, with a disk of zeroes. */
void mock_host_init(uint64_t blocks);
void mock_host_fini(void);

/* Carry out and complete ios[index]. */
void mock_host_complete(uint32_t index);

/* Carry out the outstanding anchor write, and leave its outcome in call. It stays outstanding. */
void mock_host_compare_and_swap(void);

#endif
