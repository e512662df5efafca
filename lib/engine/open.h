/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Formatting, opening and recovery. All that can refuse an open comes before the first write to
 * a base or to the anchor, and recovery writes only spare slots, so it can be interrupted.
 */

#ifndef PAC_OPEN_H
#define PAC_OPEN_H

#include "engine/volume.h"

enum pac_open_state {
	PAC_OPEN_START,
	PAC_OPEN_ANCHOR,

	/* create.c */
	PAC_OPEN_FORMAT_PLAN,
	PAC_OPEN_FORMAT_CLAIM,
	PAC_OPEN_FORMAT_WRITE,
	PAC_OPEN_FORMAT_FLUSH,
	PAC_OPEN_FORMAT_COMMIT,

	PAC_OPEN_FRONT,
	PAC_OPEN_HEADER,
	PAC_OPEN_JOURNAL,
	PAC_OPEN_MAPS,
	PAC_OPEN_ROOT,
	PAC_OPEN_TAIL,
	PAC_OPEN_REPLAY,
	PAC_OPEN_COMMIT,
	PAC_OPEN_SETTLE,
};

/* The journal since the checkpoint. Records are counted from the one after the cut. */
struct pac_replay {
	/* Private copies: what was verified is what is applied. */
	struct pac_record *records;
	uint32_t loaded;
	/* How many are in the chain, how many of those are kept, and how many are published. */
	uint32_t chained;
	uint32_t accepted;
	uint32_t published;

	/* The next entry whose data is to be verified. */
	uint32_t record;
	const struct pac_change *change;
	uint32_t entry;
	uint32_t in_flight;
	struct pac_cipher *cipher;
	/* The entries whose data failed, by their offset in records, in words. */
	struct pac_bitset failed;

	/* The volume's own pending table, while a larger one stands in for it. */
	struct pac_pending set_aside;
};

/* Lives until the volume has opened. */
struct pac_opening {
	enum pac_open_state state;

	/* The first blocks of each base, while formatting. */
	uint8_t *fronts;

	struct pac_header headers[2];
	struct pac_marker markers[2];
	struct pac_label label;
	struct pac_replay replay;
};

/* open.c */
bool pac_open_poll(struct pac_volume *vol);
void pac_open_free(struct pac_volume *vol);
void pac_volume_stop_no_memory(struct pac_volume *vol);
void pac_volume_stop_anchor_behind(struct pac_volume *vol);

/* create.c: one step of formatting, with no I/O or anchor call outstanding. */
void pac_create_step(struct pac_volume *vol);

/* replay.c. A failure stops the volume. */

/* Read the chain of records. It must reach the sealed position. */
enum pac_step pac_replay_scan(struct pac_volume *vol);

/* Accept as many unsealed records as leave no block with an entry whose data is not on the base. */
enum pac_step pac_replay_verify(struct pac_volume *vol);

/* Publish the accepted records, and continue the journal behind them. */
enum pac_step pac_replay_publish(struct pac_volume *vol);

void pac_replay_free(struct pac_volume *vol);

#endif
