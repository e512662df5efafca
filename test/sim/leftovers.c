/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "leftovers.h"

#include "config.h"
#include "header.h"
#include "medium.h"
#include "pblocks.h"
#include "word_set.h"

#include "engine/ondisk/envelope.h"
#include "engine/volume/volume.h"

/*
 * The first word of each entry's tag and nonce, of each envelope, and of each sector of data. The
 * values are key numbers.
 */
static struct word_set g_entries, g_envelopes, g_sectors;

void
leftovers_reset(void)
{
	word_set_clear(&g_entries);
	word_set_clear(&g_envelopes);
	word_set_clear(&g_sectors);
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
	word_set_add(&g_entries, word_at(entry->tag, 0), cipher->keys->number);
	word_set_add(&g_entries, word_at(entry->nonce, 0), cipher->keys->number);
	/* A plain block is the same under any key. */
	for (size_t at = 0; g_config.opts.cipher != PAC_CIPHER_NONE && at < PAC_BLOCK_SIZE;
	     at += g_config.small_sectors ? SIM_SECTOR : PAC_BLOCK_SIZE) {
		word_set_add(&g_sectors, word_at(dst, at), cipher->keys->number);
	}
	return 0;
}

__typeof__(pac_envelope_encrypt) __real_pac_envelope_encrypt, __wrap_pac_envelope_encrypt;

struct pac_envelope
__wrap_pac_envelope_encrypt(struct pac_meta_cipher *cipher, uint64_t count,
			    struct pac_contents contents, const void *src, void *dst)
{
	struct pac_envelope envelope =
		__real_pac_envelope_encrypt(cipher, count, contents, src, dst);

	word_set_add(&g_envelopes, word_at(envelope.tag, 0), cipher->slots.keys->number);
	return envelope;
}

static bool
holds_old(struct word_set *set, const uint8_t *bytes, size_t stride, uint32_t key_number)
{
	for (size_t at = 0; at < PAC_BLOCK_SIZE; at += stride) {
		uint64_t word = word_at(bytes, at);
		const uint32_t *number = word != 0 ? word_set_find(set, word) : NULL;

		if (number != NULL && *number < key_number) {
			return true;
		}
	}
	return false;
}

static void
check_hidden(const struct pac_header *header, enum pac_dev dev, uint64_t block,
	     const uint8_t *bytes)
{
	bool is_clear_leaf = pac_header_leaves(header) == PAC_LEAVES_SHA_256 &&
			     pblocks_page_at(dev, block) != UINT64_MAX;

	SIM_CHECK(is_clear_leaf || !holds_old(&g_entries, bytes, sizeof(uint64_t), UINT32_MAX),
		  "clear-entry", "base %d block %" PRIu64 " shows an entry", dev, block);
}

void
leftovers_check_leaf(const struct pac_hash *hash)
{
	const struct pac_keys *keys = g_sim.vol->sb.keys;
	const uint32_t *number = word_set_find(&g_envelopes, word_at(hash, 0));

	SIM_CHECK(number == NULL || keys->heritage.count > 0 ||
			  *number + keys->has_previous >= keys->number,
		  "old-leaf", "the tree has a leaf under a key that was dropped");
}

void
leftovers_check_write(const struct pac_dev_io *io)
{
	const struct pac_superblock *sb = &g_sim.vol->sb;

	/* A conversion may confirm a clear leaf's slot. A probe writes back whatever it has read.
	 */
	if (sb->next_header->version < 2 || io->dev != sb->layout.meta ||
	    io->block < PAC_HEADER_AREA_BLOCKS || pac_growth_is_unsealed(sb) ||
	    (io->dev == PAC_DEV_DATA && pac_layout_has_pblock(&sb->layout, io->block)) ||
	    (sb->next_header->converting && g_sim.vol->rt.phase == PAC_PHASE_OPEN &&
	     pblocks_page_at(io->dev, io->block) != UINT64_MAX)) {
		return;
	}
	for (uint32_t i = 0; i < io->count; i++) {
		check_hidden(sb->next_header, io->dev, io->block + i,
			     (const uint8_t *)io->iov->iov_base + i * PAC_BLOCK_SIZE);
	}
}

static void
check_block(const struct pac_header *header, enum pac_dev dev, uint64_t block, const uint8_t *bytes)
{
	/* A clone may have inherited from any earlier key. */
	uint32_t key_number = header->ancestors > 0 ? 0 : header->key_number;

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
		SIM_CHECK(!holds_old(&g_entries, bytes, sizeof(uint64_t), key_number) &&
				  !holds_old(&g_envelopes, bytes, sizeof(uint64_t), key_number),
			  "old-tag", "base %d block %" PRIu64 " holds an old tag", dev, block);
		if (header->version >= 2) {
			check_hidden(header, dev, block, bytes);
		}
	}
}

void
leftovers_check(const struct pac_header *header)
{
	enum pac_dev dev;
	uint64_t block;

	for (uint32_t i = 0; medium_written_block(i, &dev, &block); i++) {
		check_block(header, dev, block, medium_read_durable(dev, block));
		check_block(header, dev, block, medium_read(dev, block));
	}
	g_count.wipe_checks++;
}
