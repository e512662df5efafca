/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/store/ledger.h"

static uint64_t
busy_word(const struct pacfs_ledger *ledger, uint32_t word)
{
	return ledger->live[word] | ledger->sealing[word] | ledger->sealed[word];
}

uint32_t
pacfs_ledger_take(struct pacfs_ledger *ledger, uint32_t *count)
{
	uint32_t word = 0, first, block;

	assert(ledger->busy < PACFS_SPAN);
	while (busy_word(ledger, word) == UINT64_MAX) {
		word++;
	}
	block = first = word * 64 + __builtin_ctzll(~busy_word(ledger, word));
	while (block < PAC_MIN(first + *count, PACFS_SPAN) && pacfs_ledger_is_free(ledger, block)) {
		pacfs_bit_set(ledger->live, block++, true);
	}
	*count = block - first;
	ledger->busy += *count;
	return first;
}

bool
pacfs_ledger_release(struct pacfs_ledger *ledger, uint32_t block)
{
	bool was_live = pacfs_bit(ledger->live, block), freed;

	pacfs_bit_set(ledger->live, block, false);
	freed = was_live && pacfs_ledger_is_free(ledger, block);
	ledger->busy -= freed;
	return freed;
}

void
pacfs_ledger_seal_begin(struct pacfs_ledger *ledger)
{
	memcpy(ledger->sealing, ledger->live, sizeof(ledger->live));
}

void
pacfs_ledger_seal_end(struct pacfs_ledger *ledger)
{
	memcpy(ledger->sealed, ledger->sealing, sizeof(ledger->sealed));
	ledger->busy = 0;
	for (uint32_t word = 0; word < PACFS_SPAN_WORDS; word++) {
		ledger->busy += __builtin_popcountll(busy_word(ledger, word));
	}
}

bool
pacfs_ledger_is_settled(const struct pacfs_ledger *ledger)
{
	return memcmp(ledger->live, ledger->sealing, sizeof(ledger->live)) == 0 &&
	       memcmp(ledger->live, ledger->sealed, sizeof(ledger->live)) == 0;
}

uint32_t
pacfs_ledger_live(const struct pacfs_ledger *ledger)
{
	uint32_t count = 0;

	for (uint32_t word = 0; word < PACFS_SPAN_WORDS; word++) {
		count += __builtin_popcountll(ledger->live[word]);
	}
	return count;
}

uint32_t
pacfs_ledger_end(const struct pacfs_ledger *ledger)
{
	for (uint32_t word = PACFS_SPAN_WORDS; word-- > 0;) {
		if (busy_word(ledger, word) != 0) {
			return word * 64 + 64 - __builtin_clzll(busy_word(ledger, word));
		}
	}
	return 0;
}
