/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The work on one chunk. A job looks up the chunk's entries, and lets its sweep choose blocks. The
 * job verifies the chosen blocks in one op, or rewrites them in one op for each run of neighbours.
 * Blocks that fail are listed as bad, and the rest are tried again.
 */

#include "crypto/key.h"
#include "engine/device/flush.h"
#include "engine/device/outage.h"
#include "engine/maintenance/task.h"
#include "engine/runtime/dispatch.h"
#include "engine/runtime/health.h"

/* A task gives up when the writes of one chunk have failed this many times. */
#define MAX_FAILURES 8

static struct pac_job *
job_of(struct pac_op *op)
{
	return PAC_OWNER(op, struct pac_job, op);
}

static void
op_post(struct pac_op *op)
{
	struct pac_task *task = job_of(op)->task;

	task->failed |= op->msg.status == -ENOMEM;
	task->halted |= task->failed;
	pac_dispatch(task->rt, &op->msg);
}

/* The disk layer has already retried a failed read, so the op does not retry it. */
static void
run_done(struct pac_disk_io *io, int status)
{
	struct pac_job *job = io->arg;
	uint64_t failed = status != 0 ? pac_mask(io - job->runs, io->dev_io.count) : 0;
	struct pac_op *op = &job->op;

	job->transfer_failed |= failed;
	if (op->kind == PAC_OP_VERIFY) {
		op->wanted &= ~failed;
	} else if (status != 0) {
		op->run_failed = PAC_MUTATE("rewrite-names-data", true, !op->writing);
		op->msg.status = op->writing ? 0 : -EIO;
	}
	op->msg.answered = --op->runs_in_flight == 0;
}

static void
op_transfer(struct pac_op *op, enum pac_dev_io_type type, uint64_t mask)
{
	struct pac_job *job = job_of(op);

	op->writing = type == PAC_DEV_WRITE;
	op->msg.status = 0;
	op->msg.answered = mask == 0;
	job->transferred = mask;
	job->transfer_failed = 0;
	if (!op->writing) {
		op->rewrites = pac_flush_rewrites(job->task->flusher);
		pac_task_charge(job->task, __builtin_popcountll(mask));
	}
	while (mask != 0) {
		uint32_t first = __builtin_ctzll(mask), count = 1;
		struct pac_disk_io *run = &job->runs[first];

		while (mask >> (first + count) & 1 && (op->writing || !job->singly) &&
		       op->entries[first + count].pblock == op->entries[first].pblock + count) {
			count++;
		}
		mask &= ~pac_mask(first, count);
		op->runs_in_flight++;
		run->done = run_done;
		run->arg = job;
		pac_disk_transfer(job->task->disk, run, type, op->entries[first].pblock,
				  pac_op_ciphertext(op, first), count);
	}
}

static void
op_end(struct pac_op *op, int status)
{
	pac_wipe(op->path->edges, sizeof(op->path->edges));
	job_of(op)->then(job_of(op), status);
}

/* Each job has its own buffer, so an op that asks for one resumes at once. */
const struct pac_path_ops pac_job_path_ops = { op_post, NULL, pac_op_resume, op_transfer, op_end };

/* A mismatch goes to the lookup at once: a second read could hide a mirror's bad leg. */
static void
op_begin(struct pac_job *job, enum pac_op_kind kind, uint64_t block, uint64_t count)
{
	pac_op_begin(&job->op, kind, block, count);
	job->op.retried = true;
	job->transfer_failed = 0;
}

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

