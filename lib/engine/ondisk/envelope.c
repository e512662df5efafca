/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/ondisk/envelope.h"

/* Binds a ciphertext to the volume that wrote it, its kind and its place. */
struct contents_aad {
	uint8_t uuid[PAC_UUID_SIZE];
	uint64_t domain;
	uint64_t index;
};

struct pac_meta_cipher *
pac_meta_cipher_create(const struct pac_keys *keys)
{
	struct pac_meta_cipher *cipher = pac_secret_alloc(sizeof(*cipher));

	if (cipher != NULL) {
		cipher->slots.keys = keys;
	}
	return cipher;
}

void
pac_meta_cipher_free(struct pac_meta_cipher *cipher)
{
	pac_secret_free(cipher, sizeof(*cipher));
}

/* One hash of a fixed length makes the key. HKDF could run out of memory in mid-checkpoint. */
static const struct pac_gcm_key *
generation_key(struct pac_cipher *slots, uint32_t generation)
{
	uint32_t slot = pac_cipher_slot(generation);

	if (slots->held[slot] != generation + 1ULL) {
		struct pac_author author = pac_keys_author(slots->keys, generation);
		struct {
			uint8_t secret[PAC_KEY_SIZE];
			uint64_t generation;
		} input = { .generation = PAC_MUTATE("metadata-generations", generation, 0) };
		struct pac_hash raw;

		memcpy(input.secret, author.metadata, PAC_KEY_SIZE);
		pac_sha256(&input, sizeof(input), &raw);
		pac_gcm_expand(&slots->expanded[slot], raw.bytes, PAC_GCM_256);
		pac_wipe(&input, sizeof(input));
		pac_wipe(&raw, sizeof(raw));
		slots->held[slot] = generation + 1ULL;
		slots->uuids[slot] = author.uuid;
	}
	return &slots->expanded[slot];
}

/* Call this once the cipher has the generation's key. */
static struct contents_aad
contents_aad(const struct pac_meta_cipher *cipher, uint32_t generation,
	     struct pac_contents contents)
{
	struct contents_aad aad = { .domain = contents.domain, .index = contents.index };

	memcpy(aad.uuid, cipher->slots.uuids[pac_cipher_slot(generation)], sizeof(aad.uuid));
	return aad;
}

/* Fill in the tag of an envelope that has its nonce and its generation. */
static void
contents_encrypt(struct pac_meta_cipher *cipher, struct pac_envelope *envelope,
		 struct pac_contents contents, const void *src, void *dst)
{
	const struct pac_gcm_key *key = generation_key(&cipher->slots, envelope->generation);
	struct contents_aad aad = contents_aad(cipher, envelope->generation, contents);
	struct iovec iov = { (void *)src, contents.length };
	struct pac_iov_cursor cursor = { .iov = &iov };

	pac_gcm_encrypt(key, envelope->nonce, &aad, sizeof(aad), &cursor, dst, contents.length,
			envelope->tag);
}

struct pac_envelope
pac_envelope_encrypt(struct pac_meta_cipher *cipher, uint64_t count, struct pac_contents contents,
		     const void *src, void *dst)
{
	struct pac_envelope envelope;

	envelope.generation = pac_keys_generation(cipher->slots.keys, count);
	pac_keys_nonce(cipher->slots.keys, count, envelope.nonce);
	contents_encrypt(cipher, &envelope, contents, src, dst);
	return envelope;
}

bool
pac_envelope_repeat(struct pac_meta_cipher *cipher, const struct pac_envelope *envelope,
		    struct pac_contents contents, const void *src, void *dst)
{
	struct pac_envelope again = *envelope;
	uint8_t scratch[PAC_BLOCK_SIZE];

	assert(contents.length <= sizeof(scratch));
	contents_encrypt(cipher, &again, contents, src, scratch);
	if (!pac_gcm_tags_equal(again.tag, envelope->tag)) {
		pac_wipe(&again, sizeof(again));
		pac_wipe(scratch, contents.length);
		return false;
	}
	memcpy(dst, scratch, contents.length);
	return true;
}

bool
pac_envelope_decrypt(struct pac_meta_cipher *cipher, const struct pac_envelope *envelope,
		     struct pac_contents contents, const void *src, void *dst)
{
	const struct pac_gcm_key *key = generation_key(&cipher->slots, envelope->generation);
	struct contents_aad aad = contents_aad(cipher, envelope->generation, contents);
	struct iovec iov = { dst, contents.length };
	struct pac_iov_cursor cursor = { .iov = &iov };

	return pac_gcm_decrypt(key, envelope->nonce, &aad, sizeof(aad), src, &cursor,
			       contents.length, envelope->tag);
}
