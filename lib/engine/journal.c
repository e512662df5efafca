/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume.h"

/* Journal writes in flight. While that many are, the open group keeps growing. */
#define DEPTH 2

bool
pac_journal_init(struct pac_volume *vol)
{
	struct pac_journal *journal = &vol->journal;

	journal->window = vol->opts.limits.journal_window;
	journal->groups = calloc(journal->window, sizeof(*journal->groups));
	journal->buffers = pac_dma_alloc(vol, journal->window);
	STAILQ_INIT(&journal->waiting);
	return journal->groups != NULL && journal->buffers != NULL;
}

void
pac_journal_fini(struct pac_volume *vol)
{
	free(vol->journal.groups);
	pac_dma_free(vol, vol->journal.buffers);
}

void
pac_journal_restart(struct pac_journal *journal, const struct pac_position *position)
{
	assert(journal->entries == 0);
	journal->closed = journal->published.position = *position;
	journal->submitted = journal->written = position->seq;
}

static struct pac_group *
group_of(const struct pac_journal *journal, uint64_t seq)
{
	return &journal->groups[seq % journal->window];
}

static uint8_t *
buffer_of(const struct pac_journal *journal, uint64_t seq)
{
	return journal->buffers + seq % journal->window * PAC_BLOCK_SIZE;
}

static void
group_close(struct pac_volume *vol)
{
	struct pac_journal *journal = &vol->journal;
	struct pac_group *group = journal->open;
	size_t size = pac_record_size(&group->record);
	uint8_t *buffer;

	group->record.unsealed = journal->closed.seq + 1 - vol->anchored.sealed.seq;
	pac_record_sign(&group->record, vol->journal_hasher, vol->anchored.counter,
			&journal->closed);
	group->entries = journal->entries;
	group->written = false;
	journal->open = NULL;
	vol->stats.journal_records++;

	buffer = buffer_of(journal, journal->closed.seq);
	memcpy(buffer, &group->record, size);
	memset(buffer + size, 0, PAC_BLOCK_SIZE - size);
}

static bool
group_open(struct pac_volume *vol, bool carries)
{
	struct pac_journal *journal = &vol->journal;
	uint64_t seq = journal->closed.seq + 1;
	uint32_t reserve = carries ? 0 : pac_parking_reserve(&vol->layout);

	/* A block of the ring is free once a checkpoint in the anchor covers its record. */
	if (seq - PAC_MUTATE("ring-after-checkpoint", vol->anchored.checkpoint.cut.seq,
			     vol->anchored.sealed.seq) >
		    vol->layout.journal_blocks - reserve ||
	    seq - PAC_MIN(journal->written, journal->published.position.seq) > journal->window) {
		return false;
	}
	journal->open = group_of(journal, seq);
	journal->open->record.length = 0;
	journal->open->carries = carries;
	return true;
}

bool
pac_journal_append(struct pac_volume *vol, uint64_t block, uint32_t count,
		   const struct pac_entry *entries)
{
	struct pac_journal *journal = &vol->journal;

	if (journal->open != NULL &&
	    !pac_record_fits(&journal->open->record, entries ? count : 0)) {
		group_close(vol);
	}
	if (journal->open == NULL && !group_open(vol, false)) {
		return false;
	}
	pac_record_append(&journal->open->record, block, count, entries);
	journal->entries += count;
	return true;
}

bool
pac_journal_carry(struct pac_volume *vol, const struct pac_record *changes)
{
	struct pac_journal *journal = &vol->journal;

	if (journal->open != NULL) {
		group_close(vol);
	}
	if (!group_open(vol, true)) {
		return false;
	}
	memcpy(journal->open->record.changes, changes->changes, changes->length);
	journal->open->record.length = changes->length;
	group_close(vol);
	journal->carried = journal->closed.seq;
	return true;
}

uint64_t
pac_journal_staged_blocks(const struct pac_journal *journal, uint64_t block, uint32_t count)
{
	uint64_t mask = 0;

	for (uint64_t seq = pac_journal_last(journal); seq > journal->published.position.seq;
	     seq--) {
		const struct pac_change *change = NULL;

		while ((change = pac_record_next(&group_of(journal, seq)->record, change)) !=
		       NULL) {
			uint64_t first = PAC_MAX(block, change->block);
			uint64_t end = PAC_MIN(block + count, change->block + change->count);

			mask |= first < end ? pac_mask(first - block, end - first) : 0;
		}
	}
	return mask;
}

void
pac_journal_wait(struct pac_journal *journal, struct pac_op *op, int status)
{
	op->msg.status = status;
	op->msg.seq = pac_journal_last(journal);
	STAILQ_INSERT_TAIL(&journal->waiting, &op->msg, link);
}

static void
records_written(struct pac_disk_io *io, int status)
{
	struct pac_journal *journal = &io->vol->journal;
	struct pac_group *first = PAC_OWNER(io, struct pac_group, io);

	journal->in_flight--;
	if (status != 0) {
		return;
	}
	for (uint32_t i = 0; i < io->dev_io.count; i++) {
		first[i].written = true;
	}
	while (journal->written < journal->submitted &&
	       group_of(journal,
			PAC_MUTATE("records-in-order", journal->written + 1, journal->submitted))
		       ->written) {
		journal->written++;
	}
}

