/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Where everything is on the bases, in 4 KiB blocks. docs/format.md has the picture.
 *
 * No hash or MAC covers an address that is computed here, and only these functions compute one,
 * so a larger volume can keep its further pages and places behind the present ones.
 */

#ifndef PAC_LAYOUT_H
#define PAC_LAYOUT_H

#include "engine/host.h"
#include "engine/options.h"
#include "util/util.h"

#define PAC_MIB_BLOCKS (1024 * 1024 / PAC_BLOCK_SIZE)
#define PAC_MAX_BLOCKS (1ULL << 38) /* 1 PiB */

/* The start of each base. Format clears it, and with it any foreign signature. */
#define PAC_FRONT_BLOCKS       32
#define PAC_HEADER_BLOCK(copy) ((copy)*16)
#define PAC_MARKER_BLOCK(num)  (8 + (num) % 2 * 16)
#define PAC_LABEL_BLOCK	       0

#define PAC_MAX_JOURNAL_BLOCKS 16384

/* A multiple of 32, so that an aligned write of up to 128 KiB touches one leaf. */
#define PAC_LEAF_ENTRIES 96
#define PAC_MAX_FANOUT	 128
#define PAC_MAP_ARITY	 127
#define PAC_MAP_BITS	 (PAC_BLOCK_SIZE * 8)
#define PAC_MAX_HEIGHT	 9

enum pac_map_id {
	PAC_MAP_PAGES, /* for each tree page, which slot holds it */
	PAC_MAP_LEAVES, /* for each leaf, whether it has an entry */
	PAC_MAP_PLACES, /* for each place, whether an entry names it */
	PAC_MAPS,
};

/* The pages of the tree or of a map. They are numbered level by level, from the bottom. */
struct pac_shape {
	uint32_t height;
	/* The number of each level's first page; first[height] is the total. */
	uint64_t first[PAC_MAX_HEIGHT + 1];
	/* The first of two arrays of slots, each with a block for every page. */
	uint64_t start;
};

struct pac_layout {
	uint64_t blocks;
	uint64_t places;
	uint32_t journal_blocks;
	/* The children of a tree page. */
	uint32_t fanout;
	/* The base with everything but data. */
	enum pac_dev meta;

	uint64_t leaves;
	struct pac_shape maps[PAC_MAPS];
	struct pac_shape tree;
	/* A place is named by its block on the data base, so 0 is never one. */
	uint64_t first_place;
	/* The blocks needed on each base. */
	uint64_t needs[PAC_DEVS];
};

/* The sizes are within the limits that pac_header_parse() enforces. */
void pac_layout_init(struct pac_layout *layout, uint64_t blocks, uint64_t places,
		     uint32_t journal_blocks, uint32_t fanout, bool two_bases);

/* Lay out a new volume. Fails with PAC_E_BASE_TOO_SMALL. */
int pac_layout_plan(struct pac_layout *layout, const struct pac_options *opts,
		    const uint64_t dev_blocks[PAC_DEVS], struct pac_error *err);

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

static inline uint64_t
pac_shape_block(const struct pac_shape *shape, uint64_t page, bool slot)
{
	return shape->start + (slot ? pac_shape_pages(shape) : 0) + page;
}

static inline uint64_t
pac_layout_record_block(const struct pac_layout *layout, uint64_t seq)
{
	return PAC_FRONT_BLOCKS + seq % layout->journal_blocks;
}

static inline bool
pac_layout_has_place(const struct pac_layout *layout, uint64_t place)
{
	return place >= layout->first_place && place - layout->first_place < layout->places;
}

#endif
