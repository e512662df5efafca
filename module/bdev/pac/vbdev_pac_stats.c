/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_stats.h"
#include "vbdev_pac_volume.h"
#include "vbdev_pac_client.h"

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
write_progress(struct spdk_json_write_ctx *w, const struct pac_progress *progress)
{
	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "state", pac_task_state_name(progress->state));
	spdk_json_write_named_string(w, "phase", progress->phase != NULL ? progress->phase : "");
	PAC_FOREACH_FIELD(field, pac_progress_fields) {
		vbdev_pac_write_field(w, field, progress);
	}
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

/* Each bucket counts the I/Os that took at most its microseconds, as Prometheus's buckets do. */
static void
write_histogram(struct spdk_json_write_ctx *w, const struct pac_field *field, const void *owner)
{
	const struct pac_histogram *histogram = (const void *)((const char *)owner + field->offset);
	uint64_t within = 0;
	char bound[24];

	spdk_json_write_named_object_begin(w, field->name);
	spdk_json_write_named_uint64(w, "count", pac_histogram_count(histogram));
	spdk_json_write_named_uint64(w, "sum_us", histogram->sum_ns / 1000);
	spdk_json_write_named_object_begin(w, "buckets");
	for (uint32_t i = 0; i < PAC_LATENCY_BOUNDS; i++) {
		within += histogram->buckets[i];
		snprintf(bound, sizeof(bound), "%" PRIu64, pac_histogram_bound_us(i));
		spdk_json_write_named_uint64(w, bound, within);
	}
	spdk_json_write_object_end(w);
	spdk_json_write_object_end(w);
}

static void
write_figures(struct spdk_json_write_ctx *w, const struct vbdev_pac_request *update)
{
	const struct pac_stats *stats = &update->stats;

	spdk_json_write_named_string(w, "kept_out", pac_kept_out_name(stats->kept_out));
	PAC_FOREACH_FIELD(field, pac_stat_fields) {
		if (field->type == PAC_FIELD_HISTOGRAM) {
			write_histogram(w, field, stats);
		} else {
			vbdev_pac_write_field(w, field, stats);
		}
	}
	write_violations(w, update);
	spdk_json_write_name(w, "scrub");
	write_progress(w, &stats->scrub);
	spdk_json_write_name(w, "reencrypt");
	write_progress(w, &stats->reencrypt);
	spdk_json_write_named_string(w, "crypto_kernel", pac_gcm_kernel_name());
	spdk_json_write_named_string(w, "hash_kernel", pac_hash_kernel_name());
	spdk_json_write_named_uint32(w, "update_core", update->core);
}

/* The Unix time of a moment on pac_clock_ns(). */
static time_t
unix_time(uint64_t clock_ns)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return (now.tv_sec * SPDK_SEC_TO_NSEC + now.tv_nsec - (pac_clock_ns() - clock_ns)) /
	       SPDK_SEC_TO_NSEC;
}

static void
write_error(struct spdk_json_write_ctx *w, const struct pac_error *err, time_t time, bool active)
{
	spdk_json_write_named_string(w, "last_error", err->message);
	spdk_json_write_named_int32(w, "last_error_code", err->code);
	spdk_json_write_named_int64(w, "last_error_time", err->code != 0 ? time : 0);
	spdk_json_write_named_bool(w, "last_error_active", err->code != 0 && active);
}

/* An error that stops clients comes first, then a lost key, and then any warning. */
static void
write_last_error(struct spdk_json_write_ctx *w, const struct vbdev_pac *pac,
		 const struct vbdev_pac_request *update)
{
	const struct pac_stats *stats;

	if (update == NULL) {
		write_error(w, vbdev_pac_get_refusal(pac), pac->open_err_time, true);
		return;
	}
	stats = &update->stats;
	if (stats->state == PAC_STATE_ONLINE && !stats->lease_lapsed &&
	    stats->kept_out == PAC_KEPT_OUT_NONE && pac->key_watch.err.code != 0) {
		write_error(w, &pac->key_watch.err, pac->key_watch.err_time, true);
	} else {
		write_error(w, &stats->last_error, unix_time(stats->last_error_ns),
			    stats->last_error_active);
	}
}

void
vbdev_pac_write_stats(struct spdk_json_write_ctx *w, const struct vbdev_pac *pac,
		      const struct vbdev_pac_request *update)
{
	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "name", pac->config.name);
	spdk_json_write_named_string(w, "state",
				     update != NULL ? pac_stats_state_name(&update->stats) :
						      vbdev_pac_get_phase(pac));
	write_last_error(w, pac, update);
	if (update != NULL) {
		spdk_json_write_named_bool(w, "key_healthy", pac->key_watch.err.code == 0);
		spdk_json_write_named_string(w, "write_through_for",
					     vbdev_pac_get_write_through_for(pac));
		write_figures(w, update);
	}
	spdk_json_write_object_end(w);
}

static void
write_stat(struct spdk_json_write_ctx *w, const struct pac_stats *stats, const char *name)
{
	vbdev_pac_write_field(w, pac_field_find(pac_stat_fields, name), stats);
}

void
vbdev_pac_write_result(struct spdk_json_write_ctx *w, const struct vbdev_pac_request *update)
{
	const struct pac_stats *stats = &update->stats;

	if (update->type == VBDEV_PAC_REQUEST_RECONFIG) {
		spdk_json_write_bool(w, true);
		return;
	}
	if (update->type == VBDEV_PAC_REQUEST_SCRUB_START ||
	    update->type == VBDEV_PAC_REQUEST_SCRUB_STOP) {
		write_progress(w, &stats->scrub);
		return;
	}
	spdk_json_write_object_begin(w);
	if (update->type == VBDEV_PAC_REQUEST_SEAL) {
		write_stat(w, stats, "seal_counter");
		write_stat(w, stats, "root");
	} else if (update->header.kind == PAC_UPDATE_ADD_KEY) {
		write_stat(w, stats, "header_revision");
	} else if (update->header.kind == PAC_UPDATE_GROW) {
		write_stat(w, stats, "size_mib");
		write_stat(w, stats, "growths");
	} else {
		write_stat(w, stats, "header_revision");
		spdk_json_write_name(w, "reencrypt");
		write_progress(w, &stats->reencrypt);
	}
	spdk_json_write_object_end(w);
}

static void
describe_numbers(struct spdk_json_write_ctx *w, const char *name, const struct pac_field *table)
{
	spdk_json_write_named_object_begin(w, name);
	PAC_FOREACH_FIELD(field, table) {
		bool histogram = field->type == PAC_FIELD_HISTOGRAM;

		if (histogram || (field->type <= PAC_FIELD_FRACTION && field->choice == NULL)) {
			spdk_json_write_named_object_begin(w, field->name);
			spdk_json_write_named_string(w, "description", field->description);
			spdk_json_write_named_bool(w, "counter", field->flags & PAC_FIELD_COUNTER);
			spdk_json_write_named_bool(w, "histogram", histogram);
			spdk_json_write_named_string(w, "metric", field->metric ?: "");
			spdk_json_write_object_end(w);
		}
	}
	spdk_json_write_object_end(w);
}

void
vbdev_pac_describe_stats(struct spdk_json_write_ctx *w)
{
	spdk_json_write_object_begin(w);
	describe_numbers(w, "volume", pac_stat_fields);
	describe_numbers(w, "progress", pac_progress_fields);
	spdk_json_write_object_end(w);
}
