/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The statistics, gathered from the parts that count them. The engine never reads them back. */

#include "engine/ondisk/slots.h"
#include "engine/volume/open.h"

void
pac_volume_get_info(const struct pac_volume *vol, struct pac_info *info)
{
	/* A clone has its new header from before the fence, though it does not use it yet. */
	bool planned = vol->opening != NULL && vol->opening->cloning.keys != NULL;

	pac_header_describe(planned ? &vol->opening->cloning.header : &vol->sb.header, info);
	if (pac_only_reads(&vol->rt)) {
		pac_seal_describe(&vol->sb.anchored, info);
	}
	info->own_key_id = pac_slots_id(&vol->sb.own_key);
	if (info->format < 2) {
		info->key_ids[0] = info->own_key_id;
	}
}

void
pac_volume_get_stats(const struct pac_volume *vol, struct pac_stats *stats)
{
	const struct pac_sealer *sealer = &vol->sealer;
	const struct pac_space *space = &vol->space;
	uint64_t since = PAC_MIN(sealer->target_since, sealer->rest_since);
	uint64_t now = vol->rt.host.ops->now(vol->rt.host.ctx);
	struct pac_port_counts counts;

	pac_ports_sum(&vol->rt, &counts);
	*stats = (struct pac_stats){
		.frozen = vol->freezer.state == PAC_FREEZER_FROZEN,
		.kept_out = vol->owner.kept_out,
		.uptime_ms = (now - vol->opened) / PAC_NS_PER_MS,
		.seal_counter = vol->sb.anchored.counter,
		.disk_counter = vol->recovery.disk_counter,
		.anchor_counter = vol->recovery.anchor_counter,
		.root = vol->sb.anchored.checkpoint.root,
		.seals = sealer->seals,
		.checkpoints = vol->checkpointer.checkpoints,
		.unsealed_blocks = vol->journal.published.entries - sealer->sealed_entries,
		.seal_latency_last_us = sealer->disk_last_us + sealer->anchor_last_us,
		.seal_latency_max_us = sealer->latency_max_us,
		.seal_latency_total_us = sealer->disk_total_us + sealer->anchor_total_us,
		.seal_disk_last_us = sealer->disk_last_us,
		.seal_disk_total_us = sealer->disk_total_us,
		.seal_anchor_last_us = sealer->anchor_last_us,
		.seal_anchor_total_us = sealer->anchor_total_us,
		.freeze_last_us = vol->freezer.held_last_us,
		.anchor_errors = vol->anchor.errors + vol->rt.lease.lapses,
		.lease_left_ms = pac_lease_left_ms(&vol->rt),
		.io_errors = vol->rt.health.io_errors,
		.integrity_errors = vol->alarm.integrity_errors,
		.lost_blocks = vol->tree.lost_blocks,
		.repaired_metadata = vol->rt.health.repaired_metadata,
		.parked_blocks = pac_pending_count(&vol->parking.table),
		.violation_count = vol->alarm.violation_count,
		.queue_depth = pac_pending_count(&vol->pending),
		.overrides = vol->pending.overrides - vol->recovery.overrides,
		.throttles = vol->admission.throttles,
		.journal_records = vol->journal.records,
		.withdrawn_writes = vol->publisher.withdrawals,
		.free_blocks = pac_space_available(space),
		.quarantined_blocks = space->quarantine_count,
		.unmapped_blocks = vol->unmapper.unmapped_blocks,
		.compacted_blocks = vol->auto_compactor.task.progress.rewritten_blocks +
				    vol->auto_compactor.moved,
		.compacting = vol->auto_compactor.state != PAC_AUTO_COMPACT_REST,
		.cache_size_mib = vol->tree.cache.mib,
		.cache_lookups = counts.cache_hits + counts.uncached_reads,
		.cache_hits = counts.cache_hits,
		.hinted_reads = counts.hinted_reads,
		.cache_misses = vol->tree.cache_misses,
		.prefetches = vol->lookup.prefetched,
		.splays = vol->tree.splays,
		.hashes = vol->rt.hashes,
		.data_bytes_written = vol->admission.confirmed * PAC_BLOCK_SIZE,
		.meta_bytes_written = vol->disk.meta_bytes_written,
		.recovered_records = vol->recovery.recovered_records,
		.dropped_records = vol->recovery.dropped_records,
		.dropped_blocks = vol->recovery.dropped_blocks,
		.unknown_records = vol->recovery.unknown_records,
		.unverified_branches = vol->tree.unverified_branches,
		.position = vol->journal.published.position.seq,
	};
	pac_volume_get_info(vol, &stats->info);
	pac_condition_describe(vol, stats, now);
	memcpy(stats->traffic, counts.traffic, sizeof(stats->traffic));
	memcpy(stats->violations, vol->alarm.violations, sizeof(stats->violations));
	if (since != PAC_NEVER) {
		stats->unsealed_age_ms = (now - since) / PAC_NS_PER_MS;
	}
	if (space->free_count > 0) {
		stats->fragmentation_percent =
			(space->free_count - space->run_count * PAC_RUN_BLOCKS) * 100 /
			space->free_count;
	}
	pac_task_get_progress(&vol->scrub.task, &stats->scrub);
	pac_task_get_progress(&vol->reencryption.task, &stats->reencrypt);
	for (struct pac_port *port = pac_load(&vol->rt.shared.ports); port != NULL;
	     port = port->next) {
		for (int kind = 0; kind < PAC_POOLS; kind++) {
			stats->free_blocks += pac_pool_count(&port->pools[kind]);
		}
	}
}

int
pac_key_get_id(const uint8_t *key, const uint8_t uuid[PAC_UUID_SIZE], struct pac_key_id *id,
	       struct pac_error *err)
{
	struct pac_public_key public_key;

	if (pac_slots_identify(key, uuid, &public_key) != 0) {
		return pac_error_set(err, PAC_E_NO_MEMORY, "there is no memory for the key");
	}
	*id = pac_slots_id(&public_key);
	return 0;
}

void
pac_volume_explain_kept_out(const struct pac_volume *vol, struct pac_error *err)
{
	pac_owner_explain(&vol->owner, err);
}
