/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/store/cache.h"

#include <inttypes.h>

void
pacfs_cache_init(struct pacfs_cache *cache)
{
	TAILQ_INIT(&cache->clean);
	TAILQ_INIT(&cache->dirty_nodes);
	TAILQ_INIT(&cache->dirty_trees);
}

void
pacfs_cache_fini(struct pacfs_cache *cache)
{
	pac_idmap_free(&cache->frames);
}

static struct pacfs_frames *
list_of(struct pacfs_cache *cache, const struct pacfs_frame *frame)
{
	if (!frame->dirty) {
		return &cache->clean;
	}
	return frame->owner == PACFS_CATALOG ? &cache->dirty_nodes : &cache->dirty_trees;
}

static struct pacfs_frame *
frame_find(struct pacfs_cache *cache, uint64_t address)
{
	return (struct pacfs_frame *)pac_idmap_find(&cache->frames, address);
}

/* Also makes the frame the most recently used of its list. */
static void
frame_set_dirty(struct pacfs_cache *cache, struct pacfs_frame *frame, bool dirty)
{
	TAILQ_REMOVE(list_of(cache, frame), frame, link);
	cache->dirty_bytes += ((int64_t)dirty - frame->dirty) * frame->size;
	frame->dirty = dirty;
	TAILQ_INSERT_TAIL(list_of(cache, frame), frame, link);
}

static struct pacfs_frame *
frame_alloc(const struct pacfs_fetch *fetch)
{
	struct pacfs_frame *frame = calloc(1, sizeof(*frame) + fetch->extra);

	if (frame != NULL) {
		frame->size = sizeof(*frame) + fetch->extra;
		frame->domain = fetch->domain;
		frame->owner = fetch->owner;
	}
	return frame;
}

static void
frame_add(struct pacfs_cache *cache, struct pacfs_frame *frame, uint64_t address)
{
	pac_idmap_add(&cache->frames, &frame->id, address);
	TAILQ_INSERT_TAIL(&cache->clean, frame, link);
	cache->bytes += frame->size;
}

static void
frame_free(struct pacfs_cache *cache, struct pacfs_frame *frame)
{
	frame_set_dirty(cache, frame, false);
	TAILQ_REMOVE(&cache->clean, frame, link);
	pac_idmap_remove(&cache->frames, &frame->id);
	cache->bytes -= frame->size;
	free(frame);
}

static struct pac_contents
contents_of(const struct pacfs_frame *frame)
{
	return (struct pac_contents){ (enum pac_domain)frame->domain, frame->id.id,
				      PACFS_PAGE_BYTES };
}

static bool
copy_read(struct pacfs_cache *cache, const struct pacfs_frame *frame, int copy,
	  struct pacfs_stored_page *stored)
{
	return pacfs_store_read(cache->store, pacfs_area_file(frame->id.id, copy),
				frame->id.id % PACFS_SPAN, 1, stored) == 0;
}

static int
copy_write(struct pacfs_cache *cache, const struct pacfs_frame *frame, int copy,
	   const struct pacfs_stored_page *stored)
{
	struct pacfs_file file = pacfs_area_file(frame->id.id, copy);
	int rc = pacfs_store_write(cache->store, file, frame->id.id % PACFS_SPAN, 1, stored);

	if (rc == -EIO && pacfs_area_replace_copy(cache->area, frame->id.id, copy)) {
		rc = pacfs_store_write(cache->store, file, frame->id.id % PACFS_SPAN, 1, stored);
	}
	return rc;
}

static bool
copy_verify(struct pacfs_cache *cache, struct pacfs_frame *frame, const struct pacfs_fetch *fetch,
	    const struct pacfs_stored_page *stored)
{
	return (frame->domain == PACFS_DOMAIN_BRANCH ||
		memcmp(&stored->envelope, &frame->hash, sizeof(frame->hash)) == 0) &&
	       pac_envelope_decrypt(cache->cipher, &stored->envelope, contents_of(frame),
				    stored->contents, &frame->page) &&
	       (fetch->accept == NULL || fetch->accept(frame, fetch->arg));
}

static void
copy_repair(struct pacfs_cache *cache, const struct pacfs_frame *frame, int copy,
	    const struct pacfs_stored_page *good)
{
	pacfs_bad_copy(cache->health, pacfs_file_name(pacfs_area_file(frame->id.id, copy)).text,
		       cache->store->writable && copy_write(cache, frame, copy, good) == 0);
}

