/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/maintenance/footprint.h"

#include "engine/journal/pending.h"
#include "engine/merkle/cache.h"
#include "engine/runtime/pool.h"

#include <inttypes.h>

#define MIB (1ULL << 20)

/* Two bitmaps, the pending table's two sets, and the sets of touched leaves and moved pages. */
#define BITS_PER_PAGE 6

/* The part of the footprint that the tuning decides. A default cache gives way: see budget.h. */
static uint64_t
tuned_bytes(const struct pac_layout *layout, const struct pac_tuning *tuning)
{
	uint64_t frames = PAC_MIN((uint64_t)(tuning->cache_mib ?: PAC_LEAST_DEFAULT_CACHE_MIB) *
					  PAC_MIB_BLOCKS,
				  pac_shape_pages(&layout->tree));
	uint64_t nodes = PAC_MIN(tuning->queue_size, layout->blocks);

	return frames * (PAC_BLOCK_SIZE + sizeof(struct pac_frame)) +
	       nodes * (sizeof(struct pac_pending_node) +
			PAC_BUCKETS_PER_NODE * sizeof(struct pac_pending_bucket));
}

uint64_t
pac_footprint(const struct pac_layout *layout, const struct pac_options *opts)
{
	/* A physical block has a bit in its bitmap, the free set and perhaps the discarded set. */
	uint64_t bits = layout->pblocks * (2 + opts->discard_passdown) +
			layout->pblocks / PAC_RUN_BLOCKS +
			pac_shape_pages(&layout->tree) * BITS_PER_PAGE;

	/* The summary levels above the bits add at most a 63rd. */
	return (bits + bits / 63) / 8 + tuned_bytes(layout, &opts->tuning);
}

int
pac_footprint_check(const struct pac_layout *layout, const struct pac_options *opts,
		    const struct pac_host *host, struct pac_error *err)
{
	uint64_t limit = host->memory_limit != NULL ? host->memory_limit() : UINT64_MAX;
	uint64_t share = limit - limit / 8, needed = pac_footprint(layout, opts);
	uint64_t tuned = tuned_bytes(layout, &opts->tuning), mib = layout->blocks / PAC_MIB_BLOCKS;
	uint64_t fitting = 0;

	if (needed <= share) {
		return 0;
	}
	/* The rest of the footprint grows with the size. A hundredth allows for rounding. */
	if (tuned < share) {
		fitting = 0.99 * mib * (share - tuned) / (needed - tuned);
	}
	return pac_error_set(err, PAC_E_NO_MEMORY,
			     "a volume of %" PRIu64 " MiB needs %llu MiB of memory once it is "
			     "full, %llu of them for cache_mib and queue_size, but may have only "
			     "%llu, which is 7/8 of the limit of the machine or the cgroup: add "
			     "memory, or keep size_mib to %" PRIu64,
			     mib, PAC_DIV_UP(needed, MIB), PAC_DIV_UP(tuned, MIB), share / MIB,
			     fitting);
}
