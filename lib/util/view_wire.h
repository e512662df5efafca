/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * What a target and pacctl say to each other on the socket of a view. Both run on one machine.
 *
 * The target sends a hello, and then frames. It answers a read with what the base holds now. But it
 * queues a block's old contents before it lets a write change the block. So whenever an answer has
 * new contents, the old ones have come earlier in the stream, and pacctl uses those instead.
 */

#ifndef PAC_VIEW_WIRE_H
#define PAC_VIEW_WIRE_H

#include <stdbool.h>
#include <stdint.h>

#define PAC_VIEW_MAGIC "PACVIEW1"

/* The most blocks in a read, or in any frame from the target. */
#define PAC_VIEW_FRAME_BLOCKS 32

struct pac_view_hello {
	char magic[8];
	/* The size of the data base, and of the metadata base or 0. */
	uint64_t blocks[2];
	uint8_t record[512];
};

enum pac_view_frame_type {
	/* From pacctl. The target repeats the frame, and the blocks follow. */
	PAC_VIEW_READ = 1,
	/* From pacctl: it will not read these blocks again. There is no answer. */
	PAC_VIEW_FORGET,
	/* The answer to a read that the base has failed. */
	PAC_VIEW_READ_FAILED,
	/* The old contents of these blocks follow. No block comes twice. */
	PAC_VIEW_OLD,
	/* The target has ended the view. count bytes of text follow, which say why. */
	PAC_VIEW_LOST,
};

struct pac_view_frame {
	uint32_t type;
	uint32_t dev;
	uint64_t block;
	uint64_t count;
	/* For a read: pacctl's own number, which the answer repeats. */
	uint64_t tag;
};

/* Whether a frame names some blocks, all of which are on a base. */
static inline bool
pac_view_frame_fits(const struct pac_view_frame *frame, const struct pac_view_hello *hello)
{
	uint64_t blocks = frame->dev < 2 ? hello->blocks[frame->dev] : 0;

	return frame->count > 0 && frame->count <= blocks && frame->block <= blocks - frame->count;
}

#endif
