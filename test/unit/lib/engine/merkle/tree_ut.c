/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The tree between its cache and a disk that may alter it. Each test runs on both kinds of tree,
 * with their default leaves: encrypted in the balanced tree, and clear in the DMT. */

#include "tree_parts.h"

/* Two leaves beneath the first branch, and one beneath the last. */
#define LEAF	  3
#define NEIGHBOUR 5
#define FAR_LEAF  (FIXTURE_LEAVES - 1)

/* The first page above the leaves, and the last page of all. */
#define BRANCH FIXTURE_LEAVES
#define ROOT   (pac_shape_pages(&g_sb.layout.tree) - 1)

/* What each leaf should hold. */
static union pac_page g_leaves[FIXTURE_LEAVES];
static struct pac_checkpoint g_checkpoint;

static bool
parts_poll(void)
{
	return pac_tree_poll(&g_tree);
}

/* With mib_pages of 0, the cache has only the frames for two paths. */
static void
start_with_cache(enum pac_tree_type type, uint32_t mib_pages)
{
	memset(g_leaves, 0, sizeof(g_leaves));
	fixture_start(type, parts_poll);
	UT_REQUIRE(g_sb.layout.tree.height == 3);
	g_rt.opts.tuning.cache_mib = 2;
	g_rt.opts.limits.mib_pages = mib_pages;
	tree_parts_init();
	tree_parts_load();
}

static void
start(enum pac_tree_type type)
{
	start_with_cache(type, PAC_MIB_BLOCKS);
}

static void
restart(void)
{
	tree_parts_fini();
	fixture_restart();
	tree_parts_init();
	tree_parts_load();
}

static void
stop(void)
{
	tree_parts_fini();
	fixture_stop();
}

/* Give a cached leaf the contents that it should have. */
static void
leaf_store(uint64_t leaf)
{
	struct pac_frame *frame = pac_tree_leaf(&g_tree, leaf);
	struct pac_bitmap *leaves = &g_bitmaps[PAC_BITMAP_LEAVES];

	UT_REQUIRE(frame != NULL && pac_tree_can_change(&g_tree, 1));
	pac_store_words(pac_tree_change_begin(&g_tree, frame), &g_leaves[leaf], PAC_BLOCK_SIZE);
	pac_tree_change_end(frame);
	if (pac_bitmap_has(leaves, leaf) == pac_is_zero(&g_leaves[leaf], PAC_BLOCK_SIZE)) {
		pac_bitmap_toggle(leaves, leaf);
	}
}

static void
cached_leaf_change(uint64_t leaf)
{
	g_leaves[leaf].entries[ut_random_below(PAC_LEAF_ENTRIES)] = fixture_entry();
	leaf_store(leaf);
}

static bool
leaf_is_right(uint64_t leaf)
{
	const struct leaf_fetch *outcome = leaf_fetch(leaf);

	return outcome->status == 0 && SAME_BYTES(outcome->page, g_leaves[leaf]);
}

static void
leaf_change(uint64_t leaf)
{
	UT_REQUIRE(leaf_is_right(leaf));
	cached_leaf_change(leaf);
}

static enum pac_step
save_step(void)
{
	return pac_tree_save(&g_tree);
}

static enum pac_step
checkpoint_step(void)
{
	enum pac_step step = pac_tree_save(&g_tree);

	for (int id = 0; id < PAC_BITMAPS && step == PAC_STEP_DONE; id++) {
		step = pac_bitmap_save(&g_bitmaps[id], &g_checkpoint);
	}
	return step;
}

static void
checkpoint(void)
{
	g_checkpoint = g_sb.anchored.checkpoint;
	fixture_run(checkpoint_step);
	g_checkpoint.root = g_tree.root;
	fixture_seal(&g_checkpoint.cut, &g_checkpoint);
	pac_tree_checkpointed(&g_tree);
}

/* Three leaves are on the disk, and only the root is cached. */
static void
start_stored(enum pac_tree_type type)
{
	start(type);
	leaf_change(LEAF);
	leaf_change(NEIGHBOUR);
	leaf_change(FAR_LEAF);
	checkpoint();
	restart();
}

static union pac_page *
stored(uint64_t page)
{
	return &g_host.blocks[pac_page_block(&g_tree, page)];
}

/* Whether the disk holds what a leaf should hold. */
static bool
is_stored(uint64_t leaf)
{
	struct pac_hash hash = pac_leaf_claim(stored(leaf));
	union pac_page page = *stored(leaf);

	return (!pac_leaves_are_encrypted(&g_sb) ||
		pac_leaf_decrypt(g_sb.meta_cipher, &hash, leaf, stored(leaf), &page,
				 &g_sb.layout)) &&
	       SAME_BYTES(page, g_leaves[leaf]);
}

