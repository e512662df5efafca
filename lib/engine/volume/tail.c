/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Recovery's choice among the unsealed records, which are the journal's tail.
 *
 * What recovery keeps is then written again, byte for byte, because a read shows only that some
 * cache, or one leg of a mirror, has a block. The flush before the next seal covers these writes.
 */

#include "engine/ondisk/keys.h"
#include "engine/volume/open.h"

/* An entry's number is its offset in the records, in words. One I/O tag holds it and a block. */
#define ENTRY_NUMBERS ((uint64_t)PAC_MAX_JOURNAL_BLOCKS * PAC_BLOCK_SIZE / 8)

static uint64_t
entry_number(const struct pac_replay *replay, const struct pac_entry *entry)
{
	return ((const uint8_t *)entry - (const uint8_t *)replay->records) / 8;
}

/* A failure has stopped the volume. */
static void
block_written(void *arg, uint64_t tag, const void *buf)
{
	struct pac_volume *vol = arg;

	(void)tag, (void)buf;
	vol->opening->replay.in_flight--;
}

static void
block_write(struct pac_volume *vol, enum pac_dev dev, uint64_t block, const void *bytes, size_t len)
{
	vol->opening->replay.in_flight++;
	pac_disk_write(&vol->disk, dev, block, bytes, len, block_written, vol, 0);
}

/*
 * A write that the witness knows to have completed is kept, so that its bad sector costs one block.
 * Any other write may have been torn by a power loss. An outage proves nothing either way.
 */
static void
data_unreadable(struct pac_volume *vol, const struct pac_entry *entry)
{
	struct pac_replay *replay = &vol->opening->replay;
	uint64_t number = entry_number(replay, entry);

	if (pac_disk_is_down(&vol->disk)) {
		pac_stop_unreadable(&vol->rt);
	} else if (replay->records[number * 8 / PAC_BLOCK_SIZE].seq >
		   pac_owner_last_completed(&vol->owner)) {
		pac_bitset_add(&replay->failed, number);
	}
}

static void
data_arrived(void *arg, uint64_t tag, const void *buf)
{
	struct pac_volume *vol = arg;
	struct pac_replay *replay = &vol->opening->replay;
	const struct pac_entry *entry =
		(const void *)((const uint64_t *)replay->records + tag % ENTRY_NUMBERS);
	uint64_t block = tag / ENTRY_NUMBERS;
	uint8_t copy[PAC_BLOCK_SIZE];
	int rc;

	replay->in_flight--;
	if (buf == NULL) {
		data_unreadable(vol, entry);
		return;
	}
	memcpy(copy, buf, sizeof(copy));
	rc = pac_cipher_verify(replay->cipher, entry, block, copy);
	if (rc == -EBADMSG) {
		PAC_OMIT("verify-tail",
			 pac_bitset_add(&replay->failed, entry_number(replay, entry)));
	} else if (rc != 0) {
		pac_stop_no_memory(&vol->rt);
	} else if (replay->writing_back) {
		PAC_OMIT("tail-data-back",
			 block_write(vol, PAC_DEV_DATA, entry->pblock, copy, sizeof(copy)));
	}
}

/* Read the data of the records up to end. Returns whether the pass is over. */
static bool
pass_step(struct pac_volume *vol, uint32_t end)
{
	struct pac_replay *replay = &vol->opening->replay;

	while (replay->record < end && replay->in_flight < PAC_DISK_READS) {
		const struct pac_change *change = replay->change;
		const struct pac_entry *entry;
		uint32_t i = replay->entry++;
		uint64_t number;

		if (change == NULL || change->type != PAC_CHANGE_WRITE || i == change->count) {
			replay->change = pac_record_next(&replay->records[replay->record], change);
			replay->record += replay->change == NULL;
			replay->entry = 0;
			continue;
		}
		entry = &change->entries[i];
		number = entry_number(replay, entry);
		if (!replay->writing_back || pac_bitset_has(&replay->kept, number)) {
			replay->in_flight++;
			pac_disk_read(&vol->disk, PAC_DEV_DATA, entry->pblock, data_arrived, vol,
				      (change->block + i) * ENTRY_NUMBERS + number);
		}
	}
	return replay->in_flight == 0;
}

/*
 * A slice of finding the longest prefix in which no block's latest entry has failed. An entry that
 * a later record of the prefix replaces may fail, because its physical block may have been reused.
 * Returns whether this was the last slice.
 */
