/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Which places are free. The update thread owns this. A place goes round a cycle:
 *
 *   free -> lent to a channel -> named by an entry -> replaced -> free, once no seal needs it
 *
 * A lent place may also be given back, or be quarantined because a write to it failed and may
 * still land. For a compaction, the free places in one window are fenced off from the others.
 *
 * Places are grouped in tracts. One that is wholly free is blank: it is in no set but that of the
 * blank tracts until it is first needed. So time and memory follow what has been written.
 */

#ifndef PAC_SPACE_H
#define PAC_SPACE_H

#include "engine/ondisk/format.h"
#include "engine/runtime/pool.h"
#include "util/bitset.h"

/* An unmap stays inside an aligned 4 MiB of the base, which is an lvol's cluster by default. */
#define PAC_UNMAP_BLOCKS 1024

/* A tract is one page of the free set. The simulator's volumes are small, and so are its tracts. */
#ifdef PAC_SIM
#define PAC_ZONE_PBLOCKS 128
#else
#define PAC_ZONE_PBLOCKS 32768
#endif

/* Neighbouring places that record seq replaced. */
struct pac_replaced {
	uint64_t pblock;
	uint64_t seq;
	uint32_t count;
	bool discarded;
};

struct pac_space {
	uint64_t first_pblock;
	uint64_t span;
	/* Until pac_space_start(), nothing is free and replacements are not followed. */
	bool started;
	/* How far behind the first place the survey has come. */
	uint64_t surveyed;

	/* The blank tracts, and how far behind the first place the lowest of them starts. */
	struct pac_bitset blank;
	uint64_t first_blank;
	struct pac_bitset free;
	/* The aligned groups of PAC_RUN_BLOCKS places that are wholly free. */
	struct pac_bitset runs;
	struct pac_bitset quarantine;
	/* Places that a discard freed, and that the base has not been told about. */
	struct pac_bitset discarded;
	/* These two include the blank tracts, and leave out what is fenced off. */
	uint64_t free_count;
	uint64_t run_count;
	uint64_t reserved_count;
	uint64_t quarantine_count;
	/* No place this far behind the first has been lent. */
	uint64_t high_water;

	/* The window, in words of the free set, and what is free in it. It has no blank tract. */
	uint64_t window_word;
	uint64_t window_words;
	uint64_t isolated_count;
	uint64_t isolated_runs;

	uint64_t sealed_seq;
	struct pac_replaced *replaced;
	uint32_t replaced_capacity;
	uint32_t replaced_length;
	uint64_t replaced_count;
	/* So many at the start of the list have not been looked at since the last seal. */
	uint32_t unswept;
};

/* At most max_replaced places wait for a seal at once. Returns false without memory. */
bool pac_space_init(struct pac_space *space, const struct pac_layout *layout,
		    uint32_t max_replaced);
void pac_space_fini(struct pac_space *space);

/* Raise max_replaced to at least this. Returns false, and changes nothing, without memory. */
bool pac_space_expand(struct pac_space *space, uint32_t max_replaced);

/*
 * Do a slice of the work of pac_space_start() ahead of it, with a map that does not change until
 * then. No bit of used is set from space->surveyed up to next_used. Returns false if none was left.
 */
bool pac_space_survey(struct pac_space *space, const struct pac_layout *layout,
		      const uint64_t *used, uint64_t next_used);

/* Free every place whose bit in used is clear. All records up to sealed_seq are in that map. */
void pac_space_start(struct pac_space *space, const struct pac_layout *layout, const uint64_t *used,
		     uint64_t sealed_seq);

/* Just after the start: an entry that the map does not know names this place. It may be in use. */
void pac_space_withhold(struct pac_space *space, uint64_t pblock);

/*
 * Take the size of a new space that was made for a layout with one more region, and free that
 * region's places. The other space is then to be freed.
 */
void pac_space_grow(struct pac_space *space, struct pac_space *larger,
		    const struct pac_layout *layout);

/* Free a slice of the places that the last seal has left. Returns false if there was none. */
bool pac_space_poll(struct pac_space *space);

/* Lend count places, of which there are enough. Low ones go first, to keep a thin base small. */
void pac_space_reserve(struct pac_space *space, enum pac_pool_kind kind, uint64_t *pblocks,
		       uint32_t count);

/*
 * Lend a discarded place that is still free, with its free neighbours: a base can release only
 * whole units of its own. Returns how many, at most PAC_UNMAP_BLOCKS; 0 if there is none.
 */
uint32_t pac_space_reserve_discarded(struct pac_space *space, uint64_t *pblocks);

/*
 * Lend the free places, fenced or not, among the 32 from this one on, which is a multiple of 32
 * behind the first. Returns how many.
 */
uint32_t pac_space_reserve_group(struct pac_space *space, uint64_t pblock, uint64_t *pblocks);

/*
 * Fence off a window, counted from the first place in multiples of 64, and lift the last fence. A
 * large window takes several calls. Returns whether the fence is complete.
 */
bool pac_space_isolate(struct pac_space *space, uint64_t start, uint64_t length);

/*
 * Lend the first count neighbours, at most 64, behind the fence that lie at or after *cursor, which
 * counts from the first place and moves up to them. Returns false if a slice has found none:
 * *cursor is then where to go on, or PAC_BITSET_END.
 */
bool pac_space_reserve_isolated(struct pac_space *space, uint64_t *cursor, uint64_t *pblocks,
				uint32_t count);

/* What becomes of lent places. */
void pac_space_use(struct pac_space *space, uint32_t count);
void pac_space_give_back(struct pac_space *space, const uint64_t *pblocks, uint32_t count);
void pac_space_quarantine(struct pac_space *space, const uint64_t *pblocks, uint32_t count);

/* No quarantined place can be written any more. */
void pac_space_lift_quarantine(struct pac_space *space);

/*
 * The entry that named this place is replaced, and the place is free once record seq is sealed.
 * With discarded, it is then to be unmapped.
 */
void pac_space_replace(struct pac_space *space, uint64_t pblock, uint64_t seq, bool discarded);

/* The places that are free or fenced off. */
static inline uint64_t
pac_space_available(const struct pac_space *space)
{
	return space->free_count + space->isolated_count;
}

/* The anchor acknowledged a seal of the records up to seq. Polls free what this does not. */
void pac_space_sealed(struct pac_space *space, uint64_t seq);

/* High-water mark of allocation, from the first place. After a crash it may be too low. */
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

/* Have the places from index up to end unmapped, as far as they are free. */
static inline void
pac_space_discard(struct pac_space *space, uint64_t index, uint64_t end)
{
	for (; index < end; index++) {
		pac_bitset_add(&space->discarded, index);
	}
}

#endif
