/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "invariants.h"

#include "buffer.h"
#include "config.h"
#include "family.h"
#include "host.h"
#include "shortcuts.h"
#include "tuning.h"

#include "crypto/key.h"
#include "engine/ondisk/keys.h"
#include "engine/volume/volume.h"

#define NONCE_SLOTS (1u << 18)

/* Only leaves and records have this much associated data: the uuid, a domain and an index. */
#define METADATA_AAD 32

/* An entry is in use only if it has the current round. */
struct used_nonce {
	uint32_t round;
	uint8_t nonce[PAC_NONCE_SIZE];
	uint64_t key;
	/* For a leaf or a record, which may be encrypted again unchanged: its tag. Else 0. */
	uint64_t contents;
};

/* How many blocks a key has encrypted in this boot. A collision only loses a count. */
struct key_use {
	uint64_t key;
	uint64_t blocks;
};

static struct key_use g_key_uses[64];
static struct used_nonce g_nonces[NONCE_SLOTS];
static uint32_t g_nonce_count;
static uint32_t g_round;
static int g_allocation_depth;
static bool g_verifying;

void
invariants_reset(void)
{
	g_round++;
	g_nonce_count = 0;
}

void
invariants_boot(void)
{
	memset(g_key_uses, 0, sizeof(g_key_uses));
}

/* The schedule starts with the key itself. */
static uint64_t
fingerprint(const struct pac_gcm_key *key)
{
	uint64_t word;

	memcpy(&word, key->schedule, sizeof(word));
	return word;
}

/* Returns whether the pair is new. */
static bool
use_nonce(uint64_t key, const uint8_t *nonce, uint64_t contents)
{
	uint64_t low, high;
	uint32_t i;

	memcpy(&low, nonce, sizeof(low));
	memcpy(&high, nonce + PAC_NONCE_SIZE - sizeof(high), sizeof(high));
	for (i = sim_mix(sim_mix(key ^ low) ^ high) % NONCE_SLOTS; g_nonces[i].round == g_round;
	     i = (i + 1) % NONCE_SLOTS) {
		if (g_nonces[i].key == key &&
		    memcmp(g_nonces[i].nonce, nonce, PAC_NONCE_SIZE) == 0) {
			SIM_CHECK(contents != 0 && g_nonces[i].contents == contents, "P5-nonce",
				  "a key and a nonce were used twice");
			g_count.repeated_nonces++;
			return false;
		}
	}
	SIM_CHECK(++g_nonce_count < NONCE_SLOTS / 2, "livelock", "the engine encrypts without end");
	g_nonces[i].round = g_round;
	g_nonces[i].key = key;
	memcpy(g_nonces[i].nonce, nonce, PAC_NONCE_SIZE);
	g_nonces[i].contents = contents;
	family_check_key(&key);
	g_count.nonces++;
	return true;
}

static void
use_key(uint64_t key)
{
	struct key_use *use = &g_key_uses[key % PAC_COUNTOF(g_key_uses)];

	if (use->key != key) {
		*use = (struct key_use){ key, 0 };
	}
	SIM_CHECK(++use->blocks <= 1ULL << g_config.opts.limits.generation_shift, "P5-generation",
		  "a key has encrypted more blocks than a generation has");
}

/* A base may look at its memory at any moment, so plaintext must not even pass through it. */
static void
check_private(const struct pac_iov_cursor *plaintext)
{
	SIM_CHECK(g_config.opts.cipher == PAC_CIPHER_NONE || !host_is_dma(plaintext->iov->iov_base),
		  "plaintext", "a block is in the clear in DMA memory");
}

__typeof__(pac_gcm_encrypt) __real_pac_gcm_encrypt, __wrap_pac_gcm_encrypt;

void
__wrap_pac_gcm_encrypt(const struct pac_gcm_key *key, const uint8_t nonce[PAC_NONCE_SIZE],
		       const void *aad, size_t aad_len, struct pac_iov_cursor *src, void *dst,
		       size_t len, uint8_t tag[PAC_TAG_SIZE])
{
	bool of_metadata = aad_len == METADATA_AAD;
	uint64_t contents = 0;

	if (len == PAC_BLOCK_SIZE) {
		check_private(src);
	}
	SIM_CHECK(!of_metadata || !host_is_dma(src->iov->iov_base), "plaintext",
		  "entries are in the clear in DMA memory");
	__real_pac_gcm_encrypt(key, nonce, aad, aad_len, src, dst, len, tag);
	if (of_metadata) {
		memcpy(&contents, tag, sizeof(contents));
	}
	if (use_nonce(fingerprint(key), nonce, contents) &&
	    (of_metadata || len == PAC_BLOCK_SIZE)) {
		use_key(fingerprint(key));
	}
}

