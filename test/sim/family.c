/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "family.h"

#include "word_set.h"

/* The first word of each key, with its member. */
static struct word_set g_keys;
static uint32_t g_member, g_newest;

void
family_reset(void)
{
	word_set_clear(&g_keys);
	g_member = g_newest = 0;
}

uint32_t
family_member(void)
{
	return g_member;
}

void
family_return_to(uint32_t member)
{
	g_member = member;
}

void
family_add_member(void)
{
	g_member = ++g_newest;
}

static uint32_t
owner_of(const void *key)
{
	const uint32_t *owner = word_set_find(&g_keys, word_at(key, 0));

	return owner != NULL ? *owner : g_member;
}

void
family_note_derivation(const uint8_t *parent, const uint8_t *derived)
{
	word_set_add(&g_keys, word_at(parent, 0), g_member);
	word_set_add(&g_keys, word_at(derived, 0), owner_of(parent));
}

__typeof__(pac_sha256) __real_pac_sha256, __wrap_pac_sha256;

/* The key of a leaf or a record is a plain hash of a secret and a generation. */
void
__wrap_pac_sha256(const void *data, size_t len, struct pac_hash *hash)
{
	__real_pac_sha256(data, len, hash);
	if (len == PAC_KEY_SIZE + sizeof(uint64_t)) {
		family_note_derivation(data, hash->bytes);
	}
}

void
family_check_key(const void *key)
{
	SIM_CHECK(g_newest == 0 || owner_of(key) == g_member, "shared-key",
		  "member %u of the family encrypts with a key that member %u can derive", g_member,
		  owner_of(key));
}

void
family_check_secret(const uint8_t *secret)
{
	SIM_CHECK(owner_of(secret) == g_member, "shared-secret",
		  "member %u of the family gives its anchor a secret that member %u can derive",
		  g_member, owner_of(secret));
}
