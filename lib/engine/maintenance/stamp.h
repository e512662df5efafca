/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A separate data base shows no sign of its age, so a clone or a revert could take a later one for
 * a snapshot's. So it gets a stamp once a seal may have freed a snapshot's blocks: after a freeze,
 * and after an open, since a closed volume may have got a snapshot. A stamp has one try, and the
 * volume works without it. The update thread owns this.
 */

#ifndef PAC_STAMP_H
#define PAC_STAMP_H

#include "engine/device/disk.h"

struct pac_stamper {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_disk *disk;
	struct pac_sealer *sealer;

	/* The first seal after this one gets a stamp; PAC_NEVER once it has. */
	uint64_t after;
	bool writing;
	struct pac_disk_io io;
	/* DMA memory, or NULL for a volume with one base. */
	struct pac_stamp *stamp;
};

/* Returns false without memory. */
bool pac_stamp_init(struct pac_stamper *stamper);
void pac_stamp_fini(struct pac_stamper *stamper);
bool pac_stamp_poll(struct pac_stamper *stamper);

/* A snapshot has been taken of the seal with this counter. */
static inline void
pac_stamp_after(struct pac_stamper *stamper, uint64_t counter)
{
	stamper->after = counter;
}

#endif
