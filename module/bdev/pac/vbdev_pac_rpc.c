/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac.h"

#include "spdk/rpc.h"

/* An RPC that waits for an update thread. It belongs to the app thread. */
struct rpc_call {
	struct spdk_jsonrpc_request *request;
	struct vbdev_pac *pac;
	struct vbdev_pac_request update;

	/* For stats: the reply so far, whether it lists all volumes, and the last one in it. */
	struct spdk_json_write_ctx *w;
	bool list;
	uint64_t id;
};

static void
rpc_send_error(struct spdk_jsonrpc_request *request, const struct pac_error *err)
{
	spdk_jsonrpc_send_error_response(request, err->code, err->message);
}

/* Answers the request if it returns NULL. */
static struct rpc_call *
rpc_call_create(struct spdk_jsonrpc_request *request, enum vbdev_pac_request_type type,
		spdk_msg_fn done)
{
	struct rpc_call *call = calloc(1, sizeof(*call));

	if (call == NULL) {
		spdk_jsonrpc_send_error_response(request, PAC_E_NO_MEMORY,
						 "there is no memory for the call");
		return NULL;
	}
	call->request = request;
	call->update.type = type;
	call->update.done = done;
	call->update.ctx = call;
	return call;
}

/* Find the volume that params name, or NULL for none. Answers the request if it returns false. */
static bool
rpc_find_volume(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params,
		bool required, struct vbdev_pac **pac)
{
	struct pac_error err;
	char *name;
	bool valid = vbdev_pac_name_decode(params, required, &name, &err) == 0;

	*pac = NULL;
	if (name != NULL) {
		*pac = vbdev_pac_find(name, &err);
		valid = *pac != NULL;
		free(name);
	}
	if (!valid) {
		rpc_send_error(request, &err);
	}
	return valid;
}

/* Answers the request if it returns false. */
static bool
rpc_require_open(struct spdk_jsonrpc_request *request, const struct vbdev_pac *pac)
{
	const char *phase = vbdev_pac_get_phase(pac);

	if (phase != NULL) {
		spdk_jsonrpc_send_error_response_fmt(
			request, PAC_E_NO_DEVICE,
			"volume '%s' is %s, and this call needs an open one",
			vbdev_pac_get_name(pac), phase);
	}
	return phase == NULL;
}

static void
rpc_create_done(void *ctx, const char *name, const struct pac_error *err)
{
	struct spdk_json_write_ctx *w;

	if (err != NULL) {
		rpc_send_error(ctx, err);
		return;
	}
	w = spdk_jsonrpc_begin_result(ctx);
	spdk_json_write_string(w, name);
	spdk_jsonrpc_end_result(ctx, w);
}

static void
rpc_bdev_pac_create(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct vbdev_pac_config config;
	struct pac_error err;

	if (vbdev_pac_config_decode(params, &config, &err) != 0) {
		rpc_send_error(request, &err);
		return;
	}
	vbdev_pac_create(&config, rpc_create_done, request);
}
SPDK_RPC_REGISTER("bdev_pac_create", rpc_bdev_pac_create, SPDK_RPC_RUNTIME);

static void
rpc_send_outcome(void *ctx, const struct pac_error *err)
{
	if (err != NULL) {
		rpc_send_error(ctx, err);
	} else {
		spdk_jsonrpc_send_bool_response(ctx, true);
	}
}

static void
rpc_bdev_pac_delete(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct vbdev_pac *pac;

	if (rpc_find_volume(request, params, true, &pac)) {
		vbdev_pac_delete(pac, rpc_send_outcome, request);
	}
}
SPDK_RPC_REGISTER("bdev_pac_delete", rpc_bdev_pac_delete, SPDK_RPC_RUNTIME);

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
rpc_seal_done(void *ctx)
{
	struct rpc_call *call = ctx;

	if (call->update.err.code != 0) {
		rpc_send_error(call->request, &call->update.err);
	} else {
		struct spdk_json_write_ctx *w = spdk_jsonrpc_begin_result(call->request);

		spdk_json_write_object_begin(w);
		write_seal(w, &call->update.stats);
		spdk_json_write_object_end(w);
		spdk_jsonrpc_end_result(call->request, w);
	}
	vbdev_pac_request_end(call->pac, &call->update);
	free(call);
}

static void
rpc_bdev_pac_seal(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct vbdev_pac *pac;
	struct rpc_call *call;

	if (!rpc_find_volume(request, params, true, &pac) || !rpc_require_open(request, pac)) {
		return;
	}
	call = rpc_call_create(request, VBDEV_PAC_REQUEST_SEAL, rpc_seal_done);
	if (call != NULL) {
		call->pac = pac;
		vbdev_pac_request_start(pac, &call->update);
	}
}
SPDK_RPC_REGISTER("bdev_pac_seal", rpc_bdev_pac_seal, SPDK_RPC_RUNTIME);

static void
rpc_set_options_done(void *ctx)
{
	struct rpc_call *call = ctx;

	rpc_send_outcome(call->request, call->update.err.code != 0 ? &call->update.err : NULL);
	vbdev_pac_request_end(call->pac, &call->update);
	free(call);
}

