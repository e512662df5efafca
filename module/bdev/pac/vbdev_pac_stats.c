/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_stats.h"
#include "vbdev_pac_client.h"

#define MIB (1024 * 1024)

#define COUNTER(field)                                    \
	{                                                 \
#field, offsetof(struct pac_stats, field) \
	}

static const struct {
	const char *name;
	size_t offset;
} g_counters[] = {
	COUNTER(seals),
	COUNTER(checkpoints),
	COUNTER(unsealed_blocks),
	COUNTER(unsealed_age_ms),
	COUNTER(seal_latency_last_us),
	COUNTER(seal_latency_max_us),
	COUNTER(seal_latency_total_us),
	COUNTER(anchor_errors),
	COUNTER(io_errors),
	COUNTER(integrity_errors),
	COUNTER(lost_blocks),
	COUNTER(repaired_metadata),
	COUNTER(parked_blocks),
	COUNTER(queue_depth),
	COUNTER(overrides),
	COUNTER(throttles),
	COUNTER(journal_records),
	COUNTER(free_blocks),
	COUNTER(quarantined_blocks),
	COUNTER(unmapped_blocks),
	COUNTER(cache_hits),
	COUNTER(cache_misses),
	COUNTER(prefetches),
	COUNTER(splays),
	COUNTER(hashes),
	COUNTER(data_bytes_written),
	COUNTER(meta_bytes_written),
	COUNTER(recovered_records),
	COUNTER(dropped_records),
	COUNTER(dropped_blocks),
};

static void
write_violations(struct spdk_json_write_ctx *w, const struct vbdev_pac_request *update)
{
	spdk_json_write_named_array_begin(w, "recent_violations");
	for (uint32_t i = 0; i < update->stats.violation_count; i++) {
		const struct pac_violation *violation = &update->stats.violations[i];
		uint64_t age_ns = update->time_ns - violation->time_ns;

		spdk_json_write_object_begin(w);
		spdk_json_write_named_uint64(w, "block", violation->block);
		spdk_json_write_named_uint64(w, "count", violation->count);
		spdk_json_write_named_bool(w, "in_tree", violation->in_tree);
		spdk_json_write_named_uint64(w, "age_ms",
					     age_ns / (SPDK_SEC_TO_NSEC / SPDK_SEC_TO_MSEC));
		spdk_json_write_object_end(w);
	}
	spdk_json_write_array_end(w);
}

static void
write_seal(struct spdk_json_write_ctx *w, const struct pac_stats *stats)
{
	char root[2 * PAC_HASH_SIZE + 1];

	for (int i = 0; i < PAC_HASH_SIZE; i++) {
		snprintf(&root[2 * i], 3, "%02x", stats->root.bytes[i]);
	}
	spdk_json_write_named_uint64(w, "seal_counter", stats->seal_counter);
	spdk_json_write_named_string(w, "root", root);
}

static void
write_size(struct spdk_json_write_ctx *w, const struct pac_info *info)
{
	spdk_json_write_named_uint64(w, "size_mib", info->size / MIB);
	spdk_json_write_named_uint32(w, "growths", info->growths);
}

static void
write_info(struct spdk_json_write_ctx *w, const struct pac_info *info)
{
	struct spdk_uuid uuid;

	memcpy(&uuid, info->uuid, sizeof(uuid));
	spdk_json_write_named_uuid(w, "uuid", &uuid);
	spdk_json_write_named_uint32(w, "format", info->format);
	write_size(w, info);
	spdk_json_write_named_uint32(w, "block_size", info->block_size);
	spdk_json_write_named_uint64(w, "spare_blocks", info->spare_blocks);
	spdk_json_write_named_string(w, "cipher", pac_ciphers.words[info->cipher]);
	spdk_json_write_named_string(w, "tree", pac_trees.words[info->tree]);
	spdk_json_write_named_uint32(w, "arity", info->arity);
	spdk_json_write_named_uint64(w, "header_revision", info->revision);
}

static uint32_t
progress_percent(const struct pac_progress *progress)
{
	if (progress->state == PAC_TASK_FINISHED) {
		return 100;
	}
	return progress->total != 0 ? progress->done * 100 / progress->total : 0;
}

static void
write_progress(struct spdk_json_write_ctx *w, const struct pac_progress *progress)
{
	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "state", pac_task_state_name(progress->state));
	spdk_json_write_named_string(w, "phase", progress->phase != NULL ? progress->phase : "");
	spdk_json_write_named_uint32(w, "percent", progress_percent(progress));
	spdk_json_write_named_uint64(w, "done", progress->done);
	spdk_json_write_named_uint64(w, "total", progress->total);
	spdk_json_write_named_uint64(w, "elapsed_ms", progress->elapsed_ms);
	spdk_json_write_named_uint64(w, "verified_blocks", progress->verified_blocks);
	spdk_json_write_named_uint64(w, "rewritten_blocks", progress->rewritten_blocks);
	spdk_json_write_named_uint64(w, "bad_metadata", progress->bad_metadata);
	spdk_json_write_named_uint64(w, "mended_metadata", progress->mended_metadata);
	spdk_json_write_named_uint64(w, "bad_blocks", progress->bad_blocks);
	spdk_json_write_named_array_begin(w, "bad_ranges");
	for (uint32_t i = 0; i < progress->bad_range_count; i++) {
		spdk_json_write_object_begin(w);
		spdk_json_write_named_uint64(w, "block", progress->bad_ranges[i].block);
		spdk_json_write_named_uint64(w, "count", progress->bad_ranges[i].count);
		spdk_json_write_object_end(w);
	}
	spdk_json_write_array_end(w);
	spdk_json_write_object_end(w);
}

