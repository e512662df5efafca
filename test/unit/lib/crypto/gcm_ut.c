/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "ut.h"
#include "crypto/cpu.h"
#include "crypto/gcm_kernel.h"

#include <openssl/evp.h>
#include <stdio.h>
#include <sys/mman.h>

#define BLOCK	 4096
#define DATA_MAX (2 * BLOCK)
#define IOVS_MAX 12

struct message {
	enum pac_gcm_size size;
	uint8_t key[PAC_KEY_SIZE];
	uint8_t nonce[PAC_NONCE_SIZE];
	uint8_t aad[96];
	size_t aad_len;
	uint8_t plain[DATA_MAX];
	uint8_t cipher[DATA_MAX];
	size_t len;
	uint8_t tag[PAC_TAG_SIZE];
};

#define SPEC_KEY   "feffe9928665731c6d6a8f9467308308feffe9928665731c6d6a8f9467308308"
#define SPEC_NONCE "cafebabefacedbaddecaf888"
#define SPEC_PLAIN                                                         \
	"d9313225f88406e5a55909c5aff5269a86a7a9531534f7da2e4c303d8a318a72" \
	"1c3c0c95956809532fcf0e2449a6b525b16aedf5aa0de657ba637b39"
#define SPEC_CIPHER                                                        \
	"522dc1f099567d07f47f37a32a84427d643a8cdcbfe5c0c97598a2bd2555d1aa" \
	"8cb08e48590dbb3da7b08b1056828838c5f61e6393ba7a0abcc9f662"

#define SPEC_AAD "feedfacedeadbeeffeedfacedeadbeefabaddad2"
#define SPEC_CIPHER_128                                                    \
	"42831ec2217774244b7221b784d0d49ce3aa212f2c02a4e035c17e2329aca12e" \
	"21d514b25466931c7d8f6a5aac84aa051ba30b396a0aac973d58e091"

/*
 * Test cases 13 to 16 of McGrew and Viega's GCM specification, and then, with 128-bit keys, 1 to 4.
 * An empty key or nonce is zero.
 */
#define VECTORS_PER_SIZE 4
static const struct {
	const char *key, *nonce, *aad, *plain, *cipher, *tag;
} g_vectors[] = {
	{ "", "", "", "", "", "530f8afbc74536b9a963b4f1c4cb738b" },
	{ "", "", "", "00000000000000000000000000000000", "cea7403d4d606b6e074ec5d3baf39d18",
	  "d0d1c8a799996bf0265b98b5d48ab919" },
	{ SPEC_KEY, SPEC_NONCE, "", SPEC_PLAIN "1aafd255", SPEC_CIPHER "898015ad",
	  "b094dac5d93471bdec1a502270e3cc6c" },
	{ SPEC_KEY, SPEC_NONCE, SPEC_AAD, SPEC_PLAIN, SPEC_CIPHER,
	  "76fc6ece0f4e1768cddf8853bb2d551b" },
	{ "", "", "", "", "", "58e2fccefa7e3061367f1d57a4e7455a" },
	{ "", "", "", "00000000000000000000000000000000", "0388dace60b6a392f328c2b971b2fe78",
	  "ab6e47d42cec13bdf53a67b21257bddf" },
	{ SPEC_KEY, SPEC_NONCE, "", SPEC_PLAIN "1aafd255", SPEC_CIPHER_128 "473f5985",
	  "4d5c2af327cd64a62cf35abd2ba6fab4" },
	{ SPEC_KEY, SPEC_NONCE, SPEC_AAD, SPEC_PLAIN, SPEC_CIPHER_128,
	  "5bc94fbc3221a5db94fae95ae7121a47" },
};

/* From NIST's GCM validation vectors with a 256-bit key and no plaintext. */
static const struct {
	const char *key, *nonce, *data, *tag;
} g_mac_vectors[] = {
	{ "78dc4e0aaf52d935c3c01eea57428f00ca1fd475f5da86a49c8dd73d68c8e223",
	  "d79cf22d504cc793c3fb6c8a", "b96baa8c1c75a671bfb2d08d06be5f36",
	  "3e5d486aa2e30b22e040b85723a06e76" },
};

static bool
can_run(const struct pac_gcm_kernel *kernel)
{
	return pac_gcm_kernel_is_linked(kernel) && pac_cpu_has(kernel->cpu_features);
}

