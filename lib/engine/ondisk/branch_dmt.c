/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The Dynamic Merkle Tree. Each branch is a binary splay tree over its nonzero children. Together
 * the branches form one binary tree over the leaves, in block order, which grows as leaves are
 * first written. A hot leaf rises in each branch above it.
 *
 * Rotations stay inside a page, whose nodes were all verified when it was loaded. No branch is ever
 * more than twice as deep as a balanced one, so no path is more than twice as long.
 */

#include "engine/ondisk/branch.h"

#define WIDTH PAC_BRANCH_NESTED_CHILDREN

/* Nodes are numbered below WIDTH - 1, and child c is WIDTH + c. */
#define CHILD(c)     (WIDTH + (c))
#define IS_CHILD(id) ((id) >= WIDTH)
#define NONE	     0xff
#define MAX_DEPTH    12

/* When the samples add up to this, all heat is halved, so that an old hot set is forgotten. */
#define HEAT_LIMIT 255

/* This many samples of one child are put down to chance. */
#define HEAT_NOISE 2

/* A child with no sample may still be accessed, so it weighs 1. Each sample weighs this much. */
#define SAMPLE_WEIGHT 8

/* What a node's hash covers. The ranges fix both the shape and each child's position. */
struct node_input {
	struct pac_hash hashes[2];
	uint8_t ranges[2][2];
};
static_assert(sizeof(struct node_input) == 68, "hashed as it is");

struct shape {
	uint64_t children; /* a bit for each child that is in the tree */
	uint64_t nodes; /* a bit for each node in use */
	uint64_t stale;
	uint8_t top;
	uint8_t down[WIDTH][2];
	uint8_t up[2 * WIDTH];
	/* The first and the last child beneath each node. */
	uint8_t range[WIDTH][2];
};

struct dmt {
	struct shape shape;
	uint8_t heat[WIDTH];
	uint32_t heat_total;
	struct node_input top_input;
};
static_assert(sizeof(struct dmt) <= PAC_BRANCH_MAX_STATE, "a rebuild has room for it");

static uint32_t
dmt_fanout(uint32_t arity)
{
	return arity == 2 ? WIDTH : 0;
}

static uint32_t
log2_up(uint32_t value)
{
	return PAC_MUTATE("dmt-grows-no-list", value > 1, false) ? 32 - __builtin_clz(value - 1) :
								   0;
}

static uint32_t
depth_limit(const struct pac_branch *branch)
{
	return PAC_MUTATE("dmt-grows-no-list", 2 * log2_up(branch->width), WIDTH);
}

/* The first child (side 0) or the last child (side 1) beneath a node. A child is its own edge. */
static uint8_t
edge_of(const struct shape *shape, uint8_t id, int side)
{
	return IS_CHILD(id) ? id - WIDTH : shape->range[id][side];
}

static int
side_of(const struct shape *shape, uint8_t id)
{
	return shape->down[shape->up[id]][1] == id;
}

static uint32_t
depth_of(const struct shape *shape, uint8_t id)
{
	uint32_t depth = 0;

	while ((id = shape->up[id]) != NONE) {
		depth++;
	}
	return depth;
}

static uint32_t
height_of(const struct shape *shape)
{
	uint32_t height = 0, c;

	PAC_FOREACH_BIT(c, shape->children) {
		uint32_t depth = depth_of(shape, CHILD(c));

		height = PAC_MAX(height, depth);
	}
	return height;
}

static void
attach(struct shape *shape, uint8_t parent, int side, uint8_t id)
{
	shape->up[id] = parent;
	if (parent == NONE) {
		shape->top = id;
	} else {
		shape->down[parent][side] = id;
	}
}

static void
substitute(struct shape *shape, uint8_t old, uint8_t id)
{
	uint8_t parent = shape->up[old];

	attach(shape, parent, parent != NONE && side_of(shape, old), id);
}

/* After a change beneath a node: update its range and its ancestors', and mark them all stale. */
static void
refresh(struct shape *shape, uint8_t node)
{
	for (; node != NONE; node = shape->up[node]) {
		shape->range[node][0] = edge_of(shape, shape->down[node][0], 0);
		shape->range[node][1] = edge_of(shape, shape->down[node][1], 1);
		shape->stale |= 1ULL << node;
	}
}

static uint8_t
node_new(struct shape *shape)
{
	uint8_t node = __builtin_ctzll(~shape->nodes);

	shape->nodes |= 1ULL << node;
	shape->up[node] = NONE;
	return node;
}

/* The number of low bits in which two children differ: how far up a balanced tree joins them. */
static uint32_t
distance(uint32_t a, uint32_t b)
{
	return log2_up((a ^ b) + 1);
}

