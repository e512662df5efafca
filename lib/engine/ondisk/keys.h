/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A volume's keys, and the encryption of its blocks. */

#ifndef PAC_KEYS_H
#define PAC_KEYS_H

#include "crypto/key.h"
#include "engine/ondisk/format.h"

/* What a clone has of its ancestors. The keys are by ancestor, and by a generation's parity. */
struct pac_heritage {
	uint32_t count;
	struct pac_ancestor ancestors[PAC_MAX_ANCESTORS];
	uint8_t volume[PAC_MAX_ANCESTORS][2][PAC_KEY_SIZE];
	uint8_t metadata[PAC_MAX_ANCESTORS][2][PAC_KEY_SIZE];
};

/*
 * Lives in secret memory. Constant once the volume uses it, so any thread may read it. A new volume
 * key comes in a new struct.
 */
struct pac_keys {
	uint8_t user[PAC_KEY_SIZE]; /* wiped once the volume key is known */
	/* The public key of that key. After the open, the superblock has the current one. */
	struct pac_public_key user_public;
	/* For the data, the leaves and the journal. */
	uint8_t volume[PAC_KEY_SIZE];
	struct {
		/* For the tree, whose safety does not rest on a secret. */
		uint8_t lasting[PAC_KEY_SIZE];
		/* The volume key before this one, while blocks may still need it. */
		uint8_t previous[PAC_KEY_SIZE];
	} kept;
	uint8_t anchor_secret[PAC_ANCHOR_SECRET_SIZE];
	/* What the keys of leaves and records derive from: now, and under the previous volume key.
	 */
	uint8_t metadata[PAC_KEY_SIZE];
	uint8_t previous_metadata[PAC_KEY_SIZE];
	uint32_t number; /* the header's key_number */
	uint8_t uuid[PAC_UUID_SIZE];
	/* What the tree's key derives with. A clone keeps its origin's. */
	uint8_t tree_uuid[PAC_UUID_SIZE];
	/* Random for each open, so that restoring disk and anchor cannot repeat a nonce. */
	uint8_t first_nonce[PAC_NONCE_SIZE];
	uint32_t generation_shift;
	enum pac_cipher_type cipher;
	bool has_previous;
	/* The keys that these replaced. A delayed reactor may still be reading them. */
	struct pac_keys *replaced;
	struct pac_heritage heritage;
};

/* The volume that encrypted under a generation, and the secrets that its keys derive from. */
struct pac_author {
	const uint8_t *uuid;
	const uint8_t *volume;
	const uint8_t *metadata;
};

#define PAC_CIPHER_KEYS 16

/* One thread's expanded data keys, in secret memory. */
struct pac_cipher {
	const struct pac_keys *keys;
	/* One more than the generation in each slot; 0 if it is empty. */
	uint64_t held[PAC_CIPHER_KEYS];
	/* The uuid of that generation's author. */
	const uint8_t *uuids[PAC_CIPHER_KEYS];
	struct pac_gcm_key expanded[PAC_CIPHER_KEYS];
};

/* Wipe and release these keys and those that they replaced. Accepts NULL. */
void pac_keys_free(struct pac_keys *keys);

struct pac_author pac_keys_author(const struct pac_keys *keys, uint32_t generation);

/* Derive a key from parent, for a volume, and expand it. Returns 0 or PAC_E_NO_MEMORY. */
int pac_keys_expand(const uint8_t uuid[PAC_UUID_SIZE], const uint8_t parent[PAC_KEY_SIZE],
		    const char *label, uint64_t index, enum pac_gcm_size size,
		    struct pac_gcm_key *expanded);

/*
 * Whether the anchor's secret derives from the lasting key: in format 1, and after an upgrade until
 * the volume key is replaced.
 */
bool pac_keys_secret_is_lasting(const struct pac_header *header, uint32_t key_number);

/* Fill in anchor_secret. Returns 0 or PAC_E_NO_MEMORY. */
int pac_keys_derive_secret(struct pac_keys *keys, const struct pac_header *header);

