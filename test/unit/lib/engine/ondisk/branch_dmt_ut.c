/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The DMT's shape, seen only through the pages that it stores. */

#include "branches.h"

#define WIDTH 64

enum step {
	ZIG,
	ZIG_ZIG,
	ZIG_ZAG,
	STEPS,
};

static uint32_t
depth_of(const struct fixture *f, uint32_t child)
{
	return pac_tree_dmt.depth(&f->branch, child);
}

static bool
warm(struct fixture *f, uint32_t child, uint32_t times)
{
	bool changed = false;

	while (times-- > 0) {
		changed |= pac_tree_dmt.warm(&f->branch, child);
	}
	return changed;
}

static void
full_init(struct fixture *f)
{
	fixture_init(f, &pac_tree_dmt, 2, WIDTH);
	fixture_fill(f);
}

static int
side_toward(const struct ref_node *node, uint32_t child)
{
	return child > ref_edge(node->down[0], 1);
}

static struct ref_node *
join(struct ref_node *node, int side, struct ref_node *on_side, struct ref_node *opposite)
{
	node->down[side] = on_side;
	node->down[!side] = opposite;
	return node;
}

/* The textbook splay, of the node that is so many levels below top on the way to child. */
static struct ref_node *
ref_splay(struct ref_node *top, uint32_t child, uint32_t levels, uint32_t steps[STEPS])
{
	struct ref_node *x, *parent;
	int first, second;

	if (levels == 0) {
		return top;
	}
	first = side_toward(top, child);
	if (levels % 2 == 1) {
		x = ref_splay(top->down[first], child, levels - 1, steps);
		steps[ZIG]++;
		return join(x, first, x->down[first],
			    join(top, first, x->down[!first], top->down[!first]));
	}

	parent = top->down[first];
	second = side_toward(parent, child);
	x = ref_splay(parent->down[second], child, levels - 2, steps);
	if (first == second) {
		steps[ZIG_ZIG]++;
		join(top, first, parent->down[!first], top->down[!first]);
		join(parent, first, x->down[!first], top);
		return join(x, first, x->down[first], parent);
	}
	steps[ZIG_ZAG]++;
	join(top, first, x->down[!first], top->down[!first]);
	join(parent, first, parent->down[first], x->down[first]);
	return join(x, first, parent, top);
}

/* Splay the node at one depth on the way to child up to another, unless it is higher already. */
static void
ref_raise(struct ref_node **link, uint32_t child, int from, int to, uint32_t steps[STEPS])
{
	if (from > to && to > 0) {
		ref_raise(&(*link)->down[side_toward(*link, child)], child, from - 1, to - 1,
			  steps);
	} else if (from > to) {
		*link = ref_splay(*link, child, from, steps);
	}
}

/* The depths of the two nodes that part a child from its neighbours: its parent's first. */
static void
ref_parting(const struct ref_node *node, uint32_t child, int depths[2])
{
	int last[2] = { -1, -1 };

	for (int depth = 0; node->down[0] != NULL; depth++) {
		last[side_toward(node, child)] = depth;
		node = node->down[side_toward(node, child)];
	}
	depths[0] = PAC_MAX(last[0], last[1]);
	depths[1] = PAC_MIN(last[0], last[1]);
}

static bool
ref_has_depths(const struct ref_node *node, uint32_t depth, const union pac_page *page)
{
	if (node->down[0] == NULL) {
		return page->dmt.depths[node->child] == depth;
	}
	return ref_has_depths(node->down[0], depth + 1, page) &&
	       ref_has_depths(node->down[1], depth + 1, page);
}

/* Whether splays that lift child to some depth turn one shape into another. Counts their steps. */
static bool
splays_explain(const union pac_page *from, const union pac_page *to, uint32_t child,
	       uint32_t total[STEPS])
{
	for (int goal = from->dmt.depths[child]; goal >= 2; goal--) {
		uint32_t steps[STEPS] = {};
		struct ref_dmt dmt;
		int depths[2];

		UT_REQUIRE(ref_dmt_parse(&dmt, from));
		ref_parting(dmt.top, child, depths);
		ref_raise(&dmt.top, child, depths[1], goal - 2, steps);
		ref_parting(dmt.top, child, depths);
		ref_raise(&dmt.top, child, depths[0], goal - 1, steps);
		if (ref_has_depths(dmt.top, 0, to)) {
			for (int step = 0; step < STEPS; step++) {
				total[step] += steps[step];
			}
			return true;
		}
	}
	return false;
}

static void
test_each_reshape_is_a_textbook_splay(void)
{
	uint32_t steps[STEPS] = {}, hot[3] = {};
	union pac_page balanced, before, after;
	struct fixture f;

	full_init(&f);
	after = balanced = fixture_stored(&f);
	for (int round = 0; round < 30000; round++) {
		uint32_t child = hot[ut_random_below(3)];
		bool changed = warm(&f, child, 1);

		before = after;
		after = fixture_stored(&f);
		UT_REQUIRE(memcmp(after.dmt.children, balanced.dmt.children,
				  sizeof(after.dmt.children)) == 0);
		UT_REQUIRE(changed == (memcmp(&before, &after, sizeof(after)) != 0));
		UT_REQUIRE(!changed || splays_explain(&before, &after, child, steps) ||
			   splays_explain(&balanced, &after, child, steps));
		if (round % 50 == 0) {
			hot[ut_random_below(3)] = ut_random_below(WIDTH);
		}
	}
	CU_ASSERT(steps[ZIG] > 20 && steps[ZIG_ZIG] > 20 && steps[ZIG_ZAG] > 20);
}

