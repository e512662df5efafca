/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/maintenance/stamp.h"

#include "engine/commit/seal.h"
#include "engine/runtime/runtime.h"

bool
pac_stamp_init(struct pac_stamper *stamper)
{
	return stamper->rt->host.dev_blocks[PAC_DEV_META] == 0 ||
	       (stamper->stamp = pac_dma_alloc(stamper->rt, 1)) != NULL;
}

void
pac_stamp_fini(struct pac_stamper *stamper)
{
	pac_dma_free(stamper->rt, stamper->stamp);
}

static void
stamp_written(struct pac_disk_io *io, int status)
{
	/* Otherwise the failed write could land under the next owner. */
	if (status != 0) {
		pac_disk_reset(io->disk, PAC_DEV_DATA);
	}
	PAC_OWNER(io, struct pac_stamper, io)->writing = false;
}

bool
pac_stamp_poll(struct pac_stamper *stamper)
{
	const struct pac_seal *anchored = &stamper->sb->anchored;

	if (stamper->stamp == NULL || anchored->counter <= stamper->after || stamper->writing ||
	    !stamper->sealer->has_sealed || pac_seal_blocking_error(stamper->rt) != NULL) {
		return false;
	}
	*stamper->stamp = (struct pac_stamp){
		.magic = PAC_STAMP_MAGIC,
		.counter = anchored->counter,
		.complement = ~anchored->counter,
	};
	memcpy(stamper->stamp->uuid, anchored->uuid, PAC_UUID_SIZE);
	stamper->after = PAC_NEVER;
	stamper->writing = true;
	stamper->io.done = stamp_written;
	pac_disk_probe(stamper->disk, &stamper->io, PAC_DEV_WRITE, PAC_DEV_DATA, PAC_STAMP_BLOCK,
		       stamper->stamp);
	return true;
}
