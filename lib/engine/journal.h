/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The journal's writer. The update thread owns it.
 *
 * Changes are appended to the open group. A closed group is signed and written as one record.
 * It is published, and its ops are answered, when it and all before it are written; with
 * write_back, as soon as it is closed. With update_mode=sync, its ops also wait until the
 * drain has put it in the tree.
 */

#ifndef PAC_JOURNAL_H
#define PAC_JOURNAL_H

#include "engine/channel.h"

struct pac_group {
	struct pac_record record;
	/* The journal's entry count, up to and including this group. */
	uint64_t entries;
	bool written;
	/* Its entries are parked, so publishing it changes no table. */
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
	/* Record seq has element seq % window of each. */
	struct pac_group *groups;
	uint8_t *buffers;
	uint32_t window;

	struct pac_group *open; /* NULL while it would be empty */
	uint64_t entries;
	struct pac_position closed;
	uint64_t submitted;
	uint64_t written;
	struct pac_mark published;
	uint32_t in_flight;
	/* The last record that carries parked entries. */
	uint64_t carried;

	/* Until then every replaced place waits for a seal, so that a slow read can catch up. */
	uint64_t reuse_paused_until;

	/* Ops that are answered when their record is published. */
	struct pac_msg_queue waiting;
	/* The last record with a change that was answered, with an error, before it was published.
	 */
	uint64_t forsaken;
};

/* Returns false without memory. */
bool pac_journal_init(struct pac_volume *vol);
void pac_journal_fini(struct pac_volume *vol);

/* Continue the chain from here, with nothing in flight. */
void pac_journal_restart(struct pac_journal *journal, const struct pac_position *position);

/* Append a change, as pac_record_append() does. Returns false if it has to wait for room. */
bool pac_journal_append(struct pac_volume *vol, uint64_t block, uint32_t count,
			const struct pac_entry *entries);

/* Close a record with these changes, which are parked. Returns false if it has to wait for room. */
bool pac_journal_carry(struct pac_volume *vol, const struct pac_record *changes);

/* Bit i says whether block + i has a change that is appended, and not yet published. */
uint64_t pac_journal_staged_blocks(const struct pac_journal *journal, uint64_t block,
				   uint32_t count);

/* Answer an op with status once everything appended so far is published. */
void pac_journal_wait(struct pac_journal *journal, struct pac_op *op, int status);

/* Put a verified record's changes in the pending table. */
void pac_journal_publish(struct pac_volume *vol, const struct pac_record *record);

bool pac_journal_poll(struct pac_volume *vol);

/* The record that holds the latest change. */
static inline uint64_t
pac_journal_last(const struct pac_journal *journal)
{
	return journal->closed.seq + (journal->open != NULL);
}

/* Entries that are appended, and not yet published. */
static inline uint64_t
pac_journal_staged(const struct pac_journal *journal)
{
	return journal->entries - journal->published.entries;
}

#endif