static int
frame_load(struct pacfs_cache *cache, struct pacfs_frame *frame, const struct pacfs_fetch *fetch)
{
	struct pacfs_stored_page stored, second;
	bool was_read = false;

	for (int copy = 0; copy < 2; copy++) {
		if (!copy_read(cache, frame, copy, &stored)) {
			continue;
		}
		was_read = true;
		if (!copy_verify(cache, frame, fetch, &stored)) {
			continue;
		}
		if (copy == 1 ||
		    (cache->checks_copies && (!copy_read(cache, frame, 1, &second) ||
					      memcmp(&stored, &second, sizeof(stored))))) {
			copy_repair(cache, frame, !copy, &stored);
		}
		return 0;
	}
	if (was_read) {
		cache->health->violations++;
		pacfs_log(cache->health,
			  "integrity violation: neither block %" PRIu64
			  " of %s nor its other copy is "
			  "what was written",
			  frame->id.id % PACFS_SPAN,
			  pacfs_file_name(pacfs_area_file(frame->id.id, 0)).text);
	}
	return -EIO;
}

int
pacfs_cache_get(struct pacfs_cache *cache, const struct pacfs_pointer *pointer,
		const struct pacfs_fetch *fetch, struct pacfs_frame **result)
{
	struct pacfs_frame *frame = frame_find(cache, pointer->address);
	int rc;

	if (frame != NULL) {
		/* Even a fault in the accounting of space must not give one page for another. */
		if (frame->domain != fetch->domain || frame->owner != fetch->owner ||
		    memcmp(&frame->hash, &pointer->hash, sizeof(frame->hash)) != 0) {
			return -EIO;
		}
		cache->hits++;
		frame_set_dirty(cache, frame, frame->dirty);
		*result = frame;
		return 0;
	}
	frame = frame_alloc(fetch);
	if (frame == NULL) {
		return -ENOMEM;
	}
	cache->misses++;
	frame->hash = pointer->hash;
	frame_add(cache, frame, pointer->address);
	rc = frame_load(cache, frame, fetch);
	if (rc != 0) {
		frame_free(cache, frame);
		return rc;
	}
	*result = frame;
	return 0;
}

struct pacfs_frame *
pacfs_cache_find_dirty(struct pacfs_cache *cache, uint64_t address)
{
	struct pacfs_frame *frame = frame_find(cache, address);

	return frame != NULL && frame->dirty ? frame : NULL;
}

static uint64_t
address_take(struct pacfs_cache *cache, uint64_t owner)
{
	uint64_t address = pacfs_area_take(cache->area, owner != PACFS_CATALOG);

	if (address == 0) {
		pacfs_stop(cache->health, "finish a change", "the store has no room for a page");
	}
	return address;
}

struct pacfs_frame *
pacfs_cache_create(struct pacfs_cache *cache, const struct pacfs_fetch *fetch)
{
	struct pacfs_frame *frame = frame_alloc(fetch);
	uint64_t address = frame != NULL ? address_take(cache, fetch->owner) : 0;

	if (address == 0) {
		pacfs_stop(cache->health, "finish a change", strerror(ENOMEM));
		free(frame);
		return NULL;
	}
	frame_add(cache, frame, address);
	frame_set_dirty(cache, frame, true);
	return frame;
}

int
pacfs_cache_touch(struct pacfs_cache *cache, struct pacfs_frame *frame)
{
	if (frame->dirty) {
		return 0;
	}
	if (!pacfs_area_is_fresh(cache->area, frame->id.id)) {
		uint64_t address = address_take(cache, frame->owner);

		if (address == 0) {
			return -EIO;
		}
		pacfs_area_release(cache->area, frame->id.id);
		pac_idmap_remove(&cache->frames, &frame->id);
		pac_idmap_add(&cache->frames, &frame->id, address);
	}
	frame_set_dirty(cache, frame, true);
	return 0;
}

void
pacfs_cache_drop(struct pacfs_cache *cache, uint64_t address)
{
	struct pacfs_frame *frame = frame_find(cache, address);

	if (frame != NULL) {
		frame_free(cache, frame);
	}
	pacfs_area_release(cache->area, address);
}

struct pac_hash
pacfs_cache_encrypt(struct pacfs_cache *cache, const struct pacfs_frame *frame,
		    const void *contents, struct pacfs_stored_page *stored)
{
	struct pac_hash hash;

	stored->envelope = pac_envelope_encrypt(cache->cipher, (*cache->nonces)++,
						contents_of(frame), contents, stored->contents);
	memcpy(&hash, &stored->envelope, sizeof(hash));
	return hash;
}

int
pacfs_cache_write(struct pacfs_cache *cache, struct pacfs_frame *frame,
		  const struct pacfs_stored_page *stored, const struct pac_hash *hash)
{
	int rc = copy_write(cache, frame, 0, stored) ?: copy_write(cache, frame, 1, stored);

	if (rc == 0) {
		frame->hash = *hash;
		frame_set_dirty(cache, frame, false);
	}
	return rc;
}

void
pacfs_cache_trim_to(struct pacfs_cache *cache, uint64_t bytes)
{
	while (cache->bytes > bytes && !TAILQ_EMPTY(&cache->clean)) {
		frame_free(cache, TAILQ_FIRST(&cache->clean));
	}
}
