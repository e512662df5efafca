/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "ut.h"
#include "engine/ondisk/branch.h"

/* Which blocks of each base have been given a use. */
static uint8_t *g_claimed[PAC_DEVS];

static bool
claim(const struct pac_layout *layout, enum pac_dev dev, uint64_t block)
{
	return block < layout->needs[dev] && g_claimed[dev][block]++ == 0;
}

static bool
claim_shape(const struct pac_layout *layout, const struct pac_shape *shape)
{
	bool ok = true;

	for (uint64_t page = 0; page < pac_shape_pages(shape); page++) {
		ok &= claim(layout, layout->meta, pac_shape_block(shape, page, false));
		ok &= claim(layout, layout->meta, pac_shape_block(shape, page, true));
	}
	return ok;
}

static void
check_no_block_has_two_uses(const struct pac_layout *layout)
{
	uint64_t seq = ut_random() / 2, pblocks = 0;
	bool ok = true;

	for (int i = 0; i < 2; i++) {
		CU_ASSERT(claim(layout, layout->meta, PAC_HEADER_BLOCK(i)));
		CU_ASSERT(claim(layout, layout->meta, PAC_CKPT_RECORD_BLOCK(seq + i)));
	}
	CU_ASSERT(layout->meta == PAC_DEV_DATA || claim(layout, PAC_DEV_DATA, PAC_LABEL_BLOCK));
	for (uint32_t i = 0; i < layout->journal_blocks; i++) {
		ok &= claim(layout, layout->meta, pac_layout_record_block(layout, seq + i));
	}
	CU_ASSERT(claim_shape(layout, &layout->tree));
	for (int id = 0; id < PAC_BITMAPS; id++) {
		CU_ASSERT(claim_shape(layout, &layout->bitmaps[id]));
	}
	for (uint64_t block = 0; block <= layout->needs[PAC_DEV_DATA]; block++) {
		if (pac_layout_has_pblock(layout, block)) {
			ok &= claim(layout, PAC_DEV_DATA, block);
			pblocks++;
		}
	}
	CU_ASSERT(ok && pblocks == layout->pblocks);
}

static bool
shape_has_not_moved(const struct pac_shape *old, const struct pac_shape *shape)
{
	bool ok = true;

	for (uint32_t level = 0; level < old->height; level++) {
		for (uint64_t i = 0; i < 2 * (old->first[level + 1] - old->first[level]); i++) {
			ok &= pac_shape_block(old, old->first[level] + i / 2, i % 2) ==
			      pac_shape_block(shape, shape->first[level] + i / 2, i % 2);
		}
	}
	return ok;
}

static void
grow_at_random(struct pac_layout *layout)
{
	const struct pac_layout old = *layout;
	uint64_t added = 1 + ut_random_below(1 << ut_random_below(18));
	const struct pac_size size = {
		.blocks = old.blocks + added,
		.pblocks = old.pblocks + added + ut_random_below(100),
		.journal_blocks = old.journal_blocks << ut_random_below(2),
	};

	pac_layout_extend(layout, &size);
	CU_ASSERT(shape_has_not_moved(&old.tree, &layout->tree));
	for (int id = 0; id < PAC_BITMAPS; id++) {
		CU_ASSERT(shape_has_not_moved(&old.bitmaps[id], &layout->bitmaps[id]));
	}
	CU_ASSERT(layout->first_pblock == old.first_pblock);
	CU_ASSERT(pac_layout_has_pblock(layout, layout->first_pblock + layout->pblock_span - 1));
	CU_ASSERT(!pac_layout_has_pblock(layout, layout->first_pblock + layout->pblock_span));
}

static void
test_no_block_has_two_uses(void)
{
	for (int round = 0; round < 200; round++) {
		uint64_t blocks = 1 + ut_random_below(1 << ut_random_below(20));
		struct pac_layout layout;

		pac_layout_init(&layout, blocks, blocks + 1 + ut_random_below(blocks),
				2 + ut_random_below(500), 16 << ut_random_below(4), round % 2);
		CU_ASSERT(layout.meta == (round % 2 ? PAC_DEV_META : PAC_DEV_DATA));
		for (int growths = round / 2 % 4; growths > 0; growths--) {
			grow_at_random(&layout);
		}
		for (int dev = 0; dev < PAC_DEVS; dev++) {
			g_claimed[dev] = calloc(layout.needs[dev] + 1, 1);
			UT_REQUIRE(g_claimed[dev] != NULL);
		}
		check_no_block_has_two_uses(&layout);
		for (int dev = 0; dev < PAC_DEVS; dev++) {
			free(g_claimed[dev]);
		}
	}
}