static void
test_an_empty_tree_needs_no_io(void)
{
	for (int type = PAC_TREE_BALANCED; type <= PAC_TREE_DMT; type++) {
		start(type);
		CU_ASSERT(leaf_is_right(LEAF) && leaf_is_right(FAR_LEAF));
		checkpoint();
		CU_ASSERT(pac_hash_is_zero(&g_host.record.checkpoint.root));
		CU_ASSERT(g_host.submitted[PAC_DEV_READ] + g_host.submitted[PAC_DEV_WRITE] == 0);
		stop();
	}
}

static void
test_a_leaf_is_reloaded_from_the_top_down(void)
{
	for (int type = PAC_TREE_BALANCED; type <= PAC_TREE_DMT; type++) {
		const uint64_t path[] = { BRANCH, LEAF };
		struct leaf_fetch first, second;
		uint32_t reads;

		start_stored(type);
		CU_ASSERT(is_stored(LEAF));
		leaf_fetch_start(&first, LEAF);
		leaf_fetch_start(&second, LEAF);
		for (size_t i = 0; i < PAC_COUNTOF(path); i++) {
			UT_REQUIRE(g_host.io_count == 1);
			CU_ASSERT(g_host.ios[0]->block == pac_page_block(&g_tree, path[i]));
			CU_ASSERT(!first.done && pac_tree_leaf(&g_tree, LEAF) == NULL);
			fixture_complete(0);
		}
		CU_ASSERT(first.done && SAME_BYTES(first.page, g_leaves[LEAF]));
		CU_ASSERT(second.done && SAME_BYTES(second.page, g_leaves[LEAF]));

		reads = g_host.submitted[PAC_DEV_READ];
		CU_ASSERT(leaf_is_right(LEAF) && leaf_is_right(NEIGHBOUR));
		CU_ASSERT(g_host.submitted[PAC_DEV_READ] == reads + 1);
		stop();
	}
}

static void
check_leaf_is_rejected(void)
{
	uint32_t violations = g_host.violations;

	CU_ASSERT(leaf_fetch(LEAF)->status == -EBADMSG);
	CU_ASSERT(pac_tree_leaf(&g_tree, LEAF) == NULL);
	CU_ASSERT(g_host.violations == violations + 1 && g_host.violation.in_tree);
	CU_ASSERT(g_host.violation.block == LEAF * PAC_LEAF_ENTRIES);
	CU_ASSERT(g_host.violation.count == PAC_LEAF_ENTRIES);
	CU_ASSERT(g_host.violation.sector == pac_page_block(&g_tree, LEAF));
}

static void
test_an_altered_moved_or_blank_leaf_is_rejected(void)
{
	for (int type = PAC_TREE_BALANCED; type <= PAC_TREE_DMT; type++) {
		union pac_page good;

		start_stored(type);
		good = *stored(LEAF);
		stored(LEAF)->entries[0].tag[0] ^= 1;
		check_leaf_is_rejected();
		*stored(LEAF) = *stored(NEIGHBOUR);
		check_leaf_is_rejected();
		memset(stored(LEAF), 0, PAC_BLOCK_SIZE);
		check_leaf_is_rejected();
		CU_ASSERT(leaf_is_right(NEIGHBOUR));

		/* The failure is not cached, so a disk that heals is believed again. */
		*stored(LEAF) = good;
		CU_ASSERT(leaf_is_right(LEAF));
		stop();
	}
}

static void
test_an_old_version_of_a_leaf_is_rejected(void)
{
	for (int type = PAC_TREE_BALANCED; type <= PAC_TREE_DMT; type++) {
		union pac_page old;

		start_stored(type);
		old = *stored(LEAF);
		leaf_change(LEAF);
		checkpoint();
		restart();
		*stored(LEAF) = old;
		check_leaf_is_rejected();
		stop();
	}
}

static void
test_an_old_version_of_the_whole_tree_is_refused(void)
{
	for (int type = PAC_TREE_BALANCED; type <= PAC_TREE_DMT; type++) {
		const uint64_t path[] = { LEAF, BRANCH };
		union pac_page old[PAC_COUNTOF(path)], old_root;

		start_stored(type);
		old_root = *stored(ROOT);
		for (size_t i = 0; i < PAC_COUNTOF(path); i++) {
			old[i] = *stored(path[i]);
		}
		leaf_change(LEAF);
		checkpoint();
		*stored(ROOT) = old_root;
		for (size_t i = 0; i < PAC_COUNTOF(path); i++) {
			*stored(path[i]) = old[i];
		}
		restart();
		CU_ASSERT(g_rt.state == PAC_STATE_FAILED);
		CU_ASSERT(g_rt.health.last_error.code == PAC_E_ROLLBACK);
		stop();
	}
}

