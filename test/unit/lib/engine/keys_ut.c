/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "ut.h"
#include "engine/keys.h"

static struct pac_keys
random_keys(void)
{
	struct pac_keys keys;
	struct pac_error err;

	UT_REQUIRE(pac_gcm_init(&err) == 0);
	ut_random_fill(&keys, sizeof(keys));
	keys.generation_shift = 4;
	keys.cipher = PAC_CIPHER_AES_256_GCM;
	return keys;
}

static void
test_unwrap_needs_the_key_and_the_uuid(void)
{
	for (int slot = 0; slot < PAC_KEY_SLOTS; slot++) {
		struct pac_keys keys = random_keys(), opener = keys;
		struct pac_header header = {};

		CU_ASSERT(pac_keys_unwrap(&opener, &header) == PAC_E_WRONG_KEY);
		CU_ASSERT(pac_keys_wrap(&keys, &header.key_slots[slot]) == 0);
		CU_ASSERT(memmem(&header, sizeof(header), keys.volume, 8) == NULL);

		opener.user[0] ^= 1;
		CU_ASSERT(pac_keys_unwrap(&opener, &header) == PAC_E_WRONG_KEY);
		opener.user[0] ^= 1;
		opener.uuid[0] ^= 1;
		CU_ASSERT(pac_keys_unwrap(&opener, &header) == PAC_E_WRONG_KEY);
		opener.uuid[0] ^= 1;
		CU_ASSERT(pac_keys_unwrap(&opener, &header) == 0);
		CU_ASSERT(memcmp(opener.volume, keys.volume, PAC_KEY_SIZE) == 0);
	}
}

struct sealed_block {
	struct pac_entry entry;
	uint8_t data[PAC_BLOCK_SIZE];
};

static void
encrypt_zeroes(struct pac_cipher *cipher, uint64_t count, uint64_t block, struct sealed_block *out)
{
	struct iovec iov = { memset(out->data, 0, PAC_BLOCK_SIZE), PAC_BLOCK_SIZE };
	struct pac_iov_cursor src = { .iov = &iov };

	UT_REQUIRE(pac_cipher_encrypt(cipher, count, block, &src, out->data, &out->entry) == 0);
}

static bool
decrypts(struct pac_cipher *cipher, const struct sealed_block *in, uint64_t block)
{
	uint8_t plain[PAC_BLOCK_SIZE] = { 1 };
	struct iovec iov = { plain, sizeof(plain) };
	struct pac_iov_cursor dst = { .iov = &iov };
	int rc = pac_cipher_decrypt(cipher, &in->entry, block, in->data, &dst);

	CU_ASSERT(rc == -EBADMSG || (rc == 0 && pac_is_zero(plain, sizeof(plain))));
	return rc == 0;
}

static void
test_block_is_bound_to_address_and_generation(void)
{
	struct pac_keys keys = random_keys();
	struct pac_cipher *writer = pac_cipher_create(&keys, 0),
			  *reader = pac_cipher_create(&keys, 0);

	UT_REQUIRE(writer != NULL && reader != NULL);
	for (int round = 0; round < 200; round++) {
		uint64_t count = ut_random_below(1000), block = ut_random();
		struct sealed_block sealed;

		encrypt_zeroes(writer, count, block, &sealed);
		CU_ASSERT(sealed.entry.generation == count >> keys.generation_shift);
		CU_ASSERT(decrypts(reader, &sealed, block));
		CU_ASSERT(!decrypts(reader, &sealed, block ^ 1ULL << round % 64));
		/* This one shares the right key's slot. */
		sealed.entry.generation += PAC_CIPHER_KEYS;
		CU_ASSERT(!decrypts(reader, &sealed, block));
	}
	pac_cipher_free(writer);
	pac_cipher_free(reader);
}

static void
test_nonces_count_through_96_bits(void)
{
	static const char *const nonces[] = {
		"ffffffffffffffff05000000",
		"000000000000000006000000",
		"010000000000000006000000",
	};
	struct pac_keys keys = random_keys();
	struct sealed_block sealed;
	struct pac_cipher *cipher;

	ut_unhex(nonces[0], keys.first_nonce, PAC_NONCE_SIZE);
	cipher = pac_cipher_create(&keys, 0);
	UT_REQUIRE(cipher != NULL);
	for (size_t count = 0; count < PAC_COUNTOF(nonces); count++) {
		encrypt_zeroes(cipher, count, 0, &sealed);
		CU_ASSERT(ut_equals_hex(sealed.entry.nonce, nonces[count]));
	}
	pac_cipher_free(cipher);
}

UT_SUITE(UT_TEST(test_unwrap_needs_the_key_and_the_uuid),
	 UT_TEST(test_block_is_bound_to_address_and_generation),
	 UT_TEST(test_nonces_count_through_96_bits));