/* Add a child where a balanced tree would have it, so that no order of writes builds a list. */
static void
child_insert(struct shape *shape, uint32_t c)
{
	uint8_t id = shape->top, node;
	int side;

	if (shape->children == 0) {
		shape->children = 1ULL << c;
		attach(shape, NONE, 0, CHILD(c));
		return;
	}
	while (!IS_CHILD(id) && distance(c, shape->range[id][0]) <=
					distance(shape->range[id][0], shape->range[id][1])) {
		uint32_t left = edge_of(shape, shape->down[id][0], 1);
		uint32_t right = edge_of(shape, shape->down[id][1], 0);

		side = c > right || (c > left && distance(c, right) < distance(c, left));
		id = shape->down[id][side];
	}

	side = c > edge_of(shape, id, 1);
	node = node_new(shape);
	substitute(shape, id, node);
	attach(shape, node, side, CHILD(c));
	attach(shape, node, !side, id);
	shape->children |= 1ULL << c;
	refresh(shape, node);
}

static void
child_remove(struct shape *shape, uint32_t c)
{
	uint8_t node = shape->up[CHILD(c)];

	shape->children &= ~(1ULL << c);
	if (node != NONE) {
		substitute(shape, node, shape->down[node][!side_of(shape, CHILD(c))]);
		shape->nodes &= ~(1ULL << node);
		refresh(shape, shape->up[node]);
	}
}

static void
rebalance(struct shape *shape)
{
	uint64_t children = shape->children;
	uint32_t c;

	shape->children = shape->nodes = 0;
	PAC_FOREACH_BIT(c, children) {
		child_insert(shape, c);
	}
}

/* Lift a node above its parent. Children stay children, and stay in order. */
static void
rotate(struct shape *shape, uint8_t node)
{
	uint8_t parent = shape->up[node];
	int side = side_of(shape, node);

	substitute(shape, parent, node);
	attach(shape, parent, side, shape->down[node][!side]);
	attach(shape, node, !side, parent);
	PAC_INJECT("rotation-makes-stale", uint64_t stale = shape->stale; refresh(shape, parent);
		   shape->stale = stale);
	PAC_OMIT("rotation-makes-stale", refresh(shape, parent));
}

static void
splay(struct shape *shape, uint8_t node, uint32_t goal)
{
	uint32_t depth = depth_of(shape, node);

	for (; depth >= goal + 2; depth -= 2) {
		bool zig_zig = side_of(shape, node) == side_of(shape, shape->up[node]);

		rotate(shape, zig_zig ? shape->up[node] : node); /* zig-zig, or zig-zag */
		rotate(shape, node);
	}
	if (depth > goal) {
		rotate(shape, node); /* zig */
	}
}

/*
 * Lift a child to a depth of 2 or more. Splaying only its parent could leave the child deep, since
 * block order forbids swapping the child to the outer side. So first splay the node that separates
 * the child from its other neighbour. The parent then rises beneath that node, with the child.
 */
static void
child_lift(struct shape *shape, uint32_t c, uint32_t goal)
{
	uint8_t parent = shape->up[CHILD(c)], other = parent;
	int side = side_of(shape, CHILD(c));

	while (shape->up[other] != NONE && side_of(shape, other) == side) {
		other = shape->up[other];
	}
	if (shape->up[other] != NONE) {
		splay(shape, shape->up[other], goal - 2);
	}
	splay(shape, parent, goal - 1);
}

static void
heat_add(struct dmt *dmt, uint32_t c)
{
	if (dmt->heat_total == HEAT_LIMIT) {
		dmt->heat_total = 0;
		for (uint32_t i = 0; i < WIDTH; i++) {
			dmt->heat[i] /= 2;
			dmt->heat_total += dmt->heat[i];
		}
	}
	dmt->heat[c]++;
	dmt->heat_total++;
}

/* The depth that a child's share of the samples earns it. It is never less than 2. */
static uint32_t
depth_earned(const struct dmt *dmt, uint32_t c)
{
	uint32_t prior = PAC_DIV_UP(__builtin_popcountll(dmt->shape.children), SAMPLE_WEIGHT);

	if (dmt->heat[c] <= HEAT_NOISE) {
		return UINT32_MAX;
	}
	return log2_up(PAC_DIV_UP(dmt->heat_total + prior, dmt->heat[c] - HEAT_NOISE)) + 1;
}

/* The hashing that a shape would cost if the samples came again; UINT32_MAX if it is too deep. */
static uint32_t
shape_cost(const struct pac_branch *branch, const struct shape *shape)
{
	const struct dmt *dmt = branch->state;
	uint32_t cost = 0, limit = depth_limit(branch), c;

	PAC_FOREACH_BIT(c, shape->children) {
		uint32_t depth = depth_of(shape, CHILD(c));

		if (depth > limit) {
			return UINT32_MAX;
		}
		cost += (dmt->heat[c] * SAMPLE_WEIGHT + 1) * depth;
	}
	return cost;
}

