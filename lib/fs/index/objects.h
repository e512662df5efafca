/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The space for files' data. An object is a file of the store that holds blocks of one owner:
 * either one large file, or all the small files together.
 *
 * The catalog records which blocks of each object are live. Only the objects that have changed
 * lately are in memory.
 */

#ifndef PACFS_OBJECTS_H
#define PACFS_OBJECTS_H

#include "fs/index/catalog.h"

/* The owner of the objects that small files share. */
#define PACFS_SHARED 0

#define PACFS_CURSORS 256

struct pacfs_object {
	/* The id is the object's number. */
	struct pac_idmap_link id;
	TAILQ_ENTRY(pacfs_object) link;
	LIST_ENTRY(pacfs_object) stale_link;
	uint64_t owner;
	struct pacfs_ledger ledger;
	/* The blocks that may take space in the store. */
	uint64_t backed[PACFS_SPAN_WORDS];
	bool stale;
	/* How many seals had begun at its latest write, or 0. */
	uint64_t written_after;
	/* A quick tidying would find nothing new. */
	bool tidied;
	/* Its small holes are to be punched. */
	bool is_wasteful;
	/* It is on the list of empty ones, and has no owner. */
	bool is_empty;
	/* The store has lost it, or fails to write it. */
	bool unusable;
};

TAILQ_HEAD(pacfs_object_list, pacfs_object);

struct pacfs_objects {
	struct pacfs_store *store;
	struct pacfs_catalog *catalog;
	uint64_t last_number;
	/* No object has been forgotten while its free blocks still took space. */
	bool has_no_waste;
	/* Seals begun, and how many had begun when an object was last started. */
	uint64_t seals, started_after;

	struct pac_idmap map;
	struct pacfs_object_list all;
	/* Empty ones, whose files are still there. Overwriting a file is quicker than making one.
	 */
	struct pacfs_object_list empty;
	/* Those that the catalog has an older version of. */
	LIST_HEAD(, pacfs_object) stale;
	uint32_t stale_count;
	/* Where an owner last found room. Owners may share a cursor, and each seal clears them. */
	struct pacfs_cursor {
		uint64_t owner;
		uint64_t number;
	} cursors[PACFS_CURSORS];
};

void pacfs_objects_init(struct pacfs_objects *objects);
void pacfs_objects_fini(struct pacfs_objects *objects);

static inline struct pacfs_file
pacfs_object_file(uint64_t number)
{
	return (struct pacfs_file){ number, PACFS_FILE_DATA };
}

/* Find an object in memory, or bring it there. Fails as the catalog's reads do. */
int pacfs_object_get(struct pacfs_objects *objects, uint64_t number, struct pacfs_object **object);

/* Write blocks to free space, and fill in each entry's pblock. A failure takes no space. */
int pacfs_objects_write(struct pacfs_objects *objects, uint64_t owner, const uint8_t *blocks,
			struct pac_entry *entries, uint32_t count);

/*
 * Read the entries' blocks, unverified. A hole reads as zeroes. Unless miss is NULL, a read that
 * would wait fails with -EAGAIN, after it has asked the kernel for every block.
 */
int pacfs_objects_read(struct pacfs_objects *objects, uint8_t *blocks,
		       const struct pac_entry *entries, uint32_t count, struct pacfs_miss *miss);

/* Ask the kernel to start reading blocks that are scattered. */
void pacfs_objects_prefetch(struct pacfs_objects *objects, const struct pac_entry *entries,
			    uint32_t count);

/* Free the entries' blocks. Returns how many were not holes. */
uint32_t pacfs_objects_release(struct pacfs_objects *objects, const struct pac_entry *entries,
			       uint32_t count);

/* Free all blocks of one of an owner's objects. Fails with -ENOENT if the owner has none. */
int pacfs_objects_release_one(struct pacfs_objects *objects, uint64_t owner);

/* Bring the catalog up to date. */
int pacfs_objects_save(struct pacfs_objects *objects);

/* A seal begins right after a save. */
void pacfs_objects_seal_begin(struct pacfs_objects *objects);
void pacfs_objects_seal_end(struct pacfs_objects *objects);

#endif
