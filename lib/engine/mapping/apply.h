/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The drain moves pending entries into the tree, a leaf at a time, sweeping in block order so
 * that neighbouring leaves share their ancestors. The update thread owns it.
 *
 * Below the low watermark it keeps to update_rate, which gives overrides time to save it work.
 * Above it, with update_mode=sync, and whenever something waits for it, it runs as fast as it can.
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

	/* A parked leaf has loaded, and holds its entries now. */
	void (*on_unparked)(void *arg, uint64_t leaf);
	void *on_unparked_arg;

	/* A checkpoint waits for the entries before its cut, and only those are applied. */
	bool after_cut;
	/* The page that has most recently kept an entry from its leaf. */
	struct pac_bad_sector last_bad;
	uint64_t cursor;
	/* When the background rate next allows a leaf. */
	uint64_t due;
	/* A bit for each fetch in use. */
	uint64_t fetching;
	/* The next parked leaf to try again, if retrying; and when that is next worth its while. */
	bool retrying;
	uint64_t retry_leaf;
	uint64_t retry_at;
	/* After a fetch that proved nothing, as in an outage, the sweep waits until then. */
	uint64_t paused_until;
	uint64_t rng;
	struct pac_fetch fetches[PAC_APPLY_FETCHES];
};

/* It keeps to update_rate only while no more than backlog entries are pending. */
bool pac_apply_poll(struct pac_applier *applier, uint32_t backlog);

/*
 * Cut the pending table for a checkpoint, and apply only what lies before the cut. The parked
 * leaves are tried again too, if that is urgent or was long ago.
 */
void pac_apply_cut(struct pac_applier *applier, bool urgent);

/* Returns whether all that has been done. If so, the later entries are next. */
bool pac_apply_finish_cut(struct pac_applier *applier);

/* Forget the time that earlier work has cost, since update_rate has changed. */
static inline void
pac_apply_restart_rate(struct pac_applier *applier)
{
	applier->due = 0;
}

/* The entries of a bad leaf cannot be parked, so the volume becomes read-only. */
void pac_apply_stop(struct pac_applier *applier, uint64_t leaf);

/* Whether something else may change one cached page, and those above it, just now. */
bool pac_apply_allows_change(const struct pac_applier *applier);

/* A reactor sampled a read of this leaf. Does nothing if the tree cannot change just now. */
void pac_apply_warm(struct pac_applier *applier, uint64_t leaf);

#endif