static void
write_tasks(struct spdk_json_write_ctx *w, const struct pac_stats *stats)
{
	spdk_json_write_name(w, "scrub");
	write_progress(w, &stats->scrub);
	spdk_json_write_name(w, "reencrypt");
	write_progress(w, &stats->reencrypt);
}

static void
write_figures(struct spdk_json_write_ctx *w, const struct vbdev_pac_request *update)
{
	const struct pac_stats *stats = &update->stats;

	spdk_json_write_named_string(w, "kept_out", pac_kept_out_name(stats->kept_out));
	write_info(w, &stats->info);
	write_seal(w, stats);
	spdk_json_write_named_bool(w, "anchor_healthy", stats->anchor_healthy);
	if (stats->lease_left_ms != PAC_NEVER) {
		spdk_json_write_named_uint64(w, "lease_left_ms", stats->lease_left_ms);
	}
	for (size_t i = 0; i < SPDK_COUNTOF(g_counters); i++) {
		const void *counter = (const char *)stats + g_counters[i].offset;

		spdk_json_write_named_uint64(w, g_counters[i].name, *(const uint64_t *)counter);
	}
	spdk_json_write_named_uint64(w, "journal_position", stats->position);
	spdk_json_write_named_uint32(w, "fragmentation_percent", stats->fragmentation_percent);
	spdk_json_write_named_uint32(w, "violation_count", stats->violation_count);
	write_violations(w, update);
	write_tasks(w, stats);
	spdk_json_write_named_string(w, "crypto_kernel", pac_gcm_kernel_name());
	spdk_json_write_named_string(w, "hash_kernel", pac_hash_kernel_name());
	spdk_json_write_named_uint32(w, "update_core", update->core);
}

/* What stops clients comes first, then a lost key, and then any passing trouble. */
static const struct pac_error *
choose_last_error(const struct vbdev_pac *pac, const struct pac_stats *stats)
{
	const struct pac_error *key_err = vbdev_pac_get_key_error(pac);
	bool serves = stats->state == PAC_STATE_ONLINE && stats->kept_out == PAC_KEPT_OUT_NONE;

	return serves && key_err->code != 0 ? key_err : &stats->last_error;
}

void
vbdev_pac_write_stats(struct spdk_json_write_ctx *w, const struct vbdev_pac *pac,
		      const struct vbdev_pac_request *update)
{
	const struct pac_error *err =
		update != NULL ? choose_last_error(pac, &update->stats) : vbdev_pac_get_error(pac);

	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "name", vbdev_pac_get_name(pac));
	spdk_json_write_named_string(w, "state",
				     update != NULL ? pac_state_name(update->stats.state) :
						      vbdev_pac_get_phase(pac));
	spdk_json_write_named_string(w, "last_error", err->message);
	spdk_json_write_named_int32(w, "last_error_code", err->code);
	if (update != NULL) {
		spdk_json_write_named_bool(w, "key_healthy",
					   vbdev_pac_get_key_error(pac)->code == 0);
		spdk_json_write_named_string(w, "write_through_for",
					     vbdev_pac_get_write_through_for(pac));
		write_figures(w, update);
	}
	spdk_json_write_object_end(w);
}

void
vbdev_pac_write_seal(struct spdk_json_write_ctx *w, const struct pac_stats *stats)
{
	spdk_json_write_object_begin(w);
	write_seal(w, stats);
	spdk_json_write_object_end(w);
}

void
vbdev_pac_write_size(struct spdk_json_write_ctx *w, const struct pac_stats *stats)
{
	spdk_json_write_object_begin(w);
	write_size(w, &stats->info);
	spdk_json_write_object_end(w);
}

void
vbdev_pac_write_scrub(struct spdk_json_write_ctx *w, const struct pac_stats *stats)
{
	write_progress(w, &stats->scrub);
}

void
vbdev_pac_write_rekey(struct spdk_json_write_ctx *w, const struct pac_stats *stats)
{
	spdk_json_write_object_begin(w);
	spdk_json_write_named_uint64(w, "header_revision", stats->info.revision);
	spdk_json_write_name(w, "reencrypt");
	write_progress(w, &stats->reencrypt);
	spdk_json_write_object_end(w);
}