/* Fill in the secrets of leaves and records. Returns 0 or PAC_E_NO_MEMORY. */
int pac_keys_derive_metadata(struct pac_keys *keys);

/* These return NULL without memory. */
struct pac_hasher *pac_keys_tree_hasher(const struct pac_keys *keys);
struct pac_hasher *pac_keys_journal_hasher(const struct pac_keys *keys);

/* Whether a stored block is encrypted under the previous volume key, or under an ancestor's. */
static inline bool
pac_keys_is_previous(const struct pac_keys *keys, uint32_t generation)
{
	const struct pac_heritage *heritage = &keys->heritage;

	return (generation & PAC_GENERATION_PARITY) != keys->number % 2 * PAC_GENERATION_PARITY ||
	       (PAC_MUTATE("reencrypt-ends-sharing", heritage->count > 0, false) &&
		generation % PAC_GENERATION_PARITY < heritage->ancestors[heritage->count - 1].end);
}

/* The generation of nonce number count. */
static inline uint32_t
pac_keys_generation(const struct pac_keys *keys, uint64_t count)
{
	return (count >> keys->generation_shift) % PAC_GENERATION_PARITY +
	       keys->number % 2 * PAC_GENERATION_PARITY;
}

static inline void
pac_keys_nonce(const struct pac_keys *keys, uint64_t count, uint8_t nonce[PAC_NONCE_SIZE])
{
	uint64_t low;
	uint32_t high;

	memcpy(&low, keys->first_nonce, sizeof(low));
	memcpy(&high, keys->first_nonce + sizeof(low), sizeof(high));
	high += __builtin_add_overflow(low, count, &low);
	memcpy(nonce, &low, sizeof(low));
	memcpy(nonce + sizeof(low), &high, sizeof(high));
}

/* A re-encryption uses both parities of a generation at once, so their slots differ. */
static inline uint32_t
pac_cipher_slot(uint32_t generation)
{
	return (generation + generation / PAC_GENERATION_PARITY * PAC_CIPHER_KEYS / 2) %
	       PAC_CIPHER_KEYS;
}

/* Derives the key for nonce number count now, so that I/O need not. NULL without memory. */
struct pac_cipher *pac_cipher_create(const struct pac_keys *keys, uint64_t count);
void pac_cipher_free(struct pac_cipher *cipher);

/* Switch the cipher to these keys, if they have replaced the ones that it has. */
static inline void
pac_cipher_follow(struct pac_cipher *cipher, const struct pac_keys *keys)
{
	if (cipher->keys != keys) {
		cipher->keys = keys;
		memset(cipher->held, 0, sizeof(cipher->held));
	}
}

/*
 * Encrypt a block with nonce number count, which nobody else has been given, and fill in its entry
 * except for the physical block. Returns 0 or -ENOMEM.
 */
int pac_cipher_encrypt(struct pac_cipher *cipher, uint64_t count, uint64_t block,
		       struct pac_iov_cursor *src, void *dst, struct pac_entry *entry);

/* Returns 0, -ENOMEM, or -EBADMSG with unverified bytes in dst. */
int pac_cipher_decrypt(struct pac_cipher *cipher, const struct pac_entry *entry, uint64_t block,
		       const void *src, struct pac_iov_cursor *dst);

/* Whether a private copy of a block passes its entry. Returns 0, -ENOMEM or -EBADMSG. */
static inline int
pac_cipher_verify(struct pac_cipher *cipher, const struct pac_entry *entry, uint64_t block,
		  const void *src)
{
	uint8_t plain[PAC_BLOCK_SIZE];
	struct iovec iov = { plain, sizeof(plain) };
	struct pac_iov_cursor dst = { .iov = &iov };
	int rc = pac_cipher_decrypt(cipher, entry, block, src, &dst);

	pac_wipe(plain, sizeof(plain));
	return rc;
}

#endif
