/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Formatting, opening and recovery. Every check that can refuse an open comes before the first
 * change to a base or to the anchor. Recovery writes only to spare slots, free physical blocks and
 * bad sectors, or writes bytes that are there already, so it can be interrupted.
 */

#ifndef PAC_OPEN_H
#define PAC_OPEN_H

#include "engine/volume/volume.h"

/* The records that one poll goes through. Each may touch hundreds of pages of memory. */
#define PAC_REPLAY_SLICE 16

/* The journal since the checkpoint. Records are counted from the one after the cut. */
struct pac_replay {
	/* Private copies: what was verified is what is applied. */
	struct pac_record *records;
	/* The records that could not be read, and are taken for zeroes. */
	struct pac_bitset unreadable;
	uint32_t loaded;
	uint32_t checked;
	/* How many records are in the chain, how many of them are kept, and how many published. */
	uint32_t chained;
	uint32_t accepted;
	uint32_t published;
	/* How many records the pending table has been sized for, and the nodes that they need. */
	uint32_t prepared;
	uint64_t nodes;
	/* Unsealed records done so far in choosing the prefix, and the entries to write back. */
	uint32_t judged;
	uint32_t selected;

	/* A pass over the unsealed data: the next entry, and how many are being read or written. */
	uint32_t record;
	const struct pac_change *change;
	uint32_t entry;
	uint32_t in_flight;
	struct pac_cipher *cipher;
	/* By entry_number() in tail.c: entries whose data failed, and entries to write back. */
	struct pac_bitset failed;
	struct pac_bitset kept;
	struct pac_bitset blocks; /* scratch */
	/* The present pass writes back what it has verified. */
	bool writing_back;
	/* How many unsealed records have been written back. */
	uint32_t records_back;

	/* The volume's own pending table, while a larger one stands in for it. */
	struct pac_pending set_aside;
};

/* A visit to some of the leaves, in order. */
struct pac_walk {
	/* The first leaf to visit from this one on, or any number beyond the last leaf. */
	uint64_t (*next)(const struct pac_volume *vol, uint64_t leaf);
	/* frame is NULL if the leaf, or a page above it, is bad. */
	void (*visit)(struct pac_volume *vol, uint64_t leaf, struct pac_frame *frame);
	/* One leaf at a time. A visit that changes its leaf needs this, and PAC_LOAD_CHANGE. */
	bool serial;
	enum pac_load_mode loads;
};

struct pac_walker {
	const struct pac_walk *walk;
	/* Where the search for the next leaf starts. A serial walk's visit may set it back. */
	uint64_t leaf;
	/* The I/Os that visits have started. The walk waits for them. */
	uint32_t in_flight;
	/* How many fetches have met a bad page, and the last of those pages. */
	uint64_t bad_leaves;
	struct pac_bad_sector last_bad;
	uint32_t last_bad_level;
	uint64_t fetching; /* a bit for each element of fetches in use */
	struct pac_fetch fetches[PAC_DISK_READS];
};

#define PAC_LABEL_SAMPLES 16

/* Live blocks that may prove that a data base with a bad label is the volume's. */
struct pac_label_proof {
	uint32_t count;
	uint32_t in_flight;
	bool proven;
	uint64_t blocks[PAC_LABEL_SAMPLES];
	struct pac_entry entries[PAC_LABEL_SAMPLES];
};

struct pac_move {
	uint64_t block;
	struct pac_entry entry;
};

struct pac_relocator {
	/* The physical blocks of the replayed entries that are live. */
	struct pac_bitset taken;
	uint32_t searched;
	uint64_t next_pblock;
	bool copying;
	/* Each of these shares its physical block with an old entry that a parked one replaces. */
	uint32_t count;
	struct pac_move moves[PAC_PARKED_LEAVES * PAC_LEAF_ENTRIES];
};

struct pac_conflicts {
	/* Physical blocks that several entries name, and the blocks whose data is not there. */
	struct pac_bitset contested;
	struct pac_bitset losers;
	/* The next block to look at, and the entry that is being tried. */
	uint64_t block;
	struct pac_entry entry;
};

/* What a clone becomes. All is made before the first write, and stays the opening's until used. */
struct pac_cloning {
	/* In secret memory. Until the plan, it holds only the user's key. */
	struct pac_keys *keys;
	/* From the claim on, it is the origin's. */
	struct pac_hasher *journal_hasher;
	struct pac_header header;
};

/* Lives until the volume has opened. */
struct pac_opening {
	struct pac_cursor cursor;
	/* The cursor in the steps of a format, which together are one step of the open. */
	struct pac_cursor format;
	/* The anchor says that a destroy was cut short. */
	bool finishes_destroy;
	/* All that is left is the open's checkpoint. */
	bool committing;