static void
test_a_bad_branch_is_rebuilt_and_written_to_its_other_slot(void)
{
	for (int type = PAC_TREE_BALANCED; type <= PAC_TREE_DMT; type++) {
		union pac_page good, *bad;
		struct pac_hash root;

		start_stored(type);
		root = g_tree.root;
		bad = stored(BRANCH);
		good = *bad;
		ut_random_fill(bad, sizeof(*bad));
		CU_ASSERT(leaf_is_right(LEAF) && leaf_is_right(NEIGHBOUR));
		CU_ASSERT(g_host.violations == 0 && g_rt.health.repaired_metadata == 1);

		CU_ASSERT(pac_load_repair(&g_tree));
		checkpoint();
		CU_ASSERT(stored(BRANCH) != bad && SAME_BYTES(*stored(BRANCH), good));
		CU_ASSERT(SAME_BYTES(g_host.record.checkpoint.root, root));
		stop();
	}
}

static void
test_a_branch_is_not_rebuilt_from_an_altered_leaf(void)
{
	for (int type = PAC_TREE_BALANCED; type <= PAC_TREE_DMT; type++) {
		start_stored(type);
		ut_random_fill(stored(BRANCH), PAC_BLOCK_SIZE);
		stored(LEAF)->words[PAC_LEAF_BYTES / 8] ^= 1;
		CU_ASSERT(leaf_fetch(LEAF)->status == -EBADMSG);
		CU_ASSERT(g_host.violation.block == 0);
		CU_ASSERT(g_host.violation.count == g_sb.layout.fanout * PAC_LEAF_ENTRIES);
		CU_ASSERT(g_rt.health.repaired_metadata == 0 && leaf_is_right(FAR_LEAF));
		stop();
	}
}

static void
test_only_spare_slots_are_written_until_a_checkpoint(void)
{
	for (int type = PAC_TREE_BALANCED; type <= PAC_TREE_DMT; type++) {
		uint64_t path[] = { LEAF, BRANCH, 0 }, blocks[PAC_COUNTOF(path)];
		union pac_page sealed;

		start_stored(type);
		path[2] = ROOT;
		sealed = g_leaves[LEAF];
		for (size_t i = 0; i < PAC_COUNTOF(path); i++) {
			blocks[i] = pac_page_block(&g_tree, path[i]);
		}
		for (uint32_t saves = 1; saves <= 2; saves++) {
			leaf_change(LEAF);
			fixture_run(save_step);
			for (size_t i = 0; i < PAC_COUNTOF(path); i++) {
				CU_ASSERT(g_host.block_writes[blocks[i]] == 1);
				CU_ASSERT(g_host.block_writes[pac_page_block(&g_tree, path[i])] ==
					  saves);
			}
		}
		restart();
		g_leaves[LEAF] = sealed;
		CU_ASSERT(leaf_is_right(LEAF));

		/* Each checkpoint makes the slot of the one before it spare. */
		for (int checkpoints = 1; checkpoints <= 2; checkpoints++) {
			leaf_change(LEAF);
			checkpoint();
			CU_ASSERT((pac_page_block(&g_tree, LEAF) == blocks[0]) ==
				  (checkpoints == 2));
		}
		stop();
	}
}

static void
test_a_leaf_that_changes_during_its_write_is_written_again(void)
{
	for (int type = PAC_TREE_BALANCED; type <= PAC_TREE_DMT; type++) {
		start(type);
		leaf_change(LEAF);
		CU_ASSERT(pac_tree_save(&g_tree) == PAC_STEP_AGAIN && g_host.io_count == 1);
		cached_leaf_change(LEAF);
		checkpoint();
		CU_ASSERT(is_stored(LEAF));
		restart();
		CU_ASSERT(leaf_is_right(LEAF));
		stop();
	}
}