static bool
prefix_accept(struct pac_volume *vol)
{
	struct pac_replay *replay = &vol->opening->replay;
	struct pac_bitset *bad = &replay->blocks;
	uint32_t first = pac_replay_sealed(vol) + replay->judged;
	uint32_t end = PAC_MIN(first + PAC_REPLAY_SLICE, replay->chained);

	if (replay->judged == 0) {
		pac_bitset_empty(bad);
		replay->accepted = PAC_MUTATE("sealed-never-dropped", pac_replay_sealed(vol), 0);
	}
	for (uint32_t record = first; record < end; record++) {
		const struct pac_change *change = NULL;

		while ((change = pac_record_next(&replay->records[record], change)) != NULL) {
			for (uint32_t i = 0; i < change->count; i++) {
				if (change->type == PAC_CHANGE_WRITE &&
				    pac_bitset_has(&replay->failed,
						   entry_number(replay, &change->entries[i]))) {
					pac_bitset_add(bad, change->block + i);
				} else if (pac_bitset_has(bad, change->block + i)) {
					PAC_OMIT("replaced-may-fail",
						 pac_bitset_remove(bad, change->block + i));
				}
			}
		}
		if (pac_bitset_next(bad, 0) == PAC_BITSET_END) {
			replay->accepted = record + 1;
		}
		PAC_INJECT("stop-at-failure", pac_bitset_empty(bad));
	}
	replay->judged = end < replay->chained ? replay->judged + PAC_REPLAY_SLICE : 0;
	return replay->judged == 0;
}

enum pac_step
pac_tail_verify(struct pac_volume *vol)
{
	if (!pass_step(vol, vol->opening->replay.chained)) {
		return PAC_STEP_WAIT;
	}
	return prefix_accept(vol) ? PAC_STEP_DONE : PAC_STEP_AGAIN;
}

/* Keep a record's entries that no later one replaces. replay->blocks has the later blocks. */
static void
record_keep(struct pac_replay *replay, const struct pac_record *record)
{
	const struct pac_change *changes[PAC_RECORD_CHANGES];

	for (uint32_t count = pac_record_list(record, changes); count > 0;) {
		const struct pac_change *change = changes[--count];

		for (uint32_t i = 0; i < change->count; i++) {
			if (pac_bitset_add(&replay->blocks, change->block + i) &&
			    change->type == PAC_CHANGE_WRITE) {
				pac_bitset_add(&replay->kept,
					       entry_number(replay, &change->entries[i]));
			}
		}
	}
}

/*
 * A slice of choosing what to write back: only each block's latest entry. On one leg of a mirror,
 * an earlier entry's physical block may already belong to another block.
 */
static void
write_back_begin(struct pac_volume *vol)
{
	struct pac_replay *replay = &vol->opening->replay;

	if (replay->selected == 0) {
		pac_bitset_empty(&replay->blocks);
		pac_bitset_empty(&replay->kept);
	}
	for (int i = 0; replay->accepted - replay->selected > pac_replay_sealed(vol); i++) {
		if (i == PAC_REPLAY_SLICE) {
			return;
		}
		record_keep(replay, &replay->records[replay->accepted - ++replay->selected]);
	}
	replay->selected = 0;
	replay->record = pac_replay_sealed(vol);
	replay->writing_back = true;
}

/* A block that passed before may now be read from another leg and fail, which cuts the prefix. */
static enum pac_step
data_write_back(struct pac_volume *vol)
{
	struct pac_replay *replay = &vol->opening->replay;

	if (!replay->writing_back) {
		write_back_begin(vol);
		return PAC_STEP_AGAIN;
	}
	if (replay->judged == 0 && !pass_step(vol, replay->accepted)) {
		return PAC_STEP_WAIT;
	}
	if (PAC_MUTATE("tail-rechecks", !prefix_accept(vol), false)) {
		return PAC_STEP_AGAIN;
	}
	replay->writing_back = false;
	/* If the prefix has become shorter than the pass that just ended, make another pass. */
	return replay->accepted == replay->record ? PAC_STEP_DONE : PAC_STEP_AGAIN;
}

static void
record_write_back(struct pac_volume *vol, const struct pac_record *record)
{
	uint64_t block = pac_layout_record_block(&vol->sb.layout, record->seq);
	struct pac_record stored;

	if (PAC_MUTATE("tail-records-encrypted", pac_records_are_encrypted(&vol->sb), false)) {
		pac_record_repeat(record, vol->sb.meta_cipher, &stored);
		block_write(vol, vol->sb.layout.meta, block, &stored, sizeof(stored));
	} else {
		block_write(vol, vol->sb.layout.meta, block, record, pac_record_size(record));
	}
}

enum pac_step
pac_tail_write_back(struct pac_volume *vol)
{
	struct pac_replay *replay = &vol->opening->replay;
	uint32_t sealed = pac_replay_sealed(vol);

	if (replay->records_back == 0) {
		enum pac_step step = data_write_back(vol);

		if (step != PAC_STEP_DONE) {
			return step;
		}
	}
	while (sealed + replay->records_back <
		       PAC_MUTATE("tail-records-back", replay->accepted, sealed) &&
	       replay->in_flight < PAC_DISK_READS) {
		record_write_back(vol, &replay->records[sealed + replay->records_back++]);
	}
	return replay->in_flight == 0 && pac_disk_is_idle(&vol->disk) ? PAC_STEP_DONE :
									PAC_STEP_WAIT;
}