/* Switch to a shape if it is cheaper than *cost, the present shape's cost, and update *cost. */
static void
shape_offer(const struct pac_branch *branch, const struct shape *shape, uint32_t *cost)
{
	uint32_t offered = shape_cost(branch, shape);

	if (offered < *cost) {
		((struct dmt *)branch->state)->shape = *shape;
		*cost = offered;
	}
}

/* Offer the shapes that splay a child to its earned depth, and to one level more and less. */
static void
lifts_offer(const struct pac_branch *branch, const struct shape *start, uint32_t c, uint32_t earned,
	    uint32_t *cost)
{
	uint32_t depth = depth_of(start, CHILD(c));

	for (uint32_t goal = PAC_MAX(earned - 1, 2); goal <= earned + 1 && goal < depth; goal++) {
		struct shape next = *start;

		child_lift(&next, c, goal);
		shape_offer(branch, &next, cost);
	}
}

/*
 * A child that lies deeper than it has earned is splayed, both in the present shape and in the
 * balanced one. Starting from the balanced shape undoes the splays for a hot set that has gone.
 * Only a cheaper result is kept, so hot children do not keep displacing each other.
 */
static bool
dmt_warm(const struct pac_branch *branch, uint32_t c)
{
	struct dmt *dmt = branch->state;
	uint32_t depth, earned, before, cost;
	struct shape present, balanced;

	if (!(dmt->shape.children >> c & 1)) {
		return false;
	}
	heat_add(dmt, c);
	depth = depth_of(&dmt->shape, CHILD(c));
	earned = depth_earned(dmt, c);
	if (depth <= earned && depth <= log2_up(branch->width)) {
		return false;
	}

	present = balanced = dmt->shape;
	rebalance(&balanced);
	before = cost = shape_cost(branch, &present);
	shape_offer(branch, &balanced, &cost);
	if (depth > earned) {
		lifts_offer(branch, &present, c, earned, &cost);
		lifts_offer(branch, &balanced, c, earned, &cost);
	}
	return cost < before;
}

static void
dmt_child_changed(const struct pac_branch *branch, uint32_t c)
{
	struct shape *shape = &((struct dmt *)branch->state)->shape;
	bool was = shape->children >> c & 1, is = !pac_hash_is_zero(&branch->page->children[c]);

	if (was && is) {
		for (uint8_t node = shape->up[CHILD(c)]; node != NONE; node = shape->up[node]) {
			shape->stale |= 1ULL << node;
		}
	} else if (was) {
		child_remove(shape, c);
	} else if (is) {
		child_insert(shape, c);
		if (height_of(shape) > depth_limit(branch)) {
			rebalance(shape);
		}
	}
}

/* Copy out the outlines. Fails if an absent child has one, or if the page should store none. */
static bool
outlines_decode(const struct pac_branch *branch, uint64_t children)
{
	const struct pac_outline *outlines = branch->page->dmt.outlines;

	if (branch->outlines == NULL) {
		return pac_is_zero(outlines, WIDTH * sizeof(*outlines));
	}
	for (uint32_t c = 0; c < WIDTH; c++) {
		if (!(children >> c & 1) && !pac_is_zero(&outlines[c], sizeof(*outlines))) {
			return false;
		}
		branch->outlines[c] = outlines[c];
	}
	return true;
}

/* The children's depths, in order, fix the shape: neighbours at one depth are siblings. */
static bool
dmt_decode(const struct pac_branch *branch)
{
	const union pac_page *page = branch->page;
	struct dmt *dmt = branch->state;
	struct shape *shape = &dmt->shape;
	uint8_t ids[WIDTH], depths[WIDTH];
	uint32_t count = 0;

	memset(dmt, 0, sizeof(*dmt));
	for (uint32_t c = 0; c < WIDTH; c++) {
		uint8_t id = CHILD(c), depth = page->dmt.depths[c];

		if (pac_hash_is_zero(&page->children[c]) && depth == 0) {
			continue;
		}
		if (pac_hash_is_zero(&page->children[c]) || c >= branch->width ||
		    depth > depth_limit(branch)) {
			return false;
		}
		shape->children |= 1ULL << c;
		for (; count > 0 && depth > 0 && depths[count - 1] == depth; depth--) {
			uint8_t node = node_new(shape);

			attach(shape, node, 0, ids[--count]);
			attach(shape, node, 1, id);
			refresh(shape, node);
			id = node;
		}
		ids[count] = id;
		depths[count++] = depth;
	}

	if (count > 1 || (count == 1 && depths[0] != 0)) {
		return false;
	}
	attach(shape, NONE, 0, count == 1 ? ids[0] : CHILD(0));
	return outlines_decode(branch, shape->children) &&
	       pac_is_zero(page->dmt.reserved, sizeof(page->dmt.reserved));
}

