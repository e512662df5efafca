/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "ut.h"
#include "crypto/hash_kernel.h"

#include <endian.h>
#include <openssl/sha.h>

#define DATA_MAX 5000

static void (*const g_paths[])(struct pac_hasher *, struct pac_hash_request *, uint32_t) = {
	pac_hasher_run_serial,
	pac_hasher_run_lanes,
	pac_hasher_run,
};

/* The examples of FIPS 180. */
static void
test_plain_known_answers(void)
{
	static const char *const vectors[][2] = {
		{ "", "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855" },
		{ "abc", "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad" },
		{ "abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq",
		  "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1" },
	};

	for (size_t i = 0; i < PAC_COUNTOF(vectors); i++) {
		struct pac_hash hash;

		pac_sha256(vectors[i][0], strlen(vectors[i][0]), &hash);
		CU_ASSERT(ut_equals_hex(hash.bytes, vectors[i][1]));
	}
}

/* The answer is from Python's hashlib. It is part of the on-disk format. */
static void
test_keyed_known_answer(void)
{
	const char *answer = "8cb8e65ec94dd729336200219b638fc0e1319992592c03cda13b7f3947e2762f";
	const struct pac_hash_request req = {
		.domain = 1,
		.level = 2,
		.index = 0x0807060504030201,
		.data = "abc",
		.length = 3,
	};
	struct pac_hash_request reqs[PAC_HASH_BATCH];
	struct pac_hasher *hasher;
	uint8_t key[PAC_KEY_SIZE];

	for (size_t i = 0; i < PAC_KEY_SIZE; i++) {
		key[i] = i;
	}
	hasher = pac_hasher_create(key);
	UT_REQUIRE(hasher != NULL);
	for (size_t path = 0; path < PAC_COUNTOF(g_paths); path++) {
		for (uint32_t count = 0; count <= PAC_HASH_BATCH; count++) {
			for (uint32_t i = 0; i < PAC_HASH_BATCH; i++) {
				reqs[i] = req;
			}
			g_paths[path](hasher, reqs, count);
			for (uint32_t i = 0; i < PAC_HASH_BATCH; i++) {
				CU_ASSERT(ut_equals_hex(reqs[i].hash.bytes, answer) == (i < count));
			}
		}
	}
	pac_hasher_free(hasher);
	pac_hasher_free(NULL);
}

static bool
matches_definition(const uint8_t key[PAC_KEY_SIZE], const struct pac_hash_request *req)
{
	uint64_t fields[] = { htole64(req->domain), htole64(req->level), htole64(req->index),
			      htole64(req->length) };
	uint8_t message[PAC_KEY_SIZE + sizeof(fields) + DATA_MAX], digest[PAC_HASH_SIZE];
	uint8_t *end = mempcpy(message, key, PAC_KEY_SIZE);

	end = mempcpy(end, fields, sizeof(fields));
	if (req->length > 0) {
		end = mempcpy(end, req->data, req->length);
	}
	return memcmp(SHA256(message, end - message, digest), req->hash.bytes, PAC_HASH_SIZE) == 0;
}

static void
test_mixed_batches_match_definition(void)
{
	uint8_t key[PAC_KEY_SIZE], data[2 * DATA_MAX];
	struct pac_hasher *hasher;

	ut_random_fill(key, sizeof(key));
	ut_random_fill(data, sizeof(data));
	hasher = pac_hasher_create(key);
	UT_REQUIRE(hasher != NULL);
	for (size_t round = 0; round < 900; round++) {
		uint32_t count = 1 + ut_random_below(PAC_HASH_BATCH);
		struct pac_hash_request reqs[PAC_HASH_BATCH];

		ut_random_fill(reqs, sizeof(reqs));
		for (uint32_t i = 0; i < count; i++) {
			uint32_t lengths[] = { 0, 4096, reqs[i].length % 130,
					       reqs[i].length % DATA_MAX };

			reqs[i].length = lengths[ut_random_below(PAC_COUNTOF(lengths))];
			reqs[i].data = reqs[i].length > 0 ? data + ut_random_below(DATA_MAX) : NULL;
		}
		g_paths[round % PAC_COUNTOF(g_paths)](hasher, reqs, count);
		for (uint32_t i = 0; i < count; i++) {
			CU_ASSERT(matches_definition(key, &reqs[i]));
		}
	}
	pac_hasher_free(hasher);
}

static void
test_equal_sees_every_bit(void)
{
	struct pac_hash a, b;

	ut_random_fill(&a, sizeof(a));
	for (size_t bit = 0; bit < 8 * PAC_HASH_SIZE; bit++) {
		b = a;
		CU_ASSERT(pac_hash_equal(&a, &b));
		b.bytes[bit / 8] ^= 1 << bit % 8;
		CU_ASSERT(!pac_hash_equal(&a, &b));
	}
}

UT_SUITE(UT_TEST(test_plain_known_answers), UT_TEST(test_keyed_known_answer),
	 UT_TEST(test_mixed_batches_match_definition), UT_TEST(test_equal_sees_every_bit));