static void
for_each_kernel(void (*check)(const struct pac_gcm_kernel *kernel))
{
	for (size_t i = 0; i < PAC_GCM_KERNELS; i++) {
		unsigned int failures = CU_get_number_of_failures();

		if (can_run(&pac_gcm_kernels[i])) {
			check(&pac_gcm_kernels[i]);
		}
		if (CU_get_number_of_failures() > failures) {
			printf("  The %s kernel failed.\n", pac_gcm_kernels[i].name);
		}
	}
}

/* A random message, and OpenSSL's answer. Unless it is encrypted, plain is more associated data. */
static void
message_make(struct message *m, enum pac_gcm_size size, size_t len, size_t aad_len, bool encrypted)
{
	const EVP_CIPHER *cipher = size == PAC_GCM_256 ? EVP_aes_256_gcm() : EVP_aes_128_gcm();
	EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
	int out;

	m->size = size;
	m->len = len;
	m->aad_len = aad_len;
	ut_random_fill(m->key, sizeof(m->key));
	ut_random_fill(m->nonce, sizeof(m->nonce));
	ut_random_fill(m->aad, aad_len);
	ut_random_fill(m->plain, len);
	UT_REQUIRE(EVP_EncryptInit(context, cipher, m->key, m->nonce) &&
		   EVP_EncryptUpdate(context, NULL, &out, m->aad, aad_len) &&
		   EVP_EncryptUpdate(context, encrypted ? m->cipher : NULL, &out, m->plain, len) &&
		   EVP_EncryptFinal(context, m->cipher, &out) &&
		   EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_GCM_GET_TAG, PAC_TAG_SIZE, m->tag));
	EVP_CIPHER_CTX_free(context);
}

static bool
iovs_hold(const struct iovec *iov, const uint8_t *expected, size_t len)
{
	struct pac_iov_cursor cursor = { .iov = iov };
	uint8_t flat[DATA_MAX];

	pac_iov_gather(&cursor, flat, len);
	return memcmp(flat, expected, len) == 0;
}

/* Check both directions between the iovecs and flat, which may be the same memory. */
static void
message_check(const struct pac_gcm_kernel *kernel, const struct message *m, const struct iovec *iov,
	      uint8_t *flat)
{
	struct pac_iov_cursor end = { .iov = iov }, src = end, dst = end, wipe = end;
	struct pac_gcm_key key;
	uint8_t tag[PAC_TAG_SIZE];

	pac_gcm_kernel_expand(kernel, &key, m->key, m->size);
	pac_iov_scatter(&end, m->plain, m->len);
	pac_gcm_encrypt(&key, m->nonce, m->aad, m->aad_len, &src, flat, m->len, tag);
	CU_ASSERT(memcmp(flat, m->cipher, m->len) == 0);
	CU_ASSERT(memcmp(tag, m->tag, PAC_TAG_SIZE) == 0);
	CU_ASSERT(src.iov == end.iov && src.offset == end.offset);

	pac_iov_zero(&wipe, m->len);
	memcpy(flat, m->cipher, m->len);
	CU_ASSERT(pac_gcm_decrypt(&key, m->nonce, m->aad, m->aad_len, flat, &dst, m->len, m->tag));
	CU_ASSERT(iovs_hold(iov, m->plain, m->len));
	CU_ASSERT(dst.iov == end.iov && dst.offset == end.offset);
}

static void
check_published_answers(const struct pac_gcm_kernel *kernel)
{
	CU_ASSERT(pac_gcm_kernel_is_correct(kernel));
	for (size_t i = 0; i < PAC_COUNTOF(g_vectors); i++) {
		uint8_t data[64], flat[64];
		struct message m = { .size = i < VECTORS_PER_SIZE ? PAC_GCM_256 : PAC_GCM_128 };

		ut_unhex(g_vectors[i].key, m.key, sizeof(m.key));
		ut_unhex(g_vectors[i].nonce, m.nonce, sizeof(m.nonce));
		m.aad_len = ut_unhex(g_vectors[i].aad, m.aad, sizeof(m.aad));
		m.len = ut_unhex(g_vectors[i].plain, m.plain, sizeof(m.plain));
		ut_unhex(g_vectors[i].cipher, m.cipher, sizeof(m.cipher));
		ut_unhex(g_vectors[i].tag, m.tag, sizeof(m.tag));

		for (size_t split = 0; split <= m.len; split++) {
			struct iovec iov[] = { { data, split }, { data + split, m.len - split } };

			message_check(kernel, &m, iov, flat);
			message_check(kernel, &m, iov, data);
		}
	}
}

static void
test_published_answers(void)
{
	for_each_kernel(check_published_answers);
}

