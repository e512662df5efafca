/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/merkle/hints.h"

#include "engine/shared.h"
#include "util/table.h"

bool
pac_hints_init(struct pac_hints *hints, const struct pac_layout *layout, uint64_t size)
{
	uint64_t rows;

	hints->first_pblock = layout->first_pblock;
	hints->field_bits = 64 - __builtin_clzll(layout->pblock_span);
	hints->row_words = 1 + PAC_DIV_UP(PAC_LEAF_ENTRIES * hints->field_bits, 64);
	rows = PAC_MIN(layout->leaves, size / sizeof(*hints->words) / hints->row_words);
	if (rows == 0) {
		return true;
	}
	hints->words = pac_table_alloc_sparse(rows * hints->row_words, sizeof(*hints->words));
	hints->used = pac_table_alloc_sparse(PAC_DIV_UP(rows, 64), sizeof(*hints->used));
	hints->rows = hints->words != NULL && hints->used != NULL ? rows : 0;
	return hints->rows > 0;
}

void
pac_hints_fini(struct pac_hints *hints)
{
	pac_table_free(hints->words);
	pac_table_free(hints->used);
}

/* The leaf's row, or NULL if it has none. */
static uint64_t *
row_find(const struct pac_hints *hints, uint64_t leaf)
{
	uint64_t index, *row;

	if (hints->rows == 0) {
		return NULL;
	}
	index = leaf % hints->rows;
	row = pac_hints_row(hints, leaf);
	return pac_load(&hints->used[index / 64]) >> index % 64 & 1 && pac_load(row) == leaf + 1 ?
		       row :
		       NULL;
}

/* A zero entry and a lost one are both out of range. */
static uint64_t
field_of(const struct pac_hints *hints, uint64_t pblock)
{
	uint64_t field = pblock - hints->first_pblock + 1;

	return field >> hints->field_bits == 0 ? field : 0;
}

void
pac_hints_keep(struct pac_hints *hints, uint64_t leaf, const union pac_page *page)
{
	uint64_t word = 0, index, *row;
	uint32_t filled = 0;

	if (hints->rows == 0 || row_find(hints, leaf) != NULL) {
		return;
	}
	row = pac_hints_row(hints, leaf);
	pac_store(row++, leaf + 1);
	for (uint32_t i = 0; i < PAC_LEAF_ENTRIES; i++) {
		uint64_t field = field_of(hints, page->entries[i].pblock);

		word |= field << filled;
		filled += hints->field_bits;
		if (filled >= 64) {
			pac_store(row++, word);
			filled -= 64;
			word = field >> (hints->field_bits - filled);
		}
	}
	if (filled > 0) {
		pac_store(row, word);
	}
	index = leaf % hints->rows;
	pac_store(&hints->used[index / 64], hints->used[index / 64] | 1ULL << index % 64);
}

static uint32_t
field_start(const struct pac_hints *hints, uint64_t block)
{
	return 64 + block % PAC_LEAF_ENTRIES * hints->field_bits;
}

void
pac_hints_set(struct pac_hints *hints, uint64_t block, uint64_t pblock)
{
	uint64_t *word = row_find(hints, block / PAC_LEAF_ENTRIES), mask, field;
	uint32_t bit;

	if (word == NULL) {
		return;
	}
	mask = pac_mask(0, hints->field_bits);
	field = field_of(hints, pblock);
	word += field_start(hints, block) / 64;
	bit = field_start(hints, block) % 64;
	pac_store(word, (word[0] & ~(mask << bit)) | field << bit);
	if (bit + hints->field_bits > 64) {
		pac_store(word + 1, (word[1] & ~(mask >> (64 - bit))) | field >> (64 - bit));
	}
}

uint64_t
pac_hints_find(const struct pac_hints *hints, uint64_t block)
{
	const uint64_t *row = row_find(hints, block / PAC_LEAF_ENTRIES);
	uint32_t bit = field_start(hints, block);
	uint64_t field;

	if (row == NULL) {
		return 0;
	}
	field = pac_load(&row[bit / 64]) >> bit % 64;
	if (bit % 64 + hints->field_bits > 64) {
		field |= pac_load(&row[bit / 64 + 1]) << (64 - bit % 64);
	}
	field &= pac_mask(0, hints->field_bits);
	return field != 0 ? hints->first_pblock + field - 1 : 0;
}
