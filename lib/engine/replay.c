/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Recovery's use of the journal: the sealed records must be there, and the rest may be. */

#include "engine/open.h"

#include "crypto/key.h"

#define SLICE_RECORDS 64

static uint32_t
sealed_records(const struct pac_volume *vol)
{
	return vol->anchored.sealed.seq - vol->anchored.checkpoint.cut.seq;
}

/* The position after the first count records. */
static struct pac_position
position_after(const struct pac_volume *vol, uint32_t count)
{
	const struct pac_record *records = vol->opening->replay.records;

	if (count == 0) {
		return vol->anchored.checkpoint.cut;
	}
	return (struct pac_position){ records[count - 1].seq, records[count - 1].mac };
}

/* Extend the chain over the records that were just loaded. */
static void
chain_extend(struct pac_volume *vol)
{
	struct pac_replay *replay = &vol->opening->replay;

	for (; replay->checked < replay->loaded; replay->checked++) {
		const struct pac_record *record = &replay->records[replay->checked];
		struct pac_position end = position_after(vol, replay->chained);

		if (!pac_record_verify(record, vol->journal_hasher, &vol->layout)) {
			continue;
		}
		/* In the chain or not: a record of a later epoch shows the same. */
		pac_open_see_counter(vol, record->counter);
		if (replay->checked == replay->chained && record->seq == end.seq + 1 &&
		    pac_hash_equal(&record->previous, &end.chain)) {
			replay->chained++;
		}
	}
}

/* What the records show to have been sealed must be kept, even if some of its data is bad. */
static void
sealed_infer(struct pac_volume *vol)
{
	const struct pac_replay *replay = &vol->opening->replay;
	uint32_t count = replay->chained;

	if (count > 0) {
		count -= PAC_MIN(replay->records[count - 1].unsealed, count);
	}
	vol->anchored.sealed = position_after(vol, count);
}

static void
scan_finish(struct pac_volume *vol)
{
	struct pac_replay *replay = &vol->opening->replay;
	uint32_t sealed = sealed_records(vol);
	struct pac_position position = position_after(vol, PAC_MIN(sealed, replay->chained));

	if (replay->chained < sealed ||
	    !pac_hash_equal(&position.chain, &vol->anchored.sealed.chain)) {
		pac_volume_stop_rolled_back(vol, "journal");
	}
	if (vol->anchored.state == PAC_SEAL_JOURNAL_CLOSED) {
		replay->chained = sealed;
	}
	replay->accepted = replay->record = sealed;
}

enum pac_step
pac_replay_scan(struct pac_volume *vol)
{
	struct pac_replay *replay = &vol->opening->replay;
	const struct pac_layout *layout = &vol->layout;
	uint32_t end = PAC_MIN(replay->loaded + PAC_DISK_READS, layout->journal_blocks);
	bool adopts = vol->opts.adopt != PAC_ADOPT_NONE;

	if (!pac_disk_idle(&vol->disk)) {
		return PAC_STEP_WAIT;
	}
	if (replay->records == NULL) {
		replay->records = malloc((size_t)layout->journal_blocks * sizeof(*replay->records));
		replay->cipher = pac_cipher_create(vol->keys, vol->anchored.nonces);
		if (replay->records == NULL || replay->cipher == NULL ||
		    !pac_bitset_init(&replay->failed,
				     (uint64_t)layout->journal_blocks * PAC_BLOCK_SIZE / 8)) {
			pac_volume_stop_no_memory(vol);
			return PAC_STEP_DONE;
		}
	}

	chain_extend(vol);
	/* An adoption needs the highest counter, which may be anywhere. */
	if ((replay->chained < replay->loaded && !adopts) || replay->loaded == end) {
		if (adopts) {
			sealed_infer(vol);
		}
		scan_finish(vol);
		return PAC_STEP_DONE;
	}
	for (; replay->loaded < end; replay->loaded++) {
		uint64_t seq = vol->anchored.checkpoint.cut.seq + 1 + replay->loaded;

		pac_disk_load(vol, layout->meta, pac_layout_record_block(layout, seq),
			      &replay->records[replay->loaded], PAC_BLOCK_SIZE);
	}
	return PAC_STEP_WAIT;
}

static uint64_t
entry_number(const struct pac_replay *replay, const struct pac_entry *entry)
{
	return ((const uint8_t *)entry - (const uint8_t *)replay->records) / 8;
}

static void
data_arrived(struct pac_volume *vol, void *arg, uint64_t block, const void *buf)
{
	struct pac_replay *replay = &vol->opening->replay;
	const struct pac_entry *entry = arg;
	uint8_t plain[PAC_BLOCK_SIZE];
	struct iovec iov = { plain, sizeof(plain) };
	struct pac_iov_cursor dst = { .iov = &iov };
	int rc;

	replay->in_flight--;
	/* Dropping a write for an error would make a passing fault a lasting loss. */
	if (buf == NULL) {
		pac_volume_stop_unreadable(vol);
		return;
	}
	rc = pac_cipher_decrypt(replay->cipher, entry, block, buf, &dst);
	pac_wipe(plain, sizeof(plain));
	if (rc == -EBADMSG) {
		pac_bitset_add(&replay->failed, entry_number(replay, entry));
	} else if (rc != 0) {
		pac_volume_stop_no_memory(vol);
	}
}