	struct pac_header headers[2];
	/* The copy to write first, because the other one is good. Clones begin with copy 0. */
	int first_header;
	struct pac_ckpt_record ckpt_records[2];
	struct pac_label label;
	/* For each base, a bit for each block of the header area that could not be read. */
	uint32_t unreadable[PAC_DEVS];
	/* From the checkpoint record, or zeroes if that is bad. */
	struct pac_outline root_outline;
	bool ckpt_record_is_bad;
	bool label_is_bad;
	/* The checkpoint record of a re-encryption that the anchor is asked about, or NULL. */
	const struct pac_ckpt_record *successor;
	struct pac_replay replay;

	struct pac_walker walker;
	/* For each level, the page after the last one whose slot was confirmed. */
	uint64_t confirmed[PAC_MAX_HEIGHT];
	struct pac_label_proof label_proof;
	struct pac_conflicts conflicts;
	struct pac_relocator relocator;
	struct pac_cloning cloning;

	/* Bad sectors to write zeroes to: a disk heals a sector when it is written. */
	struct pac_bad_sector *blanks;
	uint32_t blank_count;
};

/* open.c */
bool pac_open_poll(struct pac_volume *vol);

/* The name of the step that an open has reached. */
const char *pac_open_step_name(const struct pac_volume *vol);

/* opening.c: what the steps share. */

void pac_open_free(struct pac_volume *vol);

/* Note the anchor's counter as a genuine checkpoint record or journal record has stored it. */
void pac_open_see_counter(struct pac_volume *vol, uint64_t counter);

/* Refuse a base that has been written since the snapshot whose anchor this is. */
void pac_open_refuse_moved_on(struct pac_volume *vol);

/* The uuid of a new volume: the operator's, that of an interrupted try, or a random one. */
void pac_open_choose_uuid(const struct pac_volume *vol, uint8_t uuid[PAC_UUID_SIZE]);

/* Have a bad sector blanked and flushed, once the open cannot be refused any more. */
void pac_open_blank(struct pac_volume *vol, const struct pac_bad_sector *bad);

/* walk.c. An outage stops the volume. */

/* A slice of a walk. The next call after the end starts a new walk. */
enum pac_step pac_walk_step(struct pac_volume *vol, const struct pac_walk *walk);

/* For pac_walk.next: every leaf that has entries, or the first such leaf beneath each branch. */
uint64_t pac_walk_stored(const struct pac_volume *vol, uint64_t leaf);
uint64_t pac_walk_branches(const struct pac_volume *vol, uint64_t leaf);

/* rebuild_bitmaps.c: rebuild the bitmaps' lost pages from the tree. A failure stops the volume. */
enum pac_step pac_rebuild_bitmaps_step(struct pac_volume *vol);

/* Once the open may write: confirm the slots that the rebuilt slot bitmap names. */
enum pac_step pac_rebuild_bitmaps_confirm(struct pac_volume *vol);

/* label.c: accept a bad label only on the volume's own data base. A failure stops the volume. */
enum pac_step pac_label_step(struct pac_volume *vol);

/* header_area.c. A failure stops the volume. */

/* Start to read the headers, the checkpoint records and the label. */
void pac_header_area_read(struct pac_volume *vol);

/* Check what was read against the anchor, and initialize the volume's parts. */
void pac_header_area_check(struct pac_volume *vol);

/* For a snapshot on two bases: start to check that the data base is not a later one. */
void pac_header_area_check_stamp(struct pac_volume *vol);

/* Start to rewrite a spare block of each base unchanged, to see whether the bases take writes. */
void pac_header_area_probe(struct pac_volume *vol);

/*
 * Start to write one copy of the header, in turn 0 or 1. Turn 0 also rewrites a bad checkpoint
 * record or label. A flush must come between the turns.
 */
void pac_header_area_repair(struct pac_volume *vol, int turn);

/* Before a clone's turn 0: start to copy the snapshot's first header, if good, over its second. */
void pac_header_area_keep_origin(struct pac_volume *vol);

/* A destroy spares blocks that are not the volume's. Refuse if a bad sector hides whose one is. */
void pac_header_area_check_remains(struct pac_volume *vol);

/* Start to verify a record that says DESTROYING, if the volume could still open without it. */
void pac_header_area_verify_remains(struct pac_volume *vol);

/* successor.c: a re-encryption may have changed the anchor's secret, and not yet its record. */
void pac_successor_ask(struct pac_volume *vol);
/* If so, put the record that was to follow in vol->sb.anchored. A failure stops the volume. */
void pac_successor_take(struct pac_volume *vol);
/* After a failed open: do not blame the key or the anchor if a bad sector may hide a successor. */
void pac_successor_explain(struct pac_volume *vol);

