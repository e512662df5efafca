/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "invariants.h"

#include "buffer.h"
#include "config.h"

#define NONCE_SLOTS (1u << 18)

/* An entry is in use only if it has the current round. */
struct used_nonce {
	uint32_t round;
	uint8_t nonce[PAC_NONCE_SIZE];
	uint64_t key;
};

static struct used_nonce g_nonces[NONCE_SLOTS];
static uint32_t g_nonce_count;
static uint32_t g_round;
static int g_allocation_depth;

void
invariants_reset(void)
{
	g_round++;
	g_nonce_count = 0;
}

/* The schedule starts with the key itself. */
static uint64_t
fingerprint(const struct pac_gcm_key *key)
{
	uint64_t word;

	memcpy(&word, key->schedule, sizeof(word));
	return word;
}

static void
use_nonce(uint64_t key, const uint8_t *nonce)
{
	uint64_t low, high;
	uint32_t i;

	memcpy(&low, nonce, sizeof(low));
	memcpy(&high, nonce + PAC_NONCE_SIZE - sizeof(high), sizeof(high));
	for (i = sim_mix(sim_mix(key ^ low) ^ high) % NONCE_SLOTS; g_nonces[i].round == g_round;
	     i = (i + 1) % NONCE_SLOTS) {
		SIM_CHECK(g_nonces[i].key != key ||
				  memcmp(g_nonces[i].nonce, nonce, PAC_NONCE_SIZE) != 0,
			  "P5-nonce", "a key and a nonce were used twice");
	}
	SIM_CHECK(++g_nonce_count < NONCE_SLOTS / 2, "livelock", "the engine encrypts without end");
	g_nonces[i].round = g_round;
	g_nonces[i].key = key;
	memcpy(g_nonces[i].nonce, nonce, PAC_NONCE_SIZE);
	g_count.nonces++;
}

__typeof__(pac_gcm_encrypt) __real_pac_gcm_encrypt, __wrap_pac_gcm_encrypt;

void
__wrap_pac_gcm_encrypt(const struct pac_gcm_key *key, const uint8_t nonce[PAC_NONCE_SIZE],
		       const void *aad, size_t aad_len, struct pac_iov_cursor *src, void *dst,
		       size_t len, uint8_t tag[PAC_TAG_SIZE])
{
	use_nonce(fingerprint(key), nonce);
	__real_pac_gcm_encrypt(key, nonce, aad, aad_len, src, dst, len, tag);
}

void
invariants_check_ciphertext(const uint8_t *sectors, size_t len)
{
	for (size_t offset = 0; offset < len; offset += SIM_SECTOR) {
		SIM_CHECK(!buffer_is_plaintext(sectors + offset), "plaintext",
			  "a client's bytes were written to a base");
	}
}

void
invariants_allow_allocation(bool allow)
{
	g_allocation_depth += allow ? 1 : -1;
}

static bool
allocation_fails(void)
{
	SIM_CHECK(g_allocation_depth > 0, "allocation", "the engine allocates while it serves I/O");
	if (!sim_one_in(g_faults.allocation)) {
		return false;
	}
	SIM_TRACE("an allocation fails");
	g_sim.excuses |= SIM_EXCUSE_MEMORY;
	g_count.failed_allocations++;
	return true;
}

__typeof__(malloc) __real_malloc, __wrap_malloc;
__typeof__(calloc) __real_calloc, __wrap_calloc;
__typeof__(aligned_alloc) __real_aligned_alloc, __wrap_aligned_alloc;

void *
__wrap_malloc(size_t size)
{
	return allocation_fails() ? NULL : __real_malloc(size);
}

void *
__wrap_calloc(size_t count, size_t size)
{
	return allocation_fails() ? NULL : __real_calloc(count, size);
}

void *
__wrap_aligned_alloc(size_t align, size_t size)
{
	return allocation_fails() ? NULL : __real_aligned_alloc(align, size);
}

void *__wrap_pac_secret_alloc(size_t size);
void __wrap_pac_secret_free(void *secret, size_t size);

/* Mapping and locking pages would cost more than the rest of an open. */
void *
__wrap_pac_secret_alloc(size_t size)
{
	return pac_zalloc_lines(PAC_DIV_UP(size, PAC_CACHE_LINE), PAC_CACHE_LINE);
}

void
__wrap_pac_secret_free(void *secret, size_t size)
{
	(void)size;
	free(secret);
}
