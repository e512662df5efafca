/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Keyed SHA-256, for tree pages, maps and records:
 *
 *   SHA-256(key[32] | le64(domain) | le64(level) | le64(index) | le64(length) | data[length])
 *
 * The length comes before the data, so no message is a prefix of another, and a hash cannot
 * be extended.
 */

#ifndef PAC_HASH_H
#define PAC_HASH_H

#include "crypto/gcm.h"

#define PAC_HASH_SIZE 32

/* The most jobs in one batch. */
#define PAC_HASH_BATCH 16

struct pac_hash {
	uint8_t bytes[PAC_HASH_SIZE];
};

struct pac_hash_request {
	uint32_t domain;
	uint32_t level;
	uint64_t index;
	const void *data;
	uint32_t length;
	struct pac_hash hash; /* the result */
};

/* A key and its working state, in secret memory. One thread uses it at a time. */
struct pac_hasher;

/* Returns NULL without memory. */
struct pac_hasher *pac_hasher_create(const uint8_t key[PAC_KEY_SIZE]);

/* Wipes the key. Accepts NULL. */
void pac_hasher_free(struct pac_hasher *hasher);

/* Hash 0 to PAC_HASH_BATCH jobs, side by side where that is faster. Never allocates. */
void pac_hasher_run(struct pac_hasher *hasher, struct pac_hash_request *jobs, uint32_t count);

/* Names what hashes a full batch on this CPU. */
const char *pac_hash_kernel_name(void);

/* Plain SHA-256. */
void pac_sha256(const void *data, size_t len, struct pac_hash *hash);

/* Compare in constant time. */
bool pac_hash_equal(const struct pac_hash *a, const struct pac_hash *b);

#endif
