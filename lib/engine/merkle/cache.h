/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The frames that hold tree pages, in memory that no device can reach. The update thread owns
 * them; reactors only find and read them. The tree decides what a frame holds.
 */

#ifndef PAC_CACHE_H
#define PAC_CACHE_H

#include "engine/merkle/hints.h"
#include "engine/ondisk/format.h"
#include "engine/shared.h"

#include <sys/queue.h>

enum pac_frame_state {
	PAC_FRAME_FREE,
	PAC_FRAME_LOADING, /* its bytes are not verified yet */
	PAC_FRAME_READY,
	PAC_FRAME_BAD, /* its load failed; free once nothing pins it */
};

struct pac_frame {
	/* Shared with reactors. The version is odd unless the frame is ready and not changing. */
	uint64_t version;
	uint64_t page;
	uint32_t next; /* in its bucket */
	bool referenced;

	/* Changes whenever the page is loaded or written. */
	uint64_t stamp;
	/* The page, or one beneath it, is newer than on the base. The frame cannot be evicted. */
	bool dirty;
	/* The page's bytes differ from those last sent to the base. */
	bool changed;
	/* The page's hash in its parent is out of date. */
	bool stale;
	bool writing;
	/* While loading: the page's other slot is being tried; a slot could not be read. */
	bool in_other_slot;
	bool unreadable;
	/* The load has failed because the page is bad, and not because of an outage. */
	bool damaged;
	/* The page is to be written again: its slot is bad, or its parent lacks its outline. */
	bool needs_repair;
	uint8_t state;
	uint8_t level;
	uint8_t dirty_children;
	int status; /* why the load failed */
	/* Counts the cached children, and the fetches that have reached this frame. */
	uint32_t pins;
	struct pac_frame *parent;
	TAILQ_ENTRY(pac_frame) link;
};

struct pac_cache {
	/*
	 * Reactors read these fields. A hash table finds a page's frame, so that no memory depends
	 * on the size of the tree. A link in a chain is a frame's index plus one, and 0 ends it.
	 */
	uint32_t *buckets PAC_OWN_LINE;
	uint32_t bucket_bits;
	struct pac_frame *frames;
	union pac_page *pages;
	struct pac_hints hints;

	uint32_t capacity PAC_OWN_LINE;
	uint32_t mib; /* of frames and hints together */
	uint32_t touched;
	uint32_t hand;
	/* For each frame, what the kind of tree keeps beside a branch. */
	uint8_t *states;
	size_t state_size;
	/* For each page from level 2 up, its children's outlines. NULL if the tree has none. */
	struct pac_outline *outlines;
};

/* Returns false without memory. Frames are touched only as they are needed. */
bool pac_cache_init(struct pac_cache *cache, uint32_t capacity, uint64_t pages, size_t state_size);
void pac_cache_fini(struct pac_cache *cache);

/*
 * Give a page a frame, in the loading state, with its parent pinned. The caller makes sure that
 * some frame is neither dirty nor pinned.
 */
struct pac_frame *pac_cache_take(struct pac_cache *cache, uint64_t page, uint32_t level,
				 struct pac_frame *parent);

/* End a frame's loading. With status 0 the page is now trusted; otherwise it is forgotten. */
void pac_cache_settle(struct pac_cache *cache, struct pac_frame *frame, int status);

/*
 * On any thread: for each bit i of want, copy entry first + i of a leaf to entries[i]. Returns
 * false if the leaf is not cached, or changed meanwhile.
 */
bool pac_cache_read(const struct pac_cache *cache, uint64_t leaf, uint32_t first, uint64_t want,
		    struct pac_entry *entries);

/* Neighbouring pages have neighbouring buckets. In a small tree no two pages share a bucket. */
static inline uint32_t *
pac_cache_bucket(const struct pac_cache *cache, uint64_t page)
{
	uint64_t scattered = (page >> cache->bucket_bits) * 0x9e3779b97f4a7c15ULL >> 32;

	return &cache->buckets[(page + scattered) & pac_mask(0, cache->bucket_bits)];
}

/* The frame at which the search for a page starts, for prefetching. */
static inline const struct pac_frame *
pac_cache_first(const struct pac_cache *cache, uint64_t page)
{
	return &cache->frames[PAC_MAX(pac_load(pac_cache_bucket(cache, page)), 1u) - 1];
}

/* A page's frame, loading or ready, or NULL. A reactor may miss a frame while its chain changes. */
static inline struct pac_frame *
pac_cache_find(const struct pac_cache *cache, uint64_t page)
{
	uint32_t number = pac_load(pac_cache_bucket(cache, page));

	while (number != 0 && pac_load(&cache->frames[number - 1].page) != page) {
		number = pac_load(&cache->frames[number - 1].next);
	}
	return number != 0 ? &cache->frames[number - 1] : NULL;
}

static inline union pac_page *
pac_cache_page(const struct pac_cache *cache, const struct pac_frame *frame)
{
	return &cache->pages[frame - cache->frames];
}

static inline void *
pac_cache_state(const struct pac_cache *cache, const struct pac_frame *frame)
{
	return cache->states + (frame - cache->frames) * cache->state_size;
}

#endif
