/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Hints: the physical blocks of the leaves that have left the cache. They take a tenth of the
 * leaves' memory, or less. With a hint, a reactor reads a block while its leaf is being fetched.
 *
 * Nothing trusts a hint: a wrong one shows when the leaf arrives, and costs a second read. So the
 * update thread writes hints while reactors read them, with no version.
 */

#ifndef PAC_HINTS_H
#define PAC_HINTS_H

#include "engine/ondisk/format.h"

struct pac_hints {
	/*
	 * Leaf i may be in row i % rows. A row's first word is i + 1, or 0. The other words are
	 * packed with a field for each entry: 0, or its place in the data area plus 1.
	 */
	uint64_t *words;
	/*
	 * A bit for each row that has been written. No other row is read: that would map Linux's
	 * zero page, and the first write would then have to interrupt every other core.
	 */
	uint64_t *used;
	uint64_t rows;

	uint32_t row_words;
	uint32_t field_bits;
	uint64_t first_pblock;
};

/* Make rows for all leaves, or as many as fit in size bytes. Returns false without memory. */
bool pac_hints_init(struct pac_hints *hints, const struct pac_layout *layout, uint64_t size);
void pac_hints_fini(struct pac_hints *hints);

/* A leaf is leaving the cache. */
void pac_hints_keep(struct pac_hints *hints, uint64_t leaf, const union pac_page *page);

/* An entry of a cached leaf has changed. */
void pac_hints_set(struct pac_hints *hints, uint64_t block, uint64_t pblock);

/* On any thread: where a block probably is, which may be outside the volume; or 0. */
uint64_t pac_hints_find(const struct pac_hints *hints, uint64_t block);

static inline uint64_t
pac_hints_size(const struct pac_hints *hints)
{
	return hints->rows * hints->row_words * sizeof(*hints->words);
}

static inline uint64_t *
pac_hints_row(const struct pac_hints *hints, uint64_t leaf)
{
	return &hints->words[leaf % hints->rows * hints->row_words];
}

#endif
