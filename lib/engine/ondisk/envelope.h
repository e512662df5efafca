/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The encryption of leaves and journal records, with AES-256-GCM whatever the data's cipher is.
 * Nothing here allocates or fails for want of memory, except pac_meta_cipher_create().
 */

#ifndef PAC_ENVELOPE_H
#define PAC_ENVELOPE_H

#include "engine/ondisk/keys.h"

/* The update thread's expanded keys for metadata, in secret memory. */
struct pac_meta_cipher {
	struct pac_cipher slots;
};

/* A leaf's entries or a record's changes: what the associated data names, and their size. */
struct pac_contents {
	enum pac_domain domain;
	uint64_t index;
	size_t length; /* at most a block */
};

/* The keys must have been through pac_keys_derive_metadata(). Returns NULL without memory. */
struct pac_meta_cipher *pac_meta_cipher_create(const struct pac_keys *keys);
void pac_meta_cipher_free(struct pac_meta_cipher *cipher);

/* Encrypt with nonce number count, which nobody else has been given. A base may see dst. */
struct pac_envelope pac_envelope_encrypt(struct pac_meta_cipher *cipher, uint64_t count,
					 struct pac_contents contents, const void *src, void *dst);

/*
 * Make the ciphertext that an envelope was made for once more. If src is not that plaintext, this
 * returns false and leaves dst alone, so a nonce never shows two plaintexts.
 */
bool pac_envelope_repeat(struct pac_meta_cipher *cipher, const struct pac_envelope *envelope,
			 struct pac_contents contents, const void *src, void *dst);

/* Returns false with unverified bytes in dst, which must be private memory. src may be dst. */
bool pac_envelope_decrypt(struct pac_meta_cipher *cipher, const struct pac_envelope *envelope,
			  struct pac_contents contents, const void *src, void *dst);

#endif
