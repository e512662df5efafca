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

TAILQ_HEAD(pacfs_object_list, pacfs_object);

struct pacfs_objects {
	struct pacfs_store *store;
	struct pacfs_catalog *catalog;
	uint64_t last_number;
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

/* Write blocks to free space, and fill in each entry's pblock. A failure takes no space. */
int pacfs_objects_write(struct pacfs_objects *objects, uint64_t owner, const uint8_t *blocks,
			struct pac_entry *entries, uint32_t count);

/*
 * Read the entries' blocks, unverified. A hole reads as zeroes. Unless miss is NULL, a read that
 * would wait fails with -EAGAIN, after it has asked the kernel for every block.
 */
int pacfs_objects_read(struct pacfs_objects *objects, uint8_t *blocks,
		       const struct pac_entry *entries, uint32_t count, struct pacfs_miss *miss);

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

enum pacfs_effort {
	/* Leave small holes, which are slow to punch, and space that recent writes may use again.
	 */
	PACFS_QUICK,
	/* Leave small holes for good, to free memory. */
	PACFS_FORGETFUL,
	PACFS_THOROUGH,
};

/*
 * Give free space back to the store, and forget the objects that have settled. Returns false if the
 * deadline, on the clock of pac_clock_ns(), came first.
 */
bool pacfs_objects_tidy(struct pacfs_objects *objects, enum pacfs_effort effort, uint64_t deadline);

/* After a crash: give back whatever part of one of the store's objects no seal names. */
int pacfs_objects_recover(struct pacfs_objects *objects, uint64_t number);

#endif
