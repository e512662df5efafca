/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The interface to the kinds of tree. A branch is a tree page above the leaves. A branch holds its
 * children's hashes in block order, and the kind says how they combine into the branch's hash.
 *
 * So all kinds share one cache, one way to write pages back, and one recovery. A page is verified
 * whole before any of it is used or written again, so a base that lies about one node cannot get
 * the lie sealed along with the node's neighbours.
 */

#ifndef PAC_BRANCH_H
#define PAC_BRANCH_H

#include "engine/ondisk/format.h"
#include "engine/shared.h"

/* The most children of a branch with inner nodes. In memory, the nodes' hashes follow them. */
#define PAC_BRANCH_NESTED_CHILDREN 64

#define PAC_BRANCH_MAX_STATE 1024

/* One cached branch, as a kind sees it. */
struct pac_branch {
	/* Reactors may be reading the page, so change it only with pac_store_words(). */
	union pac_page *page;
	/* Private to the kind, with state_size bytes. */
	void *state;
	/* The children's outlines, or NULL if the page stores none. */
	struct pac_outline *outlines;
	uint32_t level;
	uint64_t index;
	/* The most children: the fan-out, or for the root the number of pages just below it. */
	uint32_t width;
	uint32_t arity;
	struct pac_hasher *hasher;
	uint64_t *hash_count;
};

struct pac_tree_kind {
	size_t state_size;

	/* The number of children of a branch, a power of two; 0 if the kind has no such arity. */
	uint32_t (*fanout)(uint32_t arity);

	/* Set up the state from the page, which is unverified or all zeroes. False if malformed. */
	bool (*decode)(const struct pac_branch *branch);

	/* Make the page for the base. */
	void (*encode)(const struct pac_branch *branch, union pac_page *out);

	/* A child's hash has changed in the page. It may have become zero, or ceased to be. */
	void (*child_changed)(const struct pac_branch *branch, uint32_t child);

	/* Hash the changed nodes below the top, and return the top's request. Needs a child. */
	struct pac_hash_request (*prepare)(const struct pac_branch *branch);

	/* How many nodes of this branch are above a child that is not zero. */
	uint32_t (*depth)(const struct pac_branch *branch, uint32_t child);

	/* Count a sampled access to a child. Returns whether the shape changed. May be NULL. */
	bool (*warm)(const struct pac_branch *branch, uint32_t child);

	/* outline and arrange are NULL if the children's hashes alone determine the branch. */

	/* The outline of a page as the base holds it. The page may be malformed. */
	struct pac_outline (*outline)(const union pac_page *page);

	/* Shape a page that has only child hashes, by an outline or balanced. Call decode next. */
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
