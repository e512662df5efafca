/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Formatting, opening and recovery. All that can refuse an open comes before the first change to
 * a base or to the anchor. Recovery writes only spare slots, and bytes that are there already, so
 * it can be interrupted.
 */

#ifndef PAC_OPEN_H
#define PAC_OPEN_H

#include "engine/volume.h"

enum pac_open_state {
	PAC_OPEN_START,
	PAC_OPEN_ANCHOR,

	/* To finish a destroy. */
	PAC_OPEN_REMAINS_READ,
	PAC_OPEN_REMAINS_CHECK,
	PAC_OPEN_REMAINS_FENCE,
	PAC_OPEN_REMAINS_DESTROY,

	/* create.c */
	PAC_OPEN_FORMAT_PLAN,
	PAC_OPEN_FORMAT_CHECK,
	PAC_OPEN_FORMAT_PREPARE,
	PAC_OPEN_FORMAT_CLAIM,
	PAC_OPEN_FORMAT_CLEAR,
	PAC_OPEN_FORMAT_STUBS,
	PAC_OPEN_FORMAT_WRITE,
	PAC_OPEN_FORMAT_COMMIT,

	PAC_OPEN_FRONT,
	PAC_OPEN_SUCCESSOR,
	PAC_OPEN_HEADER,
	PAC_OPEN_JOURNAL,
	PAC_OPEN_MAPS,
	PAC_OPEN_ROOT,
	PAC_OPEN_TAIL,
	PAC_OPEN_PREPARE,
	PAC_OPEN_LEAVES,
	PAC_OPEN_FENCE,
	PAC_OPEN_PROBE_WRITE,
	PAC_OPEN_PROBE_FLUSH,
	PAC_OPEN_CLAIM,
	PAC_OPEN_MEND_FIRST,
	PAC_OPEN_MEND_FLUSH,
	PAC_OPEN_MEND_SECOND,
	PAC_OPEN_WRITE_BACK,
	PAC_OPEN_REPAIR,
	PAC_OPEN_REPLAY,
	PAC_OPEN_COMMIT,
	PAC_OPEN_SETTLE,
};

/* The records that one poll goes through. Each may touch hundreds of pages of memory. */
#define PAC_REPLAY_SLICE 16

/* The journal since the checkpoint. Records are counted from the one after the cut. */
struct pac_replay {
	/* Private copies: what was verified is what is applied. */
	struct pac_record *records;
	uint32_t loaded;
	uint32_t checked;
	/* How many are in the chain, how many of those are kept, and how many are published. */
	uint32_t chained;
	uint32_t accepted;
	uint32_t published;
	/* How many of them the pending table has been measured for, and the nodes that they need.
	 */
	uint32_t prepared;
	uint64_t nodes;
	/* How many unsealed ones the choice of the prefix, and that of the entries, have been
	 * through. */
	uint32_t judged;
	uint32_t sifted;

	/* A pass over the unsealed data: the next entry, and how many are being read or written. */
	uint32_t record;
	const struct pac_change *change;
	uint32_t entry;
	uint32_t in_flight;
	struct pac_cipher *cipher;
	/* By their offset in records, in words: entries whose data failed, and those to be kept. */
	struct pac_bitset failed;
	struct pac_bitset kept;
	struct pac_bitset blocks; /* scratch */
	/* The present pass writes back what it has verified. */
	bool writing_back;
	/* How many unsealed records have been written back. */
	uint32_t records_back;

	/* The next leaf to try, and a bit for each fetch in use. */
	uint64_t leaf;
	uint64_t fetching;
	struct pac_fetch fetches[PAC_DISK_READS];

	/* The volume's own pending table, while a larger one stands in for it. */
	struct pac_pending set_aside;
};

struct pac_repair {
	bool begun;
	bool fetching;
	/* Its leaf is the next to look at. */
	struct pac_fetch fetch;
};

/* Lives until the volume has opened. */
struct pac_opening {
	enum pac_open_state state;

	/* While formatting. */
	struct pac_stage stage;

	struct pac_header headers[2];
	struct pac_marker markers[2];
	struct pac_label label;
	/* The marker of a re-encryption that the anchor is being asked about, or NULL. */
	const struct pac_marker *successor;
	struct pac_replay replay;
	struct pac_repair repair;
};

#define PAC_REFUSE(vol, code, ...) pac_volume_stop(vol, PAC_STATE_FAILED, code, __VA_ARGS__)

/* open.c */
bool pac_open_poll(struct pac_volume *vol);
void pac_open_free(struct pac_volume *vol);
void pac_volume_stop_no_memory(struct pac_volume *vol);

/* A genuine marker or record was written when the anchor had acknowledged this counter. */
void pac_open_see_counter(struct pac_volume *vol, uint64_t counter);

/* front.c. A failure stops the volume. */

/* Start to read the headers, the markers and the label. */
void pac_front_read(struct pac_volume *vol);

/* Check them against the anchor, and equip the volume. */
void pac_front_check(struct pac_volume *vol);

/* Start to write a spare block of each base as it is, to see whether the bases take writes. */
void pac_front_probe(struct pac_volume *vol);

/* Start to write one copy of the header, in turn 0 or 1. A flush must come between them. */
void pac_front_mend(struct pac_volume *vol, int turn);

/* Start to verify a record that says DESTROYING, if the volume could still open without it. */
void pac_front_verify_remains(struct pac_volume *vol);

/* successor.c: a re-encryption may have changed the anchor's secret, and not yet its record. */
void pac_successor_ask(struct pac_volume *vol);
/* If so, put the record that was to follow in vol->anchored. A failure stops the volume. */
void pac_successor_take(struct pac_volume *vol);

/* adopt.c: make up the anchor's record from a header and a marker. */
void pac_adopt_front(struct pac_volume *vol);

/* repair.c: visit every leaf, give up those that fail, and make the maps agree with the rest. */
enum pac_step pac_repair_step(struct pac_volume *vol);

/* create.c: the work of the present state of formatting. A failure stops the volume. */
enum pac_step pac_create_step(struct pac_volume *vol);

/* replay.c. A failure stops the volume. */

/* Read the chain of records. It must reach the sealed position. */
enum pac_step pac_replay_scan(struct pac_volume *vol);

/* Make room for the accepted records, and find the leaves that they change. */
enum pac_step pac_replay_prepare(struct pac_volume *vol);

/* Read those leaves, so that one that is unreadable refuses the open before anything changes. */
enum pac_step pac_replay_try_leaves(struct pac_volume *vol);

/* Publish the accepted records, and continue the journal behind them. */
enum pac_step pac_replay_publish(struct pac_volume *vol);

void pac_replay_free(struct pac_volume *vol);

/* tail.c: the unsealed records. A failure stops the volume. */

/* Accept as many as leave no block with an entry whose data is not on the base. */
enum pac_step pac_tail_verify(struct pac_volume *vol);

/* Write those and their data again, which may accept fewer. */
enum pac_step pac_tail_write_back(struct pac_volume *vol);

static inline uint32_t
pac_replay_sealed(const struct pac_volume *vol)
{
	return vol->anchored.sealed.seq - vol->anchored.checkpoint.cut.seq;
}

#endif
