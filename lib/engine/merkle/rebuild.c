/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/merkle/rebuild.h"

#include "engine/merkle/frame.h"

/* A rebuild that fails after this many reads is not repeated for a while. */
#define COSTLY_READS 4096
#define HOPELESS_NS  (60 * PAC_NS_PER_S)

void
pac_rebuild_start(struct pac_tree *tree, struct pac_frame *frame, pac_rebuilt_fn done)
{
	tree->rebuilder.done = done;
	TAILQ_INSERT_TAIL(&tree->rebuilder.queue, frame, link);
}

static struct pac_branch
draft_branch(struct pac_tree *tree, struct pac_draft *draft, uint32_t level)
{
	struct pac_branch branch = pac_branch_at(tree, level, draft->index);

	branch.page = &draft->page;
	branch.state = draft->state;
	branch.outlines = pac_level_has_outlines(tree, level) ? draft->outlines : NULL;
	return branch;
}

/* Hash a draft that is laid out as the base would hold it. Returns false if it is malformed. */
static bool
draft_hash(struct pac_tree *tree, struct pac_draft *draft, uint32_t level, struct pac_hash *hash)
{
	struct pac_hash_request req =
		pac_page_request(PAC_DOMAIN_TREE, 0, draft->index, &draft->page);

	if (pac_page_is_zero(tree, &draft->page, level)) {
		return false;
	}
	if (level == 0 &&
	    PAC_MUTATE("rebuild-reads-envelopes",
		       !pac_leaf_is_clear(tree->sb->next_header, &draft->page), false)) {
		*hash = pac_leaf_claim(&draft->page);
		return !pac_hash_is_zero(hash);
	}
	if (level > 0) {
		struct pac_branch branch = draft_branch(tree, draft, level);

		if (!tree->kind->decode(&branch)) {
			return false;
		}
		req = tree->kind->prepare(&branch);
	}
	/* cppcheck-suppress invalidLifetime ; the request points into the draft */
	pac_hash_pages(tree->rt, &req, 1);
	*hash = req.hash;
	return true;
}

/* Put a child's hash into its parent. A malformed child gets all ones, so it never looks empty. */
static void
child_add(struct pac_tree *tree, struct pac_draft *child, uint32_t level)
{
	struct pac_draft *parent = &tree->rebuilder.drafts[level + 1];
	uint32_t number = child->index % tree->sb->layout.fanout;

	if (pac_level_has_outlines(tree, level + 1)) {
		parent->outlines[number] = tree->kind->outline(&child->page);
	}
	if (!draft_hash(tree, child, level, &parent->page.children[number])) {
		memset(&parent->page.children[number], 0xff, sizeof(struct pac_hash));
	}
}

static struct pac_draft *
arrival_take(struct pac_tree *tree, const void *buf)
{
	struct pac_draft *draft = &tree->rebuilder.drafts[0];

	tree->rebuilder.in_flight--;
	tree->rebuilder.outage |= buf == NULL && pac_disk_is_down(tree->disk);
	if (buf != NULL) {
		memcpy(&draft->page, buf, PAC_BLOCK_SIZE);
	} else {
		memset(&draft->page, 0, PAC_BLOCK_SIZE);
	}
	return draft;
}

static void
child_arrived(void *arg, uint64_t index, const void *buf)
{
	struct pac_tree *tree = arg;
	struct pac_draft *child = arrival_take(tree, buf);

	child->index = index;
	child_add(tree, child, tree->rebuilder.bottom);
}

static void
hint_arrived(void *arg, uint64_t index, const void *buf)
{
	struct pac_tree *tree = arg;
	struct pac_draft *draft = &tree->rebuilder.drafts[tree->rebuilder.level];

	(void)index;
	draft->hint = tree->kind->outline(&arrival_take(tree, buf)->page);
}

static void
page_read(struct pac_tree *tree, uint32_t level, uint64_t index, pac_block_fn done)
{
	uint64_t block = pac_page_block(tree, tree->sb->layout.tree.first[level] + index);

	tree->rebuilder.in_flight++;
	tree->rebuilder.reads++;
	pac_disk_read(tree->disk, tree->sb->layout.meta, block, done, tree, index);
}

static void
draft_begin(struct pac_tree *tree, uint32_t level, uint64_t index, bool readable)
{
	struct pac_draft *draft = &tree->rebuilder.drafts[level];

	memset(draft, 0, sizeof(*draft));
	draft->index = index;
	tree->rebuilder.level = level;
	if (tree->kind->outline != NULL && readable) {
		page_read(tree, level, index, hint_arrived);
	}
}

static void
attempt_begin(struct pac_tree *tree, const struct pac_frame *frame, uint32_t bottom)
{
	tree->rebuilder.bottom = bottom;
	draft_begin(tree, frame->level, pac_frame_index(tree, frame), !frame->unreadable);
}

