/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A tree page above the leaves, of any kind. It is decoded before its hash can be checked. */

#include "fuzz.h"
#include "engine/ondisk/branch.h"

static const struct pac_tree_kind *g_kind;

static struct pac_hash
branch_hash(const struct pac_branch *branch)
{
	struct pac_hash_request req = g_kind->prepare(branch);
	struct pac_hash hash;

	pac_branch_hash(branch, &req, &hash);
	return hash;
}

/* As in tree.c, a page with no child is refused before it is decoded. */
static bool
branch_load(const struct pac_branch *branch, const union pac_page *stored)
{
	*branch->page = *stored;
	return !pac_is_zero(stored, g_kind->fanout(branch->arity) * sizeof(struct pac_hash)) &&
	       g_kind->decode(branch);
}

static void
child_use(const struct pac_branch *branch, uint32_t child, bool present, uint32_t samples)
{
	branch->page->children[child] = (struct pac_hash){ { present } };
	g_kind->child_changed(branch, child);
	while (g_kind->warm != NULL && samples-- > 0) {
		g_kind->warm(branch, child);
	}
}

static void
valid_page_make(const struct pac_branch *branch, uint32_t stride, union pac_page *stored)
{
	bool decoded = g_kind->decode(branch);

	assert(decoded);
	for (uint32_t child = 0; child < branch->width; child += stride) {
		child_use(branch, child, true, child == stride ? 8 : 0);
	}
	g_kind->encode(branch, stored);
}

/* An accepted page is the one encoding of its tree, its hash covers it, and it can be used. */
static void
check_accepted(const struct pac_branch *branch, const union pac_page *stored, const uint8_t *input,
	       size_t size)
{
	struct pac_hash hash = branch_hash(branch), other;
	union pac_page again;
	bool loaded;

	g_kind->encode(branch, &again);
	assert(memcmp(&again, stored, sizeof(again)) == 0);
	fuzz_flip(&again, sizeof(again), input, size);
	if (branch_load(branch, &again)) {
		other = branch_hash(branch);
		assert(!pac_hash_equal(&other, &hash));
	}

	loaded = branch_load(branch, stored);
	assert(loaded);
	for (size_t i = 0; i < PAC_MIN(size, 4); i++) {
		child_use(branch, input[i] % branch->width, input[i] >> 7, 4);
	}
	child_use(branch, 0, true, 0);
	hash = branch_hash(branch);
	g_kind->encode(branch, &again);
	loaded = branch_load(branch, &again);
	assert(loaded);
	other = branch_hash(branch);
	assert(pac_hash_equal(&other, &hash));
}

/* A rebuild takes outlines from pages that are malformed, and from bytes that no hash covers. */
static void
check_outlines(const struct pac_branch *branch, const union pac_page *stored, const uint8_t *input,
	       size_t size)
{
	struct pac_outline outline = g_kind->outline(stored);
	union pac_page page = *stored;

	g_kind->arrange(&page, &outline);
	if (branch_load(branch, stored)) {
		assert(memcmp(&page, stored, sizeof(page)) == 0);
	}

	fuzz_patch(&outline, sizeof(outline), input, size);
	g_kind->arrange(&page, &outline);
	assert(memcmp(page.dmt.children, stored->dmt.children, sizeof(page.dmt.children)) == 0);
	if (branch_load(branch, &page)) {
		check_accepted(branch, &page, input, size);
	}
}

int
LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
	/* The input's first bytes choose the tree, the width and how many children there are. */
	uint8_t choices[3] = {};
	size_t taken = PAC_MIN(size, sizeof(choices));
	union pac_page page = {}, stored;
	uint64_t hashes = 0;
	struct pac_branch branch = {
		.page = &page,
		.level = 1,
		.hasher = g_fuzz_hasher,
		.hash_count = &hashes,
	};
	uint32_t fanout;

	memcpy(choices, input, taken);
	input += taken;
	size -= taken;
	g_kind = choices[0] % 2 ? &pac_tree_balanced : &pac_tree_dmt;
	branch.arity = choices[0] % 2 ? 2 << choices[0] / 2 % 7 : 2;
	fanout = g_kind->fanout(branch.arity);
	branch.width = fanout - choices[1] % fanout;
	branch.state = malloc(g_kind->state_size);
	assert(branch.state != NULL);

	valid_page_make(&branch, 1 + choices[2] % 32, &stored);
	/* Half the inputs aim at a DMT's depths, which are few of the page's bytes. */
	if (choices[2] < 128) {
		fuzz_patch(stored.dmt.depths, sizeof(stored.dmt.depths), input, size);
	} else {
		fuzz_patch(&stored, sizeof(stored), input, size);
	}
	if (branch_load(&branch, &stored)) {
		check_accepted(&branch, &stored, input, size);
	} else {
		assert(size > 0);
	}
	if (g_kind->outline != NULL) {
		check_outlines(&branch, &stored, input, size);
	}
	free(branch.state);
	return 0;
}
