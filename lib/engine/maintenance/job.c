/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The work on one chunk.
 *
 *   verify    SURVEY -> READ
 *   rewrite   SURVEY, and for each piece: PLACES -> RESERVE -> LOOKUP -> READ -> WRITE -> COMMIT
 *   wipe      READ -> WRITE
 *
 * As for a client's read, a mismatch is a violation only if a RECHECK finds the entry unchanged.
 */

#include "engine/alloc/grant.h"
#include "engine/alloc/space.h"
#include "engine/device/alarm.h"
#include "engine/device/flush.h"
#include "engine/device/outage.h"
#include "engine/maintenance/task.h"
#include "engine/maintenance/wipe.h"
#include "engine/ondisk/keys.h"
#include "engine/runtime/runtime.h"

/* A task gives up when the writes of one chunk have failed so often. */
#define MAX_FAILURES 8

void
pac_job_start(struct pac_job *job, uint64_t chunk, uint32_t count)
{
	job->task->jobs_busy++;
	job->state = PAC_JOB_TURN;
	job->chunk = chunk;
	job->todo = pac_mask(0, count);
	job->surveyed = job->singly = false;
	job->failures = 0;
}

static uint8_t *
block_data(const struct pac_job *job, uint32_t i)
{
	return job->buffer + i * PAC_BLOCK_SIZE;
}

static void
todo_drop(struct pac_job *job, uint64_t mask)
{
	job->todo &= ~(mask << (job->op.block - job->chunk));
}

static void
blocks_give_up(struct pac_job *job, uint64_t mask)
{
	pac_task_list_bad(job->task, job->op.block, mask);
	todo_drop(job, mask);
}

static void
job_post(struct pac_task *task, struct pac_job *job, enum pac_job_state state,
	 enum pac_msg_type type)
{
	job->state = state;
	job->op.msg.type = type;
	pac_dispatch(task->rt, &job->op.msg);
}

static void
job_look_up(struct pac_task *task, struct pac_job *job, enum pac_job_state state, uint64_t mask)
{
	job->op.missing = mask;
	job_post(task, job, state, PAC_MSG_LOOKUP);
}

/* Give up the op's places and its reservation, if it has them, and wait for the next turn. */
static void
op_release(struct pac_task *task, struct pac_job *job)
{
	pac_op_release(task->rt, &job->op);
	job->state = PAC_JOB_TURN;
}

static void
run_done(struct pac_disk_io *io, int status)
{
	const struct pac_job_run *run = PAC_OWNER(io, struct pac_job_run, io);

	run->job->transfer_failed |= status != 0 ? run->mask : 0;
	run->job->op.msg.answered = --run->job->runs_in_flight == 0;
}

/* Read or write the blocks in mask, between the buffer and the places in the op's entries. */
static void
job_transfer(struct pac_task *task, struct pac_job *job, enum pac_job_state state, uint64_t mask)
{
	const struct pac_entry *entries = job->op.entries;

	job->state = state;
	job->op.resets = pac_load(&task->rt->shared.resets);
	job->transferred = mask;
	job->transfer_failed = 0;
	job->op.msg.answered = mask == 0;
	while (mask != 0) {
		struct pac_job_run *run = &job->runs[job->runs_in_flight++];
		uint32_t first = __builtin_ctzll(mask), count = 1;

		while (mask >> (first + count) & 1 && !(job->singly && state == PAC_JOB_READ) &&
		       entries[first + count].place == entries[first].place + count) {
			count++;
		}
		run->job = job;
		run->mask = pac_mask(first, count);
		run->io.done = run_done;
		mask &= ~run->mask;
		pac_disk_transfer(task->disk, &run->io,
				  state == PAC_JOB_READ ? PAC_DEV_READ : PAC_DEV_WRITE,
				  entries[first].place, block_data(job, first), count);
	}
}

static void
job_read(struct pac_task *task, struct pac_job *job, uint64_t mask)
{
	pac_task_charge(job->task, __builtin_popcountll(mask));
	job->op.epoch = pac_flush_epoch(task->flusher);
	job_transfer(task, job, PAC_JOB_READ, mask);
}

