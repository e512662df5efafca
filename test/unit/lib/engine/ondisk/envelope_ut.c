/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Encrypted leaves and records, as the base holds them. */

#include "reference.h"
#include "engine/ondisk/leaf.h"
#include "engine/ondisk/record.h"

#define INDEX 7

static struct pac_keys g_keys;
static struct pac_meta_cipher *g_cipher;
static struct pac_layout g_layout;
static union pac_page g_leaf;

/* The keys are those of a re-encryption, with 16 nonces in a generation. */
static void
start(void)
{
	struct pac_error err;

	UT_REQUIRE(pac_gcm_init(&err) == 0);
	ut_random_fill(&g_keys, sizeof(g_keys));
	g_keys.number = 1;
	g_keys.has_previous = true;
	g_keys.heritage.count = 0;
	g_keys.generation_shift = 4;
	UT_REQUIRE(pac_keys_derive_metadata(&g_keys) == 0);
	pac_meta_cipher_free(g_cipher);
	g_cipher = pac_meta_cipher_create(&g_keys);
	UT_REQUIRE(g_cipher != NULL);

	pac_layout_init(&g_layout, 1000, 1100, 16, PAC_MAX_FANOUT, false);
	ut_random_fill(&g_leaf, PAC_LEAF_BYTES);
	for (uint32_t i = 0; i < PAC_LEAF_ENTRIES; i++) {
		g_leaf.entries[i].pblock = g_layout.first_pblock + i;
	}
}

static struct pac_envelope
envelope_of(uint64_t count)
{
	struct pac_envelope envelope = { .generation = PAC_GENERATION_PARITY + count / 16 };

	pac_keys_nonce(&g_keys, count, envelope.nonce);
	return envelope;
}

static bool
decrypts(const struct pac_hash *hash, uint64_t index, const void *stored)
{
	union pac_page leaf;

	memset(&leaf, 0xff, sizeof(leaf));
	if (!pac_leaf_decrypt(g_cipher, hash, index, stored, &leaf, &g_layout)) {
		return false;
	}
	CU_ASSERT(memcmp(&leaf, &g_leaf, sizeof(leaf)) == 0);
	return true;
}

static void
test_a_leaf_matches_the_format(void)
{
	start();
	for (uint64_t count = 0; count < 1000; count += 13) {
		uint8_t stored[PAC_BLOCK_SIZE], expected[PAC_BLOCK_SIZE] = {};
		struct pac_envelope envelope = envelope_of(count);
		struct pac_hash hash = pac_leaf_encrypt(g_cipher, count, INDEX, &g_leaf, stored);

		ref_encrypt(&g_keys, g_keys.volume, 1, INDEX, &envelope, &g_leaf, 3840, expected);
		CU_ASSERT(memcmp(stored, expected, sizeof(stored)) == 0);
		CU_ASSERT(memcmp(&hash, expected + 3840, sizeof(hash)) == 0);
		CU_ASSERT(decrypts(&hash, INDEX, stored));
	}
}

static void
test_the_other_parity_names_the_previous_key(void)
{
	const struct pac_envelope envelope = { .generation = 3 };
	uint8_t stored[PAC_BLOCK_SIZE] = {};
	struct pac_hash hash;

	start();
	ref_encrypt(&g_keys, g_keys.kept.previous, 1, INDEX, &envelope, &g_leaf, 3840, stored);
	hash = pac_leaf_claim(stored);
	CU_ASSERT(decrypts(&hash, INDEX, stored));
}

static void
test_a_leaf_is_bound_to_every_byte_and_to_its_place(void)
{
	uint8_t stored[PAC_BLOCK_SIZE];
	struct pac_hash hash, newer;

	start();
	newer = pac_leaf_encrypt(g_cipher, 1, INDEX, &g_leaf, stored);
	hash = pac_leaf_encrypt(g_cipher, 0, INDEX, &g_leaf, stored);
	for (size_t i = 0; i < sizeof(stored); i++) {
		uint8_t bit = 1 << ut_random_below(8);

		stored[i] ^= bit;
		CU_ASSERT(!decrypts(&hash, INDEX, stored));
		stored[i] ^= bit;
	}
	CU_ASSERT(decrypts(&hash, INDEX, stored));
	CU_ASSERT(!decrypts(&hash, INDEX + 1, stored) && !decrypts(&newer, INDEX, stored));

	/* The holder of a previous key can give any entries a good tag. */
	g_leaf.entries[5].pblock = 1;
	hash = pac_leaf_encrypt(g_cipher, 2, INDEX, &g_leaf, stored);
	CU_ASSERT(!decrypts(&hash, INDEX, stored));
}

