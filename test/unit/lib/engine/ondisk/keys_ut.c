/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "ut.h"
#include "crypto/key.h"
#include "engine/ondisk/keys.h"

#include <openssl/evp.h>

static struct pac_keys
random_keys(void)
{
	struct pac_keys keys;
	struct pac_error err;

	UT_REQUIRE(pac_gcm_init(&err) == 0);
	ut_random_fill(&keys, sizeof(keys));
	keys.number = 0;
	keys.has_previous = false;
	keys.replaced = NULL;
	keys.heritage.count = 0;
	keys.generation_shift = 4;
	keys.cipher = PAC_CIPHER_AES_256_GCM;
	return keys;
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
for_each_cipher(void (*check)(const struct pac_keys *keys))
{
	struct pac_keys keys = random_keys();

	for (keys.cipher = PAC_CIPHER_AES_256_GCM; keys.cipher <= PAC_CIPHER_NONE; keys.cipher++) {
		check(&keys);
	}
}

static void
check_block_is_bound(const struct pac_keys *keys)
{
	struct pac_cipher *writer = pac_cipher_create(keys, 0),
			  *reader = pac_cipher_create(keys, 0);

	UT_REQUIRE(writer != NULL && reader != NULL);
	for (int round = 0; round < 200; round++) {
		uint64_t count = ut_random_below(1000), block = ut_random();
		struct sealed_block sealed;

		encrypt_zeroes(writer, count, block, &sealed);
		CU_ASSERT(sealed.entry.generation == count >> keys->generation_shift);
		CU_ASSERT(decrypts(reader, &sealed, block));
		CU_ASSERT(!decrypts(reader, &sealed, block ^ 1ULL << round % 64));
		for (int part = 0; part < 3; part++) {
			struct sealed_block changed = sealed;
			uint8_t *bytes[] = { &changed.data[ut_random_below(PAC_BLOCK_SIZE)],
					     &changed.entry.tag[round % PAC_TAG_SIZE],
					     &changed.entry.nonce[round % PAC_NONCE_SIZE] };

			*bytes[part] ^= 1 << round % 8;
			CU_ASSERT(!decrypts(reader, &changed, block));
		}
		/* This one shares the right key's slot. */
		sealed.entry.generation += PAC_CIPHER_KEYS;
		CU_ASSERT(!decrypts(reader, &sealed, block));
	}
	pac_cipher_free(writer);
	pac_cipher_free(reader);
}

static void
test_block_is_bound_to_address_and_generation(void)
{
	for_each_cipher(check_block_is_bound);
}

/* What the format says that the base and the entry hold, by way of OpenSSL. */
static void
expected_make(const struct pac_keys *keys, uint64_t block, const uint8_t *plain,
	      struct sealed_block *out)
{
	const EVP_CIPHER *aes =
		keys->cipher == PAC_CIPHER_AES_128_GCM ? EVP_aes_128_gcm() : EVP_aes_256_gcm();
	EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
	uint8_t key[PAC_KEY_SIZE];
	int len;

	memcpy(out->data, plain, PAC_BLOCK_SIZE);
	UT_REQUIRE(pac_key_derive(keys->volume, keys->uuid, PAC_UUID_SIZE, "data",
				  out->entry.generation, key) == 0);
	UT_REQUIRE(
		EVP_EncryptInit(context, aes, key, out->entry.nonce) &&
		EVP_EncryptUpdate(context, NULL, &len, keys->uuid, PAC_UUID_SIZE) &&
		EVP_EncryptUpdate(context, NULL, &len, (uint8_t *)&block, sizeof(block)) &&
		EVP_EncryptUpdate(context, keys->cipher == PAC_CIPHER_NONE ? NULL : out->data, &len,
				  plain, PAC_BLOCK_SIZE) &&
		EVP_EncryptFinal(context, out->data, &len) &&
		EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_GCM_GET_TAG, PAC_TAG_SIZE, out->entry.tag));
	EVP_CIPHER_CTX_free(context);
}

static void
check_block_matches_the_format(const struct pac_keys *keys)
{
	struct pac_cipher *cipher = pac_cipher_create(keys, 0);

	UT_REQUIRE(cipher != NULL);
	for (uint64_t count = 0; count < 50; count++) {
		uint8_t plain[PAC_BLOCK_SIZE], client[PAC_BLOCK_SIZE];
		size_t split = ut_random_below(PAC_BLOCK_SIZE);
		struct iovec iov[] = { { client, split },
				       { client + split, PAC_BLOCK_SIZE - split } };
		struct pac_iov_cursor src = { .iov = iov }, dst = src;
		struct sealed_block sealed = {}, expected;
		uint64_t block = ut_random();

		ut_random_fill(plain, sizeof(plain));
		memcpy(client, plain, sizeof(plain));
		UT_REQUIRE(pac_cipher_encrypt(cipher, count, block, &src, sealed.data,
					      &sealed.entry) == 0);
		expected = sealed;
		expected_make(keys, block, plain, &expected);
		CU_ASSERT(memcmp(&sealed, &expected, sizeof(sealed)) == 0);

		memset(client, 0, sizeof(client));
		CU_ASSERT(pac_cipher_decrypt(cipher, &sealed.entry, block, sealed.data, &dst) == 0);
		CU_ASSERT(memcmp(client, plain, sizeof(plain)) == 0);
	}
	pac_cipher_free(cipher);
}

