/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Background work on the update thread: a scrub, a re-encryption or a compaction. A task makes
 * sweeps. A sweep hands the volume out to jobs in aligned chunks, in order and at a limited rate.
 *
 * A job sends its ops along the same data path as a channel. A job that rewrites blocks takes a
 * range lock first, so a client's write to those blocks comes wholly before or wholly after.
 */

#ifndef PAC_TASK_H
#define PAC_TASK_H

#include "engine/channel/path.h"
#include "engine/device/disk.h"
#include "engine/pac.h"
#include "engine/runtime/step.h"

/* A chunk lies in one leaf, and fits in one change. */
#define PAC_CHUNK_BLOCKS 32
#define PAC_TASK_JOBS	 32

struct pac_job;

struct pac_sweep {
	/* PAC_OP_VERIFY, or PAC_OP_REWRITE for any sweep that writes. */
	enum pac_op_kind kind;
	/* Picks the stored blocks of a chunk to work on. Bit i and entries[i] are for block + i. */
	uint64_t (*choose)(void *arg, uint64_t block, const struct pac_entry *entries,
			   uint64_t stored);
	/* Optional: reserves physical blocks for a rewrite, or returns false to halt the sweep. */
	bool (*reserve)(void *arg, uint64_t *pblocks, uint32_t count);
	/* Whether blocks that cannot be read are listed in the progress. */
	bool lists_bad;

	/* Optional: finds the next chunk with work. */
	uint64_t (*next)(void *arg, uint64_t cursor);
	/* For a sweep over physical blocks: begins the work on a chunk. */
	void (*begin)(struct pac_job *job);
};

enum pac_job_state {
	PAC_JOB_IDLE,
	PAC_JOB_TURN, /* waiting for the rate limit, and the anchor, to allow the next op */
	PAC_JOB_BUSY,
};

struct pac_job {
	/* Every mask counts from op.block, except todo, which counts from chunk. */
	struct pac_op op;
	struct pac_task *task;
	enum pac_job_state state;
	/* Called when the op has ended. */
	void (*then)(struct pac_job *job, int status);

	uint64_t chunk;
	/* The chunk's blocks that are left. This mask only ever shrinks, so every job ends. */
	uint64_t todo;
	bool surveyed;
	/* A read has failed, so each block is read by itself. */
	bool singly;
	uint32_t failures;

	/* The last transfer: its blocks, those that failed, and each run's I/O by first block. */
	uint64_t transferred;
	uint64_t transfer_failed;
	struct pac_disk_io runs[PAC_CHUNK_BLOCKS];
};

struct pac_task {
	struct pac_runtime *rt;

	struct pac_disk *disk;
	struct pac_flusher *flusher;
	struct pac_outage *outage;
	struct pac_lookup *lookup;

	struct pac_progress progress;
	uint64_t started;
	/* For a re-encryption, all zero. */
	struct pac_scrub_options options;

	const struct pac_sweep *sweep;
	void *arg;
	/* The next chunk. After a halted sweep has ended, the first unfinished chunk. */
	uint64_t cursor;
	uint64_t end;
	bool halted;
	bool failed;

	/* When the rate next allows an op. */
	uint64_t due;
	/* The last sample of clients' activity: its time, its count, and whether that had grown. */
	uint64_t sampled_at;
	uint64_t activity;
	bool clients_busy;

	struct pac_job *jobs;
	uint32_t jobs_busy;
	uint8_t *buffers;
	struct pac_path path;
};

/* task.c */

/* Allocate a task's memory, unless the task has it already. Returns false without memory. */
bool pac_task_init(struct pac_task *task);
void pac_task_fini(struct pac_task *task);

void pac_task_begin(struct pac_task *task);
void pac_task_phase(struct pac_task *task, const char *phase, uint64_t total);
void pac_task_end(struct pac_task *task, enum pac_task_state state);
void pac_task_get_progress(const struct pac_task *task, struct pac_progress *progress);

/* Start a sweep, once the last one has ended. */
void pac_task_sweep(struct pac_task *task, const struct pac_sweep *sweep, void *arg, uint64_t first,
		    uint64_t end);

/* Done when no job is busy, and the sweep has reached its end, was halted, or has failed. */
enum pac_step pac_task_step(struct pac_task *task);

/* Have the sweep end as soon as its I/O allows. */
static inline void
pac_task_halt(struct pac_task *task)
{
	task->halted = true;
}

/* Returns how many blocks the task has rewritten, and counts from 0 again. */
static inline uint64_t
pac_task_take_rewritten(struct pac_task *task)
{
	uint64_t blocks = task->progress.rewritten_blocks;

	task->progress.rewritten_blocks = 0;
	return blocks;
}

/* For jobs: whether an op may start now, and counting an op's blocks against the rate. */
bool pac_task_has_turn(struct pac_task *task);
void pac_task_charge(struct pac_task *task, uint32_t blocks);

/* Report that these blocks cannot be read. */
void pac_task_list_range(struct pac_task *task, struct pac_range range);

/* For each bit i of mask, report that block + i cannot be read. */
void pac_task_list_bad(struct pac_task *task, uint64_t block, uint64_t mask);

/* job.c */

extern const struct pac_path_ops pac_job_path_ops;

void pac_job_start(struct pac_job *job, uint64_t chunk, uint32_t count);

/* Returns whether the job did anything. */
bool pac_job_poll(struct pac_job *job);

/* End a write. If status is an error, it counts towards the job's failed tries. */
void pac_job_note_write(struct pac_job *job, int status);

#endif
