/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/stats.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* A description names no unit, because pac_exporter converts to bytes, seconds and ratios. */
#define STAT(name, ...)	     PAC_FIELD(name, pac_stats, __VA_ARGS__)
#define GAUGE(field, ...)    STAT(#field, field, 0, __VA_ARGS__)
#define COUNTER(field, ...)  STAT(#field, field, PAC_FIELD_COUNTER, __VA_ARGS__)
#define INFO(field, ...)     STAT(#field, info.field, 0, __VA_ARGS__)
#define PROGRESS(field, ...) PAC_FIELD(#field, pac_progress, field, 0, __VA_ARGS__)
#define LATENCY(noun, io, text) \
	STAT(noun "_latency", traffic[io].latency, 0, text, .metric = noun "_latency_seconds")
#define BYTES(verb, io, text) \
	STAT("bytes_" verb, traffic[io].bytes, PAC_FIELD_COUNTER, text, .metric = verb "_bytes")

static uint64_t
size_mib(const void *owner)
{
	return ((const struct pac_stats *)owner)->info.size >> 20;
}

const struct pac_field pac_stat_fields[] = {
	INFO(uuid, "The volume's identity"),
	INFO(format, "The version of the on-disk format", .metric = "format_version"),
	STAT("size_mib", info.size, 0, "The size that clients see", .compute = size_mib),
	STAT("growths", info.growths, PAC_FIELD_COUNTER, "Times the volume has grown, at most 127"),
	INFO(block_size, "The block size that clients see", .metric = "block_size_bytes"),
	INFO(spare_blocks, "Space on the base beyond the volume's size"),
	INFO(cipher, "The cipher of the data", .choice = &pac_ciphers),
	INFO(tree, "The kind of hash tree", .choice = &pac_trees),
	INFO(arity, "The number of children of a tree node", .metric = "tree_arity"),
	INFO(leaves, "What protects the tree's leaves", .choice = &pac_leaf_types),
	STAT("header_revision", info.revision, 0, "Changes of the header since the format"),
	INFO(snapshot, "Whether the anchor is a snapshot's"),
	INFO(ancestors, "The volumes whose keys this clone still shares"),
	GAUGE(frozen, "Whether a freeze holds the base still"),
	GAUGE(uptime_ms, "How long ago the volume opened"),
	LATENCY("read", PAC_IO_READ, "How long clients' reads took"),
	LATENCY("write", PAC_IO_WRITE, "How long clients' writes took"),
	LATENCY("discard", PAC_IO_ZERO, "How long clients' unmaps and write-zeroes took"),
	LATENCY("flush", PAC_IO_FLUSH, "How long clients' flushes took"),
	BYTES("read", PAC_IO_READ, "Data that clients have read"),
	BYTES("written", PAC_IO_WRITE, "Data that clients have written"),
	BYTES("discarded", PAC_IO_ZERO, "Space that clients have unmapped or zeroed"),
	GAUGE(seal_counter, "The number of the anchor's seal", .metric = "anchor_seal_number"),
	GAUGE(root, "The tree's root at the last checkpoint"),
	GAUGE(anchor_healthy, "Whether the anchor answers"),
	GAUGE(lease_left_ms, "How long the lease on the anchor still holds"),
	COUNTER(seals, "Seals that the anchor has acknowledged"),
	COUNTER(checkpoints, "Checkpoints that the anchor has acknowledged"),
	GAUGE(unsealed_blocks, "Written data that a power loss could take now"),
	GAUGE(unsealed_age_ms, "The age of the oldest write that is not sealed yet"),
	GAUGE(seal_latency_last_us, "How long the last seal took",
	      .metric = "seal_last_duration_seconds"),
	GAUGE(seal_latency_max_us, "How long the slowest seal took",
	      .metric = "seal_max_duration_seconds"),
	COUNTER(seal_latency_total_us, "Time spent sealing", .metric = "seal_duration_seconds"),
	GAUGE(seal_disk_last_us, "How long the last seal waited for the bases",
	      .metric = "seal_disk_last_duration_seconds"),
	COUNTER(seal_disk_total_us, "Time that seals spent waiting for the bases",
		.metric = "seal_disk_duration_seconds"),
	GAUGE(seal_anchor_last_us, "How long the last seal waited for the anchor",
	      .metric = "seal_anchor_last_duration_seconds"),
	COUNTER(seal_anchor_total_us, "Time that seals spent waiting for the anchor",
		.metric = "seal_anchor_duration_seconds"),
	GAUGE(freeze_last_us, "How long the last freeze held writes",
	      .metric = "freeze_last_duration_seconds"),
	COUNTER(anchor_errors, "Times that the anchor failed, or had lost its record"),
	COUNTER(io_errors, "Errors that a base reported"),
	COUNTER(integrity_errors, "Reads from a base that failed verification"),
	GAUGE(lost_blocks, "Data that a repair gave up, and that has not been written since"),
	COUNTER(repaired_metadata, "Bad sectors whose metadata was rebuilt or was not needed"),
	GAUGE(parked_blocks, "Data beneath a damaged leaf, whose tags only the journal holds"),
	GAUGE(queue_depth, "Updates that wait to enter the tree", .metric = "queue_entries"),
	COUNTER(overrides, "Waiting updates that a newer write to the same block replaced"),
	COUNTER(throttles, "Times that writers had to wait at the high watermark"),
	COUNTER(journal_records, "Records written to the journal"),
	COUNTER(withdrawn_writes,
		"Writes that left the journal because their data failed or was late"),
	GAUGE(free_blocks, "Space that can be allocated now"),
	GAUGE(quarantined_blocks, "Space held back because a failed write may still reach it"),
	COUNTER(unmapped_blocks, "Discarded space that was unmapped on the base"),
	COUNTER(compacted_blocks, "Data that was moved in idle time, to make ranges contiguous"),
	GAUGE(compacting, "Whether data is being moved, or waits for idle time to be moved"),
	GAUGE(cache_size_mib, "The memory that the cache may fill"),
	COUNTER(cache_lookups, "Reads that looked for their tag in memory"),
	COUNTER(cache_hits, "Reads whose tag was already in memory"),
	COUNTER(cache_misses, "Tree pages that had to be read from the base"),
	COUNTER(hinted_reads, "Reads that fetched their data and their leaf at the same time"),
	COUNTER(prefetches, "Tree leaves that were read ahead of sequential reads"),
	COUNTER(splays, "Times that a DMT reshaped a branch"),
	COUNTER(hashes, "Tree pages and nodes that were hashed"),
	COUNTER(data_bytes_written, "Data written to the base", .metric = "data_written_bytes"),
	COUNTER(meta_bytes_written, "Metadata written to a base", .metric = "meta_written_bytes"),
	GAUGE(recovered_records, "Journal records that the last open replayed"),
	GAUGE(dropped_records, "Unsealed journal records that the last open dropped"),
	GAUGE(dropped_blocks, "Unsealed data that the last open dropped"),
	STAT("journal_position", position, 0, "The number of the last journal record"),
	GAUGE(fragmentation_percent, "The share of free space outside aligned free runs of 32 KiB"),
	GAUGE(violation_count, "Violations listed, at most 8", .metric = "recent_violations"),
	{},
};

