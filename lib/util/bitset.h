/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A set of small integers that finds its next member quickly, however sparse it is. Above the
 * bits are levels of summaries, each with one bit for every word below that is not zero.
 * Memory is touched only where members have been.
 */

#ifndef PAC_BITSET_H
#define PAC_BITSET_H

#include "util/util.h"

#define PAC_BITSET_END	  UINT64_MAX
#define PAC_BITSET_LEVELS 11

struct pac_bitset {
	uint64_t *level[PAC_BITSET_LEVELS];
	uint64_t words[PAC_BITSET_LEVELS];
	uint32_t levels;
};

/* An empty set for 0 to size - 1. Returns false without memory. */
bool pac_bitset_init(struct pac_bitset *set, uint64_t size);

/* Accepts a set that is all zero bytes, or whose init failed. */
void pac_bitset_fini(struct pac_bitset *set);

/* Replace the 64 members that start at 64 * word. */
void pac_bitset_put_word(struct pac_bitset *set, uint64_t word, uint64_t bits);

/* The lowest member that is at least from, or PAC_BITSET_END. */
uint64_t pac_bitset_next(const struct pac_bitset *set, uint64_t from);

void pac_bitset_empty(struct pac_bitset *set);

/* Enlarge set to the size of larger, a new set that is consumed. Large sets are not copied. */
void pac_bitset_enlarge(struct pac_bitset *set, struct pac_bitset *larger);

static inline uint64_t
pac_bitset_word(const struct pac_bitset *set, uint64_t word)
{
	return set->level[0][word];
}

static inline bool
pac_bitset_has(const struct pac_bitset *set, uint64_t member)
{
	return pac_bitset_word(set, member / 64) >> (member % 64) & 1;
}

/* Returns whether the member is new. */
static inline bool
pac_bitset_add(struct pac_bitset *set, uint64_t member)
{
	if (pac_bitset_has(set, member)) {
		return false;
	}
	pac_bitset_put_word(set, member / 64,
			    pac_bitset_word(set, member / 64) | 1ULL << (member % 64));
	return true;
}

static inline void
pac_bitset_remove(struct pac_bitset *set, uint64_t member)
{
	pac_bitset_put_word(set, member / 64,
			    pac_bitset_word(set, member / 64) & ~(1ULL << (member % 64)));
}

#endif
