/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume.h"

#include <stdarg.h>
#include <stdio.h>

#define TROUBLE_QUIET_NS     (60 * PAC_NS_PER_S)
#define VIOLATION_WINDOW_NS  (10 * PAC_NS_PER_S)
#define VIOLATIONS_IN_WINDOW 10

#define DAMAGED_PAGE                                                                              \
	"a page of the tree is damaged, so of the blocks beneath it only those that are written " \
	"anew can be read; if the base does not heal, give up the others with pacctl recover "    \
	"--mark-lost"

static const struct {
	int code;
	const char *text;
} g_troubles[PAC_TROUBLES] = {
	[PAC_TROUBLE_READ] = { PAC_E_IO, "the base failed a read" },
	[PAC_TROUBLE_DATA_WRITE] = { PAC_E_IO, "the base failed a write of data, or is full" },
	[PAC_TROUBLE_META_WRITE] = { PAC_E_IO, "the base failed a write of metadata, or is full" },
	[PAC_TROUBLE_FLUSH] = { PAC_E_IO, "the base failed a flush" },
	[PAC_TROUBLE_RESET] = { PAC_E_IO, "the base failed a reset" },
	[PAC_TROUBLE_UNMAP] = { PAC_E_IO,
				"the base failed an unmap; unless it is having an outage, no "
				"more are passed down" },
	[PAC_TROUBLE_MEMORY] = { PAC_E_NO_MEMORY, "there was no memory to derive a data key" },
	[PAC_TROUBLE_ANCHOR] = { PAC_E_ANCHOR_DOWN, "nothing is sealed until the anchor works" },
	[PAC_TROUBLE_RECORD_GONE] = { PAC_E_ANCHOR_MISSING,
				      "the anchor's record had been deleted, and is stored again: "
				      "find out what deleted it" },
	[PAC_TROUBLE_ALTERED_PAGE] = { PAC_E_BAD_PAGE, DAMAGED_PAGE },
	[PAC_TROUBLE_UNREADABLE_PAGE] = { PAC_E_IO, DAMAGED_PAGE },
	[PAC_TROUBLE_LEASE] = { PAC_E_ANCHOR_DOWN, "all I/O fails until the anchor confirms the "
						   "lease: mend its store, or the way to it" },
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
pac_report(struct pac_volume *vol, enum pac_log_level level, const char *format, ...)
{
	char message[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	vol->host.ops->log(vol->host.ctx, level, message);
}

void
pac_report_trouble(struct pac_volume *vol, enum pac_trouble trouble, const char *detail)
{
	uint64_t now = vol->host.ops->now(vol->host.ctx);
	struct pac_error err;

	pac_error_set(&err, g_troubles[trouble].code, "%s%s%s", g_troubles[trouble].text,
		      detail ? ": " : "", detail ? detail : "");
	if (now >= vol->reporter.quiet_until[trouble]) {
		pac_report(vol, PAC_LOG_ERROR, "%s", err.message);
	}
	vol->reporter.quiet_until[trouble] = now + TROUBLE_QUIET_NS;
	if (pac_volume_updates(vol)) {
		vol->stats.last_error = err;
	}
}

static void
violation_announce(struct pac_volume *vol, struct pac_violation violation)
{
	struct pac_reporter *reporter = &vol->reporter;
	struct pac_stats *stats = &vol->stats;

	reporter->base_has_lied = true;
	stats->integrity_errors++;
	stats->violation_count = PAC_MIN(stats->violation_count + 1, PAC_RECENT_VIOLATIONS);
	memmove(&stats->violations[1], &stats->violations[0],
		(stats->violation_count - 1) * sizeof(violation));
	stats->violations[0] = violation;

	if (violation.time_ns >= reporter->violation_window_end) {
		reporter->violation_window_end = violation.time_ns + VIOLATION_WINDOW_NS;
		reporter->violations_logged = 0;
	}
	if (reporter->violations_logged < VIOLATIONS_IN_WINDOW) {
		reporter->violations_logged++;
		if (violation.in_tree) {
			pac_report(vol, PAC_LOG_ERROR,
				   "violation: the tree page above blocks %" PRIu64 " to %" PRIu64
				   " is not what was written, in %s",
				   violation.block, violation.block + violation.count - 1,
				   pac_sector_name(vol, vol->layout.meta, violation.sector).text);
		} else {
			pac_report(vol, PAC_LOG_ERROR,
				   "violation: block %" PRIu64 " is not what was written, in %s",
				   violation.block,
				   pac_sector_name(vol, PAC_DEV_DATA, violation.sector).text);
		}
		vol->host.ops->violation(vol->host.ctx, &violation);
	}
}

/* An honest base may have lost writes, or taken another owner's. That is no alarm. */
static bool
mismatch_is_excused(const struct pac_volume *vol)
{
	return vol->flush_failed ||
	       PAC_MUTATE("reset-no-alarm", pac_flush_has_doubts(vol), false) ||
	       pac_volume_may_be_taken(vol);
}

bool
pac_report_is_certain(const struct pac_volume *vol)
{
	return !mismatch_is_excused(vol) && !pac_flush_may_show_loss(vol);
}

int
pac_report_violation(struct pac_volume *vol, uint64_t block, uint64_t count, bool in_tree,
		     uint64_t sector)
{
	struct pac_violation violation = { block, count, in_tree, vol->host.ops->now(vol->host.ctx),
					   sector };
	struct pac_reporter *reporter = &vol->reporter;
	/* After a failed I/O a loss is the likelier cause, so that is what the reader is told. */
	int status = pac_load(&vol->shared.faltered) && !reporter->base_has_lied ? -EIO : -EBADMSG;

	if (mismatch_is_excused(vol)) {
		vol->stats.io_errors++;
		return -EIO;
	}
	if (PAC_MUTATE("hidden-reset-no-alarm", !pac_flush_may_show_loss(vol), true)) {
		violation_announce(vol, violation);
		return -EBADMSG;
	}
	if (reporter->suspect_count == 0) {
		reporter->epoch = pac_flush_epoch(&vol->disk.flusher);
		reporter->flush = pac_flush(vol);
	}
	if (reporter->suspect_count < PAC_COUNTOF(reporter->suspects)) {
		reporter->suspects[reporter->suspect_count] = violation;
	}
	reporter->suspect_count++;
	return status;
}

bool
pac_report_poll(struct pac_volume *vol)
{
	struct pac_reporter *reporter = &vol->reporter;
	uint64_t count = reporter->suspect_count;
	uint64_t listed = PAC_MIN(count, PAC_COUNTOF(reporter->suspects));

	if (count == 0 || !pac_flush_has_ended(&vol->disk.flusher, reporter->flush)) {
		return false;
	}
	reporter->suspect_count = 0;
	if (vol->flush_failed || reporter->epoch != pac_flush_epoch(&vol->disk.flusher)) {
		vol->stats.io_errors += count;
		return true;
	}
	for (uint64_t i = 0; i < listed; i++) {
		violation_announce(vol, reporter->suspects[i]);
	}
	vol->stats.integrity_errors += count - listed;
	return true;
}

void
pac_volume_get_info(const struct pac_volume *vol, struct pac_info *info)
{
	*info = (struct pac_info){
		.format = vol->header.version,
		.size = vol->header.blocks * PAC_BLOCK_SIZE,
		.block_size = vol->header.block_size,
		.spare_blocks = vol->header.places - vol->header.blocks,
		.cipher = vol->header.cipher,
		.tree = vol->header.tree,
		.arity = vol->header.arity,
		.growths = vol->header.growths,
		.revision = vol->header.revision,
	};
	memcpy(info->uuid, vol->header.uuid, sizeof(info->uuid));
}

void
pac_volume_get_stats(const struct pac_volume *vol, struct pac_stats *stats)
{
	const struct pac_sealer *sealer = &vol->sealer;
	uint64_t since = PAC_MIN(sealer->target_since, sealer->rest_since);

	*stats = vol->stats;
	pac_volume_get_info(vol, &stats->info);
	stats->state = vol->state;
	stats->kept_out = vol->owner.kept_out;
	if (vol->state == PAC_STATE_ONLINE && vol->shared.kept_out != PAC_KEPT_OUT_NONE) {
		pac_owner_explain(&vol->owner, &stats->last_error);
	}
	if (vol->outage.overdue && pac_volume_writes(vol)) {
		stats->state = PAC_STATE_FAILED;
		stats->last_error = vol->outage.error;
		stats->waits_for_base = true;
	}
	stats->position = vol->journal.published.position.seq;
	stats->lease_left_ms = pac_lease_left_ms(vol);
	stats->seal_counter = vol->anchored.counter;
	stats->root = vol->anchored.checkpoint.root;
	stats->unsealed_blocks = vol->journal.published.entries - sealer->sealed_entries;
	if (since != PAC_NEVER) {
		stats->unsealed_age_ms =
			(vol->host.ops->now(vol->host.ctx) - since) / PAC_NS_PER_MS;
	}
	stats->anchor_healthy = vol->state != PAC_STATE_FENCED && !vol->swap.overdue &&
				stats->lease_left_ms != 0 &&
				(vol->swap.state == PAC_SWAP_IDLE || vol->swap.pause == 0);
	stats->queue_depth = pac_pending_count(&vol->pending);
	stats->parked_blocks = pac_pending_count(&vol->parking.table);
	stats->overrides = vol->pending.overrides;
	stats->free_blocks = pac_space_available(&vol->space);
	if (vol->space.free_count > 0) {
		stats->fragmentation_percent =
			(vol->space.free_count - vol->space.run_count * PAC_RUN_BLOCKS) * 100 /
			vol->space.free_count;
	}
	pac_task_get_progress(vol, &vol->scrub.task, &stats->scrub);
	pac_task_get_progress(vol, &vol->reencryption.task, &stats->reencrypt);
	stats->quarantined_blocks = vol->space.quarantine_count;

	for (struct pac_channel *ch = pac_load(&vol->shared.channels); ch != NULL; ch = ch->next) {
		stats->cache_hits += pac_load(&ch->cache_hits);
		for (int kind = 0; kind < PAC_STOCKS; kind++) {
			stats->free_blocks += pac_stock_count(&ch->stocks[kind]);
		}
	}
}
