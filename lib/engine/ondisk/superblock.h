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
	/* The user's key that opened the volume, or that a rekey has put in its place. */
	struct pac_public_key own_key;
	struct pac_hasher *tree_hasher;
	struct pac_hasher *journal_hasher;
	struct pac_meta_cipher *meta_cipher;

	/* The last record that the anchor acknowledged. */
	struct pac_seal anchored PAC_OWN_LINE;
};

/* Whether the volume has grown in memory, and the anchor does not know of it yet. */
static inline bool
pac_growth_is_unsealed(const struct pac_superblock *sb)
{
	return sb->layout.blocks != sb->header.blocks;
}

/*
 * Leaves and records are written for the next checkpoint, so its header decides their form. At an
 * upgrade's switch the journal is empty, and that header says how to read the older leaves.
 */
static inline bool
pac_leaves_are_encrypted(const struct pac_superblock *sb)
{
	return pac_header_leaves(sb->next_header) == PAC_LEAVES_AES_GCM;
}

static inline bool
pac_records_are_encrypted(const struct pac_superblock *sb)
{
	return PAC_MUTATE("records-follow-header", sb->next_header, &sb->header)->version >= 2;
}

#endif
