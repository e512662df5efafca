/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A bitmap that is wholly in memory, and is stored with each checkpoint under a small hash tree
 * of its own. A page has two slots, and its parent says which one holds it. A changed page goes
 * to the other, so the last checkpoint stays whole. A page of zeroes is not stored.
 *
 * The update thread owns a map. Any thread may call pac_bitmap_has().
 */

#ifndef PAC_BITMAP_H
#define PAC_BITMAP_H

#include "engine/device/disk.h"
#include "engine/ondisk/format.h"
#include "engine/runtime/step.h"
#include "engine/shared.h"
#include "util/bitset.h"

struct pac_bitmap {
	/* In the shape's order, so the bits come first. */
	union pac_page *pages PAC_OWN_LINE;

	enum pac_bitmap_id id PAC_OWN_LINE;
	struct pac_disk *disk;
	const struct pac_shape *shape;
	struct pac_bitset dirty;
	struct pac_hash root;
	uint64_t root_slot;
	/* While loading: the pages from this one up have been asked for. */
	uint64_t cursor;
	uint32_t in_flight;
	/* While opening: pages that were bad and are taken for zeroes, and whether there are any.
	 */
	struct pac_bitset lost;
	bool damaged;
	struct pac_bitset unreadable;
};

/* Where a page was last saved, and its hash: zero if it is not stored. */
struct pac_bitmap_stored {
	uint64_t block;
	struct pac_hash hash;
};

/* Returns false without memory. */
bool pac_bitmap_init(struct pac_bitmap *bitmap, enum pac_bitmap_id id,
		     const struct pac_layout *layout, struct pac_disk *disk);
void pac_bitmap_fini(struct pac_bitmap *bitmap);

/* Read and verify the anchor's checkpoint of the map. A bad page is lost; an outage stops the
 * volume. */
enum pac_step pac_bitmap_load(struct pac_bitmap *bitmap);

/*
 * Write what changed, and put the new root in the checkpoint. No bit may change meanwhile, and
 * the next save may start only once the anchor holds this one.
 */
enum pac_step pac_bitmap_save(struct pac_bitmap *bitmap, struct pac_checkpoint *checkpoint);

/*
 * Move a map that has no unsaved change into a larger, empty one, whose shape the caller then puts
 * in place of the old. The other map is then to be freed.
 */
void pac_bitmap_enlarge(struct pac_bitmap *bitmap, struct pac_bitmap *larger);

struct pac_bitmap_stored pac_bitmap_stored(struct pac_bitmap *bitmap, uint64_t page);

/* Whether a private copy of a page has this hash. */
bool pac_bitmap_verify(struct pac_bitmap *bitmap, uint64_t page, const union pac_page *copy,
		       const struct pac_hash *hash);

/* Whether a bit is in a page that is lost, or beneath one. */
bool pac_bitmap_has_lost(const struct pac_bitmap *bitmap, uint64_t bit);

/* Have a page written again by the next save. */
static inline void
pac_bitmap_touch(struct pac_bitmap *bitmap, uint64_t page)
{
	pac_bitset_add(&bitmap->dirty, page);
}

/* Whether the pages that were lost are still in doubt. */
static inline void
pac_bitmap_set_damaged(struct pac_bitmap *bitmap, bool damaged)
{
	bitmap->damaged = damaged;
}

/* Clear every bit. */
void pac_bitmap_clear(struct pac_bitmap *bitmap);

static inline const uint64_t *
pac_bitmap_words(const struct pac_bitmap *bitmap)
{
	return (const uint64_t *)bitmap->pages;
}

static inline bool
pac_bitmap_has(const struct pac_bitmap *bitmap, uint64_t bit)
{
	return pac_load(&pac_bitmap_words(bitmap)[bit / 64]) >> (bit % 64) & 1;
}

static inline void
pac_bitmap_toggle(struct pac_bitmap *bitmap, uint64_t bit)
{
	uint64_t *word = (uint64_t *)bitmap->pages + bit / 64;

	pac_store(word, *word ^ 1ULL << (bit % 64));
	pac_bitset_add(&bitmap->dirty, bit / PAC_BITMAP_BITS);
}

static inline void
pac_bitmap_set(struct pac_bitmap *bitmap, uint64_t bit)
{
	if (!pac_bitmap_has(bitmap, bit)) {
		pac_bitmap_toggle(bitmap, bit);
	}
}

/* Move the bits from first up to end higher by shift. Those that they move onto are clear. */
void pac_bitmap_shift(struct pac_bitmap *bitmap, uint64_t first, uint64_t end, uint64_t shift);

/*
 * The lowest page from this one up to end that is stored or dirty, else end. All others hold
 * zeroes, and are not looked at.
 */
uint64_t pac_bitmap_next_page(const struct pac_bitmap *bitmap, uint64_t page, uint64_t end);

/* The lowest set bit from from up to end, else end. */
uint64_t pac_bitmap_next(const struct pac_bitmap *bitmap, uint64_t from, uint64_t end);

#endif
