/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Background work on the update thread: a scrub or a re-encryption. A task makes sweeps. A sweep
 * hands the volume out to jobs in aligned chunks, in order and at a limited rate.
 *
 * A job goes the way of a channel's op, by the same messages. One that rewrites blocks reserves
 * them first, so a client's write to them comes wholly before it or wholly after.
 */

#ifndef PAC_TASK_H
#define PAC_TASK_H

#include "engine/device/disk.h"
#include "engine/runtime/op.h"
#include "engine/runtime/step.h"

/* A chunk lies in one leaf, and fits in one change. */
#define PAC_CHUNK_BLOCKS 32
#define PAC_TASK_JOBS	 32

enum pac_sweep_kind {
	PAC_SWEEP_VERIFY,
	PAC_SWEEP_REWRITE,
	/* Its chunks are of places, counted from the first. It wipes the free ones that are left.
	 */
	PAC_SWEEP_WIPE,
};

struct pac_task;

struct pac_sweep {
	enum pac_sweep_kind kind;
	/* Which of a chunk's stored blocks to work on. Bit i and entries[i] are of block + i. */
	uint64_t (*choose)(void *arg, uint64_t block, const struct pac_entry *entries,
			   uint64_t stored);
	/* If not NULL: lend the places for a rewrite, or return false, which halts the sweep. */
	bool (*place)(void *arg, uint64_t *places, uint32_t count);
	/* Whether blocks that cannot be read go into the progress. */
	bool lists_bad;
};

/* What a job waits for. */
enum pac_job_state {
	PAC_JOB_IDLE,
	PAC_JOB_TURN, /* the rate, and the anchor, to allow its next op */
	PAC_JOB_SURVEY,
	PAC_JOB_PLACES,
	PAC_JOB_RESERVE,
	PAC_JOB_LOOKUP,
	PAC_JOB_READ,
	PAC_JOB_RECHECK,
	PAC_JOB_WRITE,
	PAC_JOB_COMMIT,
};

struct pac_job_run {
	struct pac_disk_io io;
	struct pac_job *job;
	uint64_t mask;
};

struct pac_job {
	/* Masks count from op.block, but for todo. */
	struct pac_op op;
	struct pac_task *task;
	enum pac_job_state state;

	uint64_t chunk;
	/* The chunk's blocks that are left. It only ever shrinks, so every job ends. */
	uint64_t todo;
	bool surveyed;
	/* A read has failed, so each block is read by itself. */
	bool singly;
	uint32_t failures;

	uint8_t *buffer;
	uint64_t transferred;
	uint64_t transfer_failed;
	uint32_t runs_in_flight;
	struct pac_job_run runs[PAC_CHUNK_BLOCKS];
	/* The blocks that failed verification, and the entries that they failed against. */
	uint64_t suspects;
	struct pac_entry suspect_entries[PAC_CHUNK_BLOCKS];
};

struct pac_task {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_disk *disk;
	struct pac_flusher *flusher;
	struct pac_outage *outage;
	struct pac_alarm *alarm;
	struct pac_space *space;
	struct pac_granter *granter;
	struct pac_lookup *lookup;
	struct pac_wiper *wiper;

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
	struct pac_cipher *cipher;
};

/* task.c */

/* Give a task its memory, which it keeps, unless it has it. Returns false without memory. */
bool pac_task_equip(struct pac_task *task);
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

void pac_job_start(struct pac_job *job, uint64_t chunk, uint32_t count);

/* Returns whether it did anything. */
bool pac_job_poll(struct pac_task *task, struct pac_job *job);

#endif