void
pac_job_note_write(struct pac_job *job, int status)
{
	struct pac_task *task = job->task;

	/* A failure does not count while seals are blocked: the job waits for the anchor. */
	job->failures += status != 0 && pac_seal_blocking_error(task->rt) == NULL;
	task->failed |= job->failures == MAX_FAILURES;
	task->halted |= task->failed;
	job->state = PAC_JOB_TURN;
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

/* After a lookup of mask: drop the blocks that have no data, or whose leaf is bad. */
static void
entries_filter(struct pac_job *job, uint64_t mask, int status)
{
	const struct pac_op *op = &job->op;
	uint64_t stored = 0, lost = 0;
	uint32_t i;

	PAC_FOREACH_BIT(i, mask & ~op->missing) {
		lost |= (uint64_t)(op->entries[i].pblock == PAC_PBLOCK_LOST) << i;
		stored |= (uint64_t)(op->entries[i].pblock != 0) << i;
	}
	/* A leaf that could not be read during an outage is not known to be bad. */
	if (status != PAC_OP_POSTPONED &&
	    (status != -EIO || !PAC_MUTATE("outage-spares-job", job->task->outage->on, false))) {
		blocks_give_up(job, op->missing);
	}
	/* A lost block is bad to a scrub. A rewrite skips it, since it needs no key. */
	blocks_give_up(job, op->kind == PAC_OP_VERIFY ? lost : 0);
	todo_drop(job, mask & ~op->missing & ~(stored & ~lost));
}

static void
blocks_ended(struct pac_job *job, int status)
{
	struct pac_progress *progress = &job->task->progress;
	struct pac_op *op = &job->op;
	uint64_t unread = op->writing ? 0 : job->transfer_failed;

	pac_op_release(job->task->rt, op);
	job->state = PAC_JOB_TURN;
	progress->verified_blocks += __builtin_popcountll(op->verified);
	todo_drop(job, op->verified);
	if (unread != 0) {
		blocks_give_up(job, job->singly ? unread : 0);
		job->singly = true;
	}
	if (status == 0) {
		progress->rewritten_blocks += __builtin_popcountll(op->wanted);
		todo_drop(job, op->wanted);
	} else if (op->missing != 0 || status == PAC_OP_POSTPONED) {
		entries_filter(job, op->wanted, status);
	} else if (op->suspect != 0) {
		PAC_MUTATE("scrub-lists", blocks_give_up(job, op->suspect),
			   todo_drop(job, op->suspect));
	} else if (unread == 0) {
		pac_job_note_write(job, status);
	}
}

static void
chunk_surveyed(struct pac_job *job, int status)
{
	struct pac_task *task = job->task;
	struct pac_op *op = &job->op;

	job->state = PAC_JOB_TURN;
	entries_filter(job, job->todo, status);
	if ((job->todo & op->missing) != 0) {
		return;
	}
	if (!job->surveyed) {
		job->surveyed = true;
		job->todo = task->sweep->choose(task->arg, job->chunk, op->entries, job->todo);
	}
	if (op->kind == PAC_OP_VERIFY && job->todo != 0) {
		job->state = PAC_JOB_BUSY;
		job->then = blocks_ended;
		op->missing = 0;
		op->wanted = job->todo;
		pac_read_found(op);
	}
}

/* Physical blocks come first: an op that holds a range lock must not wait for a client's blocks. */
static void
piece_begin(struct pac_job *job)
{
	struct pac_task *task = job->task;
	uint64_t piece = pac_first_run(job->todo);
	struct pac_op *op = &job->op;

	op_begin(job, PAC_OP_REWRITE, job->chunk + __builtin_ctzll(piece),
		 __builtin_popcountll(piece));
	job->then = blocks_ended;
	if (task->sweep->reserve == NULL) {
		pac_op_post(op, PAC_MSG_PBLOCKS, PAC_NEXT_LOCK);
	} else if (task->sweep->reserve(task->arg, op->pblocks, op->count)) {
		op->has_pblocks = true;
		op->next = PAC_NEXT_LOCK;
		pac_op_resume(op);
	} else {
		task->halted = true;
		job->state = PAC_JOB_TURN;
	}
}

static bool
turn_take(struct pac_job *job)
{
	struct pac_task *task = job->task;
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

	job->state = PAC_JOB_BUSY;
	op_begin(job, task->sweep->kind, job->chunk, PAC_CHUNK_BLOCKS);
	if (task->sweep->begin != NULL) {
		task->sweep->begin(job);
	} else if (job->surveyed && op->kind == PAC_OP_REWRITE) {
		piece_begin(job);
	} else {
		op->prefetch = job->chunk % PAC_LEAF_ENTRIES == 0;
		op->missing = job->todo;
		job->then = chunk_surveyed;
		pac_op_post(op, PAC_MSG_LOOKUP, PAC_NEXT_END);
	}
	return true;
}

bool
pac_job_poll(struct pac_job *job)
{
	if (job->state == PAC_JOB_TURN) {
		return turn_take(job);
	}
	if (!job->op.msg.answered) {
		return false;
	}
	job->op.msg.answered = false;
	pac_op_replied(&job->op);
	return true;
}
