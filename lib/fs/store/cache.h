/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The one cache of verified pages, which the catalog and all files' trees share.
 *
 * A page is changed only after its parent, so the dirty pages hang together beneath the roots.
 * Frames are evicted only by pacfs_cache_trim(), so pointers to them are good until then.
 */

#ifndef PACFS_CACHE_H
#define PACFS_CACHE_H

#include "engine/ondisk/envelope.h"
#include "fs/ondisk/node.h"
#include "fs/store/area.h"

/* The owner of the catalog's pages. Any other owner is an inode. */
#define PACFS_CATALOG 0

struct pacfs_frame {
	/* The id is the page's address. */
	struct pac_idmap_link id;
	TAILQ_ENTRY(pacfs_frame) link;
	/* What the parent has for this page, even while the page is dirty. */
	struct pac_hash hash;
	uint64_t owner;
	uint32_t size;
	enum pacfs_domain domain;
	bool dirty;
	union {
		struct pacfs_node node;
		union pac_page page;
	};
	/* Only a branch has these: its children's addresses, and then its kind's state. */
	uint64_t addresses[];
};

TAILQ_HEAD(pacfs_frames, pacfs_frame);

/* How to get one page. */
struct pacfs_fetch {
	enum pacfs_domain domain;
	uint64_t owner;
	/* The bytes that follow the frame. */
	size_t extra;
	/*
	 * Check the decrypted contents, which are in the frame. Any page but a branch has been
	 * verified. A branch is only known to be genuine, and must be compared with frame->hash.
	 */
	bool (*accept)(struct pacfs_frame *frame, const void *arg);
	const void *arg;
};

struct pacfs_cache {
	struct pacfs_health *health;
	struct pacfs_store *store;
	struct pacfs_area *area;
	struct pac_meta_cipher *cipher;
	uint64_t *nonces;

	struct pac_idmap frames;
	/* Least recently used first. */
	struct pacfs_frames clean;
	struct pacfs_frames dirty_nodes, dirty_trees;
	uint64_t capacity, bytes, dirty_bytes;
	uint64_t hits, misses;
	/* Read a page's second copy even if the first is good. */
	bool checks_copies;
};

void pacfs_cache_init(struct pacfs_cache *cache);
void pacfs_cache_fini(struct pacfs_cache *cache);

static inline struct pacfs_pointer
pacfs_frame_pointer(const struct pacfs_frame *frame)
{
	return (struct pacfs_pointer){ frame->id.id, frame->hash };
}

/*
 * Find a page, or read it from either copy. In a writable store, a good copy replaces a bad one.
 * Returns 0, -ENOMEM or -EIO.
 */
int pacfs_cache_get(struct pacfs_cache *cache, const struct pacfs_pointer *pointer,
		    const struct pacfs_fetch *fetch, struct pacfs_frame **frame);

/* Returns NULL unless the page is cached and dirty. */
struct pacfs_frame *pacfs_cache_find_dirty(struct pacfs_cache *cache, uint64_t address);

/* A dirty page of zeroes. Returns NULL once it has stopped the file system. */
struct pacfs_frame *pacfs_cache_create(struct pacfs_cache *cache, const struct pacfs_fetch *fetch);

/*
 * Call this before changing a page, and then give its parent the page's address, which may be new.
 * Returns 0, or -EIO once it has stopped the file system.
 */
int pacfs_cache_touch(struct pacfs_cache *cache, struct pacfs_frame *frame);

/* Free a page, and its frame if it is cached. */
void pacfs_cache_drop(struct pacfs_cache *cache, uint64_t address);

/* Encrypt a page's contents under a new nonce. Returns the envelope, as a hash. */
struct pac_hash pacfs_cache_encrypt(struct pacfs_cache *cache, const struct pacfs_frame *frame,
				    const void *contents, struct pacfs_stored_page *stored);

/* Write both copies of a dirty page. It is then clean, and has this hash. Fails as the store does.
 */
int pacfs_cache_write(struct pacfs_cache *cache, struct pacfs_frame *frame,
		      const struct pacfs_stored_page *stored, const struct pac_hash *hash);

/* Evict clean pages until the cache is no larger than this. */
void pacfs_cache_trim_to(struct pacfs_cache *cache, uint64_t bytes);

static inline void
pacfs_cache_trim(struct pacfs_cache *cache)
{
	pacfs_cache_trim_to(cache, cache->capacity);
}

#endif