enum pattern {
	SEQUENTIAL,
	REVERSE,
	ALTERNATING,
	/* The child that is deepest, or for a write, a new neighbour of it. */
	DEEPEST,
	RANDOM,
	PATTERNS,
};

static uint32_t
deepest_child(const struct fixture *f, uint32_t *height)
{
	union pac_page stored = fixture_stored(f);
	uint32_t deepest = 0;

	for (uint32_t child = 0; child < WIDTH; child++) {
		deepest = stored.dmt.depths[child] > stored.dmt.depths[deepest] ? child : deepest;
	}
	*height = stored.dmt.depths[deepest];
	return deepest;
}

static uint32_t
pattern_child(const struct fixture *f, enum pattern pattern, uint32_t turn)
{
	uint32_t width = f->branch.width, i = turn % width, height;

	switch (pattern) {
	case SEQUENTIAL:
		return i;
	case REVERSE:
		return width - 1 - i;
	case ALTERNATING:
		return i % 2 ? width - 1 - i / 2 : i / 2;
	case DEEPEST:
		i = deepest_child(f, &height);
		for (uint32_t n = 0; n < width; n++) {
			if (pac_hash_is_zero(&f->page.children[(i + n) % width])) {
				return (i + n) % width;
			}
		}
		return i;
	default:
		return ut_random_below(width);
	}
}

/* Each child that the pattern names is written, and then sampled burst times. */
static uint32_t
pattern_height(enum pattern pattern, uint32_t width, uint32_t burst)
{
	uint32_t highest = 0, height;
	struct fixture f;

	fixture_init(&f, &pac_tree_dmt, 2, width);
	for (uint32_t turn = 0; turn < 2 * width; turn++) {
		uint32_t child = pattern_child(&f, pattern, turn);

		fixture_set(&f, child, true);
		deepest_child(&f, &height);
		highest = PAC_MAX(highest, height);
		for (uint32_t i = 0; i < burst; i++) {
			if (warm(&f, child, 1)) {
				deepest_child(&f, &height);
				highest = PAC_MAX(highest, height);
			}
		}
	}
	return highest;
}

static void
test_no_pattern_breaks_the_height_bound(void)
{
	static const uint32_t widths[] = { 1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 43, 64 };

	for (enum pattern pattern = 0; pattern < PATTERNS; pattern++) {
		for (size_t i = 0; i < PAC_COUNTOF(widths); i++) {
			uint32_t balanced = ref_levels(widths[i], 2);

			CU_ASSERT(pattern_height(pattern, widths[i], 0) <= balanced);
			for (uint32_t burst = 1; burst <= 256; burst *= 4) {
				CU_ASSERT(pattern_height(pattern, widths[i], burst) <=
					  2 * balanced);
			}
		}
	}
}

/* A list: each of children 0 to depth is one deeper than the last, but for the final one. */
static union pac_page
list_page(uint32_t depth)
{
	union pac_page page = {};

	for (uint32_t child = 0; child <= depth; child++) {
		ut_random_fill(&page.dmt.children[child], sizeof(struct pac_hash));
		page.dmt.depths[child] = PAC_MIN(child + 1, depth);
	}
	return page;
}

static void
test_a_shape_at_the_bound_stays_within_it(void)
{
	union pac_page too_deep = list_page(13), deep = list_page(12);
	struct fixture f;
	uint32_t height;

	fixture_init(&f, &pac_tree_dmt, 2, WIDTH);
	CU_ASSERT(!fixture_load(&f, &too_deep));
	for (uint32_t child = 0; child < WIDTH; child++) {
		UT_REQUIRE(fixture_load(&f, &deep));
		fixture_set(&f, child, true);
		for (int i = 0; i < 20; i++) {
			deepest_child(&f, &height);
			CU_ASSERT(height <= 12);
			warm(&f, child, 1);
		}
	}
}

/* Every list of depths for five children, of which the 14 binary trees are the valid ones. */
static void
test_each_shape_has_its_own_hash(void)
{
	static const uint32_t children[] = { 3, 4, 20, 41, 63 };
	struct pac_hash hashes[14];
	union pac_page page = {};
	uint32_t count = 0;
	struct fixture f;

	fixture_init(&f, &pac_tree_dmt, 2, WIDTH);
	for (uint32_t digits = 0; digits < 1 << 15; digits++) {
		struct ref_dmt dmt;
		bool valid;

		for (uint32_t i = 0; i < PAC_COUNTOF(children); i++) {
			page.dmt.children[children[i]].bytes[0] = 1;
			page.dmt.depths[children[i]] = digits >> 3 * i & 7;
		}
		valid = fixture_load(&f, &page);
		UT_REQUIRE(valid == ref_dmt_parse(&dmt, &page));
		if (valid) {
			UT_REQUIRE(count < PAC_COUNTOF(hashes));
			hashes[count] = fixture_hash(&f);
			for (uint32_t other = 0; other < count; other++) {
				CU_ASSERT(!hashes_equal(hashes[other], hashes[count]));
			}
			count++;
		}
	}
	CU_ASSERT(count == PAC_COUNTOF(hashes));
}

