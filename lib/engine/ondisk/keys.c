/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/ondisk/keys.h"

/* Binds a block's ciphertext to the volume that wrote it, and to its address. */
struct block_aad {
	uint8_t uuid[PAC_UUID_SIZE];
	uint64_t block;
};

struct pac_author
pac_keys_author(const struct pac_keys *keys, uint32_t generation)
{
	const struct pac_heritage *heritage = &keys->heritage;
	uint32_t parity = generation / PAC_GENERATION_PARITY;

	for (uint32_t i = 0; i < heritage->count; i++) {
		if (generation % PAC_GENERATION_PARITY < heritage->ancestors[i].end) {
			return (struct pac_author){ heritage->ancestors[i].uuid,
						    heritage->volume[i][parity],
						    heritage->metadata[i][parity] };
		}
	}
	if (keys->has_previous && parity != keys->number % 2) {
		return (struct pac_author){ keys->uuid, keys->kept.previous,
					    keys->previous_metadata };
	}
	return (struct pac_author){ keys->uuid, keys->volume, keys->metadata };
}

int
pac_keys_expand(const uint8_t uuid[PAC_UUID_SIZE], const uint8_t parent[PAC_KEY_SIZE],
		const char *label, uint64_t index, enum pac_gcm_size size,
		struct pac_gcm_key *expanded)
{
	uint8_t raw[PAC_KEY_SIZE];
	int rc = pac_key_derive(parent, uuid, PAC_UUID_SIZE, label, index, raw);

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

static int
metadata_derive(const uint8_t *uuid, const uint8_t *volume, uint8_t *metadata)
{
	return pac_key_derive(volume, uuid, PAC_UUID_SIZE, "metadata", 0, metadata);
}

int
pac_keys_derive_metadata(struct pac_keys *keys)
{
	struct pac_heritage *heritage = &keys->heritage;
	int rc = metadata_derive(keys->uuid, keys->volume, keys->metadata);

	if (rc == 0 && keys->has_previous) {
		rc = metadata_derive(keys->uuid, keys->kept.previous, keys->previous_metadata);
	}
	for (uint32_t i = 0; i < heritage->count; i++) {
		for (int parity = 0; parity < 2 && rc == 0; parity++) {
			rc = metadata_derive(heritage->ancestors[i].uuid,
					     heritage->volume[i][parity],
					     heritage->metadata[i][parity]);
		}
	}
	return rc;
}

static struct pac_hasher *
hasher_derive(const uint8_t *uuid, const uint8_t parent[PAC_KEY_SIZE], const char *label)
{
	struct pac_hasher *hasher = NULL;
	uint8_t raw[PAC_KEY_SIZE];

	if (pac_key_derive(parent, uuid, PAC_UUID_SIZE, label, 0, raw) == 0) {
		hasher = pac_hasher_create(raw);
	}
	pac_wipe(raw, sizeof(raw));
	return hasher;
}

struct pac_hasher *
pac_keys_tree_hasher(const struct pac_keys *keys)
{
	bool cloned = !pac_is_zero(keys->tree_uuid, PAC_UUID_SIZE);

	return hasher_derive(cloned ? keys->tree_uuid : keys->uuid, keys->kept.lasting, "tree");
}

struct pac_hasher *
pac_keys_journal_hasher(const struct pac_keys *keys)
{
	return hasher_derive(keys->uuid, keys->volume, "journal");
}

/* A generation lasts for 16 TiB of writes, so deriving its key here is rare. */
static const struct pac_gcm_key *
cipher_key(struct pac_cipher *cipher, uint32_t generation)
{
	const struct pac_keys *keys = cipher->keys;
	uint32_t slot = pac_cipher_slot(generation);

	if (cipher->held[slot] != generation + 1ULL) {
		struct pac_author author = pac_keys_author(keys, generation);

		if (pac_keys_expand(author.uuid, author.volume, "data", generation,
				    keys->cipher == PAC_CIPHER_AES_128_GCM ? PAC_GCM_128 :
									     PAC_GCM_256,
				    &cipher->expanded[slot]) != 0) {
			return NULL;
		}
		cipher->held[slot] = generation + 1ULL;
		cipher->uuids[slot] = author.uuid;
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

/* Call this once the cipher has the generation's key. */
static struct block_aad
block_aad(const struct pac_cipher *cipher, uint32_t generation, uint64_t block)
{
	struct block_aad aad = { .block = block };

	memcpy(aad.uuid, cipher->uuids[pac_cipher_slot(generation)], sizeof(aad.uuid));
	return aad;
}

int
pac_cipher_encrypt(struct pac_cipher *cipher, uint64_t count, uint64_t block,
		   struct pac_iov_cursor *src, void *dst, struct pac_entry *entry)
{
	const struct pac_keys *keys = cipher->keys;
	const struct pac_gcm_key *key;
	struct block_aad aad;

	entry->generation = pac_keys_generation(keys, PAC_MUTATE("key-generations", count, 0));
	key = cipher_key(cipher, entry->generation);
	if (key == NULL) {
		return -ENOMEM;
	}

	aad = block_aad(cipher, entry->generation, block);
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
	struct block_aad aad;
	uint8_t tag[PAC_TAG_SIZE];
	bool good;

	if (key == NULL) {
		return -ENOMEM;
	}
	aad = block_aad(cipher, entry->generation, block);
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
