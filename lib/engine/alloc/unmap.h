/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Passing discards down to the data base. The update thread owns this.
 *
 * A discarded physical block is unmapped only once it is free, which takes a seal. The block is
 * withheld from writes until the unmap has ended.
 */

#ifndef PAC_UNMAP_H
#define PAC_UNMAP_H

#include "engine/alloc/space.h"
#include "engine/device/disk.h"

struct pac_unmapper {
	struct pac_runtime *rt;
	struct pac_disk *disk;
	struct pac_space *space;
	struct pac_allocator *allocator;

	/* The consecutive physical blocks of the unmap in flight. */
	uint32_t count;
	uint64_t pblocks[PAC_UNMAP_BLOCKS];
	struct pac_disk_io io;
	/* After one unmap has failed no more are tried, since each failure costs a reset. */
	bool given_up;
	uint64_t unmapped_blocks;
};

bool pac_unmap_poll(struct pac_unmapper *unmapper);

#endif