static void
test_block_matches_the_format(void)
{
	for_each_cipher(check_block_matches_the_format);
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

/* A block stays readable while its key is the previous one, and not a moment longer. */
static void
test_previous_key_serves_until_it_is_dropped(void)
{
	struct pac_keys first = random_keys(), second = first, dropped;
	struct pac_cipher *cipher = pac_cipher_create(&first, 0);
	struct sealed_block old, fresh;

	UT_REQUIRE(cipher != NULL);
	encrypt_zeroes(cipher, 0, 7, &old);
	memcpy(second.kept.previous, first.volume, PAC_KEY_SIZE);
	ut_random_fill(second.volume, PAC_KEY_SIZE);
	second.number++;
	second.has_previous = true;

	pac_cipher_follow(cipher, &second);
	encrypt_zeroes(cipher, 1, 7, &fresh);
	CU_ASSERT(pac_keys_is_previous(&second, old.entry.generation));
	CU_ASSERT(!pac_keys_is_previous(&second, fresh.entry.generation));
	CU_ASSERT(decrypts(cipher, &old, 7) && decrypts(cipher, &fresh, 7));

	dropped = second;
	dropped.has_previous = false;
	pac_cipher_follow(cipher, &dropped);
	CU_ASSERT(!decrypts(cipher, &old, 7) && decrypts(cipher, &fresh, 7));

	pac_cipher_follow(cipher, &first);
	CU_ASSERT(!decrypts(cipher, &fresh, 7));
	pac_cipher_free(cipher);
}

static void
volume_key_replace(struct pac_keys *keys, const struct pac_header *header)
{
	memcpy(keys->kept.previous, keys->volume, PAC_KEY_SIZE);
	ut_random_fill(keys->volume, PAC_KEY_SIZE);
	keys->number++;
	keys->has_previous = true;
	UT_REQUIRE(pac_keys_derive_secret(keys, header) == 0);
}

static void
test_anchor_secret_follows_the_volume_key_from_an_upgrade_on(void)
{
	struct pac_header header = { .version = 1 };
	struct pac_keys keys = random_keys();
	uint8_t before[PAC_ANCHOR_SECRET_SIZE];

	UT_REQUIRE(pac_keys_derive_secret(&keys, &header) == 0);
	memcpy(before, keys.anchor_secret, sizeof(before));
	volume_key_replace(&keys, &header);
	header.key_number = keys.number;
	pac_header_upgrade(&header);
	UT_REQUIRE(pac_keys_derive_secret(&keys, &header) == 0);
	CU_ASSERT(memcmp(keys.anchor_secret, before, sizeof(before)) == 0);

	for (int i = 0; i < 2; i++) {
		volume_key_replace(&keys, &header);
		CU_ASSERT(memcmp(keys.anchor_secret, before, sizeof(before)) != 0);
		memcpy(before, keys.anchor_secret, sizeof(before));
	}
}

/* The origin has both of its keys in use, as during a re-encryption. */
static void
test_clone_reads_its_origin_and_nobody_reads_the_clone(void)
{
	struct pac_keys origin = random_keys(), clones[2] = { random_keys(), random_keys() };
	struct sealed_block older, inherited, own;
	struct pac_cipher *cipher = pac_cipher_create(&origin, 0), *others[2];
	const uint32_t end = 3;

	UT_REQUIRE(cipher != NULL);
	encrypt_zeroes(cipher, 0, 7, &older);
	volume_key_replace(&origin, &(struct pac_header){ .version = 2 });
	encrypt_zeroes(cipher, (end << origin.generation_shift) - 1, 7, &inherited);
	for (int i = 0; i < 2; i++) {
		struct pac_heritage *heritage = &clones[i].heritage;

		clones[i].number = origin.number;
		heritage->count = 1;
		heritage->ancestors[0].end = end;
		memcpy(heritage->ancestors[0].uuid, origin.uuid, PAC_UUID_SIZE);
		memcpy(heritage->volume[0][0], origin.kept.previous, PAC_KEY_SIZE);
		memcpy(heritage->volume[0][1], origin.volume, PAC_KEY_SIZE);
		others[i] = pac_cipher_create(&clones[i], 0);
		UT_REQUIRE(others[i] != NULL);
		CU_ASSERT(decrypts(others[i], &older, 7) && decrypts(others[i], &inherited, 7));
	}
	encrypt_zeroes(others[0], end << origin.generation_shift, 7, &own);
	CU_ASSERT(decrypts(others[0], &own, 7));
	CU_ASSERT(!decrypts(others[1], &own, 7) && !decrypts(cipher, &own, 7));
	CU_ASSERT(pac_keys_is_previous(&clones[0], inherited.entry.generation));
	CU_ASSERT(!pac_keys_is_previous(&clones[0], own.entry.generation));
	pac_cipher_free(cipher);
	pac_cipher_free(others[0]);
	pac_cipher_free(others[1]);
}

UT_SUITE(UT_TEST(test_clone_reads_its_origin_and_nobody_reads_the_clone),
	 UT_TEST(test_anchor_secret_follows_the_volume_key_from_an_upgrade_on),
	 UT_TEST(test_previous_key_serves_until_it_is_dropped),

	 UT_TEST(test_block_is_bound_to_address_and_generation),
	 UT_TEST(test_block_matches_the_format), UT_TEST(test_nonces_count_through_96_bits));