__typeof__(pac_gcm_mac) __real_pac_gcm_mac, __wrap_pac_gcm_mac;
__typeof__(pac_cipher_decrypt) __real_pac_cipher_decrypt, __wrap_pac_cipher_decrypt;

/* A tag that is made only to be compared never leaves the process, so it uses up no nonce. */
void
__wrap_pac_gcm_mac(const struct pac_gcm_key *key, const uint8_t nonce[PAC_NONCE_SIZE],
		   const void *aad, size_t aad_len, const void *data, size_t len,
		   uint8_t tag[PAC_TAG_SIZE])
{
	if (!g_verifying) {
		use_nonce(fingerprint(key), nonce, 0);
		use_key(fingerprint(key));
		g_count.mac_nonces++;
	}
	__real_pac_gcm_mac(key, nonce, aad, aad_len, data, len, tag);
}

int
__wrap_pac_cipher_decrypt(struct pac_cipher *cipher, const struct pac_entry *entry, uint64_t block,
			  const void *src, struct pac_iov_cursor *dst)
{
	int rc;

	check_private(dst);
	g_verifying = true;
	rc = __real_pac_cipher_decrypt(cipher, entry, block, src, dst);
	g_verifying = false;
	return rc;
}

void
invariants_check_buffer(const uint8_t *bytes, size_t len)
{
	SIM_CHECK(host_is_dma(bytes), "plaintext", "a base is given memory that is not DMA memory");
	SIM_CHECK(((uintptr_t)bytes | len) % PAC_BLOCK_SIZE == 0, "host-contract",
		  "a base is given part of a block of memory");
	if (g_config.opts.cipher == PAC_CIPHER_NONE) {
		return;
	}
	for (size_t offset = 0; offset < len; offset += PAC_BLOCK_SIZE) {
		SIM_CHECK(!buffer_is_plaintext(bytes + offset), "plaintext",
			  "a base is given a buffer that holds a client's bytes");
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
	const struct pac_volume *vol = g_sim.vol;
	bool reconfigures = vol != NULL && vol->reconfig.state == PAC_RECONFIG_ANSWER;
	bool updates_header = vol != NULL && vol->header_updater.state == PAC_UPDATER_IDLE &&
			      vol->header_updater.current;
	bool compacts = vol != NULL && vol->auto_compactor.state == PAC_AUTO_COMPACT_CHOOSE &&
			vol->auto_compactor.quiet;
	bool allowed = g_allocation_depth > 0 || compacts || reconfigures || updates_header;

	SIM_CHECK(allowed || vol == NULL, "allocation", "the engine allocates while it serves I/O");
	if (!allowed || !sim_one_in(g_faults.allocation)) {
		return false;
	}
	if (reconfigures && vol->reconfig.serving && g_allocation_depth == 0 && !updates_header) {
		tuning_note_no_memory();
	}
	SIM_TRACE("an allocation fails");
	g_sim.excuses |= SIM_EXCUSE_MEMORY;
	g_count.failed_allocations++;
	return true;
}

__typeof__(malloc) __real_malloc, __wrap_malloc;
__typeof__(calloc) __real_calloc, __wrap_calloc;
__typeof__(realloc) __real_realloc, __wrap_realloc;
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
__wrap_realloc(void *old, size_t size)
{
	return allocation_fails() ? NULL : __real_realloc(old, size);
}

void *
__wrap_aligned_alloc(size_t align, size_t size)
{
	return allocation_fails() ? NULL : __real_aligned_alloc(align, size);
}

__typeof__(pac_key_derive) __wrap_pac_key_derive;

int
__wrap_pac_key_derive(const uint8_t key[PAC_KEY_SIZE], const void *salt, size_t salt_len,
		      const char *label, uint64_t index, uint8_t derived[PAC_KEY_SIZE])
{
	uint8_t parent[PAC_KEY_SIZE];
	int rc;

	if (sim_one_in(g_faults.allocation)) {
		g_sim.excuses |= SIM_EXCUSE_MEMORY | SIM_EXCUSE_KEY;
		g_count.failed_derivations++;
		return PAC_E_NO_MEMORY;
	}
	/* The result may take the place of the key. */
	memcpy(parent, key, sizeof(parent));
	rc = shortcut_derive(key, salt, salt_len, label, index, derived);
	family_note_derivation(parent, derived);
	return rc;
}
