/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The tree interface. A branch is a tree page above the leaves. It holds its children's hashes,
 * in block order, and a kind of tree says how those combine into the branch's own hash.
 *
 * Every kind so shares one cache, one way to write pages back, and one recovery. A page is
 * verified whole before any of it is used or written again, so a base that lies about one node
 * cannot get that lie sealed by way of the node's neighbours.
 */

#ifndef PAC_BRANCH_H
#define PAC_BRANCH_H

#include "engine/ondisk/format.h"
#include "engine/shared.h"

/* A kind with nodes inside a page has at most this many children, and keeps the nodes' hashes
 * behind theirs, in memory only. */
#define PAC_BRANCH_NESTED_CHILDREN 64

#define PAC_BRANCH_MAX_STATE 1024

/* One cached branch, as a kind sees it. */
struct pac_branch {
	/* Change it only with pac_store_words(). */
	union pac_page *page;
	/* The kind's own, of its state_size. */
	void *state;
	/* Those of its children, or NULL if its page stores none. */
	struct pac_outline *outlines;
	uint32_t level;
	uint64_t index;
	/* How many children it can have: the fan-out, or for the root as many as there are. */
	uint32_t width;
	uint32_t arity;
	struct pac_hasher *hasher;
	uint64_t *hash_count;
};

struct pac_tree_kind {
	size_t state_size;

	/* The children of a branch, a power of two; 0 if the kind has no such arity. */
	uint32_t (*fanout)(uint32_t arity);

	/* Take in a page from the base, not yet verified, or one of zeroes. False if malformed. */
	bool (*decode)(const struct pac_branch *branch);

	/* Make the page for the base. */
	void (*encode)(const struct pac_branch *branch, union pac_page *out);

	/* A child's hash has changed in the page. It may have become zero, or ceased to be. */
	void (*child_changed)(const struct pac_branch *branch, uint32_t child);

	/* Hash the changed nodes but the top one, and return its job. Some child is not zero. */
	struct pac_hash_request (*prepare)(const struct pac_branch *branch);

	/* How many nodes of this branch are above a child that is not zero. */
	uint32_t (*depth)(const struct pac_branch *branch, uint32_t child);

	/* A sampled access to a child. Returns whether the shape changed. NULL if it never does. */
	bool (*warm)(const struct pac_branch *branch, uint32_t child);

	/* These two are NULL if the children's hashes alone fix the branch. */

	/* The outline of a page as the base holds it. The page may be malformed. */
	struct pac_outline (*outline)(const union pac_page *page);

	/* Shape a page that has only its children: by an outline, or balanced. Decode it next. */
	void (*arrange)(union pac_page *page, const struct pac_outline *outline);
};

extern const struct pac_tree_kind pac_tree_balanced;
extern const struct pac_tree_kind pac_tree_dmt;

/* NULL for a type that this release does not know. */
const struct pac_tree_kind *pac_tree_kind(uint32_t type);

static inline struct pac_hash *
pac_branch_node(const struct pac_branch *branch, uint32_t node)
{
	return &branch->page->children[PAC_BRANCH_NESTED_CHILDREN + node];
}

static inline void
pac_branch_hash(const struct pac_branch *branch, struct pac_hash_request *req, struct pac_hash *out)
{
	(*branch->hash_count)++;
	pac_hasher_run(branch->hasher, req, 1);
	pac_store_words(out, &req->hash, sizeof(*out));
}

#endif