static uint64_t
percent(const void *owner)
{
	const struct pac_progress *progress = owner;

	if (progress->state == PAC_TASK_FINISHED) {
		return 100;
	}
	return progress->total != 0 ? progress->done * 100 / progress->total : 0;
}

const struct pac_field pac_progress_fields[] = {
	PAC_FIELD("percent", pac_progress, done, 0, "How far the phase has come",
		  .metric = "progress_ratio", .compute = percent),
	PROGRESS(done, "The steps of the phase that are done", .metric = "steps_done"),
	PROGRESS(total, "The steps that the phase has", .metric = "steps"),
	PROGRESS(elapsed_ms, "How long the task has run"),
	PROGRESS(verified_blocks, "Data that passed verification"),
	PROGRESS(rewritten_blocks, "Data that was written again"),
	PROGRESS(bad_metadata, "Metadata pages found wrong", .metric = "bad_metadata_pages"),
	PROGRESS(mended_metadata, "Metadata pages repaired", .metric = "mended_metadata_pages"),
	PROGRESS(bad_blocks, "Data that cannot be read"),
	{},
};

const char *
pac_state_name(enum pac_state state)
{
	static const char *const names[] = {
		[PAC_STATE_OPENING] = "opening",     [PAC_STATE_ONLINE] = "online",
		[PAC_STATE_READ_ONLY] = "read_only", [PAC_STATE_FAILED] = "failed",
		[PAC_STATE_FENCED] = "fenced",	     [PAC_STATE_INSPECTED] = "inspected",
	};

	return names[state];
}

const char *
pac_stats_state_name(const struct pac_stats *stats)
{
	return stats->lease_lapsed ? "lease_lapsed" : pac_state_name(stats->state);
}

const char *
pac_kept_out_name(enum pac_kept_out kept_out)
{
	static const char *const names[] = {
		[PAC_KEPT_OUT_NONE] = "none",
		[PAC_KEPT_OUT_REMOTE] = "remote",
		[PAC_KEPT_OUT_ALL] = "all",
	};

	return names[kept_out];
}

const char *
pac_task_state_name(enum pac_task_state state)
{
	static const char *const names[] = {
		[PAC_TASK_NONE] = "none",	  [PAC_TASK_RUNNING] = "running",
		[PAC_TASK_FINISHED] = "finished", [PAC_TASK_STOPPED] = "stopped",
		[PAC_TASK_FAILED] = "failed",
	};

	return names[state];
}

void
pac_key_id_format(const struct pac_key_id *id, char text[PAC_KEY_ID_TEXT_SIZE])
{
	uint64_t number;

	memcpy(&number, id, sizeof(number));
	snprintf(text, PAC_KEY_ID_TEXT_SIZE, "%016" PRIx64, be64toh(number));
}

int
pac_key_id_parse(const char *text, struct pac_key_id *id, struct pac_error *err)
{
	uint64_t number = htobe64(strtoull(text, NULL, 16));

	if (strlen(text) != 2 * sizeof(*id) ||
	    text[strspn(text, "0123456789abcdefABCDEF")] != '\0') {
		return pac_error_set_parameter(
			err, PAC_E_INVALID, "key_id",
			"a key's id is 16 hex digits, as the list of keys shows it");
	}
	memcpy(id, &number, sizeof(*id));
	return 0;
}
