/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/merkle/hints.h"

#include "engine/shared.h"
#include "util/table.h"

bool
pac_hints_init(struct pac_hints *hints, const struct pac_layout *layout, uint64_t size)
{
	hints->first_pblock = layout->first_pblock;
	hints->field_bits = 64 - __builtin_clzll(layout->pblock_span);
	hints->row_words = 1 + PAC_DIV_UP(PAC_LEAF_ENTRIES * hints->field_bits, 64);
	hints->rows = PAC_MIN(layout->leaves, size / sizeof(*hints->words) / hints->row_words);
	if (hints->rows == 0) {
		return true;
	}
	hints->words =
		pac_table_alloc_sparse(hints->rows * hints->row_words, sizeof(*hints->words));
	return hints->words != NULL;
}

void
pac_hints_fini(struct pac_hints *hints)
{
	pac_table_free(hints->words);
}

/* The leaf's row, or NULL if it has none. */
static uint64_t *
row_find(const struct pac_hints *hints, uint64_t leaf)
{
	uint64_t *row = hints->rows > 0 ? pac_hints_row(hints, leaf) : NULL;

	return row != NULL && pac_load(row) == leaf + 1 ? row : NULL;
}

void
pac_hints_keep(struct pac_hints *hints, uint64_t leaf, const union pac_page *page)
{
	uint64_t mask = pac_mask(0, hints->field_bits), word = 0, *row;
	uint32_t filled = 0;

	if (hints->rows == 0 || row_find(hints, leaf) != NULL) {
		return;
	}
	row = pac_hints_row(hints, leaf);
	pac_store(row++, leaf + 1);
	for (uint32_t i = 0; i < PAC_LEAF_ENTRIES; i++) {
		uint64_t field = page->entries[i].pblock - hints->first_pblock + 1;

		/* A zero entry and a lost one are both out of range. */
		field = field <= mask ? field : 0;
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
}

void
pac_hints_forget(struct pac_hints *hints, uint64_t leaf)
{
	uint64_t *row = row_find(hints, leaf);

	if (row != NULL) {
		pac_store(row, 0);
	}
}

uint64_t
pac_hints_find(const struct pac_hints *hints, uint64_t block)
{
	const uint64_t *row = row_find(hints, block / PAC_LEAF_ENTRIES);
	uint32_t bit = 64 + block % PAC_LEAF_ENTRIES * hints->field_bits;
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
