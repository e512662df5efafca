/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The balanced tree. A page holds one node at an arity of 16 or more, and several levels of
 * nodes at a smaller one. The root's page has only as many levels as it needs.
 */

#include "engine/ondisk/branch.h"

/* A bit for each node below the top one, lowest level first. Set if the node's hash is stale. */
typedef uint64_t stale_t;

static uint32_t
balanced_fanout(uint32_t arity)
{
	if (arity < 2 || arity > PAC_MAX_FANOUT || (arity & (arity - 1)) != 0) {
		return 0;
	}
	return arity <= 8 ? PAC_BRANCH_NESTED_CHILDREN : arity;
}

/* The number of children that the top node spans: the width, rounded up to a power of arity. */
static uint32_t
branch_span(const struct pac_branch *branch)
{
	uint32_t span = branch->arity;

	while (span < branch->width) {
		span *= branch->arity;
	}
	return span;
}

static uint32_t
levels_of(uint32_t span, uint32_t arity)
{
	return __builtin_ctz(span) / __builtin_ctz(arity);
}

static bool
balanced_decode(const struct pac_branch *branch)
{
	uint32_t unused = PAC_MAX_FANOUT - branch->width;

	*(stale_t *)branch->state = UINT64_MAX;
	return unused == 0 || pac_is_zero(&branch->page->children[branch->width],
					  unused * sizeof(struct pac_hash));
}

static void
balanced_encode(const struct pac_branch *branch, union pac_page *out)
{
	size_t size = branch->width * sizeof(struct pac_hash);

	memcpy(out, branch->page, size);
	memset((uint8_t *)out + size, 0, sizeof(*out) - size);
}

static void
balanced_child_changed(const struct pac_branch *branch, uint32_t child)
{
	uint32_t shift = __builtin_ctz(branch->arity), first = 0;
	stale_t *stale = branch->state;

	for (uint32_t count = branch_span(branch) >> shift; count > 1; count >>= shift) {
		child >>= shift;
		*stale |= 1ULL << (first + child);
		first += count;
	}
}

static struct pac_hash_request
balanced_prepare(const struct pac_branch *branch)
{
	static const struct pac_hash zero;
	uint32_t arity = branch->arity, first = 0, node;
	uint32_t page_nodes = balanced_fanout(arity);
	const struct pac_hash *below = branch->page->children;
	stale_t *stale = branch->state;
	struct pac_hash_request req = {
		.domain = PAC_DOMAIN_TREE,
		.level = (branch->level - 1) * levels_of(page_nodes, arity),
		.length = arity * sizeof(struct pac_hash),
	};

	for (uint32_t count = branch_span(branch) / arity;; count /= arity) {
		req.level++;
		page_nodes /= arity;
		if (count == 1) {
			break;
		}
		PAC_FOREACH_BIT(node, *stale >> first & pac_mask(0, count)) {
			struct pac_hash *hash = pac_branch_node(branch, first + node);

			req.index = branch->index * page_nodes + node;
			req.data = &below[node * arity];
			if (pac_is_zero(req.data, req.length)) {
				pac_store_words(hash, &zero, sizeof(zero));
			} else {
				pac_branch_hash(branch, &req, hash);
			}
		}
		below = pac_branch_node(branch, first);
		first += count;
	}

	*stale = 0;
	req.index = branch->index;
	req.data = below;
	return req;
}

static uint32_t
balanced_depth(const struct pac_branch *branch, uint32_t child)
{
	(void)child;
	return levels_of(branch_span(branch), branch->arity);
}

const struct pac_tree_kind pac_tree_balanced = {
	.state_size = sizeof(stale_t),
	.fanout = balanced_fanout,
	.decode = balanced_decode,
	.encode = balanced_encode,
	.child_changed = balanced_child_changed,
	.prepare = balanced_prepare,
	.depth = balanced_depth,
};
