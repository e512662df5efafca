/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The wipe's passes over metadata, which remove old tags and the hashes that were made from them.
 *
 * A slot that a survey finds dead is needed again only once the tree writes it, and the tree
 * announces that first. A journal block is needed from the writing of its record until a checkpoint
 * covers the record. So the eraser checks each block again just before overwriting it, and the tree
 * or the journal waits for the eraser's writes.
 *
 * In the area of slots, indexes run through slot 0 of 64 pages, then slot 1 of the same pages, and
 * so on. In the area of journals, they run through every journal of the volume, oldest first.
 */

#include "engine/journal/journal.h"
#include "engine/maintenance/task.h"
#include "engine/maintenance/wipe.h"
#include "engine/merkle/bitmap.h"
#include "engine/runtime/runtime.h"

static uint64_t
index_page(uint64_t index)
{
	return index / 128 * 64 + index % 64;
}

static bool
index_slot(uint64_t index)
{
	return index / 64 % 2;
}

void
pac_erase_keep_slot(void *arg, uint64_t page, bool slot)
{
	struct pac_wiper *wiper = arg;

	if (wiper->area == PAC_WIPE_SLOTS) {
		pac_wiper_tick_off(wiper, page / 64 * 128 + slot * 64 + page % 64);
	}
}

uint64_t
pac_erase_size(const struct pac_wiper *wiper)
{
	if (wiper->area == PAC_WIPE_SLOTS) {
		return PAC_DIV_UP(pac_shape_pages(&wiper->sb->layout.tree), 64) * 128;
	}
	return pac_layout_journals_size(&wiper->sb->layout);
}

static uint64_t
index_block(const struct pac_wiper *wiper, uint64_t index)
{
	if (wiper->area == PAC_WIPE_SLOTS) {
		return pac_shape_block(&wiper->sb->layout.tree, index_page(index),
				       index_slot(index));
	}
	return pac_layout_journals_block(&wiper->sb->layout, index);
}

/* A page with no entry beneath it is not stored, and so has two dead slots. */
static bool
page_is_stored(const struct pac_wiper *wiper, uint64_t page)
{
	const struct pac_shape *shape = &wiper->sb->layout.tree;
	uint64_t leaves = 1, first, end;
	uint32_t level = 0;

	for (; page >= shape->first[level + 1]; level++) {
		leaves *= shape->fanout;
	}
	first = (page - shape->first[level]) * leaves;
	end = PAC_MIN(first + leaves, wiper->sb->layout.leaves);
	return pac_bitmap_next(&wiper->bitmaps[PAC_BITMAP_LEAVES], first, end) < end;
}

static bool
record_is_needed(const struct pac_wiper *wiper, uint64_t block)
{
	uint64_t size = wiper->sb->layout.journal_blocks;
	uint64_t slot = block - wiper->sb->layout.journal_start;
	uint64_t oldest = wiper->sb->anchored.checkpoint.cut.seq + 1;

	return slot < size &&
	       oldest + (slot + size - oldest % size) % size <= wiper->journal->submitted;
}

bool
pac_erase_is_dead(const struct pac_wiper *wiper, uint64_t index)
{
	uint64_t page = index_page(index);

	if (wiper->area == PAC_WIPE_JOURNALS) {
		return !record_is_needed(wiper, index_block(wiper, index));
	}
	return page < pac_shape_pages(&wiper->sb->layout.tree) &&
	       (index_slot(index) != pac_bitmap_has(&wiper->bitmaps[PAC_BITMAP_SLOTS], page) ||
		PAC_MUTATE("erase-empty-pages", !page_is_stored(wiper, page), false));
}

/* Only a read's status matters: a write that fails for good has stopped the volume. */
static void
io_done(struct pac_disk_io *io, int status)
{
	struct pac_eraser *eraser = io->arg;

	eraser->unreadable = status != 0;
	eraser->in_flight--;
}

static struct pac_disk_io *
io_take(struct pac_eraser *eraser)
{
	struct pac_disk_io *io = &eraser->ios[eraser->in_flight++];

	io->done = io_done;
	io->arg = eraser;
	return io;
}

