/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A journal record. */

#include "fuzz.h"
#include "engine/ondisk/record.h"

/* The changes are all of one kind or of the other, and end with the block or long before it. */
static void
record_build(struct pac_record *record, uint8_t choice)
{
	const struct pac_entry entries[2] = {
		{ .pblock = g_fuzz_layout.first_pblock },
		{ .pblock = g_fuzz_layout.first_pblock + g_fuzz_layout.pblocks - 1 },
	};
	bool writes = choice & 1, full = choice & 2;

	do {
		pac_record_append(record, g_fuzz_layout.blocks - 2, 2, writes ? entries : NULL);
	} while (full && pac_record_fits(record, writes ? 2 : 0));
}

static void
check_changes(const struct pac_record *record)
{
	const struct pac_change *change = NULL;
	const uint8_t *end = record->changes;

	while ((change = pac_record_next(record, change)) != NULL) {
		uint32_t entries = change->type == PAC_CHANGE_WRITE ? change->count : 0;

		assert((const uint8_t *)change == end);
		assert(change->type == PAC_CHANGE_WRITE || change->type == PAC_CHANGE_ZERO);
		assert(change->count >= 1 && change->count <= PAC_CHANGE_BLOCKS);
		assert(change->block < g_fuzz_layout.blocks);
		assert(change->block + change->count <= g_fuzz_layout.blocks);
		for (uint32_t i = 0; i < entries; i++) {
			assert(fuzz_is_pblock(change->entries[i].pblock));
		}
		end = (const uint8_t *)&change->entries[entries];
	}
	assert(end == record->changes + record->length);
}

/* No bytes pass for an encrypted record, and any that fit come back from being one. */
static void
check_encryption(const struct pac_record *record)
{
	struct pac_record copy = *record;

	pac_record_decrypt(&copy, g_fuzz_cipher);
	assert(pac_is_zero(&copy, sizeof(copy)));
	if (record->length <= sizeof(record->changes) - sizeof(struct pac_envelope)) {
		pac_record_encrypt(record, g_fuzz_cipher, record->counter, &copy);
		pac_record_decrypt(&copy, g_fuzz_cipher);
		assert(memcmp(&copy, record, pac_record_size(record)) == 0);
	}
}

int
LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
	struct pac_position position = {};
	struct pac_record record = {};

	record_build(&record, size > 0 ? input[size - 1] : 0);
	fuzz_patch(&record, sizeof(record), input, size);
	check_encryption(&record);
	if (record.length <= sizeof(record.changes)) {
		pac_record_sign(&record, g_fuzz_hasher, record.counter, &position);
	}
	if (!pac_record_verify(&record, g_fuzz_hasher, &g_fuzz_layout)) {
		assert(size > 0);
		return 0;
	}
	assert(record.length <= sizeof(record.changes));
	check_changes(&record);

	fuzz_flip(&record, pac_record_size(&record), input, size);
	assert(!pac_record_verify(&record, g_fuzz_hasher, &g_fuzz_layout));
	return 0;
}