/* Into a gap beside it, a child moves without changing the order or the shape. */
static void
test_a_child_is_bound_to_its_position(void)
{
	for (uint32_t count = 1; count <= 8; count++) {
		union pac_page stored, moved;
		struct pac_hash hash;
		struct fixture f;

		fixture_init(&f, &pac_tree_dmt, 2, WIDTH);
		for (uint32_t i = 0; i < count; i++) {
			fixture_set(&f, 8 * i, true);
		}
		stored = fixture_stored(&f);
		hash = fixture_hash(&f);
		for (uint32_t to = 0; to < 8 * count; to++) {
			uint32_t from = to / 8 * 8;

			moved = stored;
			moved.dmt.children[from] = (struct pac_hash){};
			moved.dmt.depths[from] = 0;
			moved.dmt.children[to] = stored.dmt.children[from];
			moved.dmt.depths[to] = stored.dmt.depths[from];
			UT_REQUIRE(fixture_load(&f, &moved));
			CU_ASSERT(hashes_equal(fixture_hash(&f), hash) == (to == from));
		}
	}
}

static void
test_a_hot_child_rises_and_stays(void)
{
	for (uint32_t child = 0; child < WIDTH; child++) {
		struct fixture f;

		full_init(&f);
		CU_ASSERT(!warm(&f, child, 2) && depth_of(&f, child) == 6);
		CU_ASSERT(warm(&f, child, 14) && depth_of(&f, child) <= 2);
		CU_ASSERT(!warm(&f, child, 1000));
	}
}

static uint32_t
depth_sum(const struct fixture *f)
{
	uint32_t sum = 0;

	for (uint32_t child = 0; child < WIDTH; child++) {
		sum += depth_of(f, child);
	}
	return sum;
}

/* Chance makes a child look hot now and then, and that must be rare and cheap. */
static void
test_a_uniform_load_leaves_the_shape_alone(void)
{
	uint32_t reshapes = 0, depths = 0, rounds = 100;
	struct fixture f;

	for (uint32_t round = 0; round < rounds; round++) {
		full_init(&f);
		for (int sample = 0; sample < 1000; sample++) {
			reshapes += warm(&f, ut_random_below(WIDTH), 1);
		}
		depths += depth_sum(&f);
	}
	CU_ASSERT(reshapes < rounds);
	CU_ASSERT(depths <= rounds * WIDTH * 6 * 1.005);
}

static void
test_a_moved_hot_set_is_followed(void)
{
	double mean = 0;
	struct fixture f;

	full_init(&f);
	for (int move = 0; move < 100; move++) {
		uint32_t hot = ut_random_below(WIDTH), second = ut_random_below(WIDTH);

		for (int i = 0; i < 150; i++) {
			warm(&f, hot, 3);
			warm(&f, second, 1);
		}
		CU_ASSERT(depth_of(&f, hot) <= 4);
		mean += (0.75 * depth_of(&f, hot) + 0.25 * depth_of(&f, second)) / 100;
	}
	/* In order, two children are at best 2 and 3 deep, for a mean of 2.25. */
	CU_ASSERT(mean < 2.75);
	for (int sample = 0; sample < 2000; sample++) {
		warm(&f, ut_random_below(WIDTH), 1);
	}
	CU_ASSERT(depth_sum(&f) <= WIDTH * 6 * 1.03);
}

/* Child 0 is at the top, which makes most of the others only one level too deep. */
static void
test_a_uniform_load_restores_the_balance(void)
{
	union pac_page page;
	struct fixture f;

	full_init(&f);
	page = fixture_stored(&f);
	memset(page.dmt.depths, 7, WIDTH);
	page.dmt.depths[0] = 1;
	page.dmt.depths[1] = 6;
	UT_REQUIRE(fixture_load(&f, &page));
	for (uint32_t child = 0; child < WIDTH; child++) {
		warm(&f, child, 1);
	}
	CU_ASSERT(depth_sum(&f) == WIDTH * 6);
}

UT_SUITE(UT_TEST(test_each_reshape_is_a_textbook_splay),
	 UT_TEST(test_no_pattern_breaks_the_height_bound),
	 UT_TEST(test_a_shape_at_the_bound_stays_within_it),
	 UT_TEST(test_each_shape_has_its_own_hash), UT_TEST(test_a_child_is_bound_to_its_position),
	 UT_TEST(test_a_hot_child_rises_and_stays),
	 UT_TEST(test_a_uniform_load_leaves_the_shape_alone),
	 UT_TEST(test_a_moved_hot_set_is_followed),
	 UT_TEST(test_a_uniform_load_restores_the_balance));
