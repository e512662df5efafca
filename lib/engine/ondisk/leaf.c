/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/ondisk/leaf.h"

#include "engine/shared.h"

/* What follows the entries. A clear leaf has zeroes here, and so has any leaf in memory. */
struct trailer {
	union {
		struct pac_envelope envelope;
		struct pac_hash hash;
	};
	uint8_t zeroes[PAC_BLOCK_SIZE - PAC_LEAF_BYTES - sizeof(struct pac_envelope)];
};

static const struct trailer g_no_trailer;

static struct pac_contents
leaf_contents(uint64_t index)
{
	return (struct pac_contents){ PAC_DOMAIN_TREE, index, PAC_LEAF_BYTES };
}

static bool
has_trailer(const void *stored, const struct trailer *trailer)
{
	return memcmp((const uint8_t *)stored + PAC_LEAF_BYTES, trailer, sizeof(*trailer)) == 0;
}

struct pac_hash
pac_leaf_encrypt(struct pac_meta_cipher *cipher, uint64_t count, uint64_t index,
		 const union pac_page *leaf, void *stored)
{
	struct trailer trailer = {
		.envelope = pac_envelope_encrypt(cipher, count, leaf_contents(index), leaf, stored),
	};

	memcpy((uint8_t *)stored + PAC_LEAF_BYTES, &trailer, sizeof(trailer));
	PAC_INJECT("leaves-are-hidden", memcpy((uint8_t *)stored + PAC_BLOCK_SIZE - PAC_TAG_SIZE,
					       leaf->entries[0].tag, PAC_TAG_SIZE));
	return trailer.hash;
}

bool
pac_leaf_repeat(struct pac_meta_cipher *cipher, const struct pac_hash *hash, uint64_t index,
		const union pac_page *leaf, void *stored)
{
	struct trailer trailer = { .hash = *hash };

	if (!pac_envelope_repeat(cipher, &trailer.envelope, leaf_contents(index), leaf, stored)) {
		return false;
	}
	memcpy((uint8_t *)stored + PAC_LEAF_BYTES, &trailer, sizeof(trailer));
	return true;
}

bool
pac_leaf_decrypt(struct pac_meta_cipher *cipher, const struct pac_hash *hash, uint64_t index,
		 const void *stored, union pac_page *leaf, const struct pac_layout *layout)
{
	struct trailer trailer = { .hash = *hash };

	PAC_INJECT("leaf-envelope-from-parent", trailer.hash = pac_leaf_claim(stored));
	if (PAC_MUTATE("leaf-trailer-is-checked", !has_trailer(stored, &trailer), false)) {
		return false;
	}
	/* A delayed reactor may still be reading the frame. It then finds the version changed. */
	if (!pac_envelope_decrypt(cipher, &trailer.envelope, leaf_contents(index), stored, leaf)) {
		PAC_OMIT("verify-leaves", return false);
	}
	pac_store_words((uint8_t *)leaf + PAC_LEAF_BYTES, &g_no_trailer, sizeof(g_no_trailer));
	return pac_leaf_is_valid(leaf, layout);
}

struct pac_hash
pac_leaf_claim(const void *stored)
{
	struct pac_hash hash;

	memcpy(&hash, (const uint8_t *)stored + PAC_LEAF_BYTES, sizeof(hash));
	return hash;
}

bool
pac_leaf_is_clear(const struct pac_header *header, const void *stored)
{
	return pac_header_leaves(header) == PAC_LEAVES_SHA_256 ||
	       (PAC_MUTATE("conversion-reads-clear", header->converting, false) &&
		has_trailer(stored, &g_no_trailer));
}
