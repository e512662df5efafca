/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Recovery when a leaf is bad. Before the crash the leaf was cached, so the physical blocks of its
 * old entries were freed, and other blocks may use them now. But the old entries stay in the tree
 * while the new ones are parked, and the allocation bitmap can count only one user of a block.
 *
 * So each block that shares a physical block with such an old entry is copied to a free one. Its
 * ciphertext and tag do not depend on where it lies. The open's checkpoint stores the new entries.
 */

#include "engine/ondisk/keys.h"
#include "engine/volume/open.h"

enum pass {
	PASS_BEGIN,
	PASS_FIND,
	PASS_SEAL,
	PASS_COPY,
};

static uint64_t
pblock_index(const struct pac_volume *vol, const struct pac_entry *entry)
{
	return entry->pblock - vol->sb.layout.first_pblock;
}

/* A block's bit is the parity of the tree's entries that name it. Parked entries do not count. */
static bool
pblock_is_shared(const struct pac_volume *vol, uint64_t block, const struct pac_entry *entry)
{
	return pac_bitmap_has(&vol->bitmaps[PAC_BITMAP_ALLOCATED], pblock_index(vol, entry)) ==
	       pac_parking_has(&vol->parking, block / PAC_LEAF_ENTRIES);
}

/* Find the entries that must move. replay.blocks has the blocks that later records change. */
static void
record_search(struct pac_volume *vol, const struct pac_record *record)
{
	struct pac_relocator *relocator = &vol->opening->relocator;
	const struct pac_change *changes[PAC_RECORD_CHANGES];

	for (uint32_t n = pac_record_list(record, changes); n > 0;) {
		const struct pac_change *change = changes[--n];

		for (uint32_t i = 0; i < change->count; i++) {
			const struct pac_entry *entry = &change->entries[i];
			uint64_t block = change->block + i;

			if (!pac_bitset_add(&vol->opening->replay.blocks, block) ||
			    change->type != PAC_CHANGE_WRITE) {
				continue;
			}
			pac_bitset_add(&relocator->taken, pblock_index(vol, entry));
			if (PAC_MUTATE("shared-pblocks-move", pblock_is_shared(vol, block, entry),
				       false) &&
			    relocator->count < PAC_COUNTOF(relocator->moves)) {
				relocator->moves[relocator->count++] =
					(struct pac_move){ block, *entry };
			}
		}
	}
}

/* The lowest physical block that the sealed state does not need, or 0. */
static uint64_t
pblock_find(struct pac_volume *vol)
{
	struct pac_relocator *relocator = &vol->opening->relocator;
	const uint64_t *used = pac_bitmap_words(&vol->bitmaps[PAC_BITMAP_ALLOCATED]);
	uint64_t *index = &relocator->next_pblock;

	while (*index < vol->sb.layout.pblock_span) {
		uint64_t word = used[*index / 64] | pac_bitset_word(&relocator->taken, *index / 64);
		uint64_t pblock = vol->sb.layout.first_pblock + *index;
		bool in_use = word >> *index % 64 & 1;

		*index += word == UINT64_MAX ? 64 - *index % 64 : 1;
		if (!in_use && pac_layout_has_pblock(&vol->sb.layout, pblock)) {
			return pblock;
		}
	}
	return 0;
}

static void
copy_written(void *arg, uint64_t tag, const void *buf)
{
	struct pac_volume *vol = arg;
	const struct pac_move *move = &vol->opening->relocator.moves[tag];
	uint64_t seq = vol->journal.published.position.seq;
	struct pac_overridden old;

	vol->opening->relocator.copying = false;
	if (buf != NULL) {
		pac_pending_put(&vol->pending, move->block, 1, &move->entry, seq, seq, &old);
	}
}

static void
original_arrived(void *arg, uint64_t tag, const void *buf)
{
	struct pac_volume *vol = arg;
	struct pac_move *move = &vol->opening->relocator.moves[tag];
	uint8_t copy[PAC_BLOCK_SIZE];
	int rc = buf == NULL ? -EIO :
			       pac_cipher_verify(vol->opening->replay.cipher, &move->entry,
						 move->block, memcpy(copy, buf, sizeof(copy)));

	if (rc == 0 && (move->entry.pblock = pblock_find(vol)) != 0) {
		pac_disk_write(&vol->disk, PAC_DEV_DATA, move->entry.pblock, copy, sizeof(copy),
			       copy_written, vol, tag);
		return;
	}
	vol->opening->relocator.copying = false;
	if (rc == -ENOMEM) {
		pac_stop_no_memory(&vol->rt);
	} else {
		pac_apply_stop(&vol->applier, pac_parking_next(&vol->parking, 0));
	}
}

static enum pac_step
search_step(struct pac_volume *vol)
{
	struct pac_relocator *relocator = &vol->opening->relocator;
	const struct pac_replay *replay = &vol->opening->replay;

	for (int i = 0; i < PAC_REPLAY_SLICE && relocator->searched < replay->accepted; i++) {
		record_search(vol, &replay->records[replay->accepted - ++relocator->searched]);
	}
	if (relocator->searched == replay->accepted) {
		/* Physical blocks that the kept records replaced are free only after a seal. */
		if (relocator->count > 0) {
			pac_seal_close_journal(&vol->sealer);
		}
		vol->opening->cursor.pass++;
	}
	return PAC_STEP_AGAIN;
}

static enum pac_step
copy_step(struct pac_volume *vol)
{
	struct pac_relocator *relocator = &vol->opening->relocator;
	enum pac_step step = relocator->copying ? PAC_STEP_WAIT : pac_replay_apply(vol);
	struct pac_move *move;

	if (step != PAC_STEP_DONE || relocator->count == 0 || !pac_can_update_tree(&vol->rt)) {
		return step;
	}
	move = &relocator->moves[--relocator->count];
	relocator->copying = true;
	pac_disk_read(&vol->disk, PAC_DEV_DATA, move->entry.pblock, original_arrived, vol,
		      relocator->count);
	return PAC_STEP_WAIT;
}

enum pac_step
pac_relocate_step(struct pac_volume *vol)
{
	struct pac_opening *opening = vol->opening;

	switch (opening->cursor.pass) {
	case PASS_BEGIN:
		if (vol->parking.leaves == 0 || !pac_can_update_tree(&vol->rt)) {
			return PAC_STEP_DONE;
		}
		if (!pac_bitset_init(&opening->relocator.taken, vol->sb.layout.pblock_span)) {
			pac_stop_no_memory(&vol->rt);
		}
		pac_bitset_empty(&opening->replay.blocks);
		opening->cursor.pass++;
		return PAC_STEP_AGAIN;
	case PASS_FIND:
		return search_step(vol);
	case PASS_SEAL:
		if (vol->sealer.close_journal) {
			return pac_seal_poll(&vol->sealer) ? PAC_STEP_AGAIN : PAC_STEP_WAIT;
		}
		opening->cursor.pass++;
		return PAC_STEP_AGAIN;
	default:
		return copy_step(vol);
	}
}
