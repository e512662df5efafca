/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Which physical blocks are free. The update thread owns this. Each block goes round a cycle:
 *
 *   free -> reserved for a write -> named by an entry -> replaced -> free, once no seal needs it
 *
 * A reserved block may also be given back, or be quarantined because a write to it failed and may
 * still land. A compaction isolates the free blocks in one window from ordinary allocation.
 *
 * A wholly free zone of blocks stays blank until it is needed: one bit stands for all its blocks.
 * So time and memory follow what has been written. A block's index counts from first_pblock.
 */

#ifndef PAC_SPACE_H
#define PAC_SPACE_H

#include "engine/ondisk/format.h"
#include "engine/runtime/pool.h"
#include "util/bitset.h"

/* An unmap stays inside an aligned 4 MiB of the base, which is an lvol's cluster by default. */
#define PAC_UNMAP_BLOCKS 1024

/* A zone is 4 KiB of the free set. The simulator has small volumes, and so small zones. */
#ifdef PAC_SIM
#define PAC_ZONE_PBLOCKS 128
#else
#define PAC_ZONE_PBLOCKS 32768
#endif

/* A run of physical blocks that record seq replaced. */
struct pac_replaced {
	uint64_t pblock;
	uint64_t seq;
	uint32_t count;
	bool discarded;
};

struct pac_space {
	uint64_t first_pblock;
	uint64_t span;
	/* Until pac_space_start(), nothing is allocated and replacements are ignored. */
	bool started;
	/* The index that pac_space_survey() has reached. */
	uint64_t surveyed;

	/* The blank zones, and the index at which the lowest one starts. */
	struct pac_bitset blank;
	uint64_t first_blank;
	struct pac_bitset free;
	/* The aligned groups of PAC_RUN_BLOCKS blocks that are wholly free. */
	struct pac_bitset runs;
	/* The words of the free set that have a hole: a free block outside those groups. */
	struct pac_bitset holes;
	struct pac_bitset quarantine;
	/* Blocks that a discard freed, and that are not yet unmapped on the base. */
	struct pac_bitset discarded;
	/* These two include the blank zones, and leave out the isolated window. */
	uint64_t free_count;
	uint64_t run_count;
	uint64_t reserved_count;
	uint64_t quarantine_count;
	/* No block at or above this index has been allocated. */
	uint64_t high_water;

	/* The isolated window, in words of the free set, and what is free in it. Never blank. */
	uint64_t window_word;
	uint64_t window_words;
	uint64_t isolated_count;
	uint64_t isolated_runs;

	uint64_t sealed_seq;
	struct pac_replaced *replaced;
	uint32_t replaced_capacity;
	uint32_t replaced_length;
	uint64_t replaced_count;
	/* About how many free runs those blocks will make. */
	uint64_t replaced_runs;
	/* How many runs at the start of replaced have not been checked since the last seal. */
	uint32_t unswept;
};

/* At most max_replaced runs wait for a seal at once. Returns false without memory. */
bool pac_space_init(struct pac_space *space, const struct pac_layout *layout,
		    uint32_t max_replaced);
void pac_space_fini(struct pac_space *space);

/* Raise max_replaced to at least this. Returns false, and changes nothing, without memory. */
bool pac_space_expand(struct pac_space *space, uint32_t max_replaced);

/*
 * Do a slice of pac_space_start()'s work in advance; used must not change until the start. No bit
 * of used is set from space->surveyed up to next_used. Returns false if no work was left.
 */
bool pac_space_survey(struct pac_space *space, const struct pac_layout *layout,
		      const uint64_t *used, uint64_t next_used);

/* Free each block whose bit is clear in used, the allocation bitmap as of record sealed_seq. */
void pac_space_start(struct pac_space *space, const struct pac_layout *layout, const uint64_t *used,
		     uint64_t sealed_seq);

/* Take a block out of the free set, if it is there. For an entry that the bitmap lacks. */
void pac_space_withhold(struct pac_space *space, uint64_t pblock);

/*
 * Take the size of larger, which was made for a layout with one more region, and free the new
 * region's blocks. The caller then calls pac_space_fini() on larger.
 */
void pac_space_grow(struct pac_space *space, struct pac_space *larger,
		    const struct pac_layout *layout);

/* The lowest member of runs outside the isolated window, or PAC_BITSET_END. */
uint64_t pac_space_lowest_run(const struct pac_space *space);

/*
 * Reserve count blocks; enough must be free. Low ones go first, to keep a thin base small. Single
 * blocks come from holes while there are any below the high-water mark, which spares the runs.
 */
void pac_space_reserve(struct pac_space *space, enum pac_pool_kind kind, uint64_t *pblocks,
		       uint32_t count);

/*
 * Reserve a discarded block that is still free, with its free neighbours, because a base can
 * release only whole units of its own. Returns how many, from 0 to PAC_UNMAP_BLOCKS.
 */
uint32_t pac_space_reserve_discarded(struct pac_space *space, uint64_t *pblocks);

/*
 * Reserve the free blocks, isolated or not, among the 32 from pblock on. The index of pblock must
 * be a multiple of 32. Returns how many.
 */
uint32_t pac_space_reserve_group(struct pac_space *space, uint64_t pblock, uint64_t *pblocks);

/*
 * Isolate a window in place of the previous one. start is an index; start and length are multiples
 * of 64. A large window takes several calls. Returns whether the whole window is isolated.
 */
bool pac_space_isolate(struct pac_space *space, uint64_t start, uint64_t length);

/*
 * Reserve the first run of count free blocks, at most 64, in the window at or after index *cursor,
 * and move *cursor to the run. Returns false if one slice of the search found no run: *cursor then
 * says where to go on, or is PAC_BITSET_END.
 */
bool pac_space_reserve_isolated(struct pac_space *space, uint64_t *cursor, uint64_t *pblocks,
				uint32_t count);

/* A reserved block ends up in one of three ways: named by an entry, free, or quarantined. */
void pac_space_use(struct pac_space *space, uint32_t count);
void pac_space_give_back(struct pac_space *space, const uint64_t *pblocks, uint32_t count);
void pac_space_quarantine(struct pac_space *space, const uint64_t *pblocks, uint32_t count);

/* Free the quarantined blocks, once no late write can reach them. */
void pac_space_lift_quarantine(struct pac_space *space);

/*
 * The entry that named pblock has been replaced. Free the block once record seq is sealed. With
 * discarded, the block is then also unmapped.
 */
void pac_space_replace(struct pac_space *space, uint64_t pblock, uint64_t seq, bool discarded);

/* The anchor acknowledged a seal of the records up to seq. Begin to free what they replaced. */
void pac_space_sealed(struct pac_space *space, uint64_t seq);

/* Free a slice of the replaced blocks that are sealed. Returns false if no work was left. */
bool pac_space_poll(struct pac_space *space);

/* The free blocks, including the isolated ones. */
static inline uint64_t
pac_space_available(const struct pac_space *space)
{
	return space->free_count + space->isolated_count;
}

/* High-water mark of allocation, as an index. After a crash it may be too low. */
static inline uint64_t
pac_space_high_water(const struct pac_space *space, const struct pac_seal *anchored)
{
	return PAC_MAX(anchored->high_water, space->high_water);
}

static inline void
pac_space_raise_high_water(struct pac_space *space, uint64_t index)
{
	space->high_water = PAC_MAX(space->high_water, index);
}

/* Ask for an unmap of the free blocks from index up to end. */
static inline void
pac_space_request_unmap(struct pac_space *space, uint64_t index, uint64_t end)
{
	for (; index < end; index++) {
		pac_bitset_add(&space->discarded, index);
	}
}

#endif
