/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The wipe removes what the previous volume key has left on the bases: old ciphertext in physical
 * blocks, and old tags in the tree's slots and in the journals. The wipe begins when no entry or
 * leaf is under that key any more. After an upgrade, it removes the clear leaves and records in the
 * same way. The update thread owns this.
 *
 * Each of the three areas is wiped in segments. Right after a checkpoint, a survey lists the blocks
 * of a segment that the checkpoint does not use. A pass overwrites the listed blocks that are
 * available. The next checkpoint flushes these writes, and is the moment for the next survey. A
 * segment is finished when no block is left, and begins again if a base may have lost its cache.
 *
 * A block that reads as zeroes is skipped, so that a thin base stays thin. On a mirror nothing is
 * skipped, because a crash can leave a block's first write on the leg that is not read. Blocks are
 * filled with ones: zeroes might stay in a cache, and the next wipe would take the block for blank.
 */

#ifndef PAC_WIPE_H
#define PAC_WIPE_H

#include "engine/device/disk.h"
#include "engine/options.h"
#include "engine/runtime/step.h"

/* Adjacent blocks of metadata that are read together. Their bits are in one word of left. */
#define PAC_ERASE_BLOCKS PAC_DISK_RUN_BLOCKS

enum pac_wipe_area {
	PAC_WIPE_PBLOCKS,
	PAC_WIPE_SLOTS,
	PAC_WIPE_JOURNALS,
	PAC_WIPE_AREAS,
};

enum pac_wiper_state {
	PAC_WIPER_IDLE,
	PAC_WIPER_CHECKPOINT,
	PAC_WIPER_SURVEYED,
	PAC_WIPER_PASS,
};

enum pac_eraser_state {
	PAC_ERASER_IDLE,
	PAC_ERASER_READ,
	PAC_ERASER_WRITE,
};

/* A pass over metadata. Bit i of mask is for block + i, and for the area's index + i. */
struct pac_eraser {
	enum pac_eraser_state state;
	uint64_t index;
	uint64_t block;
	uint64_t mask;
	bool unreadable;
	uint32_t paused;
	uint32_t in_flight;
	struct pac_disk_io ios[PAC_ERASE_BLOCKS / 2];
};

struct pac_wiper {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_disk *disk;
	struct pac_bitmap *bitmaps;
	struct pac_tree *tree;
	struct pac_journal *journal;
	struct pac_space *space;
	struct pac_allocator *allocator;
	struct pac_parking *parking;
	struct pac_checkpointer *checkpointer;
	struct pac_task *task;

	enum pac_wiper_state state;
	enum pac_wipe_area area;
	/* How many blocks into the data area the previous key may have written. */
	uint64_t span;

	/* The segment, in the area's indexes. It is empty before an area's first survey. */
	uint64_t first;
	uint64_t end;
	/* The volume's counts of resets and of regions when the segment began. */
	uint64_t resets;
	uint32_t regions;
	uint32_t passes;
	uint32_t restarts;
	/* Bit i: the block with index first + i may still hold something old. */
	uint64_t left[PAC_MAX_WIPE_SEGMENT / 64];

	struct pac_eraser eraser;
};

/* wipe.c. The wiper works for the re-encryption's task, and uses that task's memory. */

void pac_wiper_start(struct pac_wiper *wiper);

/* Done when no I/O is outstanding, and everything is wiped or the task has halted. */
enum pac_step pac_wiper_step(struct pac_wiper *wiper);

/* The lowest index from this one on that is left to wipe, or else the segment's end. */
uint64_t pac_wiper_next(const struct pac_wiper *wiper, uint64_t index);

static inline bool
pac_wiper_is_left(const struct pac_wiper *wiper, uint64_t index)
{
	uint64_t bit = index - wiper->first;

	return bit < wiper->end - wiper->first && wiper->left[bit / 64] >> bit % 64 & 1;
}

static inline void
pac_wiper_tick_off(struct pac_wiper *wiper, uint64_t index)
{
	uint64_t bit = index - wiper->first;

	if (bit < wiper->end - wiper->first) {
		wiper->left[bit / 64] &= ~(1ULL << bit % 64);
	}
}

/* erase.c: the two areas of metadata. */

uint64_t pac_erase_size(const struct pac_wiper *wiper);

/* Whether the block with this index exists, and the checkpoint does not use it. */
bool pac_erase_is_dead(const struct pac_wiper *wiper, uint64_t index);

enum pac_step pac_erase_step(struct pac_wiper *wiper);

/* The tree is about to write this slot, so the eraser must leave the slot alone. */
void pac_erase_keep_slot(void *wiper, uint64_t page, bool slot);

#endif
