/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * What identifies an open volume: its header, layout and keys, and the record in its anchor. Every
 * part may read the superblock. Only an open, a header update and the anchor client change it.
 */

#ifndef PAC_SUPERBLOCK_H
#define PAC_SUPERBLOCK_H

#include "engine/ondisk/format.h"

struct pac_superblock {
	/* Reactors load this pointer, and read the layout only during a lookup. */
	struct pac_keys *keys;
	struct pac_layout layout;
	/* The header that the anchor names. */
	struct pac_header header;
	/* The header that the next checkpoint names. It differs only during a header update. */
	const struct pac_header *next_header;
	struct pac_hasher *tree_hasher;
	struct pac_hasher *journal_hasher;

	/* The last record that the anchor acknowledged. */
	struct pac_seal anchored PAC_OWN_LINE;
};

/* Whether the volume has grown in memory, and the anchor does not know of it yet. */
static inline bool
pac_growth_is_unsealed(const struct pac_superblock *sb)
{
	return sb->layout.blocks != sb->header.blocks;
}

#endif
