/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "util/bitset.h"

#include "util/table.h"

bool
pac_bitset_init(struct pac_bitset *set, uint64_t size)
{
	assert(size > 0);
	memset(set, 0, sizeof(*set));
	do {
		size = PAC_DIV_UP(size, 64);
		set->words[set->levels] = size;
		set->level[set->levels] = pac_table_alloc_sparse(size, sizeof(uint64_t));
		if (set->level[set->levels++] == NULL) {
			return false;
		}
	} while (size > 1);
	return true;
}

void
pac_bitset_fini(struct pac_bitset *set)
{
	for (uint32_t i = 0; i < set->levels; i++) {
		pac_table_free(set->level[i]);
	}
	memset(set, 0, sizeof(*set));
}

void
pac_bitset_put_word(struct pac_bitset *set, uint64_t word, uint64_t bits)
{
	assert(word < set->words[0]);
	for (uint32_t i = 0;; i++) {
		bool was_zero = set->level[i][word] == 0;

		set->level[i][word] = bits;
		if (was_zero == (bits == 0) || i + 1 == set->levels) {
			return;
		}
		bits = set->level[i + 1][word / 64] ^ 1ULL << (word % 64);
		word /= 64;
	}
}

uint64_t
pac_bitset_next(const struct pac_bitset *set, uint64_t from)
{
	uint64_t bits;
	uint32_t i;

	for (i = 0;; i++) {
		if (i == set->levels || from / 64 >= set->words[i]) {
			return PAC_BITSET_END;
		}
		bits = set->level[i][from / 64] >> (from % 64);
		if (bits != 0) {
			break;
		}
		from = from / 64 + 1;
	}
	from += __builtin_ctzll(bits);
	while (i-- > 0) {
		from = from * 64 + __builtin_ctzll(set->level[i][from]);
	}
	return from;
}

void
pac_bitset_empty(struct pac_bitset *set)
{
	uint64_t member = 0;

	while ((member = pac_bitset_next(set, member)) != PAC_BITSET_END) {
		pac_bitset_put_word(set, member / 64, 0);
	}
}

void
pac_bitset_enlarge(struct pac_bitset *set, struct pac_bitset *larger)
{
	for (uint32_t i = 0; i < larger->levels; i++) {
		if (i < set->levels) {
			larger->level[i] = pac_table_enlarge(set->level[i], larger->level[i]);
		} else {
			larger->level[i][0] = larger->level[i - 1][0] != 0;
		}
	}
	*set = *larger;
	memset(larger, 0, sizeof(*larger));
}
