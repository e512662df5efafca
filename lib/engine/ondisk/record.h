/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A journal record: one block that holds one group of changes. A record's MAC covers the previous
 * record's MAC, so a position in the chain commits to every record before it.
 *
 * In memory a record is plaintext, and the MAC is of that. From format 2 on, the base gets the
 * changes encrypted, with their envelope right behind them.
 */

#ifndef PAC_RECORD_H
#define PAC_RECORD_H

#include "engine/ondisk/envelope.h"

/* The most blocks in one change: 128 KiB that starts inside a block. */
#define PAC_CHANGE_BLOCKS 33

enum pac_change_type {
	PAC_CHANGE_WRITE = 1, /* followed by count entries */
	PAC_CHANGE_ZERO,
};

struct pac_change {
	uint64_t block;
	uint32_t count;
	uint32_t type;
	struct pac_entry entries[];
};
static_assert(sizeof(struct pac_change) == 16, "on-disk size");

struct pac_record {
	struct pac_hash mac; /* of all after it, up to the end of the changes */
	uint64_t seq;
	uint64_t counter; /* of the last seal that was acknowledged when this was signed */
	struct pac_hash previous;
	uint32_t length; /* bytes of changes */
	uint32_t unsealed; /* how far seq was past the sealed position at that time */
	uint8_t changes[PAC_BLOCK_SIZE - 88];
};
static_assert(sizeof(struct pac_record) == PAC_BLOCK_SIZE, "on-disk size");

/* Whether a change with this many entries can be appended, and leaves room for an envelope. */
bool pac_record_fits(const struct pac_record *record, uint32_t entries);

/* Append a write, or a change to zeroes if entries is NULL. */
void pac_record_append(struct pac_record *record, uint64_t block, uint32_t count,
		       const struct pac_entry *entries);

/* Remove the write whose first entry names this physical block. The record must have one. */
void pac_record_remove(struct pac_record *record, uint64_t pblock);

/* Sign the record as the next one after a position, and advance the position to the record. */
void pac_record_sign(struct pac_record *record, struct pac_hasher *hasher, uint64_t counter,
		     struct pac_position *position);

/*
 * Make a signed record's block in stored, which a base may see. The changes are encrypted with
 * nonce number count, which nobody else has been given.
 */
void pac_record_encrypt(const struct pac_record *record, struct pac_meta_cipher *cipher,
			uint64_t count, void *stored);

/* Decrypt a private copy of a block, which keeps its envelope. A bad one becomes all zeroes. */
void pac_record_decrypt(struct pac_record *record, struct pac_meta_cipher *cipher);

/* Make the block that a record was decrypted from once more. */
void pac_record_repeat(const struct pac_record *record, struct pac_meta_cipher *cipher,
		       void *stored);

/* Whether this volume wrote these bytes, at some time. The caller checks the chain. */
bool pac_record_verify(const struct pac_record *record, struct pac_hasher *hasher,
		       const struct pac_layout *layout);

/* The change after prev, or the first if prev is NULL. For a built or verified record only. */
const struct pac_change *pac_record_next(const struct pac_record *record,
					 const struct pac_change *prev);

#define PAC_RECORD_CHANGES (PAC_BLOCK_SIZE / sizeof(struct pac_change))

/* List the changes of a built or verified record, and return their number. */
uint32_t pac_record_list(const struct pac_record *record,
			 const struct pac_change *changes[PAC_RECORD_CHANGES]);

/* The bytes up to the end of the changes. */
static inline size_t
pac_record_size(const struct pac_record *record)
{
	return offsetof(struct pac_record, changes) + record->length;
}

#endif
