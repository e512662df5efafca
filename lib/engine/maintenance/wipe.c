/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/maintenance/wipe.h"

#include "engine/alloc/allocator.h"
#include "engine/alloc/space.h"
#include "engine/commit/checkpoint.h"
#include "engine/maintenance/task.h"
#include "engine/mapping/parking.h"
#include "engine/merkle/bitmap.h"
#include "engine/merkle/tree.h"

/* The wipe fails when resets have made one segment begin again this many times. */
#define MAX_RESTARTS 16

/* The delay before a segment's next pass doubles up to this power of two, in milliseconds. */
#define MAX_DELAY_SHIFT 10

static uint64_t
chunk_next(void *arg, uint64_t cursor)
{
	const struct pac_wiper *wiper = arg;
	uint64_t index = pac_wiper_next(wiper, cursor);

	return index < wiper->end ? index - index % PAC_CHUNK_BLOCKS : index;
}

static void
pblocks_tick_off(const struct pac_job *job, uint64_t mask)
{
	struct pac_wiper *wiper = job->task->arg;
	uint32_t i;

	PAC_FOREACH_BIT(i, mask) {
		pac_wiper_tick_off(wiper, job->op.pblocks[i] - wiper->sb->layout.first_pblock);
	}
}

/* The physical blocks of a failed write go into quarantine, and are left for the next pass. */
static void
chunk_written(struct pac_job *job, int status)
{
	pblocks_tick_off(job, job->transferred & ~job->transfer_failed);
	job->todo = 0;
	job->then = pac_job_note_write;
	if (job->transfer_failed != 0) {
		pac_op_abandon(&job->op, -EIO);
	} else {
		pac_op_release(job->task->rt, &job->op);
		pac_job_note_write(job, status);
	}
}

/* A block that could not be read may hold anything. */
static void
chunk_read(struct pac_job *job, int status)
{
	bool mirrored = PAC_MUTATE("wipe-blank-on-mirror",
				   job->task->rt->host.mirrored[PAC_DEV_DATA], false);
	uint64_t stale = mirrored ? job->transferred : job->transfer_failed;
	struct pac_op *op = &job->op;
	uint32_t i;

	(void)status;
	PAC_FOREACH_BIT(i, job->transferred) {
		stale |= (uint64_t)!pac_is_zero(pac_op_ciphertext(op, i), PAC_BLOCK_SIZE) << i;
	}
	pblocks_tick_off(job, job->transferred & ~stale);
	memset(op->buffer, PAC_FILLER, op->count * PAC_BLOCK_SIZE);
	job->then = chunk_written;
	pac_op_transfer(op, PAC_DEV_WRITE, stale, PAC_NEXT_END);
}

/* Reserve the chunk's free physical blocks, and read the ones that are left to wipe. */
static void
chunk_begin(struct pac_job *job)
{
	struct pac_wiper *wiper = job->task->arg;
	uint64_t first = wiper->sb->layout.first_pblock, left = 0;
	struct pac_op *op = &job->op;

	PAC_OMIT("wipe-recalls", pac_alloc_recall_all(wiper->allocator));
	op->count = pac_space_reserve_group(wiper->space, first + job->chunk, op->pblocks);
	op->has_pblocks = true;
	for (uint32_t i = 0; i < op->count; i++) {
		op->entries[i].pblock = op->pblocks[i];
		left |= (uint64_t)pac_wiper_is_left(wiper, op->pblocks[i] - first) << i;
	}
	job->then = chunk_read;
	pac_op_transfer(op, PAC_DEV_READ, left, PAC_NEXT_END);
}

static const struct pac_sweep g_wipe = { .kind = PAC_OP_REWRITE,
					 .next = chunk_next,
					 .begin = chunk_begin };

/* After a crash, blocks may have been written beyond the sealed high-water mark. */
static uint64_t
span_measure(const struct pac_wiper *wiper)
{
	const struct pac_layout *layout = &wiper->sb->layout;
	uint64_t first = layout->first_pblock;
	uint64_t end = first + pac_space_high_water(wiper->space, &wiper->sb->anchored);
	uint64_t margin = wiper->rt->opts.limits.wipe_margin;

	for (uint32_t i = 0; i < layout->region_count && margin > 0; i++) {
		uint64_t start = PAC_MAX(end, layout->regions[i].first_pblock);
		uint64_t limit = layout->regions[i].first_pblock + layout->regions[i].pblocks;

		if (start < limit) {
			end = PAC_MIN(start + margin, limit);
			margin -= end - start;
		}
	}
	return PAC_MIN(end - first, layout->pblock_span);
}

