/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/merkle/cache.h"

#include "util/table.h"

/* Enough buckets that few chains have a second frame. */
#define BUCKETS_PER_FRAME 4

bool
pac_cache_init(struct pac_cache *cache, uint32_t capacity, uint64_t pages, size_t state_size)
{
	uint32_t bits = 0;

	while (1ULL << bits < PAC_MIN((uint64_t)capacity * BUCKETS_PER_FRAME, pages)) {
		bits++;
	}
	*cache = (struct pac_cache){
		/* The frames fill in order, but even a few pages land all over the buckets. */
		.buckets = pac_table_alloc_sparse(1ULL << bits, sizeof(*cache->buckets)),
		.bucket_bits = bits,
		.frames = pac_table_alloc(capacity, sizeof(*cache->frames)),
		.pages = pac_table_alloc(capacity, sizeof(*cache->pages)),
		.capacity = capacity,
		.states = pac_table_alloc(capacity, state_size),
		.state_size = state_size,
	};
	return cache->buckets != NULL && cache->frames != NULL && cache->pages != NULL &&
	       cache->states != NULL;
}

void
pac_cache_fini(struct pac_cache *cache)
{
	pac_table_free(cache->buckets);
	pac_table_free(cache->frames);
	pac_table_free(cache->pages);
	pac_table_free(cache->states);
	pac_table_free(cache->outlines);
	pac_hints_fini(&cache->hints);
}

/* The clock algorithm. Reactors may keep marking frames, so the second round ignores marks. */
static struct pac_frame *
victim_find(struct pac_cache *cache)
{
	if (cache->touched < cache->capacity) {
		return &cache->frames[cache->touched++];
	}
	for (uint64_t tried = 0;; tried++) {
		struct pac_frame *frame = &cache->frames[cache->hand];

		assert(tried < 2ULL * cache->capacity);
		cache->hand = (cache->hand + 1) % cache->capacity;
		if (frame->pins != 0 || PAC_MUTATE("evict-after-write", frame->dirty,
						   frame->dirty && !frame->writing)) {
			continue;
		}
		if (!pac_load(&frame->referenced) || tried >= cache->capacity) {
			return frame;
		}
		pac_store(&frame->referenced, false);
	}
}

static void
frame_forget(struct pac_cache *cache, struct pac_frame *frame)
{
	uint32_t *link = pac_cache_bucket(cache, frame->page);

	while (&cache->frames[*link - 1] != frame) {
		link = &cache->frames[*link - 1].next;
	}
	pac_store(link, PAC_MUTATE("chain-outlives-frame", frame->next, 0));
	if (frame->parent != NULL) {
		frame->parent->pins--;
	}
}

struct pac_frame *
pac_cache_take(struct pac_cache *cache, uint64_t page, uint32_t level, struct pac_frame *parent)
{
	struct pac_frame *frame = victim_find(cache);
	uint32_t *bucket = pac_cache_bucket(cache, page);

	assert(frame->state != PAC_FRAME_LOADING);
	if (frame->state == PAC_FRAME_READY) {
		if (frame->level == 0) {
			pac_hints_keep(&cache->hints, frame->page, pac_cache_page(cache, frame));
		}
		frame_forget(cache, frame);
	}
	if (frame->state != PAC_FRAME_BAD) {
		pac_version_step(&frame->version);
	}

	frame->state = PAC_FRAME_LOADING;
	frame->in_other_slot = frame->unreadable = frame->damaged = frame->needs_repair = false;
	frame->level = level;
	frame->parent = parent;
	if (parent != NULL) {
		parent->pins++;
	}
	pac_store(&frame->referenced, true);
	pac_store(&frame->page, page);
	pac_store(&frame->next, *bucket);
	pac_store(bucket, frame - cache->frames + 1);
	return frame;
}

void
pac_cache_settle(struct pac_cache *cache, struct pac_frame *frame, int status)
{
	frame->status = status;
	if (status == 0) {
		frame->state = PAC_FRAME_READY;
		pac_version_step(&frame->version);
	} else {
		/* A failure is not remembered: a base that lies now may heal. */
		frame->state = PAC_FRAME_BAD;
		frame_forget(cache, frame);
	}
}

bool
pac_cache_read(const struct pac_cache *cache, uint64_t leaf, uint32_t first, uint64_t want,
	       struct pac_entry *entries)
{
	struct pac_frame *frame = pac_cache_find(cache, leaf);
	const union pac_page *page;
	uint64_t version;
	uint32_t i;

	if (frame == NULL) {
		return false;
	}
	page = pac_cache_page(cache, frame);

	PAC_PREEMPT(PAC_PREEMPT_READER);
	version = pac_load(&frame->version);
	if (PAC_MUTATE("frame-at-rest", version % 2 != 0, false) ||
	    PAC_MUTATE("frame-holds-leaf", pac_load(&frame->page) != leaf, false)) {
		return false;
	}
	PAC_PREEMPT(PAC_PREEMPT_READER);
	PAC_FOREACH_BIT(i, want) {
		pac_load_words(&entries[i], &page->entries[first + i], sizeof(*entries));
	}
	if (!pac_load(&frame->referenced)) {
		pac_store(&frame->referenced, true);
	}
	return PAC_MUTATE("revalidate-frame", pac_load(&frame->version) == version, true);
}
