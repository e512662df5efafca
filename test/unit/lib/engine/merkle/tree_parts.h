/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The tree and its bitmaps, on the fixture. */

#ifndef PAC_UT_TREE_PARTS_H
#define PAC_UT_TREE_PARTS_H

#include "lib/engine/fixture.h"

#include "engine/merkle/frame.h"

static struct pac_bitmap g_bitmaps[PAC_BITMAPS];
static struct pac_tree g_tree;

/* The outcome of a fetch, with a copy of the leaf as it was then. */
struct leaf_fetch {
	struct pac_fetch fetch;
	bool done;
	int status;
	union pac_page page;
};

static inline enum pac_step
tree_parts_load_step(void)
{
	enum pac_step step = PAC_STEP_DONE;

	for (int id = 0; id < PAC_BITMAPS && step == PAC_STEP_DONE; id++) {
		step = pac_bitmap_load(&g_bitmaps[id]);
	}
	return step == PAC_STEP_DONE ? pac_load_root(&g_tree, &(struct pac_outline){}) : step;
}

static inline void
tree_parts_init(void)
{
	memset(g_bitmaps, 0, sizeof(g_bitmaps));
	for (int id = 0; id < PAC_BITMAPS; id++) {
		UT_REQUIRE(pac_bitmap_init(&g_bitmaps[id], id, &g_sb.layout, &g_disk));
	}
	g_tree = (struct pac_tree){ &g_rt, &g_sb, &g_disk, &g_flusher, &g_alarm, g_bitmaps };
	UT_REQUIRE(pac_tree_init(&g_tree, g_rt.opts.tuning.cache_mib));
}

/* Load the anchor's checkpoint. */
static inline void
tree_parts_load(void)
{
	fixture_run(tree_parts_load_step);
}

static inline void
tree_parts_fini(void)
{
	pac_tree_fini(&g_tree);
	for (int id = 0; id < PAC_BITMAPS; id++) {
		pac_bitmap_fini(&g_bitmaps[id]);
	}
}

static inline void
leaf_fetched(struct pac_fetch *fetch, int status)
{
	struct leaf_fetch *outcome = fetch->arg;

	outcome->done = true;
	outcome->status = status;
	if (status == 0) {
		outcome->page = *pac_cache_page(&g_tree.cache, pac_tree_leaf(&g_tree, fetch->leaf));
	}
}

static inline void
leaf_fetch_start(struct leaf_fetch *outcome, uint64_t leaf)
{
	*outcome = (struct leaf_fetch){ { .leaf = leaf, .done = leaf_fetched, .arg = outcome } };
	pac_tree_fetch(&g_tree, &outcome->fetch);
	fixture_poll();
}

/* Fetch a leaf, and complete all I/O. The outcome is valid until the next call. */
static inline const struct leaf_fetch *
leaf_fetch(uint64_t leaf)
{
	static struct leaf_fetch outcome;

	leaf_fetch_start(&outcome, leaf);
	fixture_complete_all();
	UT_REQUIRE(outcome.done);
	return &outcome;
}

#endif