static bool
shape_covers(const struct pac_shape *shape, uint64_t items, uint64_t per_page, uint32_t arity)
{
	for (uint32_t level = 0; level < shape->height; level++) {
		items = PAC_DIV_UP(items, level == 0 ? per_page : arity);
		if (shape->first[level + 1] - shape->first[level] != items) {
			return false;
		}
	}
	return items == 1;
}

static void
check_one_root_covers_everything(uint32_t fanout)
{
	for (uint64_t blocks = 1; blocks <= PAC_MAX_BLOCKS; blocks *= 2) {
		uint64_t sizes[] = { blocks, blocks / 4 * 3 + 1, PAC_MAX(blocks / 4 * 3, 1) };

		for (size_t i = 0; i < PAC_COUNTOF(sizes); i++) {
			struct pac_layout layout;
			const struct pac_shape *bitmaps = layout.bitmaps;

			pac_layout_init(&layout, sizes[i], 2 * sizes[i], 2, fanout, false);
			CU_ASSERT(layout.tree.height >= 2 && layout.leaves == layout.tree.first[1]);
			CU_ASSERT(shape_covers(&layout.tree, sizes[i], PAC_LEAF_ENTRIES, fanout));
			CU_ASSERT(shape_covers(&bitmaps[PAC_BITMAP_SLOTS],
					       pac_shape_pages(&layout.tree), PAC_BITMAP_BITS,
					       PAC_BITMAP_ARITY));
			CU_ASSERT(shape_covers(&bitmaps[PAC_BITMAP_LEAVES], layout.leaves,
					       PAC_BITMAP_BITS, PAC_BITMAP_ARITY));
			CU_ASSERT(shape_covers(&bitmaps[PAC_BITMAP_ALLOCATED], layout.pblocks,
					       PAC_BITMAP_BITS, PAC_BITMAP_ARITY));
		}
	}
}

/* A layout asserts that PAC_MAX_HEIGHT is enough. */
static void
test_one_root_covers_everything(void)
{
	for (uint32_t arity = 2; arity <= PAC_MAX_FANOUT; arity *= 2) {
		check_one_root_covers_everything(pac_tree_balanced.fanout(arity));
	}
	check_one_root_covers_everything(pac_tree_dmt.fanout(2));
}

static void
test_plan_takes_all_that_fits(void)
{
	for (int round = 0; round < 300; round++) {
		uint64_t size = 4096 + ut_random_below(1ULL << ut_random_below(34));
		uint64_t dev_blocks[PAC_DEVS] = { [PAC_DEV_DATA] = size };
		struct pac_options opts;
		struct pac_layout layout;
		struct pac_error err;
		uint64_t spare;

		dev_blocks[PAC_DEV_META] = round % 2 ? 1024 + ut_random_below(size / 16) : 0;
		pac_options_init(&opts);
		opts.arity = 2 << ut_random_below(7);
		opts.spare_percent = ut_random_below(101);
		UT_REQUIRE(pac_layout_plan(&layout, &opts, dev_blocks, &err) == 0);
		CU_ASSERT(layout.needs[PAC_DEV_DATA] <= dev_blocks[PAC_DEV_DATA]);
		CU_ASSERT(layout.needs[PAC_DEV_META] <= dev_blocks[PAC_DEV_META]);
		CU_ASSERT(layout.fanout == pac_tree_balanced.fanout(opts.arity));
		spare = layout.pblocks - layout.blocks;
		CU_ASSERT(spare >= layout.blocks * opts.spare_percent / 100);
		CU_ASSERT(spare >= opts.limits.spare_floor);

		opts.size_mib = layout.blocks / PAC_MIB_BLOCKS + 1;
		CU_ASSERT(pac_layout_plan(&layout, &opts, dev_blocks, &err) ==
			  PAC_E_BASE_TOO_SMALL);
	}
}

