/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Flushing bases that can forget. The update thread owns this.
 *
 * A reset or a reconnect may empty a base's cache, and the next flush still succeeds. So the
 * flusher lists what has been written since the last good flush. A flush is good if no reset has
 * been counted between those writes and its end. After a reset each listed block is read, verified
 * and written again, since the read may come from a cache that the reset has cut off from the
 * medium. If one is missing the volume fails, and the next open finds the last seal whole.
 *
 * An outage counts as a reset, and no flush is good while it lasts. One that is over before it is
 * probed shows only as a failed I/O, so that counts too, when a flush is next needed.
 */

#ifndef PAC_FLUSH_H
#define PAC_FLUSH_H

#include "engine/ondisk/format.h"

/* I/O that still fails after so many rewrites has met a full base, and must not starve flushes. */
#define PAC_MAX_TRANSIENT_ERRORS 2

enum pac_written_kind {
	PAC_WRITTEN_DATA,
	/* Anything else. The tag is a checksum. */
	PAC_WRITTEN_BYTES,
	/* What was written there before no longer matters, and may be gone. */
	PAC_WRITTEN_VOID,
};

struct pac_written {
	/* Its place is the block of the base. */
	struct pac_entry entry;
	uint64_t block; /* of the volume, for data */
	uint32_t order; /* while sorting */
	uint16_t dev;
	uint16_t kind;
};

enum pac_flusher_state {
	PAC_FLUSHER_IDLE,
	PAC_FLUSHER_FLUSH,
	/* In these two the update thread's writes wait, so that the listed blocks stay as they are.
	 */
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
	/* The count of resets that the listed writes have outlived, and will have after a rewrite.
	 */
	uint64_t resets;
	uint64_t rewrite_resets;
	/* How often failed I/O has counted as a reset since the last good flush. */
	uint32_t transient_errors;
	/* A base has lost writes, or may have, and has owned up to it. */
	bool lost_writes;
	/* The volume is letting go of its bases, so only flushes that are waited for begin. */
	bool winding_down;

	struct pac_written *list;
	uint32_t capacity;
	uint32_t length;
	/* The part of the list that the present flush or rewrite is for. */
	uint32_t covered;

	/*
	 * Admission bounds the data in the list. The blocks of other writes are counted here: those
	 * in flight, those in the list, those that the present flush covers, and their limit.
	 */
	uint32_t writing;
	uint32_t others;
	uint32_t others_covered;
	uint32_t max_others;

	/* The next to rewrite, and how many are being read or written. */
	uint32_t cursor;
	uint32_t in_flight;
	struct pac_cipher *cipher;
};

/* These return false without memory. The second needs the volume key. */
bool pac_flush_init(struct pac_flusher *flusher);
bool pac_flush_init_cipher(struct pac_flusher *flusher);
void pac_flush_fini(struct pac_flusher *flusher);

bool pac_flush_poll(struct pac_flusher *flusher);

/*
 * Make durable all admitted data, and the update thread's completed writes other than those of
 * pac_disk_transfer(). Returns the flush's number. It has worked if, when it has ended, the volume
 * still writes.
 */
uint64_t pac_flush(struct pac_flusher *flusher);

/* The data of these entries was written with no reset since. */
void pac_flush_note_data(struct pac_flusher *flusher, uint64_t block, uint32_t count,
			 const struct pac_entry *entries);

/* A place is free before any seal has covered its data. */
void pac_flush_note_freed(struct pac_flusher *flusher, uint64_t pblock);

/* A try at a write goes to the base. */
static inline void
pac_flush_note_submit(struct pac_flusher *flusher, const struct pac_dev_io *io)
{
	flusher->writing += io->count;
}

/* That try is over. With repeated, an earlier one had failed. */
void pac_flush_note_write(struct pac_flusher *flusher, const struct pac_dev_io *io, bool succeeded,
			  bool repeated);

/*
 * Whether a base may have lost writes in a reset, and that has not been ruled out. It never is if
 * the base hides resets and no more flushes will come.
 */
bool pac_flush_has_doubts(const struct pac_flusher *flusher);

/* Whether a base may have lost writes in a reset that only the next flush will show. */
bool pac_flush_may_show_loss(const struct pac_flusher *flusher);

/*
 * A rewrite can mend a block that one leg of a mirror had lost. So a mismatch proves nothing if
 * this has changed since before the read.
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
