/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A leaf under AES-GCM, as the base holds it: the encrypted entries, their envelope, and zeroes.
 * The envelope is also the leaf's hash, so a branch can be rebuilt from its leaves.
 *
 * Here, stored may be memory that a base can see and change, and leaf is private memory.
 */

#ifndef PAC_LEAF_H
#define PAC_LEAF_H

#include "engine/ondisk/envelope.h"

#define PAC_LEAF_BYTES (PAC_LEAF_ENTRIES * sizeof(struct pac_entry))

/* Encrypt a leaf with nonce number count, which nobody else has been given. Returns its hash. */
struct pac_hash pac_leaf_encrypt(struct pac_meta_cipher *cipher, uint64_t count, uint64_t index,
				 const union pac_page *leaf, void *stored);

/* Make the stored leaf that has this hash once more. Fails as pac_envelope_repeat() does. */
bool pac_leaf_repeat(struct pac_meta_cipher *cipher, const struct pac_hash *hash, uint64_t index,
		     const union pac_page *leaf, void *stored);

/* Whether every stored byte is as a trusted hash says, and the leaf is valid. If not, ignore it. */
bool pac_leaf_decrypt(struct pac_meta_cipher *cipher, const struct pac_hash *hash, uint64_t index,
		      const void *stored, union pac_page *leaf, const struct pac_layout *layout);

/* The hash that a stored leaf claims to have. It is unverified. */
struct pac_hash pac_leaf_claim(const void *stored);

/*
 * Whether a stored leaf is to be checked by SHA-256 instead. Only during a conversion do the
 * leaf's own bytes decide that.
 */
bool pac_leaf_is_clear(const struct pac_header *header, const void *stored);

#endif