static uint64_t
area_size(const struct pac_wiper *wiper)
{
	return wiper->area == PAC_WIPE_PBLOCKS ? wiper->span : pac_erase_size(wiper);
}

static void
area_begin(struct pac_wiper *wiper, enum pac_wipe_area area)
{
	static const char *const phases[PAC_WIPE_AREAS] = { "wipe", "tree", "journal" };

	wiper->area = area;
	wiper->first = wiper->end = 0;
	pac_task_phase(wiper->task, phases[area], area_size(wiper));
}

static void
checkpoint_await(struct pac_wiper *wiper)
{
	pac_checkpoint_order(wiper->checkpointer);
	wiper->state = PAC_WIPER_CHECKPOINT;
}

uint64_t
pac_wiper_next(const struct pac_wiper *wiper, uint64_t index)
{
	for (uint64_t bit = index - wiper->first; bit < wiper->end - wiper->first;
	     bit += 64 - bit % 64) {
		uint64_t bits = wiper->left[bit / 64] >> bit % 64;

		if (bits != 0) {
			return wiper->first + bit + __builtin_ctzll(bits);
		}
	}
	return wiper->end;
}

/* A physical block that the checkpoint uses has new ciphertext, which a seal has made durable. */
static void
used_pblocks_tick_off(struct pac_wiper *wiper)
{
	const uint64_t *used =
		pac_bitmap_words(&wiper->bitmaps[PAC_BITMAP_ALLOCATED]) + wiper->first / 64;

	for (uint64_t word = 0; word < PAC_DIV_UP(wiper->end - wiper->first, 64); word++) {
		wiper->left[word] &= ~used[word];
	}
}

static void
segment_survey(struct pac_wiper *wiper)
{
	wiper->end = PAC_MIN(wiper->first + wiper->rt->opts.limits.wipe_segment, area_size(wiper));
	wiper->resets = pac_load(&wiper->rt->shared.resets);
	wiper->regions = wiper->sb->layout.region_count;

	memset(wiper->left, 0, PAC_DIV_UP(wiper->end - wiper->first, 64) * sizeof(uint64_t));
	for (uint64_t bit = 0; bit < wiper->end - wiper->first; bit++) {
		uint64_t index = wiper->first + bit;
		bool listed = wiper->area != PAC_WIPE_PBLOCKS ?
				      pac_erase_is_dead(wiper, index) :
				      pac_layout_has_pblock(&wiper->sb->layout,
							    wiper->sb->layout.first_pblock + index);

		wiper->left[bit / 64] |= (uint64_t)listed << bit % 64;
	}
	if (wiper->area == PAC_WIPE_PBLOCKS) {
		used_pblocks_tick_off(wiper);
	}
}

static void
segment_next(struct pac_wiper *wiper)
{
	wiper->first = wiper->end;
	wiper->passes = wiper->restarts = 0;
	if (wiper->first >= area_size(wiper)) {
		if (wiper->area + 1 == PAC_WIPE_AREAS) {
			wiper->state = PAC_WIPER_IDLE;
			return;
		}
		area_begin(wiper, wiper->area + 1);
	}
	segment_survey(wiper);
}

/* The anchor has just taken a checkpoint, and the tree has not changed since. */
static void
checkpoint_stored(void *arg)
{
	struct pac_wiper *wiper = arg;
	bool was_reset = PAC_MUTATE("wipe-outlives-resets",
				    wiper->resets != pac_load(&wiper->rt->shared.resets), false);

	if (wiper->state != PAC_WIPER_CHECKPOINT ||
	    pac_checkpoint_is_ordered(wiper->checkpointer)) {
		return;
	}
	wiper->state = PAC_WIPER_SURVEYED;
	/* A growth gives the tree's pages new numbers, none of them lower than before. */
	if (wiper->first < wiper->end &&
	    (was_reset || wiper->regions != wiper->sb->layout.region_count)) {
		wiper->restarts += was_reset;
		segment_survey(wiper);
		return;
	}
	if (wiper->area == PAC_WIPE_PBLOCKS) {
		used_pblocks_tick_off(wiper);
	}
	if (PAC_MUTATE("wipe-comes-back", pac_wiper_next(wiper, wiper->first) == wiper->end,
		       true)) {
		segment_next(wiper);
	}
}

