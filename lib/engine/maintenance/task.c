/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/maintenance/task.h"

#include "engine/runtime/runtime.h"

#define SAMPLE_NS (20 * PAC_NS_PER_MS)

/* If the host wakes the update thread up to this late, a task loses none of its rate. */
#define SLACK_NS (10 * PAC_NS_PER_MS)

bool
pac_task_init(struct pac_task *task)
{
	if (task->jobs != NULL) {
		return true;
	}
	task->jobs = pac_zalloc_lines(PAC_TASK_JOBS, sizeof(*task->jobs));
	task->buffers = pac_dma_alloc(task->rt, PAC_TASK_JOBS * PAC_CHUNK_BLOCKS);
	if (task->jobs == NULL || task->buffers == NULL ||
	    !pac_path_init(&task->path, task->lookup, &pac_job_path_ops)) {
		pac_task_fini(task);
		return false;
	}
	for (size_t i = 0; i < PAC_TASK_JOBS; i++) {
		task->jobs[i].task = task;
		task->jobs[i].op.path = &task->path;
		task->jobs[i].op.buffer = task->buffers + i * PAC_CHUNK_BLOCKS * PAC_BLOCK_SIZE;
	}
	return true;
}

void
pac_task_fini(struct pac_task *task)
{
	free(task->jobs);
	pac_dma_free(task->rt, task->buffers);
	pac_path_fini(&task->path);
	task->jobs = NULL;
	task->buffers = NULL;
}

void
pac_task_begin(struct pac_task *task)
{
	task->progress = (struct pac_progress){ .state = PAC_TASK_RUNNING, .phase = "" };
	task->started = task->due = task->sampled_at = task->rt->host.ops->now(task->rt->host.ctx);
	task->activity = pac_clients_activity(task->rt);
	task->clients_busy = task->failed = false;
}

void
pac_task_phase(struct pac_task *task, const char *phase, uint64_t total)
{
	task->progress.phase = phase;
	task->progress.done = 0;
	task->progress.total = total;
}

void
pac_task_get_progress(const struct pac_task *task, struct pac_progress *progress)
{
	const struct pac_host *host = &task->rt->host;

	*progress = task->progress;
	if (progress->state == PAC_TASK_RUNNING) {
		progress->elapsed_ms = (host->ops->now(host->ctx) - task->started) / PAC_NS_PER_MS;
	} else {
		progress->phase = "";
	}
}

void
pac_task_end(struct pac_task *task, enum pac_task_state state)
{
	pac_task_get_progress(task, &task->progress);
	task->progress.state = state;
	if (state == PAC_TASK_FINISHED) {
		task->progress.done = task->progress.total;
	}
}

/* Add a range to the list of bad ranges, which stays sorted, with neighbours joined. */
static void
range_list(struct pac_progress *progress, struct pac_range range)
{
	struct pac_range *at = progress->bad_ranges, *end = at + progress->bad_range_count;

	while (at < end && at->block + at->count < range.block) {
		at++;
	}
	while (at < end && at->block <= range.block + range.count) {
		range.block = PAC_MIN(range.block, at->block);
		range.count += at->count;
		memmove(at, at + 1, (--end - at) * sizeof(*at));
	}
	if (end < progress->bad_ranges + PAC_LISTED_RANGES) {
		memmove(at + 1, at, (end++ - at) * sizeof(*at));
		*at = range;
	}
	progress->bad_range_count = end - progress->bad_ranges;
}

void
pac_task_list_range(struct pac_task *task, struct pac_range range)
{
	task->progress.bad_blocks += range.count;
	range_list(&task->progress, range);
	if (task->options.bad != NULL) {
		task->options.bad(task->options.arg, &range);
	}
}

void
pac_task_list_bad(struct pac_task *task, uint64_t block, uint64_t mask)
{
	if (!task->sweep->lists_bad || task->halted) {
		return;
	}
	while (mask != 0) {
		uint64_t piece = pac_first_run(mask);
		struct pac_range range = { block + __builtin_ctzll(piece),
					   __builtin_popcountll(piece) };

		mask &= ~piece;
		pac_task_list_range(task, range);
	}
}

void
pac_task_charge(struct pac_task *task, uint32_t blocks)
{
	uint64_t rate = task->options.rate_mib;

	if (task->rt->now >= task->sampled_at + SAMPLE_NS) {
		uint64_t activity = pac_clients_activity(task->rt);

		task->clients_busy = activity != task->activity;
		task->activity = activity;
		task->sampled_at = task->rt->now;
	}
	if (rate == 0 && task->clients_busy) {
		rate = PAC_BUSY_RATE_MIB;
	}
	if (rate != 0) {
		task->due = PAC_MAX(task->due, task->rt->now - PAC_MIN(task->rt->now, SLACK_NS)) +
			    blocks * PAC_NS_PER_S / (rate * PAC_MIB_BLOCKS);
	}
}

bool
pac_task_has_turn(struct pac_task *task)
{
	bool can_rewrite = pac_seal_blocking_error(task->rt) == NULL &&
			   !pac_is_paused(task->rt, PAC_GATE_ALLOCATION);

	return pac_lease_holds(task->rt) && (task->sweep->kind == PAC_OP_VERIFY || can_rewrite) &&
	       pac_is_due(task->rt, task->due);
}

void
pac_task_sweep(struct pac_task *task, const struct pac_sweep *sweep, void *arg, uint64_t first,
	       uint64_t end)
{
	assert(task->jobs_busy == 0);
	task->sweep = sweep;
	task->arg = arg;
	task->cursor = first;
	task->end = end;
	task->halted = false;
}

/* Give an idle job the next chunk, if there is one. */
static bool
chunk_hand_out(struct pac_task *task, struct pac_job *job)
{
	uint64_t next;
	uint32_t count;

	if (task->halted || task->cursor >= task->end) {
		return false;
	}
	next = task->sweep->next != NULL ? task->sweep->next(task->arg, task->cursor) :
					   pac_lookup_skip_blank(task->lookup, task->cursor);
	task->cursor = PAC_MIN(next, task->end);
	if (task->cursor == task->end) {
		return false;
	}
	count = PAC_MIN(PAC_CHUNK_BLOCKS, task->end - task->cursor);
	pac_job_start(job, task->cursor, count);
	task->cursor += count;
	return true;
}

enum pac_step
pac_task_step(struct pac_task *task)
{
	bool progress = false;

	if (task->sweep == NULL) {
		return PAC_STEP_DONE;
	}
	task->failed |= task->sweep->kind == PAC_OP_VERIFY ? task->rt->state >= PAC_STATE_FAILED :
							     task->rt->state != PAC_STATE_ONLINE;
	task->halted |= task->failed;

	for (struct pac_job *job = task->jobs; job < task->jobs + PAC_TASK_JOBS; job++) {
		if (job->state == PAC_JOB_IDLE) {
			progress |= chunk_hand_out(task, job);
		}
		while (pac_job_poll(job)) {
			progress = true;
		}
	}
	if (task->jobs_busy == 0 && (task->halted || task->cursor >= task->end)) {
		task->sweep = NULL;
		return PAC_STEP_DONE;
	}
	return progress ? PAC_STEP_AGAIN : PAC_STEP_WAIT;
}
