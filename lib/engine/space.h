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
 */

#ifndef PAC_SPACE_H
#define PAC_SPACE_H

#include "engine/layout.h"
#include "engine/stock.h"
#include "util/bitset.h"

/* An unmap stays inside an aligned 4 MiB of the base, which is an lvol's cluster by default. */
#define PAC_UNMAP_BLOCKS 1024

/* Neighbouring places that record seq replaced. */
struct pac_replaced {
	uint64_t place;
	uint64_t seq;
	uint32_t count;
	bool discarded;
};

struct pac_space {
	uint64_t first_place;
	uint64_t span;
	/* Until pac_space_start(), nothing is free and replacements are not followed. */
	bool started;

	struct pac_bitset free;
	/* The aligned groups of PAC_RUN_BLOCKS places that are wholly free. */
	struct pac_bitset runs;
	struct pac_bitset quarantine;
	/* Places that a discard freed, and that the base has not been told about. */
	struct pac_bitset discarded;
	uint64_t free_count;
	uint64_t run_count;
	uint64_t lent_count;
	uint64_t quarantine_count;
	/* No place this far behind the first has been lent. */
	uint64_t reach;

	/* The places that a growth has added, and that are yet to be freed. */
	uint64_t added;
	uint64_t added_end;

	/* The window, in words of these sets, and the places in it that would be free. */
	uint64_t fence_word;
	uint64_t fence_words;
	struct pac_bitset fenced;
	uint64_t fenced_count;

	uint64_t sealed_seq;
	struct pac_replaced *replaced;
	uint32_t replaced_capacity;
	uint32_t replaced_length;
	uint64_t replaced_count;
};

/* At most max_replaced places wait for a seal at once. Returns false without memory. */
bool pac_space_init(struct pac_space *space, const struct pac_layout *layout,
		    uint32_t max_replaced);
void pac_space_fini(struct pac_space *space);

/* Raise max_replaced to at least this. Returns false, and changes nothing, without memory. */
bool pac_space_reserve(struct pac_space *space, uint32_t max_replaced);

/* Free every place whose bit in used is clear. All records up to sealed_seq are in that map. */
void pac_space_start(struct pac_space *space, const struct pac_layout *layout, const uint64_t *used,
		     uint64_t sealed_seq);

/*
 * Take the sets of a space that was made for a layout with one more region, whose places
 * pac_space_poll() then frees. The other space is left with the old sets, to be freed.
 */
void pac_space_grow(struct pac_space *space, struct pac_space *larger,
		    const struct pac_layout *layout);

/* Free a slice of the added places. Returns false if none was left. */
bool pac_space_poll(struct pac_space *space);

/* Lend count places, of which there are enough. Low ones go first, to keep a thin base small. */
void pac_space_lend(struct pac_space *space, enum pac_stock_kind kind, uint64_t *places,
		    uint32_t count);

/*
 * Lend a discarded place that is still free, with its free neighbours: a base can release only
 * whole units of its own. Returns how many, at most PAC_UNMAP_BLOCKS; 0 if there is none.
 */
uint32_t pac_space_lend_discarded(struct pac_space *space, uint64_t *places);

/*
 * Lend the free places, fenced or not, among the 32 from this one on, which is a multiple of 32
 * behind the first. Returns how many.
 */
uint32_t pac_space_lend_group(struct pac_space *space, uint64_t place, uint64_t *places);

/* Fence off a window, counted from the first place in multiples of 64, and lift the last fence. */
void pac_space_fence(struct pac_space *space, uint64_t start, uint64_t length);

/*
 * Lend the first count neighbours behind the fence that lie at or after *cursor, which counts from
 * the first place and moves up to them. Returns false if there are none.
 */
bool pac_space_lend_fenced(struct pac_space *space, uint64_t *cursor, uint64_t *places,
			   uint32_t count);

/* What becomes of lent places. */
void pac_space_use(struct pac_space *space, uint32_t count);
void pac_space_give_back(struct pac_space *space, const uint64_t *places, uint32_t count);
void pac_space_quarantine(struct pac_space *space, const uint64_t *places, uint32_t count);

/* No quarantined place can be written any more. */
void pac_space_lift_quarantine(struct pac_space *space);

/*
 * The entry that named this place is replaced, and the place is free once record seq is sealed.
 * With discarded, it is then to be unmapped.
 */
void pac_space_replace(struct pac_space *space, uint64_t place, uint64_t seq, bool discarded);

/* The places that are free, fenced off, or about to be freed after a growth. */
static inline uint64_t
pac_space_available(const struct pac_space *space)
{
	return space->free_count + space->fenced_count + space->added_end - space->added;
}

/* The anchor acknowledged a seal of the records up to seq. */
void pac_space_sealed(struct pac_space *space, uint64_t seq);

#endif
