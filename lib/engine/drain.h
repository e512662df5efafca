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

#ifndef PAC_DRAIN_H
#define PAC_DRAIN_H

#include "engine/tree.h"

#define PAC_DRAIN_FETCHES 32

struct pac_drain {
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
	uint64_t dice;
	struct pac_fetch fetches[PAC_DRAIN_FETCHES];
};

bool pac_drain_poll(struct pac_volume *vol);

/* A checkpoint begins: try the parked leaves again, if that is urgent or was long ago. */
void pac_drain_retry_parked(struct pac_volume *vol, bool urgent);
bool pac_drain_is_retrying(const struct pac_volume *vol);

/* The entries of a bad leaf cannot be parked, so the volume becomes read-only. */
void pac_drain_stop(struct pac_volume *vol, uint64_t leaf);

/* Whether something else may change one cached page, and those above it, just now. */
bool pac_drain_allows_change(const struct pac_volume *vol);

/* A reactor sampled a read of this leaf. Does nothing if the tree cannot change just now. */
void pac_drain_warm(struct pac_volume *vol, uint64_t leaf);

#endif
