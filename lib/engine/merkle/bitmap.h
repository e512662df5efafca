/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A bitmap that is wholly in memory, and is stored with each checkpoint under a small hash tree of
 * its own. A page has two slots, and its parent says which slot holds it. A changed page goes to
 * the spare slot, so the last checkpoint stays whole. A page of zeroes is not stored.
 *
 * The update thread owns the bitmaps. Any thread may call pac_bitmap_has().
 */

#ifndef PAC_BITMAP_H
#define PAC_BITMAP_H

#include "engine/device/disk.h"
#include "engine/ondisk/format.h"
#include "engine/runtime/step.h"
#include "engine/shared.h"
#include "util/bitset.h"

struct pac_bitmap {
	/* In the shape's order, so the pages of bits come first, and then the pages of hashes. */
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
	/* While opening: the bad pages, which are treated as zeroes, and whether there are any. */
	struct pac_bitset lost;
	bool damaged;
	struct pac_bitset unreadable; /* the lost pages whose read failed */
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

/* Load and verify the stored bitmap. A bad page is marked lost; an outage stops the volume. */
enum pac_step pac_bitmap_load(struct pac_bitmap *bitmap);

/*
 * Write the changed pages, and put the new root in the checkpoint. No bit may change meanwhile, and
 * the next save may start only once the anchor holds this checkpoint.
 */
enum pac_step pac_bitmap_save(struct pac_bitmap *bitmap, struct pac_checkpoint *checkpoint);

/*
 * Move a bitmap with no unsaved change into the memory of a larger, empty bitmap. The caller then
 * overwrites *bitmap->shape with the larger shape, and frees larger, which holds the leftovers.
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

/* Set whether the lost pages are still in doubt. */
static inline void
pac_bitmap_set_damaged(struct pac_bitmap *bitmap, bool damaged)
{
	bitmap->damaged = damaged;
}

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

void pac_bitmap_clear(struct pac_bitmap *bitmap);

/* Move the bits in [first, end) up by shift. Bits that they land on, past end, must be clear. */
void pac_bitmap_shift(struct pac_bitmap *bitmap, uint64_t first, uint64_t end, uint64_t shift);

/*
 * The lowest page in [page, end) that is stored or dirty, else end. All other pages hold zeroes,
 * and their memory is not touched.
 */
uint64_t pac_bitmap_next_page(const struct pac_bitmap *bitmap, uint64_t page, uint64_t end);

/* The lowest set bit in [from, end), else end. */
uint64_t pac_bitmap_next(const struct pac_bitmap *bitmap, uint64_t from, uint64_t end);

#endif
