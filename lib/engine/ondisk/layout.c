/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/ondisk/layout.h"

#include "engine/ondisk/branch.h"

#include <inttypes.h>

#define MIN_JOURNAL_BLOCKS 256

/* Count the pages of each level, given the number at the bottom. Returns the height. */
static uint32_t
levels_count(const struct pac_shape *shape, uint64_t bottom, uint64_t counts[PAC_MAX_HEIGHT])
{
	uint32_t height = 0;

	memset(counts, 0, PAC_MAX_HEIGHT * sizeof(*counts));
	for (uint64_t count = bottom;; count = PAC_DIV_UP(count, shape->fanout)) {
		assert(height < PAC_MAX_HEIGHT);
		counts[height] = count;
		if (++height >= shape->min_height && count == 1) {
			return height;
		}
	}
}

/* Returns the block after the region's slots. */
static uint64_t
shape_extend(struct pac_shape *shape, uint32_t region, uint64_t start, uint64_t bottom)
{
	uint64_t before = pac_shape_pages(shape), counts[PAC_MAX_HEIGHT];

	shape->regions[region].bottom = bottom;
	shape->regions[region].start = start;
	shape->height = levels_count(shape, bottom, counts);
	for (uint32_t level = 0; level < shape->height; level++) {
		shape->first[level + 1] = shape->first[level] + counts[level];
	}
	return start + 2 * (pac_shape_pages(shape) - before);
}

uint64_t
pac_shape_block(const struct pac_shape *shape, uint64_t page, bool slot)
{
	uint64_t before[PAC_MAX_HEIGHT] = { 0 }, counts[PAC_MAX_HEIGHT], index, block;
	uint32_t level = 0, region = 0;

	assert(page < pac_shape_pages(shape));
	while (page >= shape->first[level + 1]) {
		level++;
	}
	index = page - shape->first[level];

	for (;; region++) {
		levels_count(shape, shape->regions[region].bottom, counts);
		if (index < counts[level]) {
			break;
		}
		memcpy(before, counts, sizeof(before));
	}
	block = shape->regions[region].start + index - before[level];
	for (uint32_t i = 0; i < PAC_MAX_HEIGHT; i++) {
		block += (counts[i] - before[i]) * (slot + (i < level));
	}
	return block;
}

/* Put the newest region's journal, if it has one, and its pages after the other metadata. */
static void
metadata_add(struct pac_layout *layout, uint32_t journal_blocks)
{
	uint64_t *end = &layout->needs[layout->meta], bits[PAC_BITMAPS];
	uint32_t region = layout->region_count++;

	if (journal_blocks != layout->journal_blocks) {
		layout->journal_blocks = layout->regions[region].journal_blocks = journal_blocks;
		layout->journal_start = *end;
		*end += journal_blocks;
	}
	layout->leaves = PAC_DIV_UP(layout->blocks, PAC_LEAF_ENTRIES);
	*end = shape_extend(&layout->tree, region, *end, layout->leaves);

	bits[PAC_BITMAP_SLOTS] = pac_shape_pages(&layout->tree);
	bits[PAC_BITMAP_LEAVES] = layout->leaves;
	bits[PAC_BITMAP_ALLOCATED] = layout->pblock_span;
	for (int id = 0; id < PAC_BITMAPS; id++) {
		*end = shape_extend(&layout->bitmaps[id], region, *end,
				    PAC_DIV_UP(bits[id], PAC_BITMAP_BITS));
	}
}

void
pac_layout_init(struct pac_layout *layout, uint64_t blocks, uint64_t pblocks,
		uint32_t journal_blocks, uint32_t fanout, bool two_bases)
{
	*layout = (struct pac_layout){
		.blocks = blocks,
		.pblocks = pblocks,
		.pblock_span = pblocks,
		.fanout = fanout,
		.meta = two_bases ? PAC_DEV_META : PAC_DEV_DATA,
		/* The root is never a leaf. */
		.tree = { .fanout = fanout, .min_height = 2 },
	};
	for (int id = 0; id < PAC_BITMAPS; id++) {
		layout->bitmaps[id].fanout = PAC_BITMAP_ARITY;
	}
	layout->needs[PAC_DEV_DATA] = layout->needs[layout->meta] = PAC_HEADER_AREA_BLOCKS;
	metadata_add(layout, journal_blocks);

	layout->first_pblock = PAC_DIV_UP(layout->needs[PAC_DEV_DATA], PAC_HEADER_AREA_BLOCKS) *
			       PAC_HEADER_AREA_BLOCKS;
	layout->regions[0].first_pblock = layout->first_pblock;
	layout->regions[0].pblocks = pblocks;
	layout->needs[PAC_DEV_DATA] = layout->first_pblock + pblocks;
}

/* The physical blocks come first, because the allocation bitmap's size depends on their end. */
void
pac_layout_extend(struct pac_layout *layout, const struct pac_size *size)
{
	uint64_t added = size->pblocks - layout->pblocks;

	assert(layout->region_count <= PAC_MAX_GROWTHS);
	layout->regions[layout->region_count].first_pblock = layout->needs[PAC_DEV_DATA];
	layout->regions[layout->region_count].pblocks = added;
	layout->needs[PAC_DEV_DATA] += added;
	layout->pblock_span = layout->needs[PAC_DEV_DATA] - layout->first_pblock;
	layout->blocks = size->blocks;
	layout->pblocks = size->pblocks;
	metadata_add(layout, size->journal_blocks);
}

