/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "shortcuts.h"

#include "host.h"

struct derivation {
	struct inputs {
		uint8_t key[PAC_KEY_SIZE];
		uint8_t salt[64];
		size_t salt_len;
		char label[32];
		uint64_t index;
	} inputs;
	uint8_t derived[PAC_KEY_SIZE];
};

static struct derivation g_derivations[512];

__typeof__(pac_key_derive) __real_pac_key_derive;

int
shortcut_derive(const uint8_t key[PAC_KEY_SIZE], const void *salt, size_t salt_len,
		const char *label, uint64_t index, uint8_t derived[PAC_KEY_SIZE])
{
	struct inputs inputs = { .salt_len = salt_len, .index = index };
	uint64_t words[sizeof(inputs) / sizeof(uint64_t)], hash = 0;
	struct derivation *known;

	assert(salt_len <= sizeof(inputs.salt) && strlen(label) < sizeof(inputs.label));
	memcpy(inputs.key, key, PAC_KEY_SIZE);
	memcpy(inputs.salt, salt_len > 0 ? salt : "", salt_len);
	memcpy(inputs.label, label, strlen(label));
	memcpy(words, &inputs, sizeof(words));
	for (size_t i = 0; i < PAC_COUNTOF(words); i++) {
		hash = sim_mix(hash ^ words[i]);
	}

	known = &g_derivations[hash % PAC_COUNTOF(g_derivations)];
	if (memcmp(&known->inputs, &inputs, sizeof(inputs)) != 0) {
		int rc = __real_pac_key_derive(key, salt, salt_len, label, index, known->derived);

		SIM_CHECK(rc == 0, "simulator", "out of memory");
		known->inputs = inputs;
	}
	memcpy(derived, known->derived, PAC_KEY_SIZE);
	return 0;
}

__typeof__(pac_wipe) __real_pac_wipe, __wrap_pac_wipe;

/* Most DMA memory is never used, so only the bytes that are searched for plaintext are cleared. */
void
__wrap_pac_wipe(void *buf, size_t len)
{
	if (len < PAC_BLOCK_SIZE || !host_is_dma(buf)) {
		__real_pac_wipe(buf, len);
		return;
	}
	for (size_t offset = 0; offset < len; offset += PAC_BLOCK_SIZE) {
		memset((uint8_t *)buf + offset, 0, 2 * sizeof(uint64_t));
	}
}

__typeof__(pac_secret_alloc) __wrap_pac_secret_alloc;
__typeof__(pac_secret_free) __wrap_pac_secret_free;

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
