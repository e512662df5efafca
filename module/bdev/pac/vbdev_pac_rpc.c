/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_slots.h"
#include "vbdev_pac_stats.h"
#include "vbdev_pac_volume.h"

#include "spdk/rpc.h"

/* An RPC about a volume. It belongs to the app thread, and its answer frees it. */
struct rpc_call {
	struct spdk_jsonrpc_request *request;
	char *name; /* the volume, for an error, or NULL */
	struct vbdev_pac *pac;
	struct vbdev_pac_request update;
	struct spdk_uuid uuid; /* for destroy */

	/* For stats: the reply so far, whether it lists all volumes, and the last one in it. */
	struct spdk_json_write_ctx *w;
	bool list;
	uint64_t id;
};

static void
rpc_send_error(struct spdk_jsonrpc_request *request, const char *name, const struct pac_error *err)
{
	struct pac_error named = *err;

	if (name != NULL) {
		vbdev_pac_name_volume(name, &named);
	}
	spdk_jsonrpc_send_error_response(request, named.code, named.message);
}

static void
rpc_call_free(struct rpc_call *call)
{
	free(call->name);
	free(call);
}

static void
rpc_answer(void *ctx, const struct pac_error *err)
{
	struct rpc_call *call = ctx;

	if (err != NULL) {
		rpc_send_error(call->request, call->name, err);
	} else {
		spdk_jsonrpc_send_bool_response(call->request, true);
	}
	rpc_call_free(call);
}

static void
rpc_send_result(const struct rpc_call *call, const struct vbdev_pac_request *update)
{
	struct spdk_json_write_ctx *w;

	if (update->err.code != 0) {
		rpc_send_error(call->request, call->name, &update->err);
		return;
	}
	w = spdk_jsonrpc_begin_result(call->request);
	vbdev_pac_write_result(w, update);
	spdk_jsonrpc_end_result(call->request, w);
}

static void
rpc_call_done(void *ctx)
{
	struct rpc_call *call = ctx;

	rpc_send_result(call, &call->update);
	vbdev_pac_request_end(call->pac, &call->update);
	rpc_call_free(call);
}

/* Send a request of this type to the volume's update thread, or answer with an error. */
static void
rpc_call_start(struct rpc_call *call, enum vbdev_pac_request_type type)
{
	struct pac_error err;

	if (vbdev_pac_check_open(call->pac, &err) != 0) {
		rpc_answer(call, &err);
		return;
	}
	call->update.type = type;
	vbdev_pac_request_start(call->pac, &call->update);
}

/* The name that the parameters give, even if others are wrong, or NULL. The caller frees it. */
static char *
rpc_get_name(const struct spdk_json_val *params)
{
	const struct spdk_json_val *key =
		params != NULL && params->type == SPDK_JSON_VAL_OBJECT_BEGIN ?
			vbdev_pac_params_find(params, "name") :
			NULL;

	return key != NULL && key[1].len > 0 ? spdk_json_strdup(key + 1) : NULL;
}

/* call->pac is the volume that args names, or NULL if the name is optional and was omitted. */
typedef void (*rpc_volume_fn)(struct rpc_call *call, const struct vbdev_pac_args *args);

static void
rpc_with_volume(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params,
		const struct pac_field *fields, struct pac_options *opts, rpc_volume_fn fn)
{
	struct rpc_call *call = calloc(1, sizeof(*call));
	struct vbdev_pac_args args = { .params = params };
	struct pac_error err;

	if (call == NULL) {
		spdk_jsonrpc_send_error_response(request, PAC_E_NO_MEMORY,
						 "there is no memory for the call");
		return;
	}
	call->request = request;
	call->name = rpc_get_name(params);
	call->update.done = rpc_call_done;
	call->update.ctx = call;
	if (vbdev_pac_params_decode(params, fields, &args, opts, PAC_FIELD_TUNABLE, &err) != 0 ||
	    (args.name != NULL && (call->pac = vbdev_pac_find(args.name, &err)) == NULL)) {
		rpc_answer(call, &err);
	} else {
		fn(call, &args);
	}
	free(args.name);
	free(args.key_name);
	free(args.key_id);
	free(args.anchor);
	free(args.snapshot_anchor);
}

#define ARG(field, flags) PAC_FIELD(#field, vbdev_pac_args, field, flags)
#define NAME		  ARG(name, PAC_FIELD_REQUIRED)