static void
wipe_begin(struct pac_task *task, struct pac_job *job)
{
	uint64_t first = task->sb->layout.first_place, left = 0;
	struct pac_op *op = &job->op;

	PAC_OMIT("wipe-recalls", pac_grant_recall_all(task->granter));
	op->count = pac_space_lend_group(task->space, first + job->chunk, op->places);
	op->has_places = true;
	for (uint32_t i = 0; i < op->count; i++) {
		op->entries[i].place = op->places[i];
		left |= (uint64_t)pac_wiper_is_left(task->wiper, op->places[i] - first) << i;
	}
	job_read(task, job, left);
}

static void
places_tick_off(struct pac_task *task, const struct pac_job *job, uint64_t mask)
{
	uint32_t i;

	PAC_FOREACH_BIT(i, mask) {
		pac_wiper_tick_off(task->wiper, job->op.places[i] - task->sb->layout.first_place);
	}
}

static void
wipe_write(struct pac_task *task, struct pac_job *job)
{
	uint64_t stale =
		PAC_MUTATE("wipe-blank-on-mirror", task->rt->host.mirrored[PAC_DEV_DATA], false) ?
			job->transferred :
			job->transfer_failed;
	uint32_t i;

	PAC_FOREACH_BIT(i, job->transferred) {
		stale |= (uint64_t)!pac_is_zero(block_data(job, i), PAC_BLOCK_SIZE) << i;
	}
	places_tick_off(task, job, job->transferred & ~stale);
	memset(job->buffer, PAC_FILLER, job->op.count * PAC_BLOCK_SIZE);
	job_transfer(task, job, PAC_JOB_WRITE, stale);
}

/* The places come first: an op that holds a reservation must not wait for a client's. */
static void
piece_begin(struct pac_task *task, struct pac_job *job)
{
	const struct pac_sweep *sweep = job->task->sweep;
	uint64_t piece = pac_first_piece(job->todo);
	struct pac_op *op = &job->op;

	op->block = job->chunk + __builtin_ctzll(piece);
	op->count = __builtin_popcountll(piece);
	if (sweep->place == NULL) {
		job_post(task, job, PAC_JOB_PLACES, PAC_MSG_PLACES);
	} else if (sweep->place(task->arg, op->places, op->count)) {
		op->has_places = true;
		job_post(task, job, PAC_JOB_RESERVE, PAC_MSG_RESERVE);
	} else {
		job->task->halted = true;
	}
}

static bool
turn_take(struct pac_task *task, struct pac_job *job)
{
	struct pac_op *op = &job->op;

	if (job->todo == 0 || task->halted) {
		if (job->todo != 0) {
			task->cursor = PAC_MIN(task->cursor, job->chunk);
		}
		task->jobs_busy--;
		job->state = PAC_JOB_IDLE;
		return true;
	}
	/* Only failures on a base that works count against a job. */
	if (task->outage->on) {
		job->failures = 0;
	}
	if (!pac_outage_is_ruled_out(task->outage) || !pac_task_has_turn(task)) {
		return false;
	}

	op->block = job->chunk;
	op->count = PAC_CHUNK_BLOCKS;
	op->writing = false;
	if (task->sweep->kind == PAC_SWEEP_WIPE) {
		wipe_begin(task, job);
	} else if (job->surveyed && task->sweep->kind == PAC_SWEEP_REWRITE) {
		piece_begin(task, job);
	} else {
		op->prefetch = job->chunk % PAC_LEAF_ENTRIES == 0;
		job_look_up(task, job, PAC_JOB_SURVEY, job->todo);
	}
	return true;
}

