/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "ut.h"
#include "engine/ondisk/record.h"

#define BLOCKS	    1000
#define CHANGES_MAX (PAC_BLOCK_SIZE / sizeof(struct pac_change))

struct plain_change {
	uint64_t block;
	uint32_t count;
	bool is_write;
	struct pac_entry entries[PAC_CHANGE_BLOCKS];
};

static struct pac_layout g_layout;
static struct pac_hasher *g_hasher;
static struct plain_change g_changes[CHANGES_MAX];

static void
volume_start(void)
{
	uint8_t key[PAC_KEY_SIZE];

	ut_random_fill(key, sizeof(key));
	pac_layout_init(&g_layout, BLOCKS, BLOCKS + 100, 16, PAC_MAX_FANOUT, false);
	pac_hasher_free(g_hasher);
	g_hasher = pac_hasher_create(key);
	UT_REQUIRE(g_hasher != NULL);
}

static bool
verifies(const struct pac_record *record)
{
	return pac_record_verify(record, g_hasher, &g_layout);
}

/* Append random changes until one does not fit. Returns how many did. */
static size_t
record_fill(struct pac_record *record, uint32_t write_percent)
{
	for (size_t n = 0;; n++) {
		struct plain_change *change = &g_changes[n];
		uint32_t entries;

		ut_random_fill(change->entries, sizeof(change->entries));
		change->count = 1 + ut_random_below(PAC_CHANGE_BLOCKS);
		change->block = ut_random_below(BLOCKS - change->count + 1);
		change->is_write = ut_random_below(100) < write_percent;
		entries = change->is_write ? change->count : 0;
		for (uint32_t i = 0; i < entries; i++) {
			change->entries[i].pblock =
				g_layout.first_pblock + ut_random_below(g_layout.pblocks);
		}
		if (!pac_record_fits(record, entries)) {
			CU_ASSERT(pac_record_size(record) + sizeof(struct pac_change) +
					  entries * sizeof(struct pac_entry) +
					  sizeof(struct pac_envelope) >
				  PAC_BLOCK_SIZE);
			return n;
		}
		pac_record_append(record, change->block, change->count,
				  entries ? change->entries : NULL);
	}
}

static void
test_changes_come_back_in_order(void)
{
	volume_start();
	for (uint32_t write_percent = 0; write_percent <= 100; write_percent++) {
		const struct pac_change *change = NULL;
		struct pac_position position = {};
		struct pac_record record = {};
		size_t count = record_fill(&record, write_percent);

		pac_record_sign(&record, g_hasher, 0, &position);
		UT_REQUIRE(verifies(&record));
		for (const struct plain_change *plain = g_changes; plain < g_changes + count;
		     plain++) {
			change = pac_record_next(&record, change);
			UT_REQUIRE(change != NULL);
			CU_ASSERT(change->block == plain->block && change->count == plain->count);
			CU_ASSERT(change->type ==
				  (plain->is_write ? PAC_CHANGE_WRITE : PAC_CHANGE_ZERO));
			CU_ASSERT(!plain->is_write ||
				  memcmp(change->entries, plain->entries,
					 plain->count * sizeof(struct pac_entry)) == 0);
		}
		CU_ASSERT(pac_record_next(&record, change) == NULL);
	}
}

static void
test_records_form_a_chain(void)
{
	struct pac_position position = { .seq = 41, .chain = { { 1 } } }, other = { .seq = 41 };
	struct pac_record first = {}, second = {}, twin = {};

	volume_start();
	pac_record_sign(&first, g_hasher, 7, &position);
	pac_record_sign(&second, g_hasher, 7, &position);
	CU_ASSERT(first.seq == 42 && second.seq == 43 && position.seq == 43 && first.counter == 7);
	CU_ASSERT(pac_hash_equal(&second.previous, &first.mac));
	CU_ASSERT(pac_hash_equal(&position.chain, &second.mac));

	/* The same record in another epoch. */
	pac_record_sign(&twin, g_hasher, 7, &other);
	CU_ASSERT(!pac_hash_equal(&twin.mac, &first.mac));
}

static void
test_mac_covers_every_byte(void)
{
	struct pac_position position = {};
	struct pac_record record = {};
	size_t size;

	volume_start();
	CU_ASSERT(!verifies(&record));
	record_fill(&record, 50);
	pac_record_sign(&record, g_hasher, 0, &position);
	size = pac_record_size(&record);
	for (size_t i = 0; i < size; i++) {
		uint8_t bit = 1 << ut_random_below(8);

		((uint8_t *)&record)[i] ^= bit;
		CU_ASSERT(!verifies(&record));
		((uint8_t *)&record)[i] ^= bit;
	}
	CU_ASSERT(verifies(&record));
	volume_start();
	CU_ASSERT(!verifies(&record));
}

/* Whether a well-signed record of one change is accepted, with its last bytes cut off. */
static bool
is_accepted(uint64_t block, uint32_t count, uint64_t pblock, size_t cut)
{
	struct pac_entry entries[PAC_CHANGE_BLOCKS + 1];
	struct pac_position position = {};
	struct pac_record record = {};

	for (uint32_t i = 0; i < PAC_COUNTOF(entries); i++) {
		entries[i] = (struct pac_entry){ .pblock = i + 1 < count ? g_layout.first_pblock :
									   pblock };
	}
	pac_record_append(&record, block, count, entries);
	record.length -= cut;
	pac_record_sign(&record, g_hasher, 0, &position);
	return verifies(&record);
}

static void
test_signed_nonsense_is_refused(void)
{
	uint64_t pblock;

	volume_start();
	pblock = g_layout.first_pblock;
	CU_ASSERT(is_accepted(BLOCKS - 2, 2, pblock, 0));
	CU_ASSERT(!is_accepted(BLOCKS - 1, 2, pblock, 0));
	CU_ASSERT(!is_accepted(UINT64_MAX, 2, pblock, 0));
	CU_ASSERT(!is_accepted(0, 0, pblock, 0));
	CU_ASSERT(!is_accepted(0, PAC_CHANGE_BLOCKS + 1, pblock, 0));
	CU_ASSERT(!is_accepted(0, 2, pblock - 1, 0));
	CU_ASSERT(!is_accepted(0, 2, pblock + g_layout.pblocks, 0));
	CU_ASSERT(!is_accepted(0, 1, pblock, 1));
	CU_ASSERT(!is_accepted(0, 1, pblock, sizeof(struct pac_entry) + 1));
}

UT_SUITE(UT_TEST(test_changes_come_back_in_order), UT_TEST(test_records_form_a_chain),
	 UT_TEST(test_mac_covers_every_byte), UT_TEST(test_signed_nonsense_is_refused));
