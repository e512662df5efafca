/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* OpenSSL 3 deprecates SHA256_Init() and its kin, but what replaces them allocates. */
#define OPENSSL_API_COMPAT 10101

#include "crypto/cpu.h"
#include "crypto/hash_kernel.h"
#include "crypto/key.h"

#include <endian.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <sha256_mb.h>

/* What is hashed ahead of a job's data. It fills a block, so the data is never copied. */
struct hash_prefix {
	uint8_t key[PAC_KEY_SIZE];
	uint64_t domain;
	uint64_t level;
	uint64_t index;
	uint64_t length;
};
static_assert(sizeof(struct hash_prefix) == SHA256_CBLOCK, "Incorrect size");

struct pac_hasher {
	uint32_t lanes_min;
	SHA256_CTX serial;
	/* Every prefix gets the key when the hasher is created. */
	struct hash_prefix prefixes[PAC_HASH_BATCH];
	ISAL_SHA256_HASH_CTX_MGR manager PAC_OWN_LINE;
	ISAL_SHA256_HASH_CTX lanes[PAC_HASH_BATCH];
};

/*
 * The fewest jobs that hash faster in lanes than one after another. Lanes take as long half
 * empty as full. On 4 KiB, the 16 of AVX-512 take as long as 5 jobs with SHA-NI, though
 * isa-l_crypto uses them only from 7 jobs on. The 8 of AVX2 never beat SHA-NI. Without SHA-NI,
 * either kind wins from 4 jobs on.
 */
static uint32_t
hash_lanes_min(void)
{
	if (!pac_cpu_has(PAC_CPU_SHANI)) {
		return 4;
	}
	return pac_cpu_has(PAC_CPU_AVX512) ? 7 : UINT32_MAX;
}

struct pac_hasher *
pac_hasher_create(const uint8_t key[PAC_KEY_SIZE])
{
	struct pac_hasher *hasher = pac_secret_alloc(sizeof(*hasher));

	if (hasher == NULL) {
		return NULL;
	}
	hasher->lanes_min = hash_lanes_min();
	isal_sha256_ctx_mgr_init(&hasher->manager);
	for (uint32_t i = 0; i < PAC_HASH_BATCH; i++) {
		memcpy(hasher->prefixes[i].key, key, PAC_KEY_SIZE);
	}
	return hasher;
}

void
pac_hasher_free(struct pac_hasher *hasher)
{
	pac_secret_free(hasher, sizeof(*hasher));
}

static void
hash_prefix_set(struct hash_prefix *prefix, const struct pac_hash_request *job)
{
	prefix->domain = htole64(job->domain);
	prefix->level = htole64(job->level);
	prefix->index = htole64(job->index);
	prefix->length = htole64(job->length);
}

void
pac_hasher_run_serial(struct pac_hasher *hasher, struct pac_hash_request *jobs, uint32_t count)
{
	struct hash_prefix *prefix = &hasher->prefixes[0];

	for (uint32_t i = 0; i < count; i++) {
		hash_prefix_set(prefix, &jobs[i]);
		SHA256_Init(&hasher->serial);
		SHA256_Update(&hasher->serial, prefix, sizeof(*prefix));
		SHA256_Update(&hasher->serial, jobs[i].data, jobs[i].length);
		SHA256_Final(jobs[i].hash.bytes, &hasher->serial);
	}
}

static void
hash_lane_submit(struct pac_hasher *hasher, uint32_t lane, const void *data, uint32_t length,
		 ISAL_HASH_CTX_FLAG flag)
{
	ISAL_SHA256_HASH_CTX *finished;
	int rc;

	rc = isal_sha256_ctx_mgr_submit(&hasher->manager, &hasher->lanes[lane], &finished, data,
					length, flag);
	assert(rc == 0);
}

static void
hash_lanes_finish(struct pac_hasher *hasher)
{
	ISAL_SHA256_HASH_CTX *finished;

	do {
		int rc = isal_sha256_ctx_mgr_flush(&hasher->manager, &finished);

		assert(rc == 0);
	} while (finished != NULL);
}

void
pac_hasher_run_lanes(struct pac_hasher *hasher, struct pac_hash_request *jobs, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		hash_prefix_set(&hasher->prefixes[i], &jobs[i]);
		isal_hash_ctx_init(&hasher->lanes[i]);
		hash_lane_submit(hasher, i, &hasher->prefixes[i], sizeof(struct hash_prefix),
				 ISAL_HASH_FIRST);
	}
	hash_lanes_finish(hasher);

	for (uint32_t i = 0; i < count; i++) {
		hash_lane_submit(hasher, i, jobs[i].data, jobs[i].length, ISAL_HASH_LAST);
	}
	hash_lanes_finish(hasher);

	/* isa-l_crypto leaves the digest as words in the CPU's byte order. */
	for (uint32_t i = 0; i < count; i++) {
		uint32_t *words = hasher->lanes[i].job.result_digest;

		for (uint32_t w = 0; w < ISAL_SHA256_DIGEST_NWORDS; w++) {
			words[w] = htobe32(words[w]);
		}
		memcpy(jobs[i].hash.bytes, words, PAC_HASH_SIZE);
	}
}

void
pac_hasher_run(struct pac_hasher *hasher, struct pac_hash_request *jobs, uint32_t count)
{
	assert(count <= PAC_HASH_BATCH);
	if (count >= hasher->lanes_min) {
		pac_hasher_run_lanes(hasher, jobs, count);
	} else {
		pac_hasher_run_serial(hasher, jobs, count);
	}
}

const char *
pac_hash_kernel_name(void)
{
	if (hash_lanes_min() <= PAC_HASH_BATCH) {
		return pac_cpu_has(PAC_CPU_AVX512) ? "multi_buffer_avx512" : "multi_buffer";
	}
	return "sha_ni";
}

void
pac_sha256(const void *data, size_t len, struct pac_hash *hash)
{
	SHA256_CTX context;

	SHA256_Init(&context);
	SHA256_Update(&context, data, len);
	SHA256_Final(hash->bytes, &context);
}

bool
pac_hash_equal(const struct pac_hash *a, const struct pac_hash *b)
{
	return CRYPTO_memcmp(a->bytes, b->bytes, PAC_HASH_SIZE) == 0;
}