/* After a lookup of mask: drop the blocks that have no data, and return the others. */
static uint64_t
entries_sift(struct pac_job *job, uint64_t mask)
{
	const struct pac_op *op = &job->op;
	uint64_t unknown = op->msg.status != 0 ? op->missing : 0, stored = 0, lost = 0;
	uint32_t i;

	PAC_FOREACH_BIT(i, mask & ~unknown) {
		lost |= (uint64_t)(op->entries[i].place == PAC_PLACE_LOST) << i;
		stored |= (uint64_t)(op->entries[i].place != 0) << i;
	}
	/* A lost block needs no key. */
	blocks_give_up(job, unknown | (job->task->sweep->kind == PAC_SWEEP_VERIFY ? lost : 0));
	todo_drop(job, mask & ~(stored & ~lost));
	return stored & ~lost;
}

static void
chunk_surveyed(struct pac_task *task, struct pac_job *job)
{
	const struct pac_sweep *sweep = job->task->sweep;
	uint64_t stored = entries_sift(job, job->todo);

	if (!job->surveyed) {
		job->surveyed = true;
		job->todo = sweep->choose(task->arg, job->chunk, job->op.entries, stored);
	}
	if (sweep->kind == PAC_SWEEP_VERIFY) {
		job_read(task, job, job->todo);
	} else {
		job->state = PAC_JOB_TURN;
	}
}

/* Verify a block that was read, and for a rewrite encrypt it afresh. */
static int
block_pass(struct pac_task *task, struct pac_job *job, uint32_t i, void *plain)
{
	struct pac_cipher *cipher = job->task->cipher;
	struct iovec iov = { plain, PAC_BLOCK_SIZE };
	struct pac_iov_cursor dst = { .iov = &iov }, src = dst;
	struct pac_op *op = &job->op;
	int rc = pac_cipher_decrypt(cipher, &op->entries[i], op->block + i, block_data(job, i),
				    &dst);

	if (PAC_MUTATE("rewrite-verifies", rc != 0, false) ||
	    job->task->sweep->kind == PAC_SWEEP_VERIFY) {
		return rc;
	}
	op->entries[i].place = op->places[i];
	return pac_cipher_encrypt(cipher,
				  __atomic_fetch_add(&task->rt->shared.nonces, 1, __ATOMIC_ACQ_REL),
				  op->block + i, &src, block_data(job, i), &op->entries[i]);
}

static void
blocks_arrived(struct pac_task *task, struct pac_job *job)
{
	uint64_t good = job->transferred & ~job->transfer_failed;
	uint8_t plain[PAC_BLOCK_SIZE] PAC_OWN_LINE;
	uint32_t i;

	pac_cipher_follow(task->cipher, task->sb->keys);
	job->op.key_number = task->sb->keys->number;
	job->suspects = 0;
	PAC_FOREACH_BIT(i, good) {
		int rc = block_pass(task, job, i, plain);

		if (rc == -EBADMSG) {
			job->suspects |= 1ULL << i;
			job->suspect_entries[i] = job->op.entries[i];
		} else if (rc != 0) {
			pac_report_trouble(task->rt, PAC_TROUBLE_MEMORY, NULL);
			task->failed = task->halted = true;
		}
		good &= ~((uint64_t)(rc != 0) << i);
	}
	pac_wipe(plain, sizeof(plain));

	if (task->sweep->kind == PAC_SWEEP_VERIFY) {
		task->progress.verified_blocks += __builtin_popcountll(good);
		todo_drop(job, good);
	} else if (good == job->transferred) {
		job_transfer(task, job, PAC_JOB_WRITE, good);
		return;
	}

	if (job->singly) {
		blocks_give_up(job, job->transfer_failed);
	}
	job->singly |= job->transfer_failed != 0;
	op_release(task, job);
	if (job->suspects != 0) {
		job_look_up(task, job, PAC_JOB_RECHECK, job->suspects);
	}
}

