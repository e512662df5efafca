/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Which blocks of one stored file are in use. A block is free only if the present state, the seal
 * under way and the last seal all do without it. So nothing that a seal names is ever overwritten.
 */

#ifndef PACFS_LEDGER_H
#define PACFS_LEDGER_H

#include "fs/ondisk/format.h"

struct pacfs_ledger {
	uint64_t live[PACFS_SPAN_WORDS];
	uint64_t sealing[PACFS_SPAN_WORDS];
	uint64_t sealed[PACFS_SPAN_WORDS];
	/* How many blocks are not free. */
	uint32_t busy;
};

static inline bool
pacfs_bit(const uint64_t *bits, uint32_t block)
{
	return bits[block / 64] >> block % 64 & 1;
}

static inline void
pacfs_bit_set(uint64_t *bits, uint32_t block, bool value)
{
	bits[block / 64] = (bits[block / 64] & ~(1ULL << block % 64)) | (uint64_t)value
										<< block % 64;
}

static inline bool
pacfs_ledger_is_free(const struct pacfs_ledger *ledger, uint32_t block)
{
	return !pacfs_bit(ledger->live, block) && !pacfs_bit(ledger->sealing, block) &&
	       !pacfs_bit(ledger->sealed, block);
}

/* Take the lowest run of free blocks, up to *count of them. There must be one. */
uint32_t pacfs_ledger_take(struct pacfs_ledger *ledger, uint32_t *count);

/* Returns whether the block has become free at once, because no seal names it. */
bool pacfs_ledger_release(struct pacfs_ledger *ledger, uint32_t block);

/* A seal of the present state begins, and is acknowledged. */
void pacfs_ledger_seal_begin(struct pacfs_ledger *ledger);
void pacfs_ledger_seal_end(struct pacfs_ledger *ledger);

/* Whether the present state and the seals agree. */
bool pacfs_ledger_is_settled(const struct pacfs_ledger *ledger);

uint32_t pacfs_ledger_live(const struct pacfs_ledger *ledger);

/* The block after the last one that is not free. */
uint32_t pacfs_ledger_end(const struct pacfs_ledger *ledger);

#endif
