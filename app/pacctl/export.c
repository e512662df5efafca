/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Copying a volume out as a raw image. What was never written is not read. */

#include "chunk.h"
#include "commands.h"
#include "progress.h"
#include "sink.h"
#include "volume.h"

#include <inttypes.h>

struct export_job {
	struct pac_posix volume;
	struct ctl_sink sink;
	bool zero_bad;
	struct ctl_ranges bad;
	uint64_t data_bytes;
	uint8_t *chunk;
};

/* Whether a read failed because of its own blocks, so that other blocks are worth trying. */
static bool
failure_is_local(const struct export_job *job, int rc)
{
	struct pac_stats stats;

	pac_volume_get_stats(job->volume.host.vol, &stats);
	return (rc == PAC_E_DAMAGED || rc == PAC_E_IO) && stats.state == PAC_STATE_INSPECTED &&
	       stats.lease_left_ms != 0;
}

/* After a read of the chunk has failed, find the blocks that are to blame. */
static int
chunk_salvage(struct export_job *job, uint64_t offset, size_t length, struct pac_error *err)
{
	for (size_t at = 0; at < length; at += PAC_BLOCK_SIZE) {
		const struct pac_range block = { (offset + at) / PAC_BLOCK_SIZE, 1 };
		int rc = pac_posix_read(&job->volume, offset + at, job->chunk + at, PAC_BLOCK_SIZE,
					err);

		if (rc == 0) {
			continue;
		}
		if (!failure_is_local(job, rc)) {
			return rc;
		}
		if (!job->zero_bad) {
			return pac_error_set(err, rc,
					     "block %" PRIu64 " cannot be read, so the export has "
					     "failed. With --zero-bad it saves what can be read",
					     block.block);
		}
		memset(job->chunk + at, 0, PAC_BLOCK_SIZE);
		ctl_ranges_add(&job->bad, &block);
	}
	return 0;
}

static int
chunk_read(struct export_job *job, uint64_t offset, size_t length, struct pac_error *err)
{
	if (pac_posix_read(&job->volume, offset, job->chunk, length, err) == 0) {
		return 0;
	}
	return chunk_salvage(job, offset, length, err);
}

static int
chunk_copy(struct export_job *job, uint64_t offset, size_t length, struct pac_error *err)
{
	if (chunk_read(job, offset, length, err) != 0) {
		return err->code;
	}
	for (size_t at = 0, run; (run = ctl_chunk_next_data(job->chunk, length, &at)) > 0;
	     at += run) {
		if (ctl_sink_write(&job->sink, offset + at, job->chunk + at, run, err) != 0) {
			return err->code;
		}
		job->data_bytes += run;
	}
	return 0;
}

typedef int (*chunk_fn)(struct export_job *job, uint64_t offset, size_t length,
			struct pac_error *err);

/* Visit each chunk that may have been written. */
static int
volume_walk(struct export_job *job, const char *phase, chunk_fn visit, struct pac_error *err)
{
	uint64_t size = job->volume.info.size;

	for (uint64_t offset = 0, end; offset < size; offset = end) {
		offset = pac_volume_skip_blank(job->volume.host.vol, offset / PAC_BLOCK_SIZE) *
			 PAC_BLOCK_SIZE;
		end = PAC_MIN((offset / CTL_CHUNK_BYTES + 1) * CTL_CHUNK_BYTES, size);
		ctl_progress_show(phase, visit == chunk_copy ? job->sink.offset : offset, size);
		if (ctl_interrupt_check(err) != 0 ||
		    (offset < size && visit(job, offset, end - offset, err) != 0)) {
			return err->code;
		}
	}
	return 0;
}

static int
export_run(struct export_job *job, const struct ctl_args *args, struct pac_error *err)
{
	struct pac_options opts = args->opts;
	struct pac_stats stats;
	int rc;

	opts.inspect = true;
	opts.accept_rollback = ctl_args_has(args, CTL_OPT_ACCEPT_ROLLBACK);
	rc = ctl_volume_start(&job->volume, args, &opts, err);
	/* Check first, so that a damaged volume does not overwrite what may be the last backup. */
	if (rc == 0 && ctl_sink_overwrites(&job->sink) && !job->zero_bad) {
		rc = volume_walk(job, "check", chunk_read, err);
	}
	rc = rc ?: ctl_sink_begin(&job->sink, job->volume.info.size, err);
	rc = rc ?: volume_walk(job, "export", chunk_copy, err);
	if (rc == 0) {
		pac_volume_get_stats(job->volume.host.vol, &stats);
		ctl_report_stale(&stats);
	}
	rc = pac_posix_detach(&job->volume, rc, err);
	rc = rc ?: ctl_sink_finish(&job->sink, err);
	if (rc != 0) {
		return rc;
	}
	ctl_report_number("image_bytes", job->sink.size);
	ctl_report_number("data_bytes", job->data_bytes);
	if (ctl_report_bad_blocks(&job->bad) > 0) {
		return pac_error_set(
			err, PAC_E_DAMAGED,
			"the image was written, with zeroes in place of the blocks that "
			"are listed");
	}
	return 0;
}

int
ctl_export(const struct ctl_args *args, struct pac_error *err)
{
	struct export_job job = {
		.zero_bad = ctl_args_has(args, CTL_OPT_ZERO_BAD),
		.chunk = ctl_must(malloc(CTL_CHUNK_BYTES)),
	};
	int rc = ctl_sink_open(&job.sink, args, err);

	rc = rc ?: export_run(&job, args, err);
	ctl_sink_close(&job.sink);
	free(job.bad.items);
	free(job.chunk);
	return rc;
}
