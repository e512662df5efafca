/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* One branch of any kind, used as tree.c uses it. */

#ifndef PAC_UT_BRANCHES_H
#define PAC_UT_BRANCHES_H

#include "reference.h"
#include "engine/ondisk/branch.h"

/* Not to be copied, since it points into itself. */
struct fixture {
	const struct pac_tree_kind *kind;
	struct pac_branch branch;
	union pac_page page;
	uint64_t state[256];
	uint64_t hashes;
};

static inline struct pac_hasher *
fixture_hasher(void)
{
	static const uint8_t key[PAC_KEY_SIZE] = { 7 };
	static struct pac_hasher *hasher;

	hasher = hasher ?: pac_hasher_create(key);
	UT_REQUIRE(hasher != NULL);
	return hasher;
}

/* Take in a stored page. The state starts as rubbish, like that of a frame that is reused. */
static inline bool
fixture_load(struct fixture *f, const union pac_page *stored)
{
	f->page = *stored;
	memset(f->state, 0xa5, f->kind->state_size);
	return f->kind->decode(&f->branch);
}

/* An empty branch. One of less than the full width is the root. */
static inline void
fixture_init(struct fixture *f, const struct pac_tree_kind *kind, uint32_t arity, uint32_t width)
{
	static const union pac_page zero;

	f->kind = kind;
	f->hashes = 0;
	f->branch = (struct pac_branch){
		.page = &f->page,
		.state = f->state,
		.level = 1 + ut_random_below(4),
		.index = width == kind->fanout(arity) ? ut_random_below(1000) : 0,
		.width = width,
		.arity = arity,
		.hasher = fixture_hasher(),
		.hash_count = &f->hashes,
	};
	UT_REQUIRE(kind->state_size <= sizeof(f->state) && fixture_load(f, &zero));
}

/* Give a child a new hash, or the zero one. */
static inline struct pac_hash
fixture_set(struct fixture *f, uint32_t child, bool present)
{
	struct pac_hash hash = {};

	ut_random_fill(&hash, present ? sizeof(hash) : 0);
	f->page.children[child] = hash;
	f->kind->child_changed(&f->branch, child);
	return hash;
}

static inline void
fixture_fill(struct fixture *f)
{
	for (uint32_t child = 0; child < f->branch.width; child++) {
		fixture_set(f, child, true);
	}
}

static inline struct pac_hash
fixture_hash(struct fixture *f)
{
	struct pac_hash_request req = f->kind->prepare(&f->branch);
	struct pac_hash hash;

	pac_branch_hash(&f->branch, &req, &hash);
	return hash;
}

static inline union pac_page
fixture_stored(const struct fixture *f)
{
	union pac_page stored;

	memset(&stored, 0xa5, sizeof(stored));
	f->kind->encode(&f->branch, &stored);
	return stored;
}

static inline bool
hashes_equal(struct pac_hash a, struct pac_hash b)
{
	return memcmp(&a, &b, sizeof(a)) == 0;
}

#endif
