/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/keys.h"

#include "crypto/key.h"

/* Binds a block's ciphertext to its volume and its address. */
struct block_aad {
	uint8_t uuid[PAC_UUID_SIZE];
	uint64_t block;
};

static int
key_expand(const struct pac_keys *keys, const uint8_t parent[PAC_KEY_SIZE], const char *label,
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

int
pac_keys_wrap(struct pac_keys *keys, struct pac_key_slot *slot)
{
	struct iovec iov = { keys->volume, PAC_KEY_SIZE };
	struct pac_iov_cursor src = { .iov = &iov };
	struct pac_gcm_key wrap;
	int rc = key_expand(keys, keys->user, "wrap", 0, PAC_GCM_256, &wrap);

	if (rc == 0) {
		slot->used = 1;
		pac_gcm_encrypt(&wrap, slot->nonce, keys->uuid, sizeof(keys->uuid), &src,
				slot->wrapped, PAC_KEY_SIZE, slot->tag);
	}
	pac_wipe(&wrap, sizeof(wrap));
	return rc;
}

int
pac_keys_unwrap(struct pac_keys *keys, const struct pac_header *header)
{
	struct iovec iov = { keys->volume, PAC_KEY_SIZE };
	struct pac_gcm_key wrap;
	bool found = false;
	int rc = key_expand(keys, keys->user, "wrap", 0, PAC_GCM_256, &wrap);

	if (rc != 0) {
		return rc;
	}
	for (int i = 0; i < PAC_KEY_SLOTS && !found; i++) {
		const struct pac_key_slot *slot = &header->key_slots[i];
		struct pac_iov_cursor dst = { .iov = &iov };

		found = slot->used &&
			pac_gcm_decrypt(&wrap, slot->nonce, keys->uuid, sizeof(keys->uuid),
					slot->wrapped, &dst, PAC_KEY_SIZE, slot->tag);
	}
	pac_wipe(&wrap, sizeof(wrap));
	return found ? 0 : PAC_E_WRONG_KEY;
}

struct pac_hasher *
pac_keys_hasher(const struct pac_keys *keys, const char *label)
{
	struct pac_hasher *hasher = NULL;
	uint8_t raw[PAC_KEY_SIZE];

	if (pac_key_derive(keys->volume, keys->uuid, sizeof(keys->uuid), label, 0, raw) == 0) {
		hasher = pac_hasher_create(raw);
	}
	pac_wipe(raw, sizeof(raw));
	return hasher;
}

/* A generation lasts for 16 TiB of writes, so deriving its key here is rare. */
static const struct pac_gcm_key *
cipher_key(struct pac_cipher *cipher, uint32_t generation)
{
	enum pac_gcm_size size =
		cipher->keys->cipher == PAC_CIPHER_AES_128_GCM ? PAC_GCM_128 : PAC_GCM_256;
	uint32_t slot = generation % PAC_CIPHER_KEYS;

	if (cipher->held[slot] != generation + 1ULL) {
		if (key_expand(cipher->keys, cipher->keys->volume, "data", generation, size,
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
	if (cipher_key(cipher, count >> keys->generation_shift) == NULL) {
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
	uint64_t low;
	uint32_t high;

	entry->generation = count >> keys->generation_shift;
	key = cipher_key(cipher, entry->generation);
	if (key == NULL) {
		return -ENOMEM;
	}

	memcpy(&low, keys->first_nonce, sizeof(low));
	memcpy(&high, keys->first_nonce + sizeof(low), sizeof(high));
	high += __builtin_add_overflow(low, count, &low);
	memcpy(entry->nonce, &low, sizeof(low));
	memcpy(entry->nonce + sizeof(low), &high, sizeof(high));

	if (keys->cipher == PAC_CIPHER_NONE) {
		/* The tag is of the copy, since the client may change its memory meanwhile. */
		pac_iov_gather(src, dst, PAC_BLOCK_SIZE);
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
		good = pac_gcm_tags_equal(tag, entry->tag);
	} else {
		good = pac_gcm_decrypt(key, entry->nonce, &aad, sizeof(aad), src, dst,
				       PAC_BLOCK_SIZE, entry->tag);
	}
	return good ? 0 : -EBADMSG;
}
