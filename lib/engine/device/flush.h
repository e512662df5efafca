/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The flusher, which flushes bases that may lose their cache. The update thread owns it.
 *
 * A reset or a reconnect may empty a base's cache, and the next flush still succeeds. So the
 * flusher lists the blocks written since the last good flush. A flush is good if no reset has been
 * counted between those writes and its end. After a reset each listed block is read, verified and
 * written again, since the read may come from a cache that the reset has cut off from the medium.
 * If a block is lost the volume fails, and the next open finds the last seal whole.
 *
 * An outage counts as a reset, and no flush is good while it lasts. A brief outage shows only as a
 * transient I/O error, so such an error counts as a reset too, when a flush is next needed.
 */

#ifndef PAC_FLUSH_H
#define PAC_FLUSH_H

#include "engine/ondisk/format.h"

/* Errors that persist after this many rewrites mean a full base, and must not starve flushes. */
#define PAC_MAX_TRANSIENT_ERRORS 2

enum pac_written_kind {
	PAC_WRITTEN_DATA,
	/* Anything but clients' data. The entry's tag is a checksum. */
	PAC_WRITTEN_BYTES,
	/* Earlier writes to this block no longer matter, and may be lost. */
	PAC_WRITTEN_VOID,
};

struct pac_written {
	/* entry.pblock is the block's address on the base, whatever the kind. */
	struct pac_entry entry;
	uint64_t block; /* the logical block, for data */
	uint32_t order; /* the position in the list before sorting */
	uint16_t dev;
	uint16_t kind;
};

enum pac_flusher_state {
	PAC_FLUSHER_IDLE,
	PAC_FLUSHER_FLUSH,
	/* In these states the update thread's writes wait, so that no listed block changes. */
	PAC_FLUSHER_SETTLE,
	PAC_FLUSHER_REWRITE,
};

struct pac_flusher {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_disk *disk;
	struct pac_outage *outage;

	enum pac_flusher_state state;
	/* Flushes by number: the last that was asked for, that has begun, and that has ended. */
	uint64_t wanted;
	uint64_t begun;
	uint64_t ended;
	/* The count of resets that the listed writes have survived: now, and after the rewrite. */
	uint64_t resets;
	uint64_t rewrite_resets;
	/* How often a transient error has counted as a reset since the last good flush. */
	uint32_t transient_errors;
	/* A base may have lost writes, in a failure that it did not hide. */
	bool lost_writes;
	/* The volume is releasing its bases, so a flush begins only if something waits for it. */
	bool winding_down;

	struct pac_written *list;
	uint32_t capacity;
	uint32_t length;
	/* How many items at the start of the list the current flush or rewrite covers. */
	uint32_t covered;

	/*
	 * Admission bounds the data in the list. These fields bound the blocks of all other writes:
	 * in flight, in the list, covered by the current flush, and the limit.
	 */
	uint32_t writing;
	uint32_t others;
	uint32_t others_covered;
	uint32_t max_others;

	/* The next item to rewrite, and how many items are being read or written. */
	uint32_t cursor;
	uint32_t in_flight;
	struct pac_cipher *cipher;
};

/* Both init functions return false without memory. The cipher needs the volume key. */
bool pac_flush_init(struct pac_flusher *flusher);
bool pac_flush_init_cipher(struct pac_flusher *flusher);
void pac_flush_fini(struct pac_flusher *flusher);

bool pac_flush_poll(struct pac_flusher *flusher);

/*
 * Make durable all admitted data, and the update thread's completed writes other than those of
 * pac_disk_transfer(). Returns the flush's number, for pac_flush_has_ended(). An ended flush has
 * worked if the volume can still write.
 */
uint64_t pac_flush(struct pac_flusher *flusher);

/* List these entries' data. There must have been no reset since the data was written. */
void pac_flush_note_data(struct pac_flusher *flusher, uint64_t block, uint32_t count,
			 const struct pac_entry *entries);

/* A physical block has been freed before any seal covered its data. */
void pac_flush_note_freed(struct pac_flusher *flusher, uint64_t pblock);

/* One try of a write is being submitted to the base. */
static inline void
pac_flush_note_submit(struct pac_flusher *flusher, const struct pac_dev_io *io)
{
	flusher->writing += io->count;
}

/* One try of a write has ended. repeated means that an earlier try had failed. */
void pac_flush_note_write(struct pac_flusher *flusher, const struct pac_dev_io *io, bool succeeded,
			  bool repeated);

/*
 * Whether a base may have lost writes in a reset, and no rewrite has ruled that out. The doubt
 * lasts for ever if the base hides resets and no more flushes will come.
 */
bool pac_flush_has_doubts(const struct pac_flusher *flusher);

/* Whether a base may have lost writes in a reset that only the next flush will show. */
bool pac_flush_may_show_loss(const struct pac_flusher *flusher);

/*
 * A count that changes with each rewrite. A rewrite can repair a block that one leg of a mirror had
 * lost, so a mismatch proves nothing if the count has changed since before the read.
 */
static inline uint64_t
pac_flush_rewrites(const struct pac_flusher *flusher)
{
	return flusher->resets;
}

static inline bool
pac_flush_has_ended(const struct pac_flusher *flusher, uint64_t number)
{
	return flusher->ended >= number;
}

static inline bool
pac_flush_is_idle(const struct pac_flusher *flusher)
{
	return flusher->state == PAC_FLUSHER_IDLE && pac_flush_has_ended(flusher, flusher->wanted);
}

static inline bool
pac_flush_allows_write(const struct pac_flusher *flusher)
{
	return flusher->state < PAC_FLUSHER_SETTLE &&
	       flusher->others + flusher->writing < flusher->max_others;
}

static inline void
pac_flush_wind_down(struct pac_flusher *flusher, bool on)
{
	flusher->winding_down = on;
}

#endif