/* An upgrade leaves no old data, and no old leaves in a tree whose leaves stay clear. */
static enum pac_wipe_area
first_area(const struct pac_superblock *sb)
{
	if (sb->header.reencrypting) {
		return PAC_WIPE_PBLOCKS;
	}
	return PAC_MUTATE("conversion-wipes-slots", pac_leaves_are_encrypted(sb), false) ?
		       PAC_WIPE_SLOTS :
		       PAC_WIPE_JOURNALS;
}

void
pac_wiper_start(struct pac_wiper *wiper)
{
	wiper->checkpointer->on_stored = (struct pac_hook){ checkpoint_stored, wiper };
	wiper->tree->on_write = pac_erase_keep_slot;
	wiper->tree->on_write_arg = wiper;
	wiper->span = span_measure(wiper);
	area_begin(wiper, first_area(wiper->sb));
	checkpoint_await(wiper);
}

/* A client's write holds any block that a pass missed. The delay gives that write time to end. */
static void
pass_begin(struct pac_wiper *wiper)
{
	uint64_t delay = PAC_NS_PER_MS << PAC_MIN(wiper->passes, MAX_DELAY_SHIFT);
	struct pac_task *task = wiper->task;

	/* A parked entry's block is neither free nor in the bitmap, so no pass would finish it. */
	if (wiper->parking->leaves > 0) {
		task->failed = true;
		return;
	}
	if (wiper->restarts >= MAX_RESTARTS) {
		pac_warn(wiper->rt, PAC_WARNING_WIPE, NULL);
		task->failed = true;
		return;
	}
	if (wiper->passes > 0) {
		task->due = PAC_MAX(task->due, wiper->rt->now + delay);
	}
	wiper->passes++;
	wiper->state = PAC_WIPER_PASS;
	wiper->eraser.index = wiper->first;
	if (wiper->area == PAC_WIPE_PBLOCKS) {
		pac_task_sweep(task, &g_wipe, wiper, wiper->first, wiper->end);
	}
}

/* Until the base is reset, a late write may still bring old ciphertext to a quarantined block. */
static void
quarantine_end(struct pac_wiper *wiper)
{
	uint64_t index = wiper->first;

	while ((index = pac_bitset_next(&wiper->space->quarantine, index)) < wiper->end) {
		if (pac_wiper_is_left(wiper, index++)) {
			PAC_OMIT("wipe-ends-quarantine", pac_disk_reset(wiper->disk, PAC_DEV_DATA));
			return;
		}
	}
}

static enum pac_step
pass_step(struct pac_wiper *wiper)
{
	struct pac_task *task = wiper->task;
	bool pblocks = wiper->area == PAC_WIPE_PBLOCKS;
	enum pac_step step = pblocks ? pac_task_step(task) : pac_erase_step(wiper);
	uint64_t reached = pblocks ? task->cursor : wiper->eraser.index;

	task->progress.done = PAC_MIN(PAC_MAX(task->progress.done, reached), task->progress.total);
	if (step != PAC_STEP_DONE || task->halted) {
		return step;
	}
	if (pblocks) {
		quarantine_end(wiper);
	}
	checkpoint_await(wiper);
	return PAC_STEP_AGAIN;
}

enum pac_step
pac_wiper_step(struct pac_wiper *wiper)
{
	struct pac_task *task = wiper->task;
	enum pac_step step = PAC_STEP_DONE;

	task->failed |= wiper->rt->state != PAC_STATE_ONLINE;
	task->halted |= task->failed;
	if (wiper->state == PAC_WIPER_PASS) {
		step = pass_step(wiper);
	} else if (wiper->state == PAC_WIPER_SURVEYED && !task->halted) {
		pass_begin(wiper);
		step = PAC_STEP_AGAIN;
	} else if (wiper->state == PAC_WIPER_CHECKPOINT && !task->halted) {
		step = PAC_STEP_WAIT;
	}
	if (step == PAC_STEP_DONE) {
		wiper->state = PAC_WIPER_IDLE;
	}
	return step;
}
