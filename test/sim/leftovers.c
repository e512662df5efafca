/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "leftovers.h"

#include "config.h"
#include "header.h"
#include "medium.h"

#include "engine/ondisk/keys.h"
#include "engine/volume/volume.h"

#define SLOTS (1u << 17)

/* A set of words that is emptied by a new round. What does not fit is only not looked for. */
struct word_set {
	struct member {
		uint64_t word;
		uint32_t key_number;
		uint32_t round;
	} slots[SLOTS];
	uint32_t count;
};

/* The first word of each tag, and of each sector of ciphertext. */
static struct word_set g_tags, g_sectors;

static uint32_t g_round;

void
leftovers_reset(void)
{
	g_round++;
	g_tags.count = g_sectors.count = 0;
}

static struct member *
set_find(struct word_set *set, uint64_t word)
{
	uint32_t slot = sim_mix(word) % SLOTS;

	while (set->slots[slot].round == g_round && set->slots[slot].word != word) {
		slot = (slot + 1) % SLOTS;
	}
	return &set->slots[slot];
}

static void
set_add(struct word_set *set, uint64_t word, uint32_t key_number)
{
	struct member *member = set_find(set, word);

	if (member->round != g_round && set->count < SLOTS / 2) {
		*member = (struct member){ word, key_number, g_round };
		set->count++;
	}
}

static uint64_t
word_at(const void *bytes, size_t offset)
{
	uint64_t word;

	memcpy(&word, (const uint8_t *)bytes + offset, sizeof(word));
	return word;
}

__typeof__(pac_cipher_encrypt) __real_pac_cipher_encrypt, __wrap_pac_cipher_encrypt;

int
__wrap_pac_cipher_encrypt(struct pac_cipher *cipher, uint64_t nonce, uint64_t block,
			  struct pac_iov_cursor *src, void *dst, struct pac_entry *entry)
{
	int rc = __real_pac_cipher_encrypt(cipher, nonce, block, src, dst, entry);

	if (rc != 0) {
		return rc;
	}
	set_add(&g_tags, word_at(entry->tag, 0), cipher->keys->number);
	/* A plain block is the same under any key. */
	for (size_t at = 0; g_config.opts.cipher != PAC_CIPHER_NONE && at < PAC_BLOCK_SIZE;
	     at += g_config.small_sectors ? SIM_SECTOR : PAC_BLOCK_SIZE) {
		set_add(&g_sectors, word_at(dst, at), cipher->keys->number);
	}
	return 0;
}

static bool
holds_old(struct word_set *set, const uint8_t *bytes, size_t stride, uint32_t key_number)
{
	for (size_t at = 0; at < PAC_BLOCK_SIZE; at += stride) {
		const struct member *member = set_find(set, word_at(bytes, at));

		if (member->round == g_round && member->key_number < key_number) {
			return true;
		}
	}
	return false;
}

static void
check_block(enum pac_dev dev, uint64_t block, const uint8_t *bytes, uint32_t key_number)
{
	/*
	 * The probes' blocks hold nothing but a base's own lies, and buffers that are not cleared
	 * here.
	 */
	if (block >= PAC_SCRATCH_BLOCK && block < PAC_HEADER_AREA_BLOCKS) {
		return;
	}
	if (dev == PAC_DEV_DATA && pac_layout_has_pblock(header_layout(), block)) {
		SIM_CHECK(!holds_old(&g_sectors, bytes, SIM_SECTOR, key_number),
			  "reencrypt-leftover", "physical block %" PRIu64 " holds old ciphertext",
			  block);
	} else {
		SIM_CHECK(!holds_old(&g_tags, bytes, sizeof(uint64_t), key_number), "old-tag",
			  "base %d block %" PRIu64 " holds an old tag", dev, block);
	}
}

void
leftovers_check(uint32_t key_number)
{
	enum pac_dev dev;
	uint64_t block;

	for (uint32_t i = 0; medium_written_block(i, &dev, &block); i++) {
		check_block(dev, block, medium_read_durable(dev, block), key_number);
		check_block(dev, block, medium_read(dev, block), key_number);
	}
	g_count.wipe_checks++;
}