/* Write the next closed records, as many as are neighbours both in memory and on the base. */
static void
records_submit(struct pac_volume *vol)
{
	struct pac_journal *journal = &vol->journal;
	uint64_t seq = journal->submitted + 1;
	uint64_t count = journal->closed.seq - journal->submitted;
	struct pac_disk_io *io = &group_of(journal, seq)->io;

	count = PAC_MIN(count, journal->window - seq % journal->window);
	count = PAC_MIN(count, vol->layout.journal_blocks - seq % vol->layout.journal_blocks);
	journal->submitted += count;
	journal->in_flight++;
	io->done = records_written;
	pac_disk_write_run(vol, io, pac_layout_record_block(&vol->layout, seq),
			   buffer_of(journal, seq), count);
}

void
pac_journal_publish(struct pac_volume *vol, const struct pac_record *record)
{
	const struct pac_change *change = NULL;
	bool early = pac_reuse_is_early(vol);
	struct pac_overridden old;

	while ((change = pac_record_next(record, change)) != NULL) {
		bool zero = change->type == PAC_CHANGE_ZERO;

		pac_pending_put(&vol->pending, change->block, change->count,
				zero ? NULL : change->entries, record->seq,
				PAC_MUTATE("running-seal-claims", vol->sealer.target.position.seq,
					   vol->anchored.sealed.seq),
				&old);
		for (uint32_t i = 0; i < old.count; i++) {
			/* No seal will ever hold an unclaimed entry, since each later one covers
			 * this record. */
			uint64_t free_at = early && old.unclaimed >> i & 1 ? 0 : record->seq;

			if (free_at == 0 && vol->space.started) {
				PAC_OMIT("reset-skips-freed",
					 pac_flush_note_freed(&vol->disk.flusher, old.places[i]));
			}
			PAC_OMIT("override-frees",
				 pac_space_replace(&vol->space, old.places[i], free_at,
						   zero && vol->opts.discard_passdown));
		}
		pac_checkpoint_touch(&vol->checkpointer, change);
	}
}

static bool
groups_publish(struct pac_volume *vol, uint64_t last)
{
	struct pac_mark *published = &vol->journal.published;

	if (published->position.seq >= last) {
		return false;
	}
	while (published->position.seq < last) {
		const struct pac_group *group =
			group_of(&vol->journal, published->position.seq + 1);

		if (!group->carries) {
			pac_journal_publish(vol, &group->record);
		}
		*published = (struct pac_mark){ { group->record.seq, group->record.mac },
						group->entries };
	}
	pac_store(&vol->shared.published_entries, published->entries);
	return true;
}

/*
 * Whether the tree has yet to take in what was published. Nothing more is published meanwhile,
 * so that the wait ends. A tree that cannot be updated holds up nothing, and nor does one that
 * waits for the journal to carry parked entries.
 */
static bool
root_lags(const struct pac_volume *vol)
{
	return vol->opts.update_mode == PAC_UPDATE_SYNC && pac_pending_count(&vol->pending) > 0 &&
	       PAC_MUTATE("sync-spares-stuck-tree", pac_volume_updates(vol), true) &&
	       vol->checkpointer.state != PAC_CHECKPOINT_CARRY;
}

static bool
ops_answer(struct pac_volume *vol)
{
	struct pac_journal *journal = &vol->journal;
	struct pac_msg *msg;
	bool progress = false;

	while ((msg = STAILQ_FIRST(&journal->waiting)) != NULL &&
	       msg->seq <= journal->published.position.seq) {
		STAILQ_REMOVE_HEAD(&journal->waiting, link);
		if (msg->status == 0 && msg->channel != NULL && !pac_op_of(msg)->durable) {
			PAC_OMIT("witness-writes", pac_owner_witness(&vol->owner, msg->seq));
		}
		pac_op_reply(vol, pac_op_of(msg), msg->status);
		progress = true;
	}
	return progress;
}

bool
pac_journal_poll(struct pac_volume *vol)
{
	struct pac_journal *journal = &vol->journal;
	bool write_back = vol->opts.write_mode == PAC_WRITE_BACK, progress = false;

	if (!pac_volume_writes(vol) || vol->lease.lapsed ||
	    PAC_MUTATE("outage-fails-writes", vol->outage.overdue, false)) {
		PAC_OMIT("zero-after-failed", journal->forsaken = pac_journal_last(journal));
		return pac_ops_fail(vol, &journal->waiting, -EIO);
	}

	if (journal->open != NULL && (journal->in_flight < DEPTH || write_back)) {
		group_close(vol);
	}
	while (journal->submitted < journal->closed.seq && journal->in_flight < DEPTH &&
	       !PAC_MUTATE("erase-holds-journal",
			   pac_erase_holds(&vol->reencryption.wiper, PAC_WIPE_JOURNALS), false)) {
		records_submit(vol);
		progress = true;
	}

	/* The tree may be waiting for the anchor, and the journal has the writes already. */
	if (PAC_MUTATE("sync-keeps-waiting", root_lags(vol), false) &&
	    PAC_MUTATE("sync-spares-overdue", !vol->swap.overdue, true)) {
		return progress;
	}
	progress |= ops_answer(vol);
	progress |= groups_publish(vol, PAC_MUTATE("publish-after-record", write_back, true) ?
						journal->closed.seq :
						journal->written);
	if (PAC_MUTATE("sync-waits", !root_lags(vol), true)) {
		progress |= ops_answer(vol);
	}
	return progress;
}
