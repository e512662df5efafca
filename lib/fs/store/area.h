/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The space for pages. It is made of chunks, and the store holds each chunk twice, so that losing
 * one of the store's files loses no name and no tree.
 *
 * A page gets its address when it is first changed, from space that the store has already granted.
 * So a full store can still be sealed.
 */

#ifndef PACFS_AREA_H
#define PACFS_AREA_H

#include "fs/store/ledger.h"
#include "fs/store/store.h"

struct pacfs_chunk {
	struct pacfs_ledger ledger;
	/* The live pages of files' trees. A mount finds the catalog's own pages by walking it. */
	uint64_t trees[PACFS_SPAN_WORDS];
	/* The blocks that both copies have. */
	uint32_t length;
	/* The catalog has an older version of trees. */
	bool stale;
};

struct pacfs_area {
	struct pacfs_store *store;
	/* The first has the number 1. */
	struct pacfs_chunk *chunks;
	uint32_t count;
	/* No chunk before this index has a spare block. */
	uint32_t first;
	uint64_t spare;
	uint64_t live;
	/* Pages taken since the last shrink. */
	uint64_t taken;
};

static inline struct pacfs_file
pacfs_area_file(uint64_t address, int copy)
{
	return (struct pacfs_file){ address / PACFS_SPAN, PACFS_FILE_COPY_A + copy };
}

void pacfs_area_fini(struct pacfs_area *area);

/* During a mount: the last seal uses this page. Returns 0, -ENOMEM or -EIO. */
int pacfs_area_mark(struct pacfs_area *area, uint64_t address, bool of_tree);

/* After the marks: take over the store's chunks. Fails with -EIO if one cannot be written. */
int pacfs_area_attach(struct pacfs_area *area);

/*
 * If one copy of a page's chunk is missing, make an empty one, and return true. That needs the
 * other copy to be there: a store that is still being synced may yet bring both.
 */
bool pacfs_area_replace_copy(struct pacfs_area *area, uint64_t address, int copy);

/* Grow until this many blocks are spare. Fails as the store does. */
int pacfs_area_reserve(struct pacfs_area *area, uint64_t spare);

/* Give space back to the store, but keep this many blocks spare. */
void pacfs_area_shrink(struct pacfs_area *area, uint64_t spare);

/* The address before which the area has this many blocks. */
uint64_t pacfs_area_address_after(const struct pacfs_area *area, uint64_t blocks);

/* The live pages of files' trees, from an address on. */
uint64_t pacfs_area_count_trees(const struct pacfs_area *area, uint64_t from);

/* Returns an address, or 0 if the store has no room. */
uint64_t pacfs_area_take(struct pacfs_area *area, bool of_tree);
void pacfs_area_release(struct pacfs_area *area, uint64_t address);

/* Whether no seal names a live page, which may then be overwritten. */
bool pacfs_area_is_fresh(const struct pacfs_area *area, uint64_t address);

void pacfs_area_seal_begin(struct pacfs_area *area);
void pacfs_area_seal_end(struct pacfs_area *area);

#endif
