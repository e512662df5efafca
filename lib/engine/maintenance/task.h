/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Background work on the update thread: a scrub or a re-encryption. A task makes sweeps. A sweep
 * hands the volume out to jobs in aligned chunks, in order and at a limited rate.
 *
 * A job sends its ops along the same data path as a channel. One that rewrites blocks reserves them
 * first, so a client's write to them comes wholly before it or wholly after.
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
	/* Which of a chunk's stored blocks to work on. Bit i and entries[i] are of block + i. */
	uint64_t (*choose)(void *arg, uint64_t block, const struct pac_entry *entries,
			   uint64_t stored);
	/* If not NULL: lend the places for a rewrite, or return false, which halts the sweep. */
	bool (*pblock)(void *arg, uint64_t *pblocks, uint32_t count);
	/* Whether blocks that cannot be read go into the progress. */
	bool lists_bad;

	/* For a sweep of places rather than blocks: the next chunk with work, and how that begins.
	 */
	uint64_t (*next)(void *arg, uint64_t cursor);
	void (*begin)(struct pac_job *job);
};

enum pac_job_state {
	PAC_JOB_IDLE,
	PAC_JOB_TURN, /* it waits for the rate, and the anchor, to allow its next op */
	PAC_JOB_BUSY,
};

struct pac_job {
	/* Masks count from op.block, but for todo. */
	struct pac_op op;
	struct pac_task *task;
	enum pac_job_state state;
	/* Called when the op has ended. */
	void (*then)(struct pac_job *job, int status);

	uint64_t chunk;
	/* The chunk's blocks that are left. It only ever shrinks, so every job ends. */
	uint64_t todo;
	bool surveyed;
	/* A read has failed, so each block is read by itself. */
	bool singly;
	uint32_t failures;

	/* The blocks of the last transfer, those that failed, and an I/O for each that begins a
	 * run. */
	uint64_t transferred;
	uint64_t transfer_failed;
	struct pac_disk_io runs[PAC_CHUNK_BLOCKS];
};

struct pac_task {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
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
	/* The next chunk. When a sweep that was halted has ended, the first that is unfinished. */
	uint64_t cursor;
	uint64_t end;
	bool halted;
	bool failed;

	/* When the rate next allows an op. */
	uint64_t due;
	/* How much clients had done when that was last looked at, and whether it had changed. */
	uint64_t sampled_at;
	uint64_t activity;
	bool clients_busy;

	struct pac_job *jobs;
	uint32_t jobs_busy;
	uint8_t *buffers;
	struct pac_path path;
};

/* task.c */

/* Give a task its memory, which it keeps, unless it has it. Returns false without memory. */
bool pac_task_init(struct pac_task *task);
void pac_task_fini(struct pac_task *task);

void pac_task_begin(struct pac_task *task);
void pac_task_phase(struct pac_task *task, const char *phase, uint64_t total);
void pac_task_end(struct pac_task *task, enum pac_task_state state);
void pac_task_get_progress(const struct pac_task *task, struct pac_progress *progress);

/* Start a sweep, once the last one has ended. */
void pac_task_sweep(struct pac_task *task, const struct pac_sweep *sweep, void *arg, uint64_t first,
		    uint64_t end);

/* It is done when it has reached its end, was halted, or has failed, and no job is busy. */
enum pac_step pac_task_step(struct pac_task *task);

/* For jobs: whether an op may start now, and what it has cost. */
bool pac_task_has_turn(struct pac_task *task);
void pac_task_charge(struct pac_task *task, uint32_t blocks);

/* For each bit i of mask, block + i cannot be read. */
void pac_task_list_bad(struct pac_task *task, uint64_t block, uint64_t mask);

/* job.c */

extern const struct pac_path_ops pac_job_path_ops;

/* Count a write that has failed, if status says so. */
void pac_job_note_write(struct pac_job *job, int status);

void pac_job_start(struct pac_job *job, uint64_t chunk, uint32_t count);

/* Returns whether it did anything. */
bool pac_job_poll(struct pac_job *job);

#endif
