/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The engine's whole tree, with a cache too small for it, against the reference. */

#include "host.h"
#include "lib/engine/ondisk/reference.h"

#include <unistd.h>

#define MAX_LEAVES 4500

static struct host g_host;
/* The first entry of each leaf. The others stay zero. */
static struct pac_entry g_entries[MAX_LEAVES];
static struct pac_hash g_leaf_hashes[MAX_LEAVES];

/* A DMT's shapes come from the stored pages, and every hash from the leaves up. */
static struct pac_hash
dmt_expected(uint32_t level, uint64_t index)
{
	const struct pac_volume *vol = g_host.vol;
	uint64_t page = vol->sb.layout.tree.first[level] + index;
	union pac_page stored, below = {};
	struct pac_hash zero = {};
	uint64_t block;

	if (page >= vol->sb.layout.tree.first[level + 1]) {
		return zero;
	}
	if (level == 0) {
		return g_leaf_hashes[index];
	}
	for (uint32_t child = 0; child < 64; child++) {
		below.children[child] = dmt_expected(level - 1, index * 64 + child);
	}
	if (pac_is_zero(&below, sizeof(below))) {
		return zero;
	}
	block = pac_shape_block(&vol->sb.layout.tree, page,
				pac_bitmap_has(&vol->bitmaps[PAC_BITMAP_SLOTS], page));
	UT_REQUIRE(pread(g_host.fd, &stored, sizeof(stored), block * PAC_BLOCK_SIZE) ==
		   sizeof(stored));
	CU_ASSERT(memcmp(stored.dmt.children, below.dmt.children, sizeof(below.dmt.children)) == 0);
	return ref_dmt_hash(vol->sb.tree_hasher, level, index, &stored);
}

static struct pac_hash
root_expected(void)
{
	const struct pac_volume *vol = g_host.vol;
	const struct ref_row leaves = {
		.hasher = vol->sb.tree_hasher,
		.arity = vol->sb.header.arity,
		.count = vol->sb.layout.leaves,
		.hashes = g_leaf_hashes,
	};

	if (vol->sb.header.tree == PAC_TREE_DMT) {
		return dmt_expected(vol->sb.layout.tree.height - 1, 0);
	}
	return ref_balanced(&leaves, ref_levels(leaves.count, leaves.arity), 0);
}

static void
leaf_set(struct pac_frame *frame, uint64_t leaf, bool present)
{
	struct pac_volume *vol = g_host.vol;
	union pac_page page = {};

	g_leaf_hashes[leaf] = (struct pac_hash){};
	if (present) {
		page.entries[0].pblock = vol->sb.layout.first_pblock;
		ut_random_fill(page.entries[0].tag, PAC_TAG_SIZE);
		g_leaf_hashes[leaf] = ref_hash(vol->sb.tree_hasher, 0, leaf, &page, sizeof(page));
	}
	g_entries[leaf] = page.entries[0];
	pac_tree_change_begin(&vol->tree, frame)->entries[0] = g_entries[leaf];
	pac_tree_change_end(frame);
}

static void
leaf_step(uint64_t leaf, bool sync)
{
	struct pac_frame *frame = host_leaf(&g_host, leaf);
	struct pac_volume *vol = g_host.vol;

	UT_REQUIRE(memcmp(pac_cache_page(&vol->tree.cache, frame), &g_entries[leaf],
			  sizeof(struct pac_entry)) == 0);
	if (ut_random_below(4) != 0) {
		leaf_set(frame, leaf, ut_random_below(4) != 0);
	}
	if (vol->tree.kind->warm != NULL) {
		pac_tree_warm(&vol->tree, frame);
	}
	if (sync) {
		pac_tree_rehash(&vol->tree, frame);
		CU_ASSERT(pac_hash_is_zero(&g_leaf_hashes[leaf]) ||
			  pac_tree_depth(&vol->tree, frame) <=
				  2 * ref_levels(vol->sb.layout.leaves, 2));
	}
}

static void
check_tree(enum pac_tree_type tree, uint32_t arity, uint64_t leaves)
{
	struct pac_hash root, expected;
	struct pac_options opts;

	pac_options_init(&opts);
	opts.format = true;
	opts.tree = tree;
	opts.arity = arity;
	opts.leaves = PAC_LEAVES_SHA_256;
	opts.limits.blocks = leaves * PAC_LEAF_ENTRIES;
	opts.limits.mib_pages = 8 + ut_random_below(60);
	opts.tuning.cache_mib = 1;
	host_format(&g_host, &opts);
	memset(g_entries, 0, sizeof(g_entries));
	memset(g_leaf_hashes, 0, sizeof(g_leaf_hashes));

	for (int round = 0; round < 4; round++) {
		uint64_t hot = ut_random_below(leaves);
		bool sync = round % 2;

		for (int step = 0; step < 300; step++) {
			leaf_step(ut_random_below(2) ? hot : ut_random_below(leaves), sync);
		}
		root = g_host.vol->tree.root;
		host_save_and_forget(&g_host);
		expected = root_expected();
		CU_ASSERT(pac_hash_equal(&g_host.vol->tree.root, &expected));
		CU_ASSERT(!sync || pac_hash_equal(&root, &expected));
	}
	CU_ASSERT(tree != PAC_TREE_DMT || leaves < 64 || g_host.vol->tree.splays > 0);

	for (uint64_t leaf = 0; leaf < leaves; leaf++) {
		if (g_entries[leaf].pblock != 0) {
			leaf_set(host_leaf(&g_host, leaf), leaf, false);
		}
	}
	host_save_and_forget(&g_host);
	CU_ASSERT(pac_hash_is_zero(&g_host.vol->tree.root));
	host_free(&g_host);
}

static void
test_root_matches_the_reference(void)
{
	static const uint64_t sizes[] = { 1, 5, 64, 65, 300, MAX_LEAVES };

	for (size_t i = 0; i < PAC_COUNTOF(sizes); i++) {
		for (uint32_t arity = 2; arity <= PAC_MAX_FANOUT; arity *= 2) {
			check_tree(PAC_TREE_BALANCED, arity, sizes[i]);
		}
		check_tree(PAC_TREE_DMT, 2, sizes[i]);
	}
}

UT_SUITE(UT_TEST(test_root_matches_the_reference));
