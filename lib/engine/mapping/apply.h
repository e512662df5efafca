/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The applier moves pending entries into the tree, a leaf at a time. It sweeps in block order, so
 * that neighbouring leaves share their ancestors. The update thread owns it.
 *
 * Below the low watermark the applier keeps to update_rate, so entries have time to be overridden.
 * Above it, with update_mode=sync, and whenever something waits for it, it runs at full speed.
 */

#ifndef PAC_APPLY_H
#define PAC_APPLY_H

#include "engine/runtime/sector.h"

#define PAC_APPLY_FETCHES 32

struct pac_applier {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_alarm *alarm;
	struct pac_bitmap *bitmaps;
	struct pac_tree *tree;
	struct pac_pending *pending;
	struct pac_reuse *reuse;
	struct pac_allocator *allocator;
	struct pac_parking *parking;

	/* Called when a leaf has loaded at last, and has taken in its parked entries. */
	void (*on_unparked)(void *arg, uint64_t leaf);
	void *on_unparked_arg;

	/* A checkpoint waits for the entries before its cut, and only those are applied. */
	bool after_cut;
	/* The bad page that most recently kept an entry from its leaf. */
	struct pac_bad_sector last_bad;
	/* The next leaf of the sweep, and the first whose memory has not been asked for. */
	uint64_t cursor;
	uint64_t prefetched;
	/* When update_rate next allows a leaf to be applied. */
	uint64_t due;
	/* A bit for each element of fetches that is in use. */
	uint64_t fetching;
	/* A pass that retries the parked leaves: its next leaf, and when another pass is due. */
	bool retrying;
	uint64_t retry_leaf;
	uint64_t retry_at;
	/* After a fetch that proved nothing, as in an outage, the sweep waits until this time. */
	uint64_t paused_until;
	uint64_t rng;
	struct pac_fetch fetches[PAC_APPLY_FETCHES];
};

/* The applier keeps to update_rate only while at most backlog entries are pending. */
bool pac_apply_poll(struct pac_applier *applier, uint32_t backlog);

/*
 * Start a new batch for a checkpoint, and apply only the old batch from now on. Also retry the
 * parked leaves, if urgent is set or the last try was long ago.
 */
void pac_apply_cut(struct pac_applier *applier, bool urgent);

/* Returns whether the work of pac_apply_cut() is done. If so, the new batch is next. */
bool pac_apply_finish_cut(struct pac_applier *applier);

/* Forget the time that earlier work has cost, since update_rate has changed. */
static inline void
pac_apply_restart_rate(struct pac_applier *applier)
{
	applier->due = 0;
}

/* Make the volume read-only, because the entries of a bad leaf cannot be parked. */
void pac_apply_stop(struct pac_applier *applier, uint64_t leaf);

/* Whether the caller may change one cached page, and the pages above it, just now. */
bool pac_apply_allows_change(const struct pac_applier *applier);

/* A reactor sampled a read of this leaf. Does nothing if the tree cannot change just now. */
void pac_apply_warm(struct pac_applier *applier, uint64_t leaf);

#endif
