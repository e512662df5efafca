/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What holds for every kind of tree, at every arity and every width of the root. */

#include "branches.h"

static void
for_each_shape(void (*check)(struct fixture *f), bool every_width)
{
	for (uint32_t type = 1; pac_tree_kind(type) != NULL; type++) {
		for (uint32_t arity = 2; arity <= PAC_MAX_FANOUT; arity *= 2) {
			uint32_t fanout = pac_tree_kind(type)->fanout(arity);

			for (uint32_t width = fanout; width > 0;
			     width = every_width ? width - 1 : width / 6) {
				struct fixture f;

				fixture_init(&f, pac_tree_kind(type), arity, width);
				check(&f);
			}
		}
	}
}

static struct pac_hash
expected_hash(const struct fixture *f, const union pac_page *stored)
{
	const struct pac_branch *branch = &f->branch;
	uint32_t fanout = f->kind->fanout(branch->arity);
	const struct ref_row row = {
		.hasher = branch->hasher,
		.arity = branch->arity,
		.level = (branch->level - 1) * ref_levels(fanout, branch->arity),
		.first = branch->index * fanout,
		.count = branch->width,
		.hashes = stored->children,
	};

	if (f->kind == &pac_tree_dmt) {
		return ref_dmt_hash(branch->hasher, branch->level, branch->index, stored);
	}
	return ref_balanced(&row, row.level + ref_levels(branch->width, branch->arity),
			    branch->index);
}

static void
check_random_steps(struct fixture *f)
{
	uint32_t width = f->branch.width, fanout = f->kind->fanout(f->branch.arity);
	uint32_t hot = 0, present_percent = 0;
	union pac_page model = {}, stored, again;

	for (int step = 0; step < (f->kind->warm != NULL ? 3000 : 300); step++) {
		uint32_t child = ut_random_below(width);

		if (step % 100 == 0) {
			hot = child;
			present_percent = 10 + 30 * ut_random_below(4);
		}
		if (f->kind->warm != NULL && ut_random_below(2)) {
			f->kind->warm(&f->branch, ut_random_below(3) ? hot : child);
		} else {
			model.children[child] =
				fixture_set(f, child, ut_random_below(100) < present_percent);
		}
		/* Changes pile up between hashes, as they do between checkpoints. */
		if (ut_random_below(6) != 0) {
			continue;
		}

		stored = fixture_stored(f);
		UT_REQUIRE(memcmp(&stored, &model, fanout * sizeof(struct pac_hash)) == 0);
		if (pac_is_zero(&model, sizeof(model))) {
			UT_REQUIRE(pac_is_zero(&stored, sizeof(stored)));
			continue;
		}
		UT_REQUIRE(hashes_equal(fixture_hash(f), expected_hash(f, &stored)));
		if (ut_random_below(8) == 0) {
			UT_REQUIRE(fixture_load(f, &stored));
			again = fixture_stored(f);
			UT_REQUIRE(memcmp(&again, &stored, sizeof(stored)) == 0);
			UT_REQUIRE(hashes_equal(fixture_hash(f), expected_hash(f, &stored)));
		}
	}
}

static void
test_matches_the_reference(void)
{
	for_each_shape(check_random_steps, true);
}

static void
check_update_cost(struct fixture *f)
{
	fixture_fill(f);
	for (int i = 0; f->kind->warm != NULL && i < 50; i++) {
		f->kind->warm(&f->branch, f->branch.width / 3);
	}
	fixture_hash(f);
	for (uint32_t child = 0; child < f->branch.width; child++) {
		f->hashes = 0;
		fixture_set(f, child, true);
		fixture_hash(f);
		CU_ASSERT(f->hashes == f->kind->depth(&f->branch, child));
		CU_ASSERT(f->kind->warm != NULL ||
			  f->hashes == ref_levels(f->branch.width, f->branch.arity));
	}
}

static void
test_an_update_hashes_its_path_only(void)
{
	for_each_shape(check_update_cost, true);
}

static bool
is_noticed(struct fixture *f, const union pac_page *stored, struct pac_hash hash)
{
	return !fixture_load(f, stored) || !hashes_equal(fixture_hash(f), hash);
}

static void
check_changes_are_noticed(struct fixture *f)
{
	uint32_t fanout = f->kind->fanout(f->branch.arity);
	union pac_page stored, changed;
	struct pac_hash hash;

	for (uint32_t child = 0; child < f->branch.width; child++) {
		fixture_set(f, child, child == 0 || ut_random_below(2));
	}
	stored = fixture_stored(f);
	hash = fixture_hash(f);
	CU_ASSERT(!is_noticed(f, &stored, hash));

	for (size_t byte = 0; byte < sizeof(stored); byte++) {
		changed = stored;
		((uint8_t *)&changed)[byte] ^= 1 << ut_random_below(8);
		CU_ASSERT(is_noticed(f, &changed, hash));
	}
	for (uint32_t child = 1; child < fanout; child++) {
		changed = stored;
		changed.children[0] = stored.children[child];
		changed.children[child] = stored.children[0];
		CU_ASSERT(is_noticed(f, &changed, hash));
	}

	f->branch.index++;
	CU_ASSERT(is_noticed(f, &stored, hash));
	f->branch.index--;
	f->branch.level++;
	CU_ASSERT(is_noticed(f, &stored, hash));
}

static void
test_changed_or_moved_page_is_noticed(void)
{
	for_each_shape(check_changes_are_noticed, false);
}

static void
test_kinds_and_fanouts(void)
{
	static const uint32_t fanouts[] = { 64, 64, 64, 16, 32, 64, 128, 0 };

	CU_ASSERT(pac_tree_kind(0) == NULL && pac_tree_kind(UINT32_MAX) == NULL);
	CU_ASSERT(pac_tree_kind(1) == &pac_tree_balanced && pac_tree_kind(2) == &pac_tree_dmt);
	for (size_t i = 0; i < PAC_COUNTOF(fanouts); i++) {
		CU_ASSERT(pac_tree_balanced.fanout(2 << i) == fanouts[i]);
		CU_ASSERT(pac_tree_dmt.fanout(2 << i) == (i == 0 ? 64 : 0));
	}
}

UT_SUITE(UT_TEST(test_kinds_and_fanouts), UT_TEST(test_matches_the_reference),
	 UT_TEST(test_an_update_hashes_its_path_only),
	 UT_TEST(test_changed_or_moved_page_is_noticed));
