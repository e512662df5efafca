/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Rebuilding a bad branch from the pages beneath it. The update thread owns this.
 *
 * The leaf bitmap says which children the branch has, and the slot bitmap where they are. No page
 * read here is trusted or cached: the result counts only if it has the branch's trusted hash.
 * Otherwise a child may be bad too, so the next attempt starts one level further down.
 */

#ifndef PAC_REBUILD_H
#define PAC_REBUILD_H

#include "engine/merkle/cache.h"
#include "engine/ondisk/branch.h"

struct pac_tree;

enum pac_rebuilt {
	PAC_REBUILT_VERIFIED,
	/* The page, unless NULL, was built from the leaves, but does not have the trusted hash. */
	PAC_REBUILT_MISMATCH,
	PAC_REBUILT_OUTAGE,
};

typedef void (*pac_rebuilt_fn)(struct pac_tree *tree, struct pac_frame *frame,
			       enum pac_rebuilt outcome, const union pac_page *page);

/* A branch that is being put together, or a page that was just read. */
struct pac_draft {
	union pac_page page;
	uint64_t state[PAC_BRANCH_MAX_STATE / 8];
	struct pac_outline outlines[PAC_BRANCH_NESTED_CHILDREN];
	/* The outline found in the branch's own slot. It is unverified. */
	struct pac_outline hint;
	uint64_t index;
	uint32_t next_child;
};

struct pac_rebuilder {
	/* The frames to rebuild, all in the loading state. The first is being worked on. */
	TAILQ_HEAD(, pac_frame) queue;
	pac_rebuilt_fn done;

	/* The level of the current draft, or 0 between branches; and the level being read. */
	uint32_t level;
	uint32_t bottom;
	uint32_t in_flight;
	bool outage;
	uint64_t reads;
	/* One draft for each level. drafts[0] holds the page that was just read. */
	struct pac_draft drafts[PAC_MAX_HEIGHT];

	/* A page that took long to fail is not tried again before this time. */
	uint64_t hopeless_page;
	uint64_t hopeless_until;
};

/* done must be the same for every frame. It is called from pac_rebuild_poll(). */
void pac_rebuild_start(struct pac_tree *tree, struct pac_frame *frame, pac_rebuilt_fn done);

bool pac_rebuild_poll(struct pac_tree *tree);

#endif
