/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Where everything is on the bases, in 4 KiB blocks. docs/format.md has the picture.
 *
 * No hash or MAC covers an address that is computed here, and only these functions compute one. A
 * format lays out the first region. Each growth adds a region after the others, with the additional
 * physical blocks and pages, so nothing ever moves.
 */

#ifndef PAC_LAYOUT_H
#define PAC_LAYOUT_H

#include "engine/host.h"
#include "engine/options.h"

#define PAC_MIB_BLOCKS (1024 * 1024 / PAC_BLOCK_SIZE)
#define PAC_MAX_BLOCKS (1ULL << 38) /* 1 PiB */

/* The header area, at the start of each base. */
#define PAC_HEADER_AREA_BLOCKS	   32
#define PAC_HEADER_BLOCK(copy)	   ((copy)*16)
#define PAC_CKPT_RECORD_BLOCK(num) (8 + (num) % 2 * 16)
#define PAC_LABEL_BLOCK		   0
/* This block holds nothing on either base, and shares no 16 KiB sector with a block in use. */
#define PAC_SCRATCH_BLOCK 28
/* In the same sector, and beyond the blocks that an outage's probes write. */
#define PAC_STAMP_BLOCK 31

/* The byte that fills a block which must hold nothing, but must not read as blank. */
#define PAC_FILLER 0xff

#define PAC_MAX_JOURNAL_BLOCKS 16384
#define PAC_MAX_GROWTHS	       127

/* A multiple of 32, so that an aligned write of up to 128 KiB touches one leaf. */
#define PAC_LEAF_ENTRIES 96
#define PAC_MAX_FANOUT	 128
#define PAC_BITMAP_ARITY 127
#define PAC_BITMAP_BITS	 (PAC_BLOCK_SIZE * 8)
#define PAC_MAX_HEIGHT	 9

enum pac_bitmap_id {
	PAC_BITMAP_SLOTS, /* for each tree page, which slot holds it */
	PAC_BITMAP_LEAVES, /* for each leaf, whether it has an entry */
	PAC_BITMAP_ALLOCATED, /* for each physical block, whether an entry names it */
	PAC_BITMAPS,
};

/* The size of a volume, after its format or a growth. The header stores these. */
struct pac_size {
	uint64_t blocks;
	uint64_t pblocks;
	uint32_t journal_blocks;
	uint32_t reserved;
};

/* The pages of the tree or of a bitmap. They are numbered level by level, from the bottom. */
struct pac_shape {
	uint32_t height;
	/* The number of each level's first page; first[height] is the total. */
	uint64_t first[PAC_MAX_HEIGHT + 1];

	uint32_t fanout;
	uint32_t min_height;
	struct {
		/* The pages of level 0, in this region and those before it. */
		uint64_t bottom;
		/* Where two arrays of slots start. Each has a block for every page added here. */
		uint64_t start;
	} regions[PAC_MAX_GROWTHS + 1];
};

struct pac_layout {
	uint64_t blocks;
	uint64_t pblocks;
	uint32_t journal_blocks;
	/* The children of a tree page. */
	uint32_t fanout;
	/* The base with everything but data. */
	enum pac_dev meta;

	uint64_t leaves;
	uint64_t journal_start;
	/* A physical block's number is its address on the data base, so it is never 0. */
	uint64_t first_pblock;
	/* From the first physical block to the last. After a growth, metadata may lie between. */
	uint64_t pblock_span;
	/* The blocks needed on each base. */
	uint64_t needs[PAC_DEVS];

	uint32_t region_count;
	struct {
		uint64_t first_pblock;
		uint64_t pblocks;
		/* The size of the journal that the region adds, just before its slots; or 0. */
		uint32_t journal_blocks;
	} regions[PAC_MAX_GROWTHS + 1];
	struct pac_shape bitmaps[PAC_BITMAPS];
	struct pac_shape tree;
};

/* The sizes are within the limits that pac_header_parse() enforces. */
void pac_layout_init(struct pac_layout *layout, uint64_t blocks, uint64_t pblocks,
		     uint32_t journal_blocks, uint32_t fanout, bool two_bases);

/* Add a region. size has more logical and physical blocks, and is within the same limits. */
void pac_layout_extend(struct pac_layout *layout, const struct pac_size *size);

/* Lay out a new volume. Fails with PAC_E_BASE_TOO_SMALL. */
int pac_layout_plan(struct pac_layout *layout, const struct pac_options *opts,
		    const uint64_t dev_blocks[PAC_DEVS], struct pac_error *err);

/*
 * Lay out a volume that grows to opts->size_mib, or if that is 0 to all that fits, which may be its
 * present size. Fails with PAC_E_INVALID or PAC_E_BASE_TOO_SMALL.
 */
int pac_layout_plan_growth(struct pac_layout *layout, const struct pac_layout *old,
			   const struct pac_options *opts, const uint64_t dev_blocks[PAC_DEVS],
			   struct pac_error *err);

/* Fails with PAC_E_BASE_TOO_SMALL. */
int pac_layout_check(const struct pac_layout *layout, const uint64_t dev_blocks[PAC_DEVS],
		     struct pac_error *err);

static inline bool
pac_block_size_valid(uint32_t block_size)
{
	return block_size == 512 || block_size == PAC_BLOCK_SIZE;
}

static inline uint64_t
pac_shape_pages(const struct pac_shape *shape)
{
	return shape->first[shape->height];
}

/* The block of one of a page's two slots. */
uint64_t pac_shape_block(const struct pac_shape *shape, uint64_t page, bool slot);

static inline uint64_t
pac_layout_record_block(const struct pac_layout *layout, uint64_t seq)
{
	return layout->journal_start + seq % layout->journal_blocks;
}

/* The blocks of every journal that the volume has had, the oldest first: how many, and each. */
uint64_t pac_layout_journals_size(const struct pac_layout *layout);
uint64_t pac_layout_journals_block(const struct pac_layout *layout, uint64_t index);

static inline bool
pac_layout_has_pblock(const struct pac_layout *layout, uint64_t pblock)
{
	for (uint32_t i = 0; i < layout->region_count; i++) {
		if (pblock - layout->regions[i].first_pblock < layout->regions[i].pblocks) {
			return true;
		}
	}
	return false;
}

#endif
