/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The trees as the format describes them: recursive, with nothing cached and nothing shared. */

#ifndef PAC_UT_REFERENCE_H
#define PAC_UT_REFERENCE_H

#include "ut.h"
#include "engine/ondisk/keys.h"

#include <openssl/evp.h>

static inline struct pac_hash
ref_hash(struct pac_hasher *hasher, uint32_t level, uint64_t index, const void *data, size_t length)
{
	struct pac_hash_request req = {
		.domain = PAC_DOMAIN_TREE,
		.level = level,
		.index = index,
		.data = data,
		.length = length,
	};

	pac_hasher_run(hasher, &req, 1);
	return req.hash;
}

/* Encrypt with OpenSSL, under the volume key, and put the tag, nonce and generation behind it. */
static inline void
ref_encrypt(const struct pac_keys *keys, const uint8_t volume_key[PAC_KEY_SIZE], uint64_t domain,
	    uint64_t index, const struct pac_envelope *envelope, const void *plain, int length,
	    uint8_t *out)
{
	EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
	uint8_t input[PAC_KEY_SIZE + 8] = {}, aad[PAC_UUID_SIZE + 16];
	struct pac_hash key;
	int done;

	UT_REQUIRE(pac_key_derive(volume_key, keys->uuid, PAC_UUID_SIZE, "metadata", 0, input) ==
		   0);
	memcpy(input + PAC_KEY_SIZE, &envelope->generation, 4);
	pac_sha256(input, sizeof(input), &key);
	memcpy(aad, keys->uuid, PAC_UUID_SIZE);
	memcpy(aad + PAC_UUID_SIZE, &domain, 8);
	memcpy(aad + PAC_UUID_SIZE + 8, &index, 8);
	UT_REQUIRE(EVP_EncryptInit(context, EVP_aes_256_gcm(), key.bytes, envelope->nonce) &&
		   EVP_EncryptUpdate(context, NULL, &done, aad, sizeof(aad)) &&
		   EVP_EncryptUpdate(context, out, &done, plain, length) &&
		   EVP_EncryptFinal(context, out + length, &done) &&
		   EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_GCM_GET_TAG, 16, out + length));
	memcpy(out + length + 16, envelope->nonce, 12);
	memcpy(out + length + 28, &envelope->generation, 4);
	EVP_CIPHER_CTX_free(context);
}

/* A row of a balanced tree: nodes first to first + count - 1 of a level. The others are zero. */
struct ref_row {
	struct pac_hasher *hasher;
	uint32_t arity;
	uint32_t level;
	uint64_t first;
	uint64_t count;
	const struct pac_hash *hashes;
};

/* The hash of a node in or above the row. */
static inline struct pac_hash
ref_balanced(const struct ref_row *row, uint32_t level, uint64_t index)
{
	struct pac_hash below[PAC_MAX_FANOUT] = {}, zero = {};

	if (level == row->level) {
		return index - row->first < row->count ? row->hashes[index - row->first] : zero;
	}
	for (uint32_t i = 0; i < row->arity; i++) {
		below[i] = ref_balanced(row, level - 1, index * row->arity + i);
	}
	if (pac_is_zero(below, sizeof(below))) {
		return zero;
	}
	return ref_hash(row->hasher, level, index, below, row->arity * sizeof(zero));
}

/* How many levels a balanced tree needs above so many nodes. It has at least one. */
static inline uint32_t
ref_levels(uint64_t count, uint32_t arity)
{
	uint64_t above = PAC_DIV_UP(count, arity);

	return above == 1 ? 1 : 1 + ref_levels(above, arity);
}

/* A node of a DMT's branch, or with no down, a child. */
struct ref_node {
	struct ref_node *down[2];
	uint32_t child;
};

struct ref_dmt {
	struct ref_node *top;
	struct ref_node pool[128];
	uint32_t used;
};

static inline uint32_t
ref_next_child(const union pac_page *page, uint32_t from)
{
	while (from < 64 && pac_hash_is_zero(&page->dmt.children[from])) {
		from++;
	}
	return from;
}

static inline struct ref_node *
ref_subtree_parse(struct ref_dmt *dmt, const union pac_page *page, uint32_t *next, uint32_t depth)
{
	struct ref_node *node = &dmt->pool[dmt->used];

	if (*next == 64 || page->dmt.depths[*next] < depth || dmt->used == PAC_COUNTOF(dmt->pool)) {
		return NULL;
	}
	dmt->used++;
	*node = (struct ref_node){ .child = *next };
	if (page->dmt.depths[*next] == depth) {
		*next = ref_next_child(page, *next + 1);
		return node;
	}
	node->down[0] = ref_subtree_parse(dmt, page, next, depth + 1);
	node->down[1] = node->down[0] ? ref_subtree_parse(dmt, page, next, depth + 1) : NULL;
	return node->down[1] ? node : NULL;
}

/* Whether a stored page's depths are those of one binary tree over its children, in order. */
static inline bool
ref_dmt_parse(struct ref_dmt *dmt, const union pac_page *page)
{
	uint32_t next = ref_next_child(page, 0);

	dmt->used = 0;
	dmt->top = ref_subtree_parse(dmt, page, &next, 0);
	return dmt->top != NULL && next == 64;
}

static inline uint32_t
ref_edge(const struct ref_node *node, int side)
{
	return node->down[0] == NULL ? node->child : ref_edge(node->down[side], side);
}

static inline struct pac_hash
ref_subtree_hash(struct pac_hasher *hasher, uint32_t level, uint64_t index,
		 const union pac_page *page, const struct ref_node *node)
{
	uint8_t input[68];

	if (node->down[0] == NULL) {
		return page->dmt.children[node->child];
	}
	for (int side = 0; side < 2; side++) {
		struct pac_hash hash =
			ref_subtree_hash(hasher, level, index, page, node->down[side]);

		memcpy(&input[32 * side], &hash, sizeof(hash));
		input[64 + 2 * side] = ref_edge(node->down[side], 0);
		input[65 + 2 * side] = ref_edge(node->down[side], 1);
	}
	return ref_hash(hasher, level, index, input, sizeof(input));
}

/* The hash of a DMT's stored branch, which has a child. */
static inline struct pac_hash
ref_dmt_hash(struct pac_hasher *hasher, uint32_t level, uint64_t index, const union pac_page *page)
{
	uint8_t alone[68] = {};
	struct ref_dmt dmt;

	UT_REQUIRE(ref_dmt_parse(&dmt, page));
	if (dmt.top->down[0] != NULL) {
		return ref_subtree_hash(hasher, level, index, page, dmt.top);
	}
	memcpy(alone, &page->dmt.children[dmt.top->child], PAC_HASH_SIZE);
	alone[64] = alone[65] = dmt.top->child;
	return ref_hash(hasher, level, index, alone, sizeof(alone));
}

#endif
