/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/layout.h"

#include "engine/branch.h"

#include <inttypes.h>

#define MIN_JOURNAL_BLOCKS 256

/* Returns the block after the shape's slots. */
static uint64_t
shape_init(struct pac_shape *shape, uint64_t start, uint64_t count, uint32_t arity,
	   uint32_t min_height)
{
	*shape = (struct pac_shape){ .start = start };
	for (;;) {
		assert(shape->height < PAC_MAX_HEIGHT);
		shape->first[shape->height + 1] = shape->first[shape->height] + count;
		if (++shape->height >= min_height && count == 1) {
			return start + 2 * pac_shape_pages(shape);
		}
		count = PAC_DIV_UP(count, arity);
	}
}

void
pac_layout_init(struct pac_layout *layout, uint64_t blocks, uint64_t places,
		uint32_t journal_blocks, uint32_t fanout, bool two_bases)
{
	uint64_t bits[PAC_MAPS];
	uint64_t end = PAC_FRONT_BLOCKS + journal_blocks;

	*layout = (struct pac_layout){
		.blocks = blocks,
		.places = places,
		.journal_blocks = journal_blocks,
		.fanout = fanout,
		.meta = two_bases ? PAC_DEV_META : PAC_DEV_DATA,
		.leaves = PAC_DIV_UP(blocks, PAC_LEAF_ENTRIES),
	};

	/* The root is never a leaf. */
	end = shape_init(&layout->tree, end, layout->leaves, fanout, 2);

	bits[PAC_MAP_PAGES] = pac_shape_pages(&layout->tree);
	bits[PAC_MAP_LEAVES] = layout->leaves;
	bits[PAC_MAP_PLACES] = places;
	for (int id = 0; id < PAC_MAPS; id++) {
		end = shape_init(&layout->maps[id], end, PAC_DIV_UP(bits[id], PAC_MAP_BITS),
				 PAC_MAP_ARITY, 1);
	}

	if (two_bases) {
		layout->needs[PAC_DEV_META] = end;
		end = PAC_FRONT_BLOCKS;
	}
	layout->first_place = PAC_DIV_UP(end, PAC_FRONT_BLOCKS) * PAC_FRONT_BLOCKS;
	layout->needs[PAC_DEV_DATA] = layout->first_place + places;
}

int
pac_layout_check(const struct pac_layout *layout, const uint64_t dev_blocks[PAC_DEVS],
		 struct pac_error *err)
{
	for (int dev = 0; dev < PAC_DEVS; dev++) {
		if (dev_blocks[dev] < layout->needs[dev]) {
			return pac_error_set(
				err, PAC_E_BASE_TOO_SMALL,
				"the %s bdev is too small: it has %" PRIu64
				" MiB, and a volume of %" PRIu64 " MiB needs %" PRIu64
				" MiB on it; use a larger bdev, or format a smaller volume",
				dev == PAC_DEV_META ? "metadata" : "base",
				dev_blocks[dev] / PAC_MIB_BLOCKS, layout->blocks / PAC_MIB_BLOCKS,
				PAC_DIV_UP(layout->needs[dev], PAC_MIB_BLOCKS));
		}
	}
	return 0;
}

static int
plan_size(struct pac_layout *layout, uint64_t blocks, const struct pac_options *opts,
	  const uint64_t dev_blocks[PAC_DEVS], struct pac_error *err)
{
	uint64_t spare = PAC_MAX(blocks * opts->spare_percent / 100, opts->limits.spare_floor);
	uint32_t fanout = pac_tree_kind(pac_options_tree(opts))->fanout(pac_options_arity(opts));
	uint32_t journal = opts->limits.journal_blocks;

	if (journal == 0) {
		journal = PAC_MIN(PAC_MAX(blocks / 32, MIN_JOURNAL_BLOCKS), PAC_MAX_JOURNAL_BLOCKS);
	}
	pac_layout_init(layout, blocks, blocks + spare, journal, fanout,
			dev_blocks[PAC_DEV_META] != 0);
	return pac_layout_check(layout, dev_blocks, err);
}

int
pac_layout_plan(struct pac_layout *layout, const struct pac_options *opts,
		const uint64_t dev_blocks[PAC_DEVS], struct pac_error *err)
{
	uint64_t low = 1, high = PAC_MAX_BLOCKS / PAC_MIB_BLOCKS;

	if (opts->limits.blocks != 0) {
		return plan_size(layout, opts->limits.blocks, opts, dev_blocks, err);
	}
	if (opts->size_mib != 0) {
		low = high = opts->size_mib;
	}

	/* The largest number of MiB that fits, or the smallest allowed if none does. */
	while (low < high) {
		uint64_t mid = (low + high + 1) / 2;

		if (plan_size(layout, mid * PAC_MIB_BLOCKS, opts, dev_blocks, err) == 0) {
			low = mid;
		} else {
			high = mid - 1;
		}
	}
	return plan_size(layout, low * PAC_MIB_BLOCKS, opts, dev_blocks, err);
}
