/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Room for metadata on a thin base that is full. The update thread owns this.
 *
 * A discard gives space back only after its record and perhaps a checkpoint are written, and those
 * writes may need space first. So with discard_passdown the volume keeps some of its highest free
 * physical blocks filled, about as many as the next checkpoint has pages. While a write of metadata
 * keeps failing, the volume unmaps this headroom, and then the other free physical blocks.
 *
 * The filled blocks stay free, and nothing is stored about them.
 */

#ifndef PAC_HEADROOM_H
#define PAC_HEADROOM_H

#include "engine/device/disk.h"

/* A unit is what one unmap can cover. A piece is one write. */
#define PAC_HEADROOM_UNITS 16
#define PAC_HEADROOM_PIECE 32

struct pac_headroom {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_disk *disk;
	struct pac_outage *outage;
	struct pac_space *space;
	struct pac_unmapper *unmapper;
	struct pac_checkpointer *checkpointer;

	/* How many pieces of each unit are filled, counting the units from the top. */
	uint32_t filled[PAC_HEADROOM_UNITS];
	/* The pblock_span that filled refers to, and the pieces and units last found to suffice. */
	uint64_t span;
	uint64_t pieces;
	uint64_t units;
	/* After a failed write, nothing is filled until the checkpoint with this number. */
	uint64_t resume_at;
	/* The latest outage, and how many units have been released during it. */
	uint64_t outage_number;
	uint64_t released;

	uint32_t count; /* of the write in flight */
	uint64_t pblocks[PAC_HEADROOM_PIECE];
	struct pac_disk_io io;
	uint8_t *filler;
};

/* Returns false without memory. */
bool pac_headroom_init(struct pac_headroom *headroom);
void pac_headroom_fini(struct pac_headroom *headroom);
bool pac_headroom_poll(struct pac_headroom *headroom);

#endif
