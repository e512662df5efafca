/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The old contents of the blocks that a volume has overwritten since its view began. */

#ifndef CTL_SPILL_H
#define CTL_SPILL_H

#include "engine/host.h"
#include "posix/device.h"

struct ctl_spill {
	/* A file with no name, which is only appended to. Its path is its folder's. */
	struct pac_posix_device file;
	uint32_t blocks;
	/* For each block of a base: 0, or 1 more than its place in the file. */
	uint32_t *places[PAC_DEVS];
};

/* The folder's path must stay valid until the close. */
int ctl_spill_open(struct ctl_spill *spill, const char *folder, struct pac_error *err);

/* Call once, before any block is kept or restored. */
void ctl_spill_set_sizes(struct ctl_spill *spill, const uint64_t blocks[PAC_DEVS]);

/* Accepts a zeroed spill. */
void ctl_spill_close(struct ctl_spill *spill);

int ctl_spill_keep(struct ctl_spill *spill, enum pac_dev dev, uint64_t block, uint32_t count,
		   void *buf, struct pac_error *err);

/* buf has these blocks as the base holds them now. Put back each one that was kept. */
int ctl_spill_restore(const struct ctl_spill *spill, enum pac_dev dev, uint64_t block,
		      uint32_t count, void *buf, struct pac_error *err);

#endif