static void
test_only_an_unchanged_leaf_is_repeated(void)
{
	uint8_t stored[PAC_BLOCK_SIZE], again[PAC_BLOCK_SIZE] = {};
	struct pac_hash hash;

	start();
	hash = pac_leaf_encrypt(g_cipher, 0, INDEX, &g_leaf, stored);
	g_leaf.entries[PAC_LEAF_ENTRIES - 1].pblock++;
	CU_ASSERT(!pac_leaf_repeat(g_cipher, &hash, INDEX, &g_leaf, again));
	CU_ASSERT(pac_is_zero(again, sizeof(again)));
	g_leaf.entries[PAC_LEAF_ENTRIES - 1].pblock--;
	CU_ASSERT(pac_leaf_repeat(g_cipher, &hash, INDEX, &g_leaf, again));
	CU_ASSERT(memcmp(again, stored, sizeof(stored)) == 0);
}

static void
test_a_clear_leaf_is_expected_only_until_it_is_converted(void)
{
	struct pac_header header = { .version = 1, .tree = PAC_TREE_BALANCED, .arity = 128 };
	struct pac_header binary = { .version = 1, .tree = PAC_TREE_BALANCED, .arity = 2 };
	uint8_t stored[PAC_BLOCK_SIZE];

	start();
	pac_leaf_encrypt(g_cipher, 0, INDEX, &g_leaf, stored);
	CU_ASSERT(pac_leaf_is_clear(&header, &g_leaf) && pac_leaf_is_clear(&header, stored));
	pac_header_upgrade(&header);
	CU_ASSERT(pac_leaf_is_clear(&header, &g_leaf) && !pac_leaf_is_clear(&header, stored));
	header.converting = 0;
	CU_ASSERT(!pac_leaf_is_clear(&header, &g_leaf) && !pac_leaf_is_clear(&header, stored));
	pac_header_upgrade(&binary);
	CU_ASSERT(binary.leaves == PAC_LEAVES_SHA_256 && pac_leaf_is_clear(&binary, stored));
}

/* The longest of these records holds a whole leaf, in the three pieces that a checkpoint carries.
 */
static void
test_a_record_matches_the_format_and_is_repeated(void)
{
	struct pac_record record = { .seq = 9 }, stored, expected, copy;

	start();
	for (uint64_t pieces = 0; pieces <= 3; pieces++) {
		struct pac_envelope envelope = envelope_of(pieces);

		if (pieces > 0) {
			UT_REQUIRE(pac_record_fits(&record, 32));
			pac_record_append(&record, 32 * pieces, 32, g_leaf.entries);
		}
		memset(&stored, 0xff, sizeof(stored));
		pac_record_encrypt(&record, g_cipher, pieces, &stored);
		expected = record;
		ref_encrypt(&g_keys, g_keys.volume, 2, 9, &envelope, record.changes, record.length,
			    expected.changes);
		CU_ASSERT(memcmp(&stored, &expected, sizeof(stored)) == 0);

		copy = stored;
		pac_record_decrypt(&copy, g_cipher);
		CU_ASSERT(memcmp(&copy, &record, pac_record_size(&record)) == 0);
		memset(&stored, 0xff, sizeof(stored));
		pac_record_repeat(&copy, g_cipher, &stored);
		CU_ASSERT(memcmp(&stored, &expected, sizeof(stored)) == 0);
	}
}

static void
test_a_bad_or_clear_record_becomes_zeroes(void)
{
	struct pac_record record = { .seq = 9 }, stored, copy;

	start();
	pac_record_append(&record, 0, 1, g_leaf.entries);
	pac_record_encrypt(&record, g_cipher, 0, &stored);
	for (size_t i = 0; i < record.length + sizeof(struct pac_envelope); i++) {
		copy = stored;
		copy.changes[i] ^= 1 << ut_random_below(8);
		pac_record_decrypt(&copy, g_cipher);
		CU_ASSERT(pac_is_zero(&copy, sizeof(copy)));
	}
	stored.length = sizeof(stored.changes);
	pac_record_decrypt(&stored, g_cipher);
	pac_record_decrypt(&record, g_cipher);
	CU_ASSERT(pac_is_zero(&stored, sizeof(stored)) && pac_is_zero(&record, sizeof(record)));
}

UT_SUITE(UT_TEST(test_a_leaf_matches_the_format),
	 UT_TEST(test_the_other_parity_names_the_previous_key),
	 UT_TEST(test_a_leaf_is_bound_to_every_byte_and_to_its_place),
	 UT_TEST(test_only_an_unchanged_leaf_is_repeated),
	 UT_TEST(test_a_clear_leaf_is_expected_only_until_it_is_converted),
	 UT_TEST(test_a_record_matches_the_format_and_is_repeated),
	 UT_TEST(test_a_bad_or_clear_record_becomes_zeroes));
