/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The journal's writer. The update thread owns it.
 *
 * Changes are appended to the open group. A closed group gets its MAC and is written as one record.
 * The publisher (commit/publish.c) then takes the records in order.
 *
 * A record may be written beside the data that it names. Such a change is unconfirmed until the
 * data is written too, and neither its record nor any later one is ready to be published. If the
 * data fails or is late, the change is withdrawn: its record is signed and written again without
 * it, and so are the records after it. Nothing depends on those records yet.
 */

#ifndef PAC_JOURNAL_H
#define PAC_JOURNAL_H

#include "engine/device/disk.h"
#include "engine/journal/pending.h"

/* The most leaves whose entries the journal carries from one checkpoint to the next. */
#define PAC_PARKED_LEAVES 16

struct pac_group {
	struct pac_record record;
	/* The journal's entry count, up to and including this group. */
	uint64_t entries;
	uint32_t unconfirmed;
	bool written;
	/* The group carries parked entries past a checkpoint, so publishing it changes no table. */
	bool carries;
	/* Writes this record, and perhaps the next ones with it. */
	struct pac_disk_io io;
};

/* A position, and how many entries the volume has journaled up to there since it opened. */
struct pac_mark {
	struct pac_position position;
	uint64_t entries;
};

struct pac_journal {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_disk *disk;

	/* Record number seq uses element seq % window of each array. */
	struct pac_group *groups;
	uint8_t *buffers;
	uint32_t window;

	struct pac_group *open; /* NULL until there is a change to put in it */
	uint64_t entries;
	struct pac_position closed;
	uint64_t submitted;
	uint64_t written;
	struct pac_mark published;
	uint32_t in_flight;
	uint32_t unconfirmed;
	/* The first record to sign again, once no write is in flight; else PAC_NEVER. */
	uint64_t spoilt;
	/* The last record that carries parked entries. */
	uint64_t carried;

	uint64_t records;
};

/* Returns false without memory. */
bool pac_journal_init(struct pac_journal *journal);
void pac_journal_fini(struct pac_journal *journal);

/* Continue the chain from this position. Nothing may be in flight. */
void pac_journal_restart(struct pac_journal *journal, const struct pac_position *position);

/* Append a change, as pac_record_append() does. Returns false if it has to wait for room. */
bool pac_journal_append(struct pac_journal *journal, uint64_t block, uint32_t count,
			const struct pac_entry *entries);

/* Mark the change that was just appended as unconfirmed. */
void pac_journal_announce(struct pac_journal *journal);

/* End the doubt about an unconfirmed change of record seq, whose data starts at pblock. */
void pac_journal_confirm(struct pac_journal *journal, uint64_t seq);
void pac_journal_withdraw(struct pac_journal *journal, uint64_t seq, uint64_t pblock);

/* The last record that is written, with all earlier records and the data of them all. */
uint64_t pac_journal_ready(const struct pac_journal *journal);

/* Append a record of parked changes, and close it. Returns false if it has to wait for room. */
bool pac_journal_carry(struct pac_journal *journal, const struct pac_record *changes);

/* Bit i says whether block + i has a change that is appended, and not yet published. */
uint64_t pac_journal_staged_blocks(const struct pac_journal *journal, uint64_t block,
				   uint32_t count);

/* Count the next closed record as published, and return it. */
const struct pac_group *pac_journal_take(struct pac_journal *journal);

bool pac_journal_poll(struct pac_journal *journal);

/* The record that holds the latest change. */
static inline uint64_t
pac_journal_last(const struct pac_journal *journal)
{
	return journal->closed.seq + (journal->open != NULL);
}

/* Entries that are appended, and not yet published. Withdrawn ones count until their record is. */
static inline uint64_t
pac_journal_staged(const struct pac_journal *journal)
{
	return journal->entries - journal->published.entries;
}

/* How many entries the pending table may hold once every appended change is published. */
static inline uint64_t
pac_journal_backlog(const struct pac_journal *journal, const struct pac_pending *pending)
{
	return pac_pending_count(pending) + pac_journal_staged(journal);
}

/* How many leaves may have parked entries. Carrying one leaf's entries takes one record. */
static inline uint32_t
pac_parking_limit(const struct pac_layout *layout)
{
	return PAC_MIN(PAC_PARKED_LEAVES, layout->journal_blocks / 8);
}

/* Journal blocks kept for parked entries: for a checkpoint, and for the open after a crash. */
static inline uint32_t
pac_journal_carry_blocks(const struct pac_layout *layout)
{
	return 2 * pac_parking_limit(layout);
}

#endif
