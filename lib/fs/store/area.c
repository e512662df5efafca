/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/store/area.h"

/* 128 TiB of pages, which is more than any store's trees need. */
#define MAX_CHUNKS (1u << 24)

/* The area grows by a multiple of this many blocks. */
#define GROWTH 32

static uint64_t
address_of(uint32_t index, uint32_t block)
{
	return (index + 1ULL) * PACFS_SPAN + block;
}

static struct pacfs_file
copy_of(uint32_t index, int copy)
{
	return pacfs_area_file(address_of(index, 0), copy);
}

/* Returns NULL for an address outside the area. */
static struct pacfs_chunk *
chunk_of(const struct pacfs_area *area, uint64_t address)
{
	return address / PACFS_SPAN - 1 < area->count ? &area->chunks[address / PACFS_SPAN - 1] :
							NULL;
}

static uint32_t
spare_of(const struct pacfs_chunk *chunk)
{
	return chunk->length - chunk->ledger.busy;
}

static int
chunks_extend(struct pacfs_area *area, uint64_t count)
{
	struct pacfs_chunk *chunks;

	if (count <= area->count) {
		return 0;
	}
	chunks = count <= MAX_CHUNKS ? reallocarray(area->chunks, count, sizeof(*chunks)) : NULL;
	if (chunks == NULL) {
		return -ENOMEM;
	}
	memset(&chunks[area->count], 0, (count - area->count) * sizeof(*chunks));
	area->chunks = chunks;
	area->count = count;
	return 0;
}

void
pacfs_area_fini(struct pacfs_area *area)
{
	free(area->chunks);
}

int
pacfs_area_mark(struct pacfs_area *area, uint64_t address, bool of_tree)
{
	int rc = address < PACFS_SPAN ? -EIO : chunks_extend(area, address / PACFS_SPAN);

	if (rc == 0) {
		pacfs_bit_set(chunk_of(area, address)->ledger.live, address % PACFS_SPAN, true);
		pacfs_bit_set(chunk_of(area, address)->trees, address % PACFS_SPAN, of_tree);
		area->live++;
	}
	return rc;
}

bool
pacfs_area_replace_copy(struct pacfs_area *area, uint64_t address, int copy)
{
	const struct pacfs_chunk *chunk = chunk_of(area, address);
	struct pacfs_file file = pacfs_area_file(address, copy);
	struct stat status;

	if (pacfs_store_stat(area->store, file, &status) != -ENOENT ||
	    pacfs_store_stat(area->store, pacfs_area_file(address, !copy), &status) != 0 ||
	    pacfs_store_create(area->store, file) != 0) {
		return false;
	}
	pacfs_log(area->store->health,
		  "%s was missing from the store, and was made again. It is complete after a run "
		  "of pacfs verify --repair",
		  pacfs_file_name(file).text);
	if (chunk != NULL && chunk->length > 0) {
		pacfs_store_reserve(area->store, file, 0, chunk->length);
	}
	return true;
}

/* A copy that was cut short, or was restored as a sparse file, gets its space again. */
static int
chunk_attach(struct pacfs_area *area, uint32_t index)
{
	struct pacfs_chunk *chunk = &area->chunks[index];
	struct stat status[2];
	int rcs[2];

	chunk->length = pacfs_ledger_end(&chunk->ledger);
	for (int copy = 0; copy < 2; copy++) {
		rcs[copy] = pacfs_store_stat(area->store, copy_of(index, copy), &status[copy]);
	}
	if (rcs[0] == 0 && rcs[1] == 0) {
		off_t shared = PAC_MIN(status[0].st_size, status[1].st_size) / PAC_BLOCK_SIZE;

		chunk->length = PAC_MAX(chunk->length, PAC_MIN(shared, PACFS_SPAN));
	}
	for (int copy = 0; copy < 2 && chunk->length > 0; copy++) {
		struct pacfs_file file = copy_of(index, copy);
		int rc = rcs[copy];

		if (rc != 0 && !pacfs_area_replace_copy(area, address_of(index, 0), copy)) {
			area->store->health->io_errors += rc != -ENOENT && rc != -EMLINK;
			pacfs_log(area->store->health, "cannot use %s in the store: %s",
				  pacfs_file_name(file).text, pacfs_store_strerror(rc));
			return -EIO;
		}
		if (rc == 0 && PAC_MIN(status[copy].st_blocks * 512, status[copy].st_size) <
				       (off_t)chunk->length * PAC_BLOCK_SIZE) {
			pacfs_store_reserve(area->store, file, 0, chunk->length);
		}
	}
	return 0;
}

int
pacfs_area_attach(struct pacfs_area *area)
{
	struct stat status;
	int rc = 0;

	/* The spare blocks may lie in chunks after the last live page. */
	while (rc == 0 && pacfs_store_stat(area->store, copy_of(area->count, 0), &status) == 0) {
		rc = chunks_extend(area, area->count + 1);
	}
	pacfs_area_seal_begin(area);
	for (uint32_t index = 0; index < area->count && rc == 0; index++) {
		pacfs_ledger_seal_end(&area->chunks[index].ledger);
		rc = chunk_attach(area, index);
		area->spare += spare_of(&area->chunks[index]);
	}
	return rc;
}

