/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "ut.h"
#include "crypto/key.h"

#include <endian.h>
#include <inttypes.h>
#include <openssl/hmac.h>
#include <stdio.h>

/* RFC 5869's vectors have no 32-byte key, so they check this, and this checks the product. */
static void
reference_hkdf(const uint8_t *key, size_t key_len, const uint8_t *salt, size_t salt_len,
	       const uint8_t *info, size_t info_len, uint8_t derived[PAC_KEY_SIZE])
{
	uint8_t extracted[PAC_KEY_SIZE], message[64];

	memcpy(message, info, info_len);
	message[info_len] = 1;
	HMAC(EVP_sha256(), salt, salt_len, key, key_len, extracted, NULL);
	HMAC(EVP_sha256(), extracted, sizeof(extracted), message, info_len + 1, derived, NULL);
}

static void
test_reference_matches_rfc_5869(void)
{
	uint8_t key[22], salt[13], info[10], derived[PAC_KEY_SIZE];

	memset(key, 0x0b, sizeof(key));
	ut_unhex("000102030405060708090a0b0c", salt, sizeof(salt));
	ut_unhex("f0f1f2f3f4f5f6f7f8f9", info, sizeof(info));
	reference_hkdf(key, sizeof(key), salt, sizeof(salt), info, sizeof(info), derived);
	CU_ASSERT(ut_equals_hex(
		derived, "3cb25f25faacd57a90434f64d0362f2a2d2d0a90cf1a5a4c5db02d56ecc4c5bf"));
	reference_hkdf(key, sizeof(key), salt, 0, info, 0, derived);
	CU_ASSERT(ut_equals_hex(
		derived, "8da4e775a563c18f715f802a063c5a31b8a11f5c5ee1879ec3454e5f3c738d2d"));
}

static void
test_derive_matches_reference(void)
{
	static const char *const labels[] = { "", "data", "a label of some length" };

	for (size_t salt_len = 0; salt_len < 100; salt_len++) {
		const char *label = labels[salt_len % PAC_COUNTOF(labels)];
		uint64_t index = ut_random(), index_le = htole64(index);
		uint8_t key[PAC_KEY_SIZE], derived[PAC_KEY_SIZE], expected[PAC_KEY_SIZE];
		uint8_t salt[100], info[48];

		ut_random_fill(key, sizeof(key));
		ut_random_fill(salt, sizeof(salt));
		memcpy(mempcpy(info, label, strlen(label)), &index_le, sizeof(index_le));
		reference_hkdf(key, sizeof(key), salt, salt_len, info,
			       strlen(label) + sizeof(index), expected);
		CU_ASSERT(pac_key_derive(key, salt_len ? salt : NULL, salt_len, label, index,
					 derived) == 0);
		CU_ASSERT(memcmp(derived, expected, PAC_KEY_SIZE) == 0);
	}
}

/* The answer is from Python's hmac. It is part of the on-disk format. */
static void
test_derive_known_answer(void)
{
	uint8_t key[PAC_KEY_SIZE], derived[PAC_KEY_SIZE];

	for (size_t i = 0; i < PAC_KEY_SIZE; i++) {
		key[i] = i;
	}
	CU_ASSERT(pac_key_derive(key, "salt", 4, "data", 0x0807060504030201, derived) == 0);
	CU_ASSERT(ut_equals_hex(
		derived, "ebbe8dd1d787486314865939b225cc0eddf476c9e3cd32a6cf4ded70d7e88e7b"));
}

static bool
is_left_out_of_core_dumps(const void *address)
{
	FILE *maps = fopen("/proc/self/smaps", "r");
	bool inside = false, left_out = false;
	char line[512];

	UT_REQUIRE(maps != NULL);
	while (fgets(line, sizeof(line), maps) != NULL) {
		uintptr_t start, end;

		if (sscanf(line, "%" SCNxPTR "-%" SCNxPTR, &start, &end) == 2) {
			inside = start <= (uintptr_t)address && (uintptr_t)address < end;
		} else if (inside && strstr(line, "VmFlags:") != NULL) {
			left_out = strstr(line, " dd") != NULL;
		}
	}
	fclose(maps);
	return left_out;
}

static void
test_secret_memory(void)
{
	size_t size = 5000;
	uint8_t *secret = pac_secret_alloc(size);

	UT_REQUIRE(secret != NULL);
	CU_ASSERT((uintptr_t)secret % 4096 == 0);
	CU_ASSERT(pac_is_zero(secret, size));
	CU_ASSERT(is_left_out_of_core_dumps(secret));
	CU_ASSERT(is_left_out_of_core_dumps(secret + size - 1));
	CU_ASSERT(!is_left_out_of_core_dumps(g_ut_tests));

	memset(secret, 0xff, size);
	pac_wipe(secret, size - 1);
	CU_ASSERT(pac_is_zero(secret, size - 1) && secret[size - 1] == 0xff);

	pac_secret_free(secret, size);
	pac_secret_free(NULL, size);
	CU_ASSERT(pac_secret_alloc(SIZE_MAX / 2) == NULL);
}

UT_SUITE(UT_TEST(test_reference_matches_rfc_5869), UT_TEST(test_derive_matches_reference),
	 UT_TEST(test_derive_known_answer), UT_TEST(test_secret_memory));