/* A block whose entry has changed was written just now, and needs nothing more. */
static void
suspects_judge(struct pac_task *task, struct pac_job *job)
{
	const struct pac_op *op = &job->op;
	uint32_t i;

	job->state = PAC_JOB_TURN;
	if (op->epoch != pac_flush_epoch(task->flusher)) {
		return;
	}
	PAC_FOREACH_BIT(i, entries_sift(job, job->suspects)) {
		if (PAC_MUTATE("scrub-rechecks",
			       memcmp(&op->entries[i], &job->suspect_entries[i],
				      sizeof(op->entries[i])) == 0,
			       true)) {
			pac_alarm_violation(task->alarm, op->block + i, 1, false,
					    op->entries[i].place);
			PAC_OMIT("scrub-lists", blocks_give_up(job, 1ULL << i));
		}
	}
	todo_drop(job, job->suspects);
}

static void
blocks_written(struct pac_task *task, struct pac_job *job)
{
	bool wipe = job->task->sweep->kind == PAC_SWEEP_WIPE;

	/* The places of a failed wipe go into quarantine, and are left for the next pass. */
	if (wipe) {
		places_tick_off(task, job, job->transferred & ~job->transfer_failed);
		job->todo = 0;
	}
	if (PAC_MUTATE("rewrite-names-data", job->transfer_failed != 0, false)) {
		job->op.writing = true;
		job->op.msg.status = -EIO;
		job_post(task, job, PAC_JOB_COMMIT, PAC_MSG_ABANDON);
	} else if (wipe) {
		op_release(task, job);
	} else {
		job_post(task, job, PAC_JOB_COMMIT, PAC_MSG_COMMIT);
	}
}

/* The update thread has answered a message that is not a lookup. */
static void
op_answered(struct pac_task *task, struct pac_job *job)
{
	uint64_t piece = pac_mask(0, job->op.count);
	int status = job->op.msg.status;

	if (status == -EAGAIN) {
		job_look_up(task, job, PAC_JOB_LOOKUP, piece);
	} else if (status != 0) {
		/* An anchor that is away is waited for, however often that happens. */
		job->failures += pac_seal_obstacle(task->rt) == NULL;
		job->task->failed |= job->failures == MAX_FAILURES;
		job->task->halted |= job->task->failed;
		job->state = PAC_JOB_TURN;
	} else if (job->state == PAC_JOB_PLACES) {
		PAC_MUTATE("rewrite-reserves",
			   job_post(task, job, PAC_JOB_RESERVE, PAC_MSG_RESERVE),
			   job_look_up(task, job, PAC_JOB_LOOKUP, piece));
	} else {
		job->task->progress.rewritten_blocks += job->op.count;
		todo_drop(job, piece);
		job->state = PAC_JOB_TURN;
	}
}

static void
lookup_answered(struct pac_task *task, struct pac_job *job)
{
	uint64_t piece = pac_mask(0, job->op.count);

	/* A leaf that could not be read during an outage is not known to be bad. */
	if (job->op.msg.status == -EAGAIN ||
	    (job->op.msg.status == -EIO &&
	     PAC_MUTATE("outage-spares-job", task->outage->on, false))) {
		op_release(task, job);
	} else if (job->state == PAC_JOB_SURVEY) {
		chunk_surveyed(task, job);
	} else if (job->state == PAC_JOB_RECHECK) {
		suspects_judge(task, job);
	} else if (entries_sift(job, piece) == piece) {
		job_read(task, job, piece);
	} else {
		op_release(task, job);
	}
}

bool
pac_job_poll(struct pac_task *task, struct pac_job *job)
{
	if (job->state == PAC_JOB_TURN) {
		return turn_take(task, job);
	}
	if (!job->op.msg.answered) {
		return false;
	}
	job->op.msg.answered = false;

	if (job->state == PAC_JOB_WRITE) {
		blocks_written(task, job);
	} else if (job->state == PAC_JOB_READ && job->task->sweep->kind == PAC_SWEEP_WIPE) {
		wipe_write(task, job);
	} else if (job->state == PAC_JOB_READ) {
		blocks_arrived(task, job);
	} else if (job->op.msg.type == PAC_MSG_LOOKUP) {
		lookup_answered(task, job);
	} else {
		op_answered(task, job);
	}
	return true;
}