uint64_t
pac_layout_journals_size(const struct pac_layout *layout)
{
	uint64_t size = 0;

	for (uint32_t region = 0; region < layout->region_count; region++) {
		size += layout->regions[region].journal_blocks;
	}
	return PAC_MUTATE("erase-old-journals", size, layout->regions[0].journal_blocks);
}

uint64_t
pac_layout_journals_block(const struct pac_layout *layout, uint64_t index)
{
	uint32_t region = 0;

	for (; index >= layout->regions[region].journal_blocks; region++) {
		index -= layout->regions[region].journal_blocks;
	}
	return layout->tree.regions[region].start - layout->regions[region].journal_blocks + index;
}

int
pac_layout_check(const struct pac_layout *layout, const uint64_t dev_blocks[PAC_DEVS],
		 struct pac_error *err)
{
	for (int dev = 0; dev < PAC_DEVS; dev++) {
		if (dev_blocks[dev] < layout->needs[dev]) {
			return pac_error_set(err, PAC_E_BASE_TOO_SMALL,
					     "the %s bdev is too small: it has %" PRIu64
					     " MiB, and a volume of %" PRIu64 " MiB needs %" PRIu64
					     " MiB on it; use a larger bdev, or a smaller size_mib",
					     dev == PAC_DEV_META ? "metadata" : "base",
					     dev_blocks[dev] / PAC_MIB_BLOCKS,
					     layout->blocks / PAC_MIB_BLOCKS,
					     PAC_DIV_UP(layout->needs[dev], PAC_MIB_BLOCKS));
		}
	}
	return 0;
}

struct plan {
	/* NULL for a new volume. */
	const struct pac_layout *old;
	const struct pac_options *opts;
	const uint64_t *dev_blocks;
};

static int
plan_size(struct pac_layout *layout, uint64_t blocks, const struct plan *plan,
	  struct pac_error *err)
{
	const struct pac_options *opts = plan->opts;
	const struct pac_layout *old = plan->old;
	uint64_t spare = PAC_MAX(blocks * opts->spare_percent / 100, opts->limits.spare_floor);
	uint32_t fanout = pac_tree_kind(pac_options_tree(opts))->fanout(pac_options_arity(opts));
	uint32_t journal = opts->limits.journal_blocks;

	if (journal == 0) {
		journal = PAC_MIN(PAC_MAX(blocks / 32, MIN_JOURNAL_BLOCKS), PAC_MAX_JOURNAL_BLOCKS);
	}
	if (old == NULL) {
		pac_layout_init(layout, blocks, blocks + spare, journal, fanout,
				plan->dev_blocks[PAC_DEV_META] != 0);
	} else {
		/* A new journal wastes the old one's blocks, so it must be twice as large. */
		const struct pac_size size = {
			.blocks = blocks,
			.pblocks = blocks + PAC_MAX(spare, old->pblocks - old->blocks),
			.journal_blocks =
				journal >= 2 * old->journal_blocks ? journal : old->journal_blocks,
		};

		*layout = *old;
		if (blocks > old->blocks) {
			pac_layout_extend(layout, &size);
		}
	}
	return pac_layout_check(layout, plan->dev_blocks, err);
}

/* Plan for size_mib if it is given, else for the most MiB that fit, else for least_mib. */
static int
plan_fit(struct pac_layout *layout, uint64_t least_mib, const struct plan *plan,
	 struct pac_error *err)
{
	uint64_t low = least_mib, high = PAC_MAX_BLOCKS / PAC_MIB_BLOCKS;

	if (plan->opts->size_mib != 0) {
		low = high = plan->opts->size_mib;
	}
	while (low < high) {
		uint64_t mid = (low + high + 1) / 2;

		if (plan_size(layout, mid * PAC_MIB_BLOCKS, plan, err) == 0) {
			low = mid;
		} else {
			high = mid - 1;
		}
	}
	return plan_size(layout, low * PAC_MIB_BLOCKS, plan, err);
}

int
pac_layout_plan(struct pac_layout *layout, const struct pac_options *opts,
		const uint64_t dev_blocks[PAC_DEVS], struct pac_error *err)
{
	const struct plan plan = { NULL, opts, dev_blocks };

	if (opts->limits.blocks != 0) {
		return plan_size(layout, opts->limits.blocks, &plan, err);
	}
	return plan_fit(layout, 1, &plan, err);
}

int
pac_layout_plan_growth(struct pac_layout *layout, const struct pac_layout *old,
		       const struct pac_options *opts, const uint64_t dev_blocks[PAC_DEVS],
		       struct pac_error *err)
{
	const struct plan plan = { old, opts, dev_blocks };
	uint64_t mib = opts->size_mib;

	if (mib > PAC_MAX_BLOCKS / PAC_MIB_BLOCKS ||
	    (mib != 0 && mib * PAC_MIB_BLOCKS < old->blocks)) {
		return pac_error_set(err, PAC_E_INVALID,
				     "size_mib is %" PRIu64 ", but must be from %" PRIu64
				     " to %llu: a volume can grow, and cannot shrink",
				     mib, PAC_DIV_UP(old->blocks, PAC_MIB_BLOCKS),
				     PAC_MAX_BLOCKS / PAC_MIB_BLOCKS);
	}
	if (old->region_count > PAC_MAX_GROWTHS && mib * PAC_MIB_BLOCKS != old->blocks) {
		return pac_error_set(err, PAC_E_INVALID,
				     "the volume has grown %d times, which is the limit: copy it "
				     "to a larger one with pacctl export and import",
				     PAC_MAX_GROWTHS);
	}
	return plan_fit(layout, old->blocks / PAC_MIB_BLOCKS, &plan, err);
}