/* The further arguments are the call's parameters. */
#define VOLUME_RPC_REGISTER(method, fn, ...)                                  \
	static void rpc_##method(struct spdk_jsonrpc_request *request,        \
				 const struct spdk_json_val *params)          \
	{                                                                     \
		static const struct pac_field fields[] = { __VA_ARGS__, {} }; \
		rpc_with_volume(request, params, fields, NULL, fn);           \
	}                                                                     \
	SPDK_RPC_REGISTER(#method, rpc_##method, SPDK_RPC_RUNTIME)

static void
rpc_create_done(void *ctx, const char *name, const struct pac_error *err)
{
	struct spdk_json_write_ctx *w;

	if (err != NULL) {
		rpc_send_error(ctx, name, err);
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
		char *name = rpc_get_name(params);

		rpc_send_error(request, name, &err);
		free(name);
		return;
	}
	vbdev_pac_create(&config, rpc_create_done, request);
}
SPDK_RPC_REGISTER("bdev_pac_create", rpc_bdev_pac_create, SPDK_RPC_RUNTIME);

static void
rpc_delete(struct rpc_call *call, const struct vbdev_pac_args *args)
{
	vbdev_pac_delete(call->pac, rpc_answer, call);
}
VOLUME_RPC_REGISTER(bdev_pac_delete, rpc_delete, NAME);

static void
rpc_offline(struct rpc_call *call, const struct vbdev_pac_args *args)
{
	vbdev_pac_take_offline(call->pac, rpc_answer, call);
}
VOLUME_RPC_REGISTER(bdev_pac_offline, rpc_offline, NAME);

static void
rpc_destroy_continue(void *ctx)
{
	struct rpc_call *call = ctx;
	/* A refusal frees the call. */
	const struct vbdev_pac_request update = call->update;
	struct vbdev_pac *pac = call->pac;

	vbdev_pac_destroy(pac, &call->uuid, &update.stats, rpc_answer, call);
	vbdev_pac_request_end(pac, &update);
}

static void
rpc_destroy(struct rpc_call *call, const struct vbdev_pac_args *args)
{
	if (vbdev_pac_get_phase(call->pac) != NULL) {
		vbdev_pac_destroy(call->pac, &args->uuid, NULL, rpc_answer, call);
		return;
	}
	call->uuid = args->uuid;
	call->update.done = rpc_destroy_continue;
	rpc_call_start(call, VBDEV_PAC_REQUEST_STATS);
}
VOLUME_RPC_REGISTER(bdev_pac_destroy, rpc_destroy, NAME,
		    PAC_FIELD("uuid", vbdev_pac_args, uuid.u.raw, PAC_FIELD_REQUIRED));

static void
rpc_seal(struct rpc_call *call, const struct vbdev_pac_args *args)
{
	rpc_call_start(call, VBDEV_PAC_REQUEST_SEAL);
}
VOLUME_RPC_REGISTER(bdev_pac_seal, rpc_seal, NAME);

static void
rpc_freeze(struct rpc_call *call, const struct vbdev_pac_args *args)
{
	bool timed = vbdev_pac_params_find(args->params, "timeout_ms") != NULL;

	vbdev_pac_snapshot_begin(call->pac, args->snapshot_anchor,
				 timed ? args->timeout_ms : VBDEV_PAC_DEFAULT_FREEZE_MS, rpc_answer,
				 call);
}
VOLUME_RPC_REGISTER(bdev_pac_freeze, rpc_freeze, NAME, ARG(snapshot_anchor, PAC_FIELD_REQUIRED),
		    ARG(timeout_ms, 0));

static void
rpc_thaw(struct rpc_call *call, const struct vbdev_pac_args *args)
{
	vbdev_pac_snapshot_end(call->pac, args->snapshot_anchor, rpc_answer, call);
}
VOLUME_RPC_REGISTER(bdev_pac_thaw, rpc_thaw, NAME, ARG(snapshot_anchor, 0));

static void
rpc_retry(struct rpc_call *call, const struct vbdev_pac_args *args)
{
	vbdev_pac_retry(call->pac, args, rpc_answer, call);
}
VOLUME_RPC_REGISTER(bdev_pac_retry, rpc_retry, NAME, ARG(key_name, 0), ARG(anchor, 0),
		    ARG(base_fenced, 0), ARG(clients_restarted, 0));

static void
rpc_scrub_start(struct rpc_call *call, const struct vbdev_pac_args *args)
{
	if (vbdev_pac_get_phase(call->pac) == NULL) {
		vbdev_pac_key_watch_check(&call->pac->key_watch);
	}
	call->update.scrub.rate_mib = args->rate_mib;
	call->update.scrub.compact = args->compact;
	rpc_call_start(call, VBDEV_PAC_REQUEST_SCRUB_START);
}
VOLUME_RPC_REGISTER(bdev_pac_scrub_start, rpc_scrub_start, NAME, ARG(compact, 0), ARG(rate_mib, 0));

static void
rpc_scrub_stop(struct rpc_call *call, const struct vbdev_pac_args *args)
{
	rpc_call_start(call, VBDEV_PAC_REQUEST_SCRUB_STOP);
}
VOLUME_RPC_REGISTER(bdev_pac_scrub_stop, rpc_scrub_stop, NAME);

static void
rpc_header_updated(void *ctx, const struct vbdev_pac_request *outcome)
{
	rpc_send_result(ctx, outcome);
	rpc_call_free(ctx);
}

static void
rpc_update_header(struct rpc_call *call, enum pac_update_kind kind,
		  const struct vbdev_pac_args *args)
{
	struct pac_error err;

	if (vbdev_pac_check_open(call->pac, &err) != 0 ||
	    vbdev_pac_update_header(call->pac, kind, args, rpc_header_updated, call, &err) != 0) {
		rpc_answer(call, &err);
	}
}

static void
rpc_grow(struct rpc_call *call, const struct vbdev_pac_args *args)
{
	rpc_update_header(call, PAC_UPDATE_GROW, args);
}
VOLUME_RPC_REGISTER(bdev_pac_grow, rpc_grow, NAME, ARG(size_mib, PAC_FIELD_IN_HEADER));

static void
rpc_rekey(struct rpc_call *call, const struct vbdev_pac_args *args)
{
	rpc_update_header(call, PAC_UPDATE_REKEY, args);
}
VOLUME_RPC_REGISTER(bdev_pac_rekey, rpc_rekey, NAME, ARG(key_name, PAC_FIELD_REQUIRED),
		    ARG(reencrypt, 0));

static void
rpc_add_key(struct rpc_call *call, const struct vbdev_pac_args *args)
{
	rpc_update_header(call, PAC_UPDATE_ADD_KEY, args);
}
VOLUME_RPC_REGISTER(bdev_pac_add_key, rpc_add_key, NAME, ARG(key_name, PAC_FIELD_REQUIRED));

static void
rpc_remove_key(struct rpc_call *call, const struct vbdev_pac_args *args)
{
	rpc_update_header(call, PAC_UPDATE_REMOVE_KEY, args);
}
VOLUME_RPC_REGISTER(bdev_pac_remove_key, rpc_remove_key, NAME, ARG(key_name, 0), ARG(key_id, 0));

static void
rpc_get_keys_done(void *ctx)
{
	struct rpc_call *call = ctx;
	struct spdk_json_write_ctx *w = spdk_jsonrpc_begin_result(call->request);

	vbdev_pac_slots_write(w, call->pac, &call->update.stats.info);
	spdk_jsonrpc_end_result(call->request, w);
	vbdev_pac_request_end(call->pac, &call->update);
	rpc_call_free(call);
}

static void
rpc_get_keys(struct rpc_call *call, const struct vbdev_pac_args *args)
{
	call->update.done = rpc_get_keys_done;
	rpc_call_start(call, VBDEV_PAC_REQUEST_STATS);
}
VOLUME_RPC_REGISTER(bdev_pac_get_keys, rpc_get_keys, NAME);

static const struct pac_field g_name_only[] = { NAME, {} };

static void
rpc_set_options(struct rpc_call *call, const struct vbdev_pac_args *args)
{
	struct pac_options opts = { .tuning = call->pac->config.opts.tuning };
	struct vbdev_pac_args again = {};
	struct pac_error err;

	/* Decode the parameters again, this time on top of the volume's current tuning. */
	if (vbdev_pac_params_decode(args->params, g_name_only, &again, &opts, 0, &err) != 0) {
		rpc_answer(call, &err);
	} else if (call->pac->reconfiguring) {
		pac_error_set(&err, PAC_E_BUSY,
			      "volume '%s' is still applying other options: try again",
			      call->pac->config.name);
		rpc_answer(call, &err);
	} else {
		call->update.tuning = opts.tuning;
		rpc_call_start(call, VBDEV_PAC_REQUEST_RECONFIG);
	}
	free(again.name);
}

static void
rpc_bdev_pac_set_options(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	rpc_with_volume(request, params, g_name_only, &(struct pac_options){}, rpc_set_options);
}
SPDK_RPC_REGISTER("bdev_pac_set_options", rpc_bdev_pac_set_options, SPDK_RPC_RUNTIME);

static void
rpc_describe_stats(struct rpc_call *call, const struct vbdev_pac_args *args)
{
	struct spdk_json_write_ctx *w = spdk_jsonrpc_begin_result(call->request);

	vbdev_pac_describe_stats(w);
	spdk_jsonrpc_end_result(call->request, w);
	rpc_call_free(call);
}
VOLUME_RPC_REGISTER(bdev_pac_describe_stats, rpc_describe_stats, {});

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
		vbdev_pac_write_stats(call->w, pac, NULL);
	}
	if (call->list) {
		spdk_json_write_array_end(call->w);
	}
	spdk_jsonrpc_end_result(call->request, call->w);
	rpc_call_free(call);
}

static void
rpc_stats_done(void *ctx)
{
	struct rpc_call *call = ctx;

	vbdev_pac_write_stats(call->w, call->pac, &call->update);
	vbdev_pac_request_end(call->pac, &call->update);
	rpc_stats_continue(call, rpc_stats_next(call));
}

static void
rpc_get_stats(struct rpc_call *call, const struct vbdev_pac_args *args)
{
	call->update.type = VBDEV_PAC_REQUEST_STATS;
	call->update.done = rpc_stats_done;
	call->list = call->pac == NULL;
	call->w = spdk_jsonrpc_begin_result(call->request);
	if (call->list) {
		spdk_json_write_array_begin(call->w);
	}
	rpc_stats_continue(call, call->pac ?: rpc_stats_next(call));
}
VOLUME_RPC_REGISTER(bdev_pac_get_stats, rpc_get_stats, ARG(name, 0));