/* Read from the eraser's index up to the last adjacent block that is also left to wipe. */
static void
window_read(struct pac_wiper *wiper)
{
	struct pac_eraser *eraser = &wiper->eraser;
	uint32_t count = 0;

	eraser->block = index_block(wiper, eraser->index);
	eraser->mask = 0;
	for (uint32_t i = 0; i < PAC_ERASE_BLOCKS; i++) {
		if (!pac_wiper_is_left(wiper, eraser->index + i)) {
			continue;
		}
		if (index_block(wiper, eraser->index + i) != eraser->block + i) {
			break;
		}
		eraser->mask |= 1ULL << i;
		count = i + 1;
	}
	eraser->state = PAC_ERASER_READ;
	pac_task_charge(wiper->task, count);
	pac_disk_read_run(wiper->disk, io_take(eraser), eraser->block, wiper->task->buffers, count);
}

/* The blocks of the window that are still dead, and are not known to hold zeroes. */
static uint64_t
window_find_stale(struct pac_wiper *wiper)
{
	const struct pac_eraser *eraser = &wiper->eraser;
	const uint8_t *buffer = wiper->task->buffers;
	bool unknown = eraser->unreadable ||
		       PAC_MUTATE("erase-blank-on-mirror",
				  wiper->rt->host.mirrored[wiper->sb->layout.meta], false);
	uint64_t stale = 0;
	uint32_t i;

	PAC_FOREACH_BIT(i, eraser->mask) {
		bool left = pac_wiper_is_left(wiper, eraser->index + i);

		if (PAC_MUTATE("erase-spares-slots", left, true) &&
		    PAC_MUTATE("erase-spares-records", !record_is_needed(wiper, eraser->block + i),
			       true) &&
		    (unknown || !pac_is_zero(buffer + i * PAC_BLOCK_SIZE, PAC_BLOCK_SIZE))) {
			stale |= 1ULL << i;
		}
		pac_wiper_tick_off(wiper, eraser->index + i);
	}
	return stale;
}

static void
window_write(struct pac_wiper *wiper)
{
	struct pac_eraser *eraser = &wiper->eraser;
	uint64_t stale = window_find_stale(wiper);

	eraser->state = PAC_ERASER_WRITE;
	/* The eraser's writes could land on top of any write to the area that began now. */
	pac_gate_hold(wiper->rt, &eraser->paused,
		      wiper->area == PAC_WIPE_SLOTS ? PAC_GATE_TREE_WRITES :
						      PAC_GATE_JOURNAL_WRITES);
	for (uint64_t piece; stale != 0; stale &= ~piece) {
		uint32_t first = __builtin_ctzll(stale), count;
		uint8_t *buffer = wiper->task->buffers + first * PAC_BLOCK_SIZE;

		piece = pac_first_run(stale);
		count = __builtin_popcountll(piece);
		memset(buffer, PAC_FILLER, count * PAC_BLOCK_SIZE);
		pac_disk_write_run(wiper->disk, io_take(eraser), eraser->block + first, buffer,
				   count);
	}
}

enum pac_step
pac_erase_step(struct pac_wiper *wiper)
{
	struct pac_eraser *eraser = &wiper->eraser;
	struct pac_task *task = wiper->task;

	if (eraser->in_flight > 0) {
		return PAC_STEP_WAIT;
	}
	pac_gate_hold(wiper->rt, &eraser->paused, 0);
	/* After a growth, the survey's indexes mean other slots. */
	if (task->halted || PAC_MUTATE("erase-follows-growth",
				       wiper->regions != wiper->sb->layout.region_count, false)) {
		eraser->state = PAC_ERASER_IDLE;
		return PAC_STEP_DONE;
	}
	if (eraser->state == PAC_ERASER_READ) {
		window_write(wiper);
		return PAC_STEP_AGAIN;
	}
	if (eraser->state == PAC_ERASER_WRITE) {
		eraser->state = PAC_ERASER_IDLE;
		return PAC_STEP_AGAIN;
	}

	eraser->index = pac_wiper_next(wiper, eraser->index);
	if (eraser->index == wiper->end) {
		return PAC_STEP_DONE;
	}
	if (pac_seal_blocking_error(wiper->rt) != NULL || !pac_is_due(wiper->rt, task->due)) {
		return PAC_STEP_WAIT;
	}
	window_read(wiper);
	return PAC_STEP_AGAIN;
}