/* adopt.c: build an anchor record from a header and a checkpoint record. */
void pac_adopt_header_area(struct pac_volume *vol);

/* derive.c: a clone, or a revert, of a snapshot. A failure stops the volume. */

/* Check both anchors' records, and put the snapshot's in vol->sb.anchored. */
void pac_derive_begin(struct pac_volume *vol);

/* Once the header is trusted: plan a clone, and ask the host whether it takes the volume. */
void pac_derive_plan(struct pac_volume *vol);

/* Turn the snapshot's record into the volume's own. A clone takes its new header and keys. */
void pac_derive_claim(struct pac_volume *vol, struct pac_seal *next);

/* repair.c: what the operator has asked for. A failure stops the volume. */

/* Before anything is written: refuse if the repair needs a consent that it lacks. */
enum pac_step pac_repair_check(struct pac_volume *vol);

/* Before the replay: give up the leaves that are bad, or only repair the branches. */
enum pac_step pac_repair_step(struct pac_volume *vol);

/* After the apply, if entries may be stale: let no two share a physical block, and recount. */
enum pac_step pac_repair_conflicts(struct pac_volume *vol);

/* relocate.c: after the apply, move the blocks whose physical blocks a bad leaf still names. */
enum pac_step pac_relocate_step(struct pac_volume *vol);

/* holes.c: the chain of records ends before the sealed position. */

/* For an adoption: move the sealed position past the chain's end, as far as later records prove. */
void pac_holes_find_sealed(struct pac_volume *vol);

/* Put an empty record in place of each missing one, or else stop the volume. */
void pac_holes_bridge(struct pac_volume *vol);

/* create.c: a slice of formatting. A failure stops the volume. */
enum pac_step pac_create_step(struct pac_volume *vol);

/* replay.c. A failure stops the volume. */

/* Read the chain of records. It must reach the sealed position. */
enum pac_step pac_replay_scan(struct pac_volume *vol);

/* Make room for the accepted records. */
enum pac_step pac_replay_prepare(struct pac_volume *vol);

/* Publish the accepted records, and continue the journal after them. */
enum pac_step pac_replay_publish(struct pac_volume *vol);

/* Apply the pending entries, or park them. Too many bad leaves make the volume read-only. */
enum pac_step pac_replay_apply(struct pac_volume *vol);

void pac_replay_free(struct pac_volume *vol);

/* tail.c: the unsealed records. A failure stops the volume. */

/* Accept the longest prefix that leaves no block with an entry whose data is not on the base. */
enum pac_step pac_tail_verify(struct pac_volume *vol);

/* Write the accepted records and their data again. This may shorten the prefix. */
enum pac_step pac_tail_write_back(struct pac_volume *vol);

/* The sector of a record, counted from the one after the cut. */
static inline struct pac_bad_sector
pac_replay_sector(const struct pac_volume *vol, uint32_t record)
{
	uint64_t seq = vol->sb.anchored.checkpoint.cut.seq + 1 + record;

	return (struct pac_bad_sector){ vol->sb.layout.meta,
					pac_layout_record_block(&vol->sb.layout, seq),
					pac_bitset_has(&vol->opening->replay.unreadable, record) };
}

static inline struct pac_bad_sector
pac_header_area_sector(const struct pac_volume *vol, enum pac_dev dev, uint64_t block)
{
	return (struct pac_bad_sector){ dev, block, vol->opening->unreadable[dev] >> block & 1 };
}

static inline struct pac_bad_sector
pac_meta_sector(const struct pac_volume *vol, uint64_t block)
{
	return pac_header_area_sector(vol, vol->sb.layout.meta, block);
}

/* Whether the open checks the bases against a snapshot's record, which admits no later state. */
static inline bool
pac_open_has_snapshot(const struct pac_volume *vol)
{
	return vol->sb.anchored.state == PAC_SEAL_SNAPSHOT;
}

static inline bool
pac_open_clones(const struct pac_volume *vol)
{
	return vol->rt.opts.derive == PAC_DERIVE_CLONE;
}

/* Whether the open repeats a clone that was interrupted, and may have left traces on the bases. */
static inline bool
pac_open_repeats_clone(const struct pac_volume *vol)
{
	return pac_open_clones(vol) && vol->anchor.exists;
}

/* How many of the records after the cut are sealed. */
static inline uint32_t
pac_replay_sealed(const struct pac_volume *vol)
{
	return vol->sb.anchored.sealed.seq - vol->sb.anchored.checkpoint.cut.seq;
}

#endif