static void
test_exact_size(void)
{
	uint64_t dev_blocks[PAC_DEVS] = { 1 << 20, 1 << 20 };
	struct pac_layout layout;
	struct pac_options opts;
	struct pac_error err;

	pac_options_init(&opts);
	opts.size_mib = 100;
	UT_REQUIRE(pac_layout_plan(&layout, &opts, dev_blocks, &err) == 0);
	CU_ASSERT(layout.blocks == 25600);

	for (int dev = 0; dev < PAC_DEVS; dev++) {
		memcpy(dev_blocks, layout.needs, sizeof(dev_blocks));
		CU_ASSERT(pac_layout_check(&layout, dev_blocks, &err) == 0);
		dev_blocks[dev]--;
		CU_ASSERT(pac_layout_check(&layout, dev_blocks, &err) == PAC_E_BASE_TOO_SMALL);
		CU_ASSERT((strstr(err.message, "metadata") != NULL) == (dev == PAC_DEV_META));
	}
}

static void
test_nothing_fits(void)
{
	const uint64_t dev_blocks[PAC_DEVS] = { [PAC_DEV_DATA] = PAC_MIB_BLOCKS };
	struct pac_layout layout;
	struct pac_options opts;
	struct pac_error err;

	pac_options_init(&opts);
	CU_ASSERT(pac_layout_plan(&layout, &opts, dev_blocks, &err) == PAC_E_BASE_TOO_SMALL);
}

static int
growth_plan(struct pac_layout *layout, uint64_t size_mib, uint64_t base_mib, struct pac_error *err)
{
	const uint64_t dev_blocks[PAC_DEVS] = { base_mib * PAC_MIB_BLOCKS };
	const struct pac_layout old = *layout;
	struct pac_options opts;
	int rc;

	pac_options_init(&opts);
	opts.size_mib = size_mib;
	rc = old.blocks == 0 ? pac_layout_plan(layout, &opts, dev_blocks, err) :
			       pac_layout_plan_growth(layout, &old, &opts, dev_blocks, err);
	if (rc != 0) {
		*layout = old;
	}
	return rc;
}

static void
test_growth_has_limits(void)
{
	struct pac_layout layout = {};
	struct pac_error err;
	uint64_t blocks;

	UT_REQUIRE(growth_plan(&layout, 100, 200, &err) == 0);
	CU_ASSERT(growth_plan(&layout, 99, 200, &err) == PAC_E_INVALID);
	CU_ASSERT(growth_plan(&layout, UINT64_MAX, 200, &err) == PAC_E_INVALID);
	CU_ASSERT(growth_plan(&layout, 199, 200, &err) == PAC_E_BASE_TOO_SMALL);
	CU_ASSERT(growth_plan(&layout, 100, 200, &err) == 0 && layout.region_count == 1);

	/* All that fits, which a second time is nothing more. */
	CU_ASSERT(growth_plan(&layout, 0, 200, &err) == 0 && layout.region_count == 2);
	blocks = layout.blocks;
	CU_ASSERT(growth_plan(&layout, blocks / PAC_MIB_BLOCKS + 1, 200, &err) ==
		  PAC_E_BASE_TOO_SMALL);
	CU_ASSERT(growth_plan(&layout, 0, 200, &err) == 0 && layout.blocks == blocks);

	for (uint64_t mib = 200; layout.region_count <= PAC_MAX_GROWTHS; mib++) {
		UT_REQUIRE(growth_plan(&layout, mib, 1000, &err) == 0);
	}
	CU_ASSERT(growth_plan(&layout, 0, 1000, &err) == PAC_E_INVALID);
	CU_ASSERT(strstr(err.message, "127 times") != NULL);
	CU_ASSERT(growth_plan(&layout, layout.blocks / PAC_MIB_BLOCKS, 1000, &err) == 0);
}

UT_SUITE(UT_TEST(test_growth_has_limits), UT_TEST(test_no_block_has_two_uses),
	 UT_TEST(test_one_root_covers_everything), UT_TEST(test_plan_takes_all_that_fits),
	 UT_TEST(test_exact_size), UT_TEST(test_nothing_fits));
