/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A bitmap that is wholly in memory, and is stored with each checkpoint under a small hash tree
 * of its own. A page has two slots, and its parent says which one holds it. A changed page goes
 * to the other, so the last checkpoint stays whole. A page of zeroes is not stored.
 *
 * The update thread owns a map. Any thread may call pac_map_has().
 */

#ifndef PAC_MAP_H
#define PAC_MAP_H

#include "engine/device/disk.h"
#include "engine/ondisk/format.h"
#include "engine/runtime/step.h"
#include "engine/shared.h"
#include "util/bitset.h"

struct pac_map {
	/* In the shape's order, so the bits come first. */
	union pac_page *pages PAC_OWN_LINE;

	enum pac_map_id id PAC_OWN_LINE;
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
struct pac_map_stored {
	uint64_t block;
	struct pac_hash hash;
};

/* Returns false without memory. */
bool pac_map_init(struct pac_map *map, enum pac_map_id id, const struct pac_layout *layout,
		  struct pac_disk *disk);
void pac_map_fini(struct pac_map *map);

/* Read and verify the anchor's checkpoint of the map. A bad page is lost; an outage stops the
 * volume. */
enum pac_step pac_map_load(struct pac_map *map);

/*
 * Write what changed, and put the new root in the checkpoint. No bit may change meanwhile, and
 * the next save may start only once the anchor holds this one.
 */
enum pac_step pac_map_save(struct pac_map *map, struct pac_checkpoint *checkpoint);

/*
 * Move a map that has no unsaved change into a larger, empty one, whose shape the caller then puts
 * in place of the old. The other map is then to be freed.
 */
void pac_map_enlarge(struct pac_map *map, struct pac_map *larger);

struct pac_map_stored pac_map_stored(struct pac_map *map, uint64_t page);

/* Whether a private copy of a page has this hash. */
bool pac_map_verify(struct pac_map *map, uint64_t page, const union pac_page *copy,
		    const struct pac_hash *hash);

/* Whether a bit is in a page that is lost, or beneath one. */
bool pac_map_has_lost(const struct pac_map *map, uint64_t bit);

/* Have a page written again by the next save. */
static inline void
pac_map_touch(struct pac_map *map, uint64_t page)
{
	pac_bitset_add(&map->dirty, page);
}

/* Whether the pages that were lost are still in doubt. */
static inline void
pac_map_set_damaged(struct pac_map *map, bool damaged)
{
	map->damaged = damaged;
}

/* Clear every bit. */
void pac_map_clear(struct pac_map *map);

static inline const uint64_t *
pac_map_words(const struct pac_map *map)
{
	return (const uint64_t *)map->pages;
}

static inline bool
pac_map_has(const struct pac_map *map, uint64_t bit)
{
	return pac_load(&pac_map_words(map)[bit / 64]) >> (bit % 64) & 1;
}

static inline void
pac_map_toggle(struct pac_map *map, uint64_t bit)
{
	uint64_t *word = (uint64_t *)map->pages + bit / 64;

	pac_store(word, *word ^ 1ULL << (bit % 64));
	pac_bitset_add(&map->dirty, bit / PAC_MAP_BITS);
}

static inline void
pac_map_set(struct pac_map *map, uint64_t bit)
{
	if (!pac_map_has(map, bit)) {
		pac_map_toggle(map, bit);
	}
}

/* Move the bits from first up to end higher by shift. Those that they move onto are clear. */
void pac_map_shift(struct pac_map *map, uint64_t first, uint64_t end, uint64_t shift);

/*
 * The lowest page from this one up to end that is stored or dirty, else end. All others hold
 * zeroes, and are not looked at.
 */
uint64_t pac_map_next_page(const struct pac_map *map, uint64_t page, uint64_t end);

/* The lowest set bit from from up to end, else end. */
uint64_t pac_map_next(const struct pac_map *map, uint64_t from, uint64_t end);

#endif
