/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/ondisk/keys.h"

/* Binds a block's ciphertext to its volume and its address. */
struct block_aad {
	uint8_t uuid[PAC_UUID_SIZE];
	uint64_t block;
};

int
pac_keys_expand(const struct pac_keys *keys, const uint8_t parent[PAC_KEY_SIZE], const char *label,
		uint64_t index, enum pac_gcm_size size, struct pac_gcm_key *expanded)
{
	uint8_t raw[PAC_KEY_SIZE];
	int rc = pac_key_derive(parent, keys->uuid, sizeof(keys->uuid), label, index, raw);

	if (rc == 0) {
		pac_gcm_expand(expanded, raw, size);
	}
	pac_wipe(raw, sizeof(raw));
	return rc;
}

void
pac_keys_free(struct pac_keys *keys)
{
	while (keys != NULL) {
		struct pac_keys *replaced = keys->replaced;

		pac_secret_free(keys, sizeof(*keys));
		keys = replaced;
	}
}

bool
pac_keys_secret_is_lasting(const struct pac_header *header, uint32_t key_number)
{
	return header->version < 2 ||
	       PAC_MUTATE("secret-replaced", key_number < header->secret_from, true);
}

int
pac_keys_derive_secret(struct pac_keys *keys, const struct pac_header *header)
{
	bool lasting = pac_keys_secret_is_lasting(header, keys->number);

	return pac_key_derive(lasting ? keys->kept.lasting : keys->volume, keys->uuid,
			      sizeof(keys->uuid), "anchor", 0, keys->anchor_secret);
}

int
pac_keys_derive_metadata(struct pac_keys *keys)
{
	int rc = pac_key_derive(keys->volume, keys->uuid, sizeof(keys->uuid), "metadata", 0,
				keys->metadata);

	if (rc != 0 || !keys->has_previous) {
		return rc;
	}
	return pac_key_derive(keys->kept.previous, keys->uuid, sizeof(keys->uuid), "metadata", 0,
			      keys->previous_metadata);
}

static struct pac_hasher *
hasher_derive(const struct pac_keys *keys, const uint8_t parent[PAC_KEY_SIZE], const char *label)
{
	struct pac_hasher *hasher = NULL;
	uint8_t raw[PAC_KEY_SIZE];

	if (pac_key_derive(parent, keys->uuid, sizeof(keys->uuid), label, 0, raw) == 0) {
		hasher = pac_hasher_create(raw);
	}
	pac_wipe(raw, sizeof(raw));
	return hasher;
}

struct pac_hasher *
pac_keys_tree_hasher(const struct pac_keys *keys)
{
	return hasher_derive(keys, keys->kept.lasting, "tree");
}

struct pac_hasher *
pac_keys_journal_hasher(const struct pac_keys *keys)
{
	return hasher_derive(keys, keys->volume, "journal");
}

/* A generation lasts for 16 TiB of writes, so deriving its key here is rare. */
static const struct pac_gcm_key *
cipher_key(struct pac_cipher *cipher, uint32_t generation)
{
	const struct pac_keys *keys = cipher->keys;
	uint32_t slot = pac_cipher_slot(generation);

	if (cipher->held[slot] != generation + 1ULL) {
		bool previous = pac_keys_is_previous(keys, generation) && keys->has_previous;

		if (pac_keys_expand(
			    keys, previous ? keys->kept.previous : keys->volume, "data", generation,
			    keys->cipher == PAC_CIPHER_AES_128_GCM ? PAC_GCM_128 : PAC_GCM_256,
			    &cipher->expanded[slot]) != 0) {
			return NULL;
		}
		cipher->held[slot] = generation + 1ULL;
	}
	return &cipher->expanded[slot];
}

struct pac_cipher *
pac_cipher_create(const struct pac_keys *keys, uint64_t count)
{
	struct pac_cipher *cipher = pac_secret_alloc(sizeof(*cipher));

	if (cipher == NULL) {
		return NULL;
	}
	cipher->keys = keys;
	if (cipher_key(cipher, pac_keys_generation(keys, count)) == NULL) {
		pac_cipher_free(cipher);
		return NULL;
	}
	return cipher;
}

void
pac_cipher_free(struct pac_cipher *cipher)
{
	pac_secret_free(cipher, sizeof(*cipher));
}

static struct block_aad
block_aad(const struct pac_keys *keys, uint64_t block)
{
	struct block_aad aad = { .block = block };

	memcpy(aad.uuid, keys->uuid, sizeof(aad.uuid));
	return aad;
}

int
pac_cipher_encrypt(struct pac_cipher *cipher, uint64_t count, uint64_t block,
		   struct pac_iov_cursor *src, void *dst, struct pac_entry *entry)
{
	const struct pac_keys *keys = cipher->keys;
	struct block_aad aad = block_aad(keys, block);
	const struct pac_gcm_key *key;

	entry->generation = pac_keys_generation(keys, PAC_MUTATE("key-generations", count, 0));
	key = cipher_key(cipher, entry->generation);
	if (key == NULL) {
		return -ENOMEM;
	}

	pac_keys_nonce(keys, count, entry->nonce);
	if (keys->cipher == PAC_CIPHER_NONE) {
		/* The tag is of the copy, since the client may change its memory meanwhile. */
		pac_iov_gather(src, dst, PAC_BLOCK_SIZE);
		PAC_INJECT("mac-nonces", entry->nonce[0] &= ~1);
		pac_gcm_mac(key, entry->nonce, &aad, sizeof(aad), dst, PAC_BLOCK_SIZE, entry->tag);
	} else {
		pac_gcm_encrypt(key, entry->nonce, &aad, sizeof(aad), src, dst, PAC_BLOCK_SIZE,
				entry->tag);
	}
	return 0;
}

int
pac_cipher_decrypt(struct pac_cipher *cipher, const struct pac_entry *entry, uint64_t block,
		   const void *src, struct pac_iov_cursor *dst)
{
	const struct pac_gcm_key *key = cipher_key(cipher, entry->generation);
	struct block_aad aad = block_aad(cipher->keys, block);
	uint8_t tag[PAC_TAG_SIZE];
	bool good;

	if (key == NULL) {
		return -ENOMEM;
	}
	if (cipher->keys->cipher == PAC_CIPHER_NONE) {
		pac_gcm_mac(key, entry->nonce, &aad, sizeof(aad), src, PAC_BLOCK_SIZE, tag);
		pac_iov_scatter(dst, src, PAC_BLOCK_SIZE);
		good = PAC_MUTATE("verify-mac", pac_gcm_tags_equal(tag, entry->tag), true);
	} else {
		good = pac_gcm_decrypt(key, entry->nonce, &aad, sizeof(aad), src, dst,
				       PAC_BLOCK_SIZE, entry->tag);
	}
	return PAC_MUTATE("verify-data", good, true) ? 0 : -EBADMSG;
}
