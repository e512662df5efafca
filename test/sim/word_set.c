/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "word_set.h"

void
word_set_clear(struct word_set *set)
{
	set->round++;
	set->count = 0;
}

static struct word_slot *
slot_of(struct word_set *set, uint64_t word)
{
	uint32_t i = sim_mix(word) % WORD_SET_SLOTS;

	while (set->slots[i].round == set->round && set->slots[i].word != word) {
		i = (i + 1) % WORD_SET_SLOTS;
	}
	return &set->slots[i];
}

void
word_set_add(struct word_set *set, uint64_t word, uint32_t value)
{
	struct word_slot *slot = slot_of(set, word);

	if (slot->round != set->round && set->count < WORD_SET_SLOTS / 2) {
		*slot = (struct word_slot){ word, value, set->round };
		set->count++;
	}
}

const uint32_t *
word_set_find(struct word_set *set, uint64_t word)
{
	const struct word_slot *slot = slot_of(set, word);

	return slot->round == set->round ? &slot->value : NULL;
}