static void
dmt_encode(const struct pac_branch *branch, union pac_page *out)
{
	const struct shape *shape = &((const struct dmt *)branch->state)->shape;
	uint32_t c;

	memset(out, 0, sizeof(*out));
	PAC_FOREACH_BIT(c, shape->children) {
		out->children[c] = branch->page->children[c];
		out->dmt.depths[c] = depth_of(shape, CHILD(c));
		if (branch->outlines != NULL) {
			out->dmt.outlines[c] = branch->outlines[c];
		}
	}
}

/*
 * A child at depth d fills 2^-d of the tree. Given how much the children so far have filled, in
 * units of 2^-MAX_DEPTH, returns the depth of the root of the subtree that comes next.
 */
static uint32_t
depth_after(uint32_t filled)
{
	return MAX_DEPTH - __builtin_ctz(filled | 1u << MAX_DEPTH);
}

static struct pac_outline
dmt_outline(const union pac_page *page)
{
	struct pac_outline outline = {};
	uint32_t filled = 0, bit = 0;

	for (uint32_t c = 0; c < WIDTH; c++) {
		uint32_t depth = PAC_MIN(page->dmt.depths[c], MAX_DEPTH);

		if (depth == 0) {
			continue;
		}
		for (uint32_t d = depth_after(filled); d < depth && bit < 2 * WIDTH; d++, bit++) {
			outline.bits[bit / 64] |= 1ULL << bit % 64;
		}
		bit++;
		filled += 1u << (MAX_DEPTH - depth);
	}
	return outline;
}

static void
dmt_arrange(union pac_page *page, const struct pac_outline *outline)
{
	struct shape balanced = {};
	uint32_t filled = 0, bit = 0, c;

	memset(&page->children[WIDTH], 0, sizeof(*page) - sizeof(page->dmt.children));
	for (c = 0; c < WIDTH; c++) {
		if (!pac_hash_is_zero(&page->children[c])) {
			child_insert(&balanced, c);
		}
	}
	PAC_FOREACH_BIT(c, balanced.children) {
		uint32_t depth = outline ? depth_after(filled) : depth_of(&balanced, CHILD(c));

		for (; outline != NULL && depth < MAX_DEPTH && bit < 2 * WIDTH &&
		       outline->bits[bit / 64] >> bit % 64 & 1;
		     bit++) {
			depth++;
		}
		bit++;
		filled += 1u << (MAX_DEPTH - depth);
		page->dmt.depths[c] = depth;
	}
}

/* The hash request for a node, or for a branch's only child. Hashes the stale nodes beneath. */
static struct pac_hash_request
node_prepare(const struct pac_branch *branch, uint8_t node, struct node_input *input)
{
	struct shape *shape = &((struct dmt *)branch->state)->shape;

	memset(input, 0, sizeof(*input));
	for (int side = 0; side < (IS_CHILD(node) ? 1 : 2); side++) {
		uint8_t id = IS_CHILD(node) ? node : shape->down[node][side];

		if (!IS_CHILD(id) && shape->stale >> id & 1) {
			struct node_input below;
			struct pac_hash_request req = node_prepare(branch, id, &below);

			pac_branch_hash(branch, &req, pac_branch_node(branch, id));
			shape->stale &= ~(1ULL << id);
		}
		input->hashes[side] = IS_CHILD(id) ? branch->page->children[id - WIDTH] :
						     *pac_branch_node(branch, id);
		PAC_OMIT("ranges-are-hashed", input->ranges[side][0] = edge_of(shape, id, 0));
		PAC_OMIT("ranges-are-hashed", input->ranges[side][1] = edge_of(shape, id, 1));
	}
	return (struct pac_hash_request){
		.domain = PAC_DOMAIN_TREE,
		.level = branch->level,
		.index = branch->index,
		.data = input,
		.length = sizeof(*input),
	};
}

/* The top node's hash is kept by the branch's parent, so here it stays stale. */
static struct pac_hash_request
dmt_prepare(const struct pac_branch *branch)
{
	struct dmt *dmt = branch->state;

	return node_prepare(branch, dmt->shape.top, &dmt->top_input);
}

static uint32_t
dmt_depth(const struct pac_branch *branch, uint32_t c)
{
	uint32_t depth = depth_of(&((const struct dmt *)branch->state)->shape, CHILD(c));

	return PAC_MAX(depth, 1);
}

const struct pac_tree_kind pac_tree_dmt = {
	.state_size = sizeof(struct dmt),
	.fanout = dmt_fanout,
	.decode = dmt_decode,
	.encode = dmt_encode,
	.child_changed = dmt_child_changed,
	.prepare = dmt_prepare,
	.depth = dmt_depth,
	.warm = dmt_warm,
	.outline = dmt_outline,
	.arrange = dmt_arrange,
};