static void
test_a_tree_that_is_emptied_writes_no_page(void)
{
	for (int type = PAC_TREE_BALANCED; type <= PAC_TREE_DMT; type++) {
		uint32_t writes;

		start(type);
		leaf_change(LEAF);
		checkpoint();
		writes = g_host.submitted[PAC_DEV_WRITE];
		memset(&g_leaves[LEAF], 0, PAC_BLOCK_SIZE);
		leaf_store(LEAF);
		fixture_run(save_step);
		CU_ASSERT(pac_hash_is_zero(&g_tree.root));
		CU_ASSERT(g_host.submitted[PAC_DEV_WRITE] == writes);
		stop();
	}
}

static void
test_a_tiny_cache_evicts_and_loses_nothing(void)
{
	for (int type = PAC_TREE_BALANCED; type <= PAC_TREE_DMT; type++) {
		uint32_t cached = 0;

		start_with_cache(type, 0);
		for (int i = 0; i < 500; i++) {
			leaf_change(ut_random_below(FIXTURE_LEAVES));
		}
		for (uint64_t leaf = 0; leaf < FIXTURE_LEAVES; leaf++) {
			cached += pac_tree_leaf(&g_tree, leaf) != NULL;
		}
		CU_ASSERT(cached < 2 * g_sb.layout.tree.height);
		CU_ASSERT(g_host.submitted[PAC_DEV_READ] > 0 &&
			  g_host.submitted[PAC_DEV_WRITE] > 0);

		checkpoint();
		restart();
		for (uint64_t leaf = 0; leaf < FIXTURE_LEAVES; leaf++) {
			CU_ASSERT(leaf_is_right(leaf));
		}
		CU_ASSERT(g_host.violations == 0 && g_rt.health.repaired_metadata == 0);
		stop();
	}
}

static void
test_fetches_go_on_while_a_full_cache_may_not_be_written(void)
{
	for (int type = PAC_TREE_BALANCED; type <= PAC_TREE_DMT; type++) {
		uint32_t held = 0;

		start_with_cache(type, 0);
		pac_gate_hold(&g_rt, &held, PAC_GATE_TREE_WRITES);
		leaf_change(LEAF);
		CU_ASSERT(leaf_is_right(FAR_LEAF) && leaf_is_right(NEIGHBOUR) &&
			  leaf_is_right(LEAF));
		CU_ASSERT(!pac_tree_can_change(&g_tree, 1) && g_host.submitted[PAC_DEV_WRITE] == 0);

		pac_gate_hold(&g_rt, &held, 0);
		fixture_complete_all();
		CU_ASSERT(pac_tree_can_change(&g_tree, 1));
		CU_ASSERT(is_stored(LEAF));
		stop();
	}
}

static void
test_a_rehashed_leaf_keeps_its_nonce_unless_it_changes(void)
{
	for (int changes = 0; changes < 2; changes++) {
		struct pac_hash hashed, claimed;
		struct pac_frame *leaf;

		start(PAC_TREE_BALANCED);
		leaf_change(LEAF);
		leaf = pac_tree_leaf(&g_tree, LEAF);
		pac_tree_rehash(&g_tree, leaf);
		hashed = *pac_frame_hash(&g_tree, leaf);
		if (changes) {
			cached_leaf_change(LEAF);
		}
		checkpoint();
		claimed = pac_leaf_claim(stored(LEAF));
		CU_ASSERT(changes == (memcmp(claimed.bytes + PAC_TAG_SIZE,
					     hashed.bytes + PAC_TAG_SIZE, PAC_NONCE_SIZE) != 0));
		CU_ASSERT(is_stored(LEAF) && pac_tree_matches(&g_tree, leaf, stored(LEAF)));
		stop();
	}
}

UT_SUITE(UT_TEST(test_a_rehashed_leaf_keeps_its_nonce_unless_it_changes),
	 UT_TEST(test_an_empty_tree_needs_no_io),
	 UT_TEST(test_a_leaf_is_reloaded_from_the_top_down),
	 UT_TEST(test_an_altered_moved_or_blank_leaf_is_rejected),
	 UT_TEST(test_an_old_version_of_a_leaf_is_rejected),
	 UT_TEST(test_an_old_version_of_the_whole_tree_is_refused),
	 UT_TEST(test_a_bad_branch_is_rebuilt_and_written_to_its_other_slot),
	 UT_TEST(test_a_branch_is_not_rebuilt_from_an_altered_leaf),
	 UT_TEST(test_only_spare_slots_are_written_until_a_checkpoint),
	 UT_TEST(test_a_leaf_that_changes_during_its_write_is_written_again),
	 UT_TEST(test_a_tree_that_is_emptied_writes_no_page),
	 UT_TEST(test_a_tiny_cache_evicts_and_loses_nothing),
	 UT_TEST(test_fetches_go_on_while_a_full_cache_may_not_be_written));
