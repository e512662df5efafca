/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A set of random words, each with a value. A word that does not fit is left out. */

#ifndef SIM_WORD_SET_H
#define SIM_WORD_SET_H

#include "sim.h"

#define WORD_SET_SLOTS (1u << 17)

/* A slot is in use only if it has the set's round. Clear a set before its first use. */
struct word_set {
	struct word_slot {
		uint64_t word;
		uint32_t value;
		uint32_t round;
	} slots[WORD_SET_SLOTS];
	uint32_t count;
	uint32_t round;
};

void word_set_clear(struct word_set *set);

/* A word that is there already keeps its value. */
void word_set_add(struct word_set *set, uint64_t word, uint32_t value);

/* The word's value, or NULL. */
const uint32_t *word_set_find(struct word_set *set, uint64_t word);

static inline uint64_t
word_at(const void *bytes, size_t offset)
{
	uint64_t word;

	memcpy(&word, (const uint8_t *)bytes + offset, sizeof(word));
	return word;
}

#endif