static void
chunk_cut(struct pacfs_area *area, uint32_t index, uint32_t length)
{
	for (int copy = 0; copy < 2; copy++) {
		if (length == 0) {
			pacfs_store_remove(area->store, copy_of(index, copy));
		} else {
			pacfs_store_cut(area->store, copy_of(index, copy), length);
		}
	}
	area->spare -= area->chunks[index].length - length;
	area->chunks[index].length = length;
}

static int
chunk_grow(struct pacfs_area *area, uint32_t index, uint64_t wanted)
{
	struct pacfs_chunk *chunk = &area->chunks[index];
	uint32_t count = PAC_MIN(PAC_DIV_UP(wanted, GROWTH) * GROWTH, PACFS_SPAN - chunk->length);
	int rc = 0;

	for (int copy = 0; copy < 2 && rc == 0; copy++) {
		rc = chunk->length == 0 ? pacfs_store_create(area->store, copy_of(index, copy)) : 0;
		rc = rc	   ?:
			     pacfs_store_reserve(area->store, copy_of(index, copy), chunk->length,
						 count);
	}
	if (rc != 0) {
		chunk_cut(area, index, chunk->length);
		return rc;
	}
	chunk->length += count;
	area->spare += count;
	area->first = PAC_MIN(area->first, index);
	return 0;
}

int
pacfs_area_reserve(struct pacfs_area *area, uint64_t spare)
{
	int rc = 0;

	for (uint32_t index = 0; area->spare < spare && rc == 0; index++) {
		rc = chunks_extend(area, index + 1);
		if (rc == 0 && area->chunks[index].length < PACFS_SPAN) {
			rc = chunk_grow(area, index, spare - area->spare);
		}
	}
	return rc;
}

void
pacfs_area_shrink(struct pacfs_area *area, uint64_t spare)
{
	for (uint32_t index = area->count; index-- > 0 && area->spare > spare + GROWTH;) {
		const struct pacfs_chunk *chunk = &area->chunks[index];
		uint32_t tail = chunk->length - pacfs_ledger_end(&chunk->ledger);

		if (tail > 0) {
			chunk_cut(area, index, chunk->length - PAC_MIN(tail, area->spare - spare));
		}
	}
	area->taken = 0;
}

uint64_t
pacfs_area_address_after(const struct pacfs_area *area, uint64_t blocks)
{
	uint32_t index = 0;

	for (; index < area->count && blocks > area->chunks[index].length; index++) {
		blocks -= area->chunks[index].length;
	}
	return address_of(index, index < area->count ? blocks : 0);
}

uint64_t
pacfs_area_count_trees(const struct pacfs_area *area, uint64_t from)
{
	uint64_t count = 0;

	for (uint64_t address = from; address < address_of(area->count, 0); address++) {
		count += pacfs_bit(chunk_of(area, address)->trees, address % PACFS_SPAN);
	}
	return count;
}

uint64_t
pacfs_area_take(struct pacfs_area *area, bool of_tree)
{
	struct pacfs_chunk *chunk;
	uint32_t one = 1, block;

	if (pacfs_area_reserve(area, 1) != 0) {
		return 0;
	}
	while (spare_of(&area->chunks[area->first]) == 0) {
		area->first++;
	}
	chunk = &area->chunks[area->first];
	block = pacfs_ledger_take(&chunk->ledger, &one);
	pacfs_bit_set(chunk->trees, block, of_tree);
	chunk->stale |= of_tree;
	area->spare--;
	area->live++;
	area->taken++;
	return address_of(area->first, block);
}

void
pacfs_area_release(struct pacfs_area *area, uint64_t address)
{
	struct pacfs_chunk *chunk = chunk_of(area, address);
	uint32_t block = address % PACFS_SPAN;

	if (chunk == NULL || !pacfs_bit(chunk->ledger.live, block)) {
		return;
	}
	chunk->stale |= pacfs_bit(chunk->trees, block);
	pacfs_bit_set(chunk->trees, block, false);
	area->live--;
	if (pacfs_ledger_release(&chunk->ledger, block)) {
		area->spare++;
		area->first = PAC_MIN(area->first, chunk - area->chunks);
	}
}

bool
pacfs_area_is_fresh(const struct pacfs_area *area, uint64_t address)
{
	const struct pacfs_chunk *chunk = chunk_of(area, address);

	return chunk != NULL && pacfs_bit(chunk->ledger.live, address % PACFS_SPAN) &&
	       !pacfs_bit(chunk->ledger.sealing, address % PACFS_SPAN);
}

void
pacfs_area_seal_begin(struct pacfs_area *area)
{
	for (uint32_t index = 0; index < area->count; index++) {
		pacfs_ledger_seal_begin(&area->chunks[index].ledger);
	}
}

void
pacfs_area_seal_end(struct pacfs_area *area)
{
	area->first = 0;
	area->spare = 0;
	for (uint32_t index = 0; index < area->count; index++) {
		pacfs_ledger_seal_end(&area->chunks[index].ledger);
		area->spare += spare_of(&area->chunks[index]);
	}
}
