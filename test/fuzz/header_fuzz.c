/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The header, and the layout that follows from it. */

#include "fuzz.h"

/* Assert that a shape has a root, covers its items, and ends inside the metadata base. */
static void
check_shape(const struct pac_layout *layout, const struct pac_shape *shape, uint64_t items,
	    uint64_t per_page)
{
	assert(shape->height >= 1 && shape->height <= PAC_MAX_HEIGHT);
	assert(shape->first[shape->height] - shape->first[shape->height - 1] == 1);
	assert(shape->first[1] * per_page >= items);
	for (uint32_t level = 0; level < shape->height; level++) {
		uint64_t last = pac_shape_block(shape, shape->first[level + 1] - 1, true);

		assert(pac_shape_block(shape, shape->first[level], false) >=
		       PAC_HEADER_AREA_BLOCKS);
		assert(last < layout->needs[layout->meta]);
		assert(layout->meta == PAC_DEV_META || !pac_layout_has_pblock(layout, last));
	}
}

static void
check_layout(const struct pac_layout *layout)
{
	assert(layout->blocks > 0 && layout->pblocks > layout->blocks);
	assert(layout->journal_blocks >= 2 && layout->journal_blocks <= PAC_MAX_JOURNAL_BLOCKS);
	assert(layout->journal_start + layout->journal_blocks <= layout->needs[layout->meta]);
	check_shape(layout, &layout->tree, layout->blocks, PAC_LEAF_ENTRIES);
	check_shape(layout, &layout->bitmaps[PAC_BITMAP_SLOTS], pac_shape_pages(&layout->tree),
		    PAC_BITMAP_BITS);
	check_shape(layout, &layout->bitmaps[PAC_BITMAP_LEAVES], layout->leaves, PAC_BITMAP_BITS);
	check_shape(layout, &layout->bitmaps[PAC_BITMAP_ALLOCATED], layout->pblock_span,
		    PAC_BITMAP_BITS);

	assert(layout->first_pblock >= PAC_HEADER_AREA_BLOCKS &&
	       layout->pblock_span >= layout->pblocks);
	assert(layout->first_pblock + layout->pblock_span <= layout->needs[PAC_DEV_DATA]);
	/* Every byte of the volume and of its base has an address. */
	assert(layout->pblocks < layout->needs[PAC_DEV_DATA]);
	assert(layout->needs[PAC_DEV_DATA] <= INT64_MAX / PAC_BLOCK_SIZE);
}

int
LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
	struct pac_header header = {
		.magic = PAC_HEADER_MAGIC,
		.version = PAC_FORMAT_VERSION,
		.blocks = 1000,
		.pblocks = 1ULL << 32,
		.journal_blocks = 16,
		.block_size = PAC_BLOCK_SIZE,
		.cipher = PAC_CIPHER_AES_256_GCM,
		.tree = PAC_TREE_BALANCED,
		.arity = PAC_MAX_FANOUT,
		.leaves = PAC_LEAVES_AES_GCM,
		.generation_shift = 32,
		.growths = 1,
		.earlier = { { 100, 200, 8, 0 }, { 500, 600, 8, 0 } },
	};
	struct pac_layout layout;
	struct pac_error err;
	int rc;

	fuzz_patch(&header, sizeof(header), input, size);
	pac_sha256(&header, offsetof(struct pac_header, digest), &header.digest);
	if (!pac_header_is_whole(&header)) {
		assert(memcmp(header.magic, PAC_HEADER_MAGIC, PAC_MAGIC_SIZE) != 0);
		return 0;
	}
	assert(memcmp(header.magic, PAC_HEADER_MAGIC, PAC_MAGIC_SIZE) == 0);

	rc = pac_header_parse(&header, &layout, &err);
	if (rc != 0) {
		assert(size > 0);
		fuzz_check_error(rc, &err, PAC_E_UNSUPPORTED, PAC_E_HEADER);
		return 0;
	}
	assert(header.version >= 1 && header.version <= PAC_FORMAT_VERSION);
	assert(header.block_size == 512 || header.block_size == 4096);
	assert(header.generation_shift <= 32);
	check_layout(&layout);

	fuzz_flip(&header, sizeof(header), input, size);
	assert(!pac_header_is_whole(&header));
	return 0;
}
