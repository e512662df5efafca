/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The copy of a DMT's shape, from which a branch is rebuilt. */

#include "branches.h"

#define WIDTH	  64
#define MAX_DEPTH 12
#define ROUNDS	  20000

/* Give the children a random shape, and write it down in preorder as docs/format.md says. */
static void
shape_invent(union pac_page *page, const uint32_t *children, uint32_t count, uint32_t depth,
	     struct pac_outline *outline, uint32_t *bit)
{
	uint32_t most, least, left;

	if (count == 1) {
		page->dmt.depths[children[0]] = depth;
		(*bit)++;
		return;
	}
	outline->bits[*bit / 64] |= 1ULL << *bit % 64;
	(*bit)++;
	most = PAC_MIN(count - 1, 1u << (MAX_DEPTH - depth - 1));
	least = count - most;
	/* Lopsided half of the time, to reach the greatest depth. */
	left = ut_random_below(2) ? least + ut_random_below(most - least + 1) :
	       ut_random_below(2) ? least :
				    most;
	shape_invent(page, children, left, depth + 1, outline, bit);
	shape_invent(page, children + left, count - left, depth + 1, outline, bit);
}

static struct pac_outline
page_invent(union pac_page *page)
{
	uint32_t children[WIDTH], count = 0, bit = 0, density = ut_random_below(WIDTH + 1);
	uint32_t surely = ut_random_below(WIDTH);
	struct pac_outline outline = {};

	memset(page, 0, sizeof(*page));
	for (uint32_t child = 0; child < WIDTH; child++) {
		if (child == surely || ut_random_below(WIDTH) < density) {
			ut_random_fill(&page->children[child], sizeof(struct pac_hash));
			children[count++] = child;
		}
	}
	shape_invent(page, children, count, 0, &outline, &bit);
	return outline;
}

/* The same children, and rubbish behind them. */
static union pac_page
page_strip(const union pac_page *page)
{
	union pac_page bare;

	ut_random_fill(&bare, sizeof(bare));
	memcpy(bare.dmt.children, page->dmt.children, sizeof(bare.dmt.children));
	return bare;
}

static void
test_every_shape_comes_back_from_its_outline(void)
{
	uint32_t alone = 0, full = 0, deepest = 0;
	struct fixture f;

	fixture_init(&f, &pac_tree_dmt, 2, WIDTH);
	for (int round = 0; round < ROUNDS; round++) {
		union pac_page page, rebuilt;
		struct pac_outline expected = page_invent(&page);
		struct pac_outline outline = pac_tree_dmt.outline(&page);

		UT_REQUIRE(fixture_load(&f, &page));
		UT_REQUIRE(memcmp(&outline, &expected, sizeof(outline)) == 0);
		rebuilt = page_strip(&page);
		pac_tree_dmt.arrange(&rebuilt, &outline);
		UT_REQUIRE(memcmp(&rebuilt, &page, sizeof(page)) == 0);

		alone += pac_is_zero(page.dmt.depths, WIDTH);
		full += memchr(page.dmt.depths, 0, WIDTH) == NULL;
		deepest += memchr(page.dmt.depths, MAX_DEPTH, WIDTH) != NULL;
	}
	CU_ASSERT(alone > 0 && full > 0 && deepest > 0);
}

/* That is all that a volume of format 1 has to go on. */
static void
test_no_outline_gives_the_shape_of_a_branch_that_was_never_splayed(void)
{
	for (int round = 0; round < ROUNDS / 10; round++) {
		union pac_page page, rebuilt;
		struct fixture f;

		page_invent(&page);
		rebuilt = page_strip(&page);
		pac_tree_dmt.arrange(&rebuilt, NULL);
		fixture_init(&f, &pac_tree_dmt, 2, WIDTH);
		for (uint32_t child = 0; child < WIDTH; child++) {
			if (!pac_hash_is_zero(&page.children[child])) {
				fixture_set(&f, child, true);
			}
		}
		page = fixture_stored(&f);
		UT_REQUIRE(memcmp(rebuilt.dmt.depths, page.dmt.depths, WIDTH) == 0);
		UT_REQUIRE(fixture_load(&f, &rebuilt));
	}
}

/* No hash covers an outline, so the base may offer any. */
static void
test_a_false_outline_never_gives_another_shape_the_same_hash(void)
{
	uint32_t others = 0;
	struct fixture f;

	fixture_init(&f, &pac_tree_dmt, 2, WIDTH);
	for (int round = 0; round < ROUNDS; round++) {
		union pac_page page, rebuilt;
		struct pac_outline outline = page_invent(&page);
		uint32_t bit = ut_random_below(127);
		struct pac_hash hash;

		UT_REQUIRE(fixture_load(&f, &page));
		hash = fixture_hash(&f);
		if (round % 4 == 0) {
			ut_random_fill(&outline, sizeof(outline));
		}
		outline.bits[bit / 64] ^= 1ULL << bit % 64;
		outline.bits[(bit + 1) / 64] ^= 1ULL << (bit + 1) % 64;
		rebuilt = page_strip(&page);
		pac_tree_dmt.arrange(&rebuilt, &outline);
		if (memcmp(&rebuilt, &page, sizeof(page)) != 0 && fixture_load(&f, &rebuilt)) {
			UT_REQUIRE(!hashes_equal(fixture_hash(&f), hash));
			others++;
		}
	}
	CU_ASSERT(others > 100);
}

static void
test_a_parent_stores_the_outlines_of_its_children_only(void)
{
	struct pac_outline kept[WIDTH] = {}, outline = { { 11, 12 } };
	union pac_page stored;
	struct fixture f;
	struct pac_hash hash;

	fixture_init(&f, &pac_tree_dmt, 2, WIDTH);
	f.branch.outlines = kept;
	fixture_set(&f, 3, true);
	fixture_set(&f, 9, true);
	hash = fixture_hash(&f);
	kept[3] = kept[4] = outline;
	stored = fixture_stored(&f);
	CU_ASSERT(pac_is_zero(&stored.dmt.outlines[4], sizeof(outline)));

	memset(kept, 0, sizeof(kept));
	UT_REQUIRE(fixture_load(&f, &stored));
	CU_ASSERT(memcmp(&kept[3], &outline, sizeof(outline)) == 0);
	CU_ASSERT(hashes_equal(fixture_hash(&f), hash));

	/* As in format 1, or above the leaves. */
	f.branch.outlines = NULL;
	CU_ASSERT(!fixture_load(&f, &stored));
	f.branch.outlines = kept;
	stored.dmt.outlines[4] = outline;
	CU_ASSERT(!fixture_load(&f, &stored));
}

UT_SUITE(UT_TEST(test_every_shape_comes_back_from_its_outline),
	 UT_TEST(test_no_outline_gives_the_shape_of_a_branch_that_was_never_splayed),
	 UT_TEST(test_a_false_outline_never_gives_another_shape_the_same_hash),
	 UT_TEST(test_a_parent_stores_the_outlines_of_its_children_only));