/* Get the index of the current draft's next child. Returns false if there are no more. */
static bool
child_next(struct pac_tree *tree, uint64_t *index)
{
	uint32_t level = tree->rebuilder.level, shift = pac_level_shift(tree, level - 1);
	struct pac_draft *draft = &tree->rebuilder.drafts[level];
	uint64_t first = draft->index * tree->sb->layout.fanout;
	uint64_t end = PAC_MIN((first + tree->sb->layout.fanout) << shift, tree->sb->layout.leaves);
	uint64_t leaf = pac_bitmap_next(&tree->bitmaps[PAC_BITMAP_LEAVES],
					(first + draft->next_child) << shift, end);

	*index = leaf >> shift;
	draft->next_child = leaf < end ? *index - first + 1 : tree->sb->layout.fanout;
	return leaf < end;
}

/* Lay a draft out as the base would hold it, in the shape of an outline, or else balanced. */
static void
draft_arrange(struct pac_tree *tree, struct pac_draft *draft, uint32_t level,
	      const struct pac_outline *outline)
{
	size_t children = tree->sb->layout.fanout * sizeof(struct pac_hash);

	memset((uint8_t *)&draft->page + children, 0, PAC_BLOCK_SIZE - children);
	if (tree->kind->arrange != NULL) {
		tree->kind->arrange(&draft->page, outline);
	}
	if (pac_level_has_outlines(tree, level)) {
		memcpy(draft->page.dmt.outlines, draft->outlines, sizeof(draft->outlines));
	}
}

/*
 * Arrange a draft by the first outline that fits, and that gives the expected hash if there is one.
 * Returns whether any did. If none did, the draft is left balanced.
 */
static bool
draft_finish(struct pac_tree *tree, uint32_t level, const struct pac_outline *kept,
	     const struct pac_hash *expected)
{
	struct pac_draft *draft = &tree->rebuilder.drafts[level];
	const struct pac_outline *best =
		PAC_MUTATE("outlines-are-kept", kept, NULL) ?: &draft->hint;
	const struct pac_outline *outlines[] = { best, &draft->hint, NULL };
	bool fits = false;

	for (size_t i = 0; i < PAC_COUNTOF(outlines) && !fits; i++) {
		struct pac_hash hash;

		draft_arrange(tree, draft, level, outlines[i]);
		fits = draft_hash(tree, draft, level, &hash) &&
		       (expected == NULL ||
			PAC_MUTATE("rebuild-is-verified", pac_hash_equal(&hash, expected), true));
		/* Arrange again, because hashing has put the nodes' hashes into the page. */
		draft_arrange(tree, draft, level, outlines[i]);
	}
	return fits;
}

static void
rebuild_end(struct pac_tree *tree, struct pac_frame *frame, enum pac_rebuilt outcome,
	    const union pac_page *page)
{
	struct pac_rebuilder *rebuilder = &tree->rebuilder;

	if (outcome == PAC_REBUILT_MISMATCH && rebuilder->reads > COSTLY_READS &&
	    !tree->rt->opts.accept_rollback) {
		rebuilder->hopeless_page = frame->page;
		rebuilder->hopeless_until = tree->rt->now + HOPELESS_NS;
	}
	rebuilder->level = 0;
	rebuilder->reads = 0;
	rebuilder->outage = false;
	TAILQ_REMOVE(&rebuilder->queue, frame, link);
	rebuilder->done(tree, frame, outcome, page);
}

static void
attempt_end(struct pac_tree *tree, struct pac_frame *frame)
{
	struct pac_rebuilder *rebuilder = &tree->rebuilder;
	const union pac_page *page = &rebuilder->drafts[frame->level].page;

	if (draft_finish(tree, frame->level, pac_frame_outline(tree, frame),
			 pac_frame_hash(tree, frame))) {
		rebuild_end(tree, frame, PAC_REBUILT_VERIFIED, page);
	} else if (rebuilder->bottom > 0) {
		attempt_begin(tree, frame, rebuilder->bottom - 1);
	} else {
		rebuild_end(tree, frame, PAC_REBUILT_MISMATCH,
			    pac_page_is_zero(tree, page, frame->level) ? NULL : page);
	}
}

bool
pac_rebuild_poll(struct pac_tree *tree)
{
	struct pac_rebuilder *rebuilder = &tree->rebuilder;
	struct pac_frame *frame = TAILQ_FIRST(&rebuilder->queue);
	uint32_t level = rebuilder->level;
	bool reading = level == rebuilder->bottom + 1 && !rebuilder->outage;
	uint64_t index;

	while (reading && rebuilder->in_flight < PAC_DISK_REBUILDS && child_next(tree, &index)) {
		page_read(tree, level - 1, index, child_arrived);
	}
	if (frame == NULL || rebuilder->in_flight > 0) {
		return false;
	}

	if (rebuilder->outage) {
		rebuild_end(tree, frame, PAC_REBUILT_OUTAGE, NULL);
	} else if (level == 0 && frame->page == rebuilder->hopeless_page &&
		   tree->rt->now < rebuilder->hopeless_until) {
		rebuild_end(tree, frame, PAC_REBUILT_MISMATCH, NULL);
	} else if (level == 0) {
		attempt_begin(tree, frame, frame->level - 1);
	} else if (child_next(tree, &index)) {
		draft_begin(tree, level - 1, index, true);
	} else if (level == frame->level) {
		attempt_end(tree, frame);
	} else {
		draft_finish(tree, level, NULL, NULL);
		child_add(tree, &rebuilder->drafts[level], level);
		rebuilder->level++;
	}
	return true;
}