/* ASan cannot see into assembly, so a buffer lies against a page that faults. */
#define GUARDED_SIZE (DATA_MAX + 2 * BLOCK)

static uint8_t *
guarded_map(size_t count)
{
	uint8_t *map =
		mmap(NULL, count * GUARDED_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	UT_REQUIRE(map != MAP_FAILED);
	for (size_t i = 0; i < count; i++) {
		uint8_t *open = map + i * GUARDED_SIZE + BLOCK;

		UT_REQUIRE(mprotect(open, DATA_MAX, PROT_READ | PROT_WRITE) == 0);
	}
	return map;
}

static uint8_t *
guarded_buffer(uint8_t *map, size_t index, size_t len)
{
	return map + index * GUARDED_SIZE + BLOCK + (ut_random_below(2) ? 0 : DATA_MAX - len);
}

static void
check_random_layouts(const struct pac_gcm_kernel *kernel)
{
	uint8_t *map = guarded_map(IOVS_MAX + 1);

	for (int round = 0; round < 1500; round++) {
		size_t count = 1 + ut_random_below(IOVS_MAX);
		size_t rest = round % 2 ? BLOCK : ut_random_below(DATA_MAX + 1);
		struct iovec iov[IOVS_MAX];
		struct message m;

		message_make(&m, ut_random_below(PAC_GCM_SIZES), rest,
			     ut_random_below(sizeof(m.aad) + 1), true);
		for (size_t i = 0; i < count; i++) {
			size_t most = ut_random_below(2) ? PAC_MIN(rest, 20) : rest;

			iov[i].iov_len = i == count - 1 ? rest : ut_random_below(most + 1);
			iov[i].iov_base = guarded_buffer(map, i, iov[i].iov_len);
			rest -= iov[i].iov_len;
		}
		message_check(kernel, &m, iov, guarded_buffer(map, IOVS_MAX, m.len));
	}
	munmap(map, (IOVS_MAX + 1) * GUARDED_SIZE);
}

static void
test_random_layouts_match_openssl(void)
{
	for_each_kernel(check_random_layouts);
}

static void
check_changes_at_size(const struct pac_gcm_kernel *kernel, enum pac_gcm_size size)
{
	struct message m;
	const struct iovec parts[] = {
		{ m.nonce, PAC_NONCE_SIZE },
		{ m.aad, 24 },
		{ m.cipher, BLOCK },
		{ m.tag, PAC_TAG_SIZE },
	};
	struct pac_gcm_key key;
	uint8_t out[BLOCK];
	struct iovec layouts[][2] = { { { out, BLOCK } }, { { out, 7 }, { out + 7, BLOCK - 7 } } };

	message_make(&m, size, BLOCK, 24, true);
	pac_gcm_kernel_expand(kernel, &key, m.key, size);
	for (size_t part = 0; part < PAC_COUNTOF(parts); part++) {
		for (size_t i = 0; i < 2 * parts[part].iov_len; i++) {
			struct pac_iov_cursor dst = { .iov = layouts[i % 2] };
			uint8_t *byte = (uint8_t *)parts[part].iov_base + i / 2;
			uint8_t bit = 1 << ut_random_below(8);

			*byte ^= bit;
			CU_ASSERT(!pac_gcm_decrypt(&key, m.nonce, m.aad, 24, m.cipher, &dst, BLOCK,
						   m.tag));
			*byte ^= bit;
		}
	}
}

static void
check_changes_are_refused(const struct pac_gcm_kernel *kernel)
{
	check_changes_at_size(kernel, PAC_GCM_256);
	check_changes_at_size(kernel, PAC_GCM_128);
}

static void
test_changes_are_refused(void)
{
	for_each_kernel(check_changes_are_refused);
}

/* Test case 13 is the one with a 256-bit key and no plaintext, so it is a GMAC as well. */
static void
check_mac(const struct pac_gcm_kernel *kernel)
{
	uint8_t *map = guarded_map(2), tag[PAC_TAG_SIZE];
	struct pac_gcm_key key;
	struct message m = {};

	pac_gcm_kernel_expand(kernel, &key, m.key, PAC_GCM_256);
	pac_gcm_mac(&key, m.nonce, m.aad, 0, m.plain, 0, tag);
	CU_ASSERT(ut_equals_hex(tag, g_vectors[0].tag));

	for (size_t i = 0; i < PAC_COUNTOF(g_mac_vectors); i++) {
		size_t len = ut_unhex(g_mac_vectors[i].data, m.plain, sizeof(m.plain));

		ut_unhex(g_mac_vectors[i].key, m.key, sizeof(m.key));
		ut_unhex(g_mac_vectors[i].nonce, m.nonce, sizeof(m.nonce));
		pac_gcm_kernel_expand(kernel, &key, m.key, PAC_GCM_256);
		for (size_t split = 0; split <= len; split++) {
			pac_gcm_mac(&key, m.nonce, m.plain, split, m.plain + split, len - split,
				    tag);
			CU_ASSERT(ut_equals_hex(tag, g_mac_vectors[i].tag));
		}
	}

	for (int round = 0; round < 1500; round++) {
		size_t len = round % 2 ? BLOCK : ut_random_below(DATA_MAX + 1);
		size_t aad_len = round % 4 == 1 ? 24 : ut_random_below(sizeof(m.aad) + 1);
		uint8_t *aad = guarded_buffer(map, 0, aad_len), *data = guarded_buffer(map, 1, len);

		message_make(&m, PAC_GCM_256, len, aad_len, false);
		pac_gcm_kernel_expand(kernel, &key, m.key, PAC_GCM_256);
		pac_gcm_mac(&key, m.nonce, memcpy(aad, m.aad, aad_len), aad_len,
			    memcpy(data, m.plain, len), len, tag);
		CU_ASSERT(memcmp(tag, m.tag, PAC_TAG_SIZE) == 0);
	}
	munmap(map, 2 * GUARDED_SIZE);
}

static void
test_mac(void)
{
	for_each_kernel(check_mac);
}

static aes_gmac_update_t g_mac_update;

static void
mac_update_short(const struct gcm_key_data *key, struct gcm_context_data *context,
		 const uint8_t *data, const uint64_t len)
{
	g_mac_update(key, context, data, len - 1);
}

static void
check_start_up_test_can_fail(const struct pac_gcm_kernel *kernel)
{
	struct pac_gcm_kernel broken;

	for (int size = 0; size < PAC_GCM_SIZES; size++) {
		broken = *kernel;
		broken.calls[size].enc.whole = kernel->calls[size].dec.whole;
		CU_ASSERT(!pac_gcm_kernel_is_correct(&broken));
		broken = *kernel;
		broken.calls[size].dec.update = kernel->calls[size].enc.update;
		CU_ASSERT(!pac_gcm_kernel_is_correct(&broken));
	}
	broken = *kernel;
	g_mac_update = kernel->mac.update;
	broken.mac.update = mac_update_short;
	CU_ASSERT(!pac_gcm_kernel_is_correct(&broken));
}

/* Functions are linked weakly and one by one, so a kernel could be lost for want of one. */
static void
test_no_kernel_is_linked_in_part(void)
{
	for (size_t i = 0; i < PAC_GCM_KERNELS; i++) {
		const struct pac_gcm_kernel *kernel = &pac_gcm_kernels[i];

		CU_ASSERT(pac_gcm_kernel_is_linked(kernel) ==
			  (kernel->calls[PAC_GCM_256].enc.whole != NULL));
	}
}

static void
test_start_up_test_can_fail(void)
{
	for_each_kernel(check_start_up_test_can_fail);
}

static void
test_chooses_the_first_kernel_that_runs(void)
{
	const struct pac_gcm_kernel *first = NULL;
	uint8_t raw[PAC_KEY_SIZE] = {};
	struct pac_gcm_key key;
	struct pac_error err;

	for (size_t i = 0; i < PAC_GCM_KERNELS; i++) {
		const struct pac_gcm_kernel *kernel = &pac_gcm_kernels[i];

		if (!can_run(kernel)) {
			printf("  SKIP   the %s kernel: %s\n", kernel->name,
			       pac_gcm_kernel_is_linked(kernel) ? "this CPU cannot run it" :
								  "this IPsec-MB lacks it");
		} else if (first == NULL) {
			first = kernel;
		}
	}
	UT_REQUIRE(first != NULL && pac_gcm_init(&err) == 0);
	CU_ASSERT(pac_gcm_init(&err) == 0);
	CU_ASSERT_STRING_EQUAL(pac_gcm_kernel_name(), first->name);
	pac_gcm_expand(&key, raw, PAC_GCM_256);
	CU_ASSERT(key.kernel == first);
}

UT_SUITE(UT_TEST(test_chooses_the_first_kernel_that_runs), UT_TEST(test_published_answers),
	 UT_TEST(test_random_layouts_match_openssl), UT_TEST(test_changes_are_refused),
	 UT_TEST(test_mac), UT_TEST(test_start_up_test_can_fail),
	 UT_TEST(test_no_kernel_is_linked_in_part));