/* The parameters are read twice: for the name, and then over that volume's present values. */
static struct vbdev_pac *
tuning_decode(const struct spdk_json_val *params, struct pac_tuning *tuning, struct pac_error *err)
{
	struct vbdev_pac *pac;
	char *name;

	if (vbdev_pac_tuning_decode(params, tuning, &name, err) != 0) {
		return NULL;
	}
	pac = vbdev_pac_find(name, err);
	free(name);
	if (pac == NULL) {
		return NULL;
	}
	if (vbdev_pac_is_tuning(pac)) {
		pac_error_set(err, PAC_E_IN_USE,
			      "volume '%s' is still applying other options: try again",
			      vbdev_pac_get_name(pac));
		return NULL;
	}
	*tuning = *vbdev_pac_get_tuning(pac);
	if (vbdev_pac_tuning_decode(params, tuning, &name, err) != 0) {
		return NULL;
	}
	free(name);
	return pac;
}

static void
rpc_bdev_pac_set_options(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct pac_tuning tuning = {};
	struct pac_error err;
	struct vbdev_pac *pac = tuning_decode(params, &tuning, &err);
	struct rpc_call *call;

	if (pac == NULL) {
		rpc_send_error(request, &err);
		return;
	}
	if (!rpc_require_open(request, pac)) {
		return;
	}
	call = rpc_call_create(request, VBDEV_PAC_REQUEST_TUNE, rpc_set_options_done);
	if (call != NULL) {
		call->pac = pac;
		call->update.tuning = tuning;
		vbdev_pac_request_start(pac, &call->update);
	}
}
SPDK_RPC_REGISTER("bdev_pac_set_options", rpc_bdev_pac_set_options, SPDK_RPC_RUNTIME);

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
write_stats(struct spdk_json_write_ctx *w, const struct vbdev_pac *pac,
	    const struct vbdev_pac_request *update)
{
	const struct pac_stats *stats = &update->stats;

	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "name", vbdev_pac_get_name(pac));
	spdk_json_write_named_string(w, "state", pac_state_name(stats->state));
	spdk_json_write_named_string(w, "last_error", stats->last_error.message);
	write_seal(w, stats);
	spdk_json_write_named_bool(w, "anchor_healthy", stats->anchor_healthy);
	for (size_t i = 0; i < SPDK_COUNTOF(g_counters); i++) {
		const void *counter = (const char *)stats + g_counters[i].offset;

		spdk_json_write_named_uint64(w, g_counters[i].name, *(const uint64_t *)counter);
	}
	spdk_json_write_named_uint32(w, "violation_count", stats->violation_count);
	write_violations(w, update);
	spdk_json_write_named_string(w, "crypto_kernel", pac_gcm_kernel_name());
	spdk_json_write_named_string(w, "hash_kernel", pac_hash_kernel_name());
	spdk_json_write_named_uint32(w, "update_core", update->core);
	spdk_json_write_object_end(w);
}

/* A volume that is not open has no engine to ask. */
static void
write_phase(struct spdk_json_write_ctx *w, const struct vbdev_pac *pac)
{
	spdk_json_write_object_begin(w);
	spdk_json_write_named_string(w, "name", vbdev_pac_get_name(pac));
	spdk_json_write_named_string(w, "state", vbdev_pac_get_phase(pac));
	spdk_json_write_named_string(w, "last_error", vbdev_pac_get_error(pac));
	spdk_json_write_object_end(w);
}

static struct vbdev_pac *
rpc_stats_next(struct rpc_call *call)
{
	return call->list ? vbdev_pac_next(&call->id) : NULL;
}

/* Write the stats of pac, which may be NULL, and of the volumes after it if a list is wanted. */
static void
rpc_stats_continue(struct rpc_call *call, struct vbdev_pac *pac)
{
	for (; pac != NULL; pac = rpc_stats_next(call)) {
		if (vbdev_pac_get_phase(pac) == NULL) {
			call->pac = pac;
			vbdev_pac_request_start(pac, &call->update);
			return;
		}
		write_phase(call->w, pac);
	}
	if (call->list) {
		spdk_json_write_array_end(call->w);
	}
	spdk_jsonrpc_end_result(call->request, call->w);
	free(call);
}

static void
rpc_stats_done(void *ctx)
{
	struct rpc_call *call = ctx;

	write_stats(call->w, call->pac, &call->update);
	vbdev_pac_request_end(call->pac, &call->update);
	rpc_stats_continue(call, rpc_stats_next(call));
}

static void
rpc_bdev_pac_get_stats(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct vbdev_pac *pac;
	struct rpc_call *call;

	if (!rpc_find_volume(request, params, false, &pac)) {
		return;
	}
	call = rpc_call_create(request, VBDEV_PAC_REQUEST_STATS, rpc_stats_done);
	if (call == NULL) {
		return;
	}
	call->w = spdk_jsonrpc_begin_result(request);
	call->list = pac == NULL;
	if (call->list) {
		spdk_json_write_array_begin(call->w);
		pac = rpc_stats_next(call);
	}
	rpc_stats_continue(call, pac);
}
SPDK_RPC_REGISTER("bdev_pac_get_stats", rpc_bdev_pac_get_stats, SPDK_RPC_RUNTIME);
