/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_stats.h"

#include "spdk/rpc.h"

typedef void (*rpc_result_fn)(struct spdk_json_write_ctx *w, const struct pac_stats *stats);

/* An RPC that waits for an update thread. It belongs to the app thread. */
struct rpc_call {
	struct spdk_jsonrpc_request *request;
	struct vbdev_pac *pac;
	struct vbdev_pac_request update;
	rpc_result_fn write_result; /* NULL if the result is true */
	struct spdk_uuid uuid; /* for destroy */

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
rpc_send_result(struct spdk_jsonrpc_request *request, const struct vbdev_pac_request *update,
		rpc_result_fn write_result)
{
	struct spdk_json_write_ctx *w;

	if (update->err.code != 0 || write_result == NULL) {
		rpc_send_outcome(request, update->err.code != 0 ? &update->err : NULL);
		return;
	}
	w = spdk_jsonrpc_begin_result(request);
	write_result(w, &update->stats);
	spdk_jsonrpc_end_result(request, w);
}

static void
rpc_call_done(void *ctx)
{
	struct rpc_call *call = ctx;

	rpc_send_result(call->request, &call->update, call->write_result);
	vbdev_pac_request_end(call->pac, &call->update);
	free(call);
}

/* A copy that outlives the RPC's function. Answers the request if it returns NULL. */
static struct rpc_call *
rpc_call_create(const struct rpc_call *model)
{
	struct rpc_call *call = malloc(sizeof(*call));

	if (call == NULL) {
		spdk_jsonrpc_send_error_response(model->request, PAC_E_NO_MEMORY,
						 "there is no memory for the call");
		return NULL;
	}
	*call = *model;
	call->update.ctx = call;
	if (call->update.done == NULL) {
		call->update.done = rpc_call_done;
	}
	return call;
}

/* Send a copy of the call to its volume's update thread, or answer the request. */
static void
rpc_call_start(const struct rpc_call *model)
{
	struct pac_error err;
	struct rpc_call *call;

	if (vbdev_pac_check_open(model->pac, &err) != 0) {
		rpc_send_error(model->request, &err);
		return;
	}
	call = rpc_call_create(model);
	if (call != NULL) {
		vbdev_pac_request_start(call->pac, &call->update);
	}
}

/* pac is the volume that args name, and is NULL only if the name may be left out and was. */
typedef void (*rpc_volume_fn)(struct spdk_jsonrpc_request *request, struct vbdev_pac *pac,
			      const struct vbdev_pac_args *args);

static void
rpc_with_volume(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params,
		enum vbdev_pac_args_kind kind, rpc_volume_fn fn)
{
	struct vbdev_pac *pac = NULL;
	struct vbdev_pac_args args;
	struct pac_error err;

