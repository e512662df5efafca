/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/journal/journal.h"

#include "engine/runtime/runtime.h"

/* The most journal writes in flight. At this limit, the open group keeps growing. */
#define MAX_IN_FLIGHT 4

bool
pac_journal_init(struct pac_journal *journal)
{
	journal->window = journal->rt->opts.limits.journal_window;
	journal->spoilt = PAC_NEVER;
	journal->groups = calloc(journal->window, sizeof(*journal->groups));
	journal->buffers = pac_dma_alloc(journal->rt, journal->window);
	return journal->groups != NULL && journal->buffers != NULL;
}

void
pac_journal_fini(struct pac_journal *journal)
{
	free(journal->groups);
	pac_dma_free(journal->rt, journal->buffers);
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

/* Put a record that was just signed into its buffer, under a new nonce each time. */
static void
buffer_fill(struct pac_journal *journal, const struct pac_record *record)
{
	uint8_t *buffer = buffer_of(journal, record->seq);
	size_t size = pac_record_size(record);

	if (pac_records_are_encrypted(journal->sb)) {
		pac_record_encrypt(record, journal->sb->meta_cipher,
				   PAC_MUTATE("record-nonces", pac_meta_nonce_take(journal->rt),
					      record->seq % journal->sb->layout.journal_blocks),
				   buffer);
		PAC_INJECT("records-are-hidden",
			   memcpy(buffer + PAC_BLOCK_SIZE - 64, record->changes, 64));
	} else {
		memcpy(buffer, record, size);
		memset(buffer + size, 0, PAC_BLOCK_SIZE - size);
	}
}

static void
group_sign(struct pac_journal *journal, struct pac_group *group)
{
	group->record.unsealed = journal->closed.seq + 1 - journal->sb->anchored.sealed.seq;
	pac_record_sign(&group->record, journal->sb->journal_hasher, journal->sb->anchored.counter,
			&journal->closed);
	group->written = false;
	buffer_fill(journal, &group->record);
}

static void
group_close(struct pac_journal *journal)
{
	journal->open->entries = journal->entries;
	group_sign(journal, journal->open);
	journal->open = NULL;
	journal->records++;
}

static bool
group_open(struct pac_journal *journal, bool carries)
{
	const struct pac_superblock *sb = journal->sb;
	uint64_t seq = journal->closed.seq + 1;
	uint32_t kept = carries ? 0 : pac_journal_carry_blocks(&sb->layout);
	/* A block of the ring is free once a checkpoint in the anchor covers its record. */
	uint64_t covered = PAC_MUTATE("ring-after-checkpoint", sb->anchored.checkpoint.cut.seq,
				      sb->anchored.sealed.seq);

	if (seq - covered > sb->layout.journal_blocks - kept ||
	    seq - PAC_MIN(journal->written, journal->published.position.seq) > journal->window) {
		return false;
	}
	journal->open = group_of(journal, seq);
	journal->open->record.length = 0;
	journal->open->carries = carries;
	return true;
}

bool
pac_journal_append(struct pac_journal *journal, uint64_t block, uint32_t count,
		   const struct pac_entry *entries)
{
	if (journal->open != NULL &&
	    !pac_record_fits(&journal->open->record, entries ? count : 0)) {
		group_close(journal);
	}
	if (journal->open == NULL && !group_open(journal, false)) {
		return false;
	}
	pac_record_append(&journal->open->record, block, count, entries);
	journal->entries += count;
	return true;
}

void
pac_journal_announce(struct pac_journal *journal)
{
	journal->open->unconfirmed++;
	journal->unconfirmed++;
}

void
pac_journal_confirm(struct pac_journal *journal, uint64_t seq)
{
	group_of(journal, seq)->unconfirmed--;
	journal->unconfirmed--;
}

void
pac_journal_withdraw(struct pac_journal *journal, uint64_t seq, uint64_t pblock)
{
	pac_journal_confirm(journal, seq);
	PAC_OMIT("withdrawn-is-removed",
		 pac_record_remove(&group_of(journal, seq)->record, pblock));
	if (PAC_MUTATE("withdrawn-is-rewritten", seq <= journal->closed.seq, false)) {
		journal->spoilt = PAC_MIN(journal->spoilt, seq);
		PAC_OMIT("spoilt-is-unwritten",
			 journal->written = PAC_MIN(journal->written, seq - 1));
	}
}

uint64_t
pac_journal_ready(const struct pac_journal *journal)
{
	uint64_t seq = journal->published.position.seq;

	while (seq < journal->written &&
	       PAC_MUTATE("publish-after-data", group_of(journal, seq + 1)->unconfirmed == 0,
			  true)) {
		seq++;
	}
	return seq;
}

bool
pac_journal_carry(struct pac_journal *journal, const struct pac_record *changes)
{
	if (journal->open != NULL) {
		group_close(journal);
	}
	if (!group_open(journal, true)) {
		return false;
	}
	memcpy(journal->open->record.changes, changes->changes, changes->length);
	journal->open->record.length = changes->length;
	group_close(journal);
	journal->carried = journal->closed.seq;
	return true;
}

uint64_t
pac_journal_staged_blocks(const struct pac_journal *journal, uint64_t block, uint32_t count)
{
	uint64_t published = journal->published.position.seq, mask = 0;

	for (uint64_t seq = pac_journal_last(journal); seq > published; seq--) {
		const struct pac_record *record = &group_of(journal, seq)->record;
		const struct pac_change *change = NULL;

		while ((change = pac_record_next(record, change)) != NULL) {
			uint64_t first = PAC_MAX(block, change->block);
			uint64_t end = PAC_MIN(block + count, change->block + change->count);

			mask |= first < end ? pac_mask(first - block, end - first) : 0;
		}
	}
	return mask;
}

static void
records_written(struct pac_disk_io *io, int status)
{
	struct pac_journal *journal = io->arg;
	struct pac_group *first = PAC_OWNER(io, struct pac_group, io);

	journal->in_flight--;
	if (status != 0) {
		return;
	}
	for (uint32_t i = 0; i < io->dev_io.count; i++) {
		first[i].written = true;
	}
	while (journal->written < journal->submitted &&
	       PAC_MUTATE("spoilt-stays-unwritten", journal->written + 1 < journal->spoilt, true) &&
	       group_of(journal,
			PAC_MUTATE("records-in-order", journal->written + 1, journal->submitted))
		       ->written) {
		journal->written++;
	}
}

/* Write the next closed records, as many as are neighbours both in memory and on the base. */
static void
records_submit(struct pac_journal *journal)
{
	const struct pac_layout *layout = &journal->sb->layout;
	uint64_t seq = journal->submitted + 1;
	uint64_t count = journal->closed.seq - journal->submitted;
	struct pac_disk_io *io = &group_of(journal, seq)->io;

	count = PAC_MIN(count, journal->window - seq % journal->window);
	count = PAC_MIN(count, layout->journal_blocks - seq % layout->journal_blocks);
	journal->submitted += count;
	journal->in_flight++;
	io->done = records_written;
	io->arg = journal;
	pac_disk_write_run(journal->disk, io, pac_layout_record_block(layout, seq),
			   buffer_of(journal, seq), count);
}

/* Each record's MAC covers the one before it, so all records from the spoilt one on change. */
static void
records_sign_again(struct pac_journal *journal)
{
	uint64_t first = journal->spoilt, last = journal->closed.seq;

	journal->closed =
		(struct pac_position){ first - 1, group_of(journal, first)->record.previous };
	journal->submitted = PAC_MIN(journal->submitted, first - 1);
	journal->written = PAC_MIN(journal->written, journal->submitted);
	journal->spoilt = PAC_NEVER;
	for (uint64_t seq = first; seq <= last; seq++) {
		group_sign(journal, group_of(journal, seq));
	}
}

const struct pac_group *
pac_journal_take(struct pac_journal *journal)
{
	const struct pac_group *group = group_of(journal, journal->published.position.seq + 1);

	journal->published =
		(struct pac_mark){ { group->record.seq, group->record.mac }, group->entries };
	return group;
}

/*
 * Each record costs the base a write. So while others are being written, a group waits until it is
 * as large as they are together. At a shallow depth it never waits, and under load groups grow.
 */
static bool
group_is_due(const struct pac_journal *journal)
{
	uint64_t unwritten = 0;

	for (uint64_t seq = journal->written + 1; seq <= journal->closed.seq; seq++) {
		unwritten += group_of(journal, seq)->record.length;
	}
	return journal->in_flight < MAX_IN_FLIGHT && journal->open->record.length >= unwritten;
}

bool
pac_journal_poll(struct pac_journal *journal)
{
	bool write_back = journal->rt->opts.write_mode == PAC_WRITE_BACK, progress = false;

	if (!pac_can_write(journal->rt) || journal->rt->lease.lapsed ||
	    pac_base_is_overdue(journal->rt)) {
		return false;
	}
	if (journal->spoilt != PAC_NEVER) {
		if (PAC_MUTATE("rewrite-after-old-records", journal->in_flight > 0, false)) {
			return false;
		}
		records_sign_again(journal);
	}
	if (journal->open != NULL && (group_is_due(journal) || write_back)) {
		group_close(journal);
	}
	while (journal->submitted < journal->closed.seq && journal->in_flight < MAX_IN_FLIGHT &&
	       !PAC_MUTATE("erase-holds-journal",
			   pac_is_paused(journal->rt, PAC_GATE_JOURNAL_WRITES), false)) {
		records_submit(journal);
		progress = true;
	}
	return progress;
}