/*
 * Find the longest prefix in which no block's latest entry has failed. One that a later record of
 * the prefix replaces may fail, because its place may have been written again.
 */
static void
tail_accept(struct pac_volume *vol)
{
	struct pac_replay *replay = &vol->opening->replay;
	struct pac_bitset unreadable;

	if (!pac_bitset_init(&unreadable, vol->layout.blocks)) {
		pac_volume_stop_no_memory(vol);
		return;
	}
	for (uint32_t record = sealed_records(vol); record < replay->chained; record++) {
		const struct pac_change *change = NULL;

		while ((change = pac_record_next(&replay->records[record], change)) != NULL) {
			for (uint32_t i = 0; i < change->count; i++) {
				if (change->type == PAC_CHANGE_WRITE &&
				    pac_bitset_has(&replay->failed,
						   entry_number(replay, &change->entries[i]))) {
					pac_bitset_add(&unreadable, change->block + i);
				} else if (pac_bitset_has(&unreadable, change->block + i)) {
					pac_bitset_remove(&unreadable, change->block + i);
				}
			}
		}
		if (pac_bitset_next(&unreadable, 0) == PAC_BITSET_END) {
			replay->accepted = record + 1;
		}
	}
	pac_bitset_fini(&unreadable);
}

/*
 * Count what is dropped, and make the pending table large enough for all that is kept. If a bad
 * page stops the drain, that is where the entries stay.
 */
static void
tail_settle(struct pac_volume *vol)
{
	struct pac_replay *replay = &vol->opening->replay;
	uint64_t nodes = 0;

	for (uint32_t i = 0; i < replay->chained; i++) {
		const struct pac_change *change = NULL;

		while ((change = pac_record_next(&replay->records[i], change)) != NULL) {
			if (i >= replay->accepted) {
				vol->stats.dropped_blocks += change->count;
				continue;
			}
			nodes += PAC_DIV_UP(change->block % PAC_NODE_BLOCKS + change->count,
					    PAC_NODE_BLOCKS);
			pac_checkpoint_touch(&vol->checkpointer, change);
		}
	}
	vol->stats.recovered_records = replay->accepted;
	vol->stats.dropped_records = replay->chained - replay->accepted;

	nodes = PAC_MIN(nodes, vol->checkpointer.touched_count * PAC_LEAF_NODES);
	if (nodes > vol->pending.capacity) {
		replay->set_aside = vol->pending;
		if (!pac_pending_init(&vol->pending, nodes, vol->layout.leaves)) {
			pac_volume_stop_no_memory(vol);
		}
	}
}

enum pac_step
pac_replay_verify(struct pac_volume *vol)
{
	struct pac_replay *replay = &vol->opening->replay;

	while (replay->record < replay->chained && replay->in_flight < PAC_DISK_READS) {
		const struct pac_change *change = replay->change;

		if (change != NULL && change->type == PAC_CHANGE_WRITE &&
		    replay->entry < change->count) {
			const struct pac_entry *entry = &change->entries[replay->entry];

			replay->in_flight++;
			pac_disk_read(vol, PAC_DEV_DATA, entry->place, data_arrived, (void *)entry,
				      change->block + replay->entry++);
		} else {
			replay->change = pac_record_next(&replay->records[replay->record], change);
			replay->record += replay->change == NULL;
			replay->entry = 0;
		}
	}
	if (replay->in_flight > 0) {
		return PAC_STEP_WAIT;
	}
	tail_accept(vol);
	tail_settle(vol);
	return PAC_STEP_DONE;
}

enum pac_step
pac_replay_publish(struct pac_volume *vol)
{
	struct pac_replay *replay = &vol->opening->replay;
	struct pac_position end = position_after(vol, replay->accepted);

	for (int i = 0; replay->published < replay->accepted; i++) {
		if (i == SLICE_RECORDS) {
			return PAC_STEP_AGAIN;
		}
		pac_journal_publish(vol, &replay->records[replay->published++]);
	}
	pac_journal_restart(&vol->journal, &end);
	return PAC_STEP_DONE;
}

void
pac_replay_free(struct pac_volume *vol)
{
	struct pac_replay *replay = &vol->opening->replay;

	if (replay->set_aside.capacity != 0 && pac_pending_count(&vol->pending) == 0) {
		pac_pending_fini(&vol->pending);
		vol->pending = replay->set_aside;
	} else {
		pac_pending_fini(&replay->set_aside);
	}
	pac_bitset_fini(&replay->failed);
	pac_cipher_free(replay->cipher);
	free(replay->records);
}