	if (vbdev_pac_args_decode(params, kind, &args, &err) != 0 ||
	    (args.name != NULL && (pac = vbdev_pac_find(args.name, &err)) == NULL)) {
		rpc_send_error(request, &err);
	} else {
		fn(request, pac, &args);
	}
	vbdev_pac_args_free(&args);
}

#define VOLUME_RPC_REGISTER(method, fn, kind)                         \
	static void fn##_decode(struct spdk_jsonrpc_request *request, \
				const struct spdk_json_val *params)   \
	{                                                             \
		rpc_with_volume(request, params, kind, fn);           \
	}                                                             \
	SPDK_RPC_REGISTER(method, fn##_decode, SPDK_RPC_RUNTIME)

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
rpc_delete(struct spdk_jsonrpc_request *request, struct vbdev_pac *pac,
	   const struct vbdev_pac_args *args)
{
	vbdev_pac_delete(pac, rpc_send_outcome, request);
}
VOLUME_RPC_REGISTER("bdev_pac_delete", rpc_delete, VBDEV_PAC_ARGS_NAME);

static void
rpc_destroy_continue(void *ctx)
{
	struct rpc_call *call = ctx;

	vbdev_pac_destroy(call->pac, &call->uuid, &call->update.stats, rpc_send_outcome,
			  call->request);
	vbdev_pac_request_end(call->pac, &call->update);
	free(call);
}

static void
rpc_destroy(struct spdk_jsonrpc_request *request, struct vbdev_pac *pac,
	    const struct vbdev_pac_args *args)
{
	if (vbdev_pac_get_phase(pac) != NULL) {
		vbdev_pac_destroy(pac, &args->uuid, NULL, rpc_send_outcome, request);
		return;
	}
	rpc_call_start(&(struct rpc_call){
		.request = request,
		.pac = pac,
		.update = { .type = VBDEV_PAC_REQUEST_STATS, .done = rpc_destroy_continue },
		.uuid = args->uuid,
	});
}
VOLUME_RPC_REGISTER("bdev_pac_destroy", rpc_destroy, VBDEV_PAC_ARGS_DESTROY);

static void
rpc_seal(struct spdk_jsonrpc_request *request, struct vbdev_pac *pac,
	 const struct vbdev_pac_args *args)
{
	rpc_call_start(&(struct rpc_call){
		.request = request,
		.pac = pac,
		.update.type = VBDEV_PAC_REQUEST_SEAL,
		.write_result = vbdev_pac_write_seal,
	});
}
VOLUME_RPC_REGISTER("bdev_pac_seal", rpc_seal, VBDEV_PAC_ARGS_NAME);

static void
rpc_retry(struct spdk_jsonrpc_request *request, struct vbdev_pac *pac,
	  const struct vbdev_pac_args *args)
{
	vbdev_pac_retry(pac, args, rpc_send_outcome, request);
}
VOLUME_RPC_REGISTER("bdev_pac_retry", rpc_retry, VBDEV_PAC_ARGS_RETRY);

static void
rpc_scrub_start(struct spdk_jsonrpc_request *request, struct vbdev_pac *pac,
		const struct vbdev_pac_args *args)
{
	vbdev_pac_check_key(pac);
	rpc_call_start(&(struct rpc_call){
		.request = request,
		.pac = pac,
		.update.type = VBDEV_PAC_REQUEST_SCRUB_START,
		.update.scrub = { .rate_mib = args->rate_mib, .compact = args->compact },
		.write_result = vbdev_pac_write_scrub,
	});
}
VOLUME_RPC_REGISTER("bdev_pac_scrub_start", rpc_scrub_start, VBDEV_PAC_ARGS_SCRUB);

static void
rpc_scrub_stop(struct spdk_jsonrpc_request *request, struct vbdev_pac *pac,
	       const struct vbdev_pac_args *args)
{
	rpc_call_start(&(struct rpc_call){
		.request = request,
		.pac = pac,
		.update.type = VBDEV_PAC_REQUEST_SCRUB_STOP,
		.write_result = vbdev_pac_write_scrub,
	});
}
VOLUME_RPC_REGISTER("bdev_pac_scrub_stop", rpc_scrub_stop, VBDEV_PAC_ARGS_NAME);

static void
rpc_amend(struct spdk_jsonrpc_request *request, struct vbdev_pac *pac,
	  const struct vbdev_pac_args *args, vbdev_pac_amend_fn done)
{
	struct pac_error err;

	if (vbdev_pac_check_open(pac, &err) != 0 ||
	    vbdev_pac_amend(pac, args, done, request, &err) != 0) {
		rpc_send_error(request, &err);
	}
}

static void
rpc_rekey_done(void *ctx, const struct vbdev_pac_request *outcome)
{
	rpc_send_result(ctx, outcome, vbdev_pac_write_rekey);
}

static void
rpc_rekey(struct spdk_jsonrpc_request *request, struct vbdev_pac *pac,
	  const struct vbdev_pac_args *args)
{
	rpc_amend(request, pac, args, rpc_rekey_done);
}
VOLUME_RPC_REGISTER("bdev_pac_rekey", rpc_rekey, VBDEV_PAC_ARGS_REKEY);

static void
rpc_grow_done(void *ctx, const struct vbdev_pac_request *outcome)
{
	rpc_send_result(ctx, outcome, vbdev_pac_write_size);
}

static void
rpc_grow(struct spdk_jsonrpc_request *request, struct vbdev_pac *pac,
	 const struct vbdev_pac_args *args)
{
	rpc_amend(request, pac, args, rpc_grow_done);
}
VOLUME_RPC_REGISTER("bdev_pac_grow", rpc_grow, VBDEV_PAC_ARGS_GROW);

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
		pac_error_set(err, PAC_E_BUSY,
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
	struct rpc_call call = { .request = request, .update.type = VBDEV_PAC_REQUEST_TUNE };
	struct pac_error err;

	call.pac = tuning_decode(params, &call.update.tuning, &err);
	if (call.pac == NULL) {
		rpc_send_error(request, &err);
		return;
	}
	rpc_call_start(&call);
}
SPDK_RPC_REGISTER("bdev_pac_set_options", rpc_bdev_pac_set_options, SPDK_RPC_RUNTIME);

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
	free(call);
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
rpc_get_stats(struct spdk_jsonrpc_request *request, struct vbdev_pac *pac,
	      const struct vbdev_pac_args *args)
{
	struct rpc_call *call = rpc_call_create(&(struct rpc_call){
		.request = request,
		.update = { .type = VBDEV_PAC_REQUEST_STATS, .done = rpc_stats_done },
		.list = pac == NULL,
	});

	if (call == NULL) {
		return;
	}
	call->w = spdk_jsonrpc_begin_result(request);
	if (call->list) {
		spdk_json_write_array_begin(call->w);
		pac = rpc_stats_next(call);
	}
	rpc_stats_continue(call, pac);
}
VOLUME_RPC_REGISTER("bdev_pac_get_stats", rpc_get_stats, VBDEV_PAC_ARGS_STATS);
