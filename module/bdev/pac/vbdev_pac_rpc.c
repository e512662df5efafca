/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_stats.h"
#include "vbdev_pac_volume.h"

#include "spdk/rpc.h"

/* An RPC that waits for an update thread. It belongs to the app thread. */
struct rpc_call {
	struct spdk_jsonrpc_request *request;
	struct vbdev_pac *pac;
	struct vbdev_pac_request update;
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
rpc_send_result(void *ctx, const struct vbdev_pac_request *update)
{
	struct spdk_json_write_ctx *w;

	if (update->err.code != 0) {
		rpc_send_error(ctx, &update->err);
		return;
	}
	w = spdk_jsonrpc_begin_result(ctx);
	vbdev_pac_write_result(w, update);
	spdk_jsonrpc_end_result(ctx, w);
}

static void
rpc_call_done(void *ctx)
{
	struct rpc_call *call = ctx;

	rpc_send_result(call->request, &call->update);
	vbdev_pac_request_end(call->pac, &call->update);
	free(call);
}

/* Copy the call to the heap. On failure, sends the error response and returns NULL. */
static struct rpc_call *
rpc_call_create(struct spdk_jsonrpc_request *request, const struct rpc_call *model)
{
	struct rpc_call *call = malloc(sizeof(*call));

	if (call == NULL) {
		spdk_jsonrpc_send_error_response(request, PAC_E_NO_MEMORY,
						 "there is no memory for the call");
		return NULL;
	}
	*call = *model;
	call->request = request;
	call->update.ctx = call;
	if (call->update.done == NULL) {
		call->update.done = rpc_call_done;
	}
	return call;
}

/* Send a copy of the call to its volume's update thread, or answer the request. */
static void
rpc_call_start(struct spdk_jsonrpc_request *request, struct vbdev_pac *pac,
	       const struct rpc_call *model)
{
	struct pac_error err;
	struct rpc_call *call;

	if (vbdev_pac_check_open(pac, &err) != 0) {
		rpc_send_error(request, &err);
		return;
	}
	call = rpc_call_create(request, model);
	if (call != NULL) {
		call->pac = pac;
		vbdev_pac_request_start(pac, &call->update);
	}
}

/* pac is the volume that args names, or NULL if the name is optional and was omitted. */
typedef void (*rpc_volume_fn)(struct spdk_jsonrpc_request *request, struct vbdev_pac *pac,
			      const struct vbdev_pac_args *args);

static void
rpc_with_volume(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params,
		const struct pac_field *fields, struct pac_options *opts, rpc_volume_fn fn)
{
	struct vbdev_pac_args args = { .params = params };
	struct vbdev_pac *pac = NULL;
	struct pac_error err;

	if (vbdev_pac_params_decode(params, fields, &args, opts, PAC_FIELD_TUNABLE, &err) != 0 ||
	    (args.name != NULL && (pac = vbdev_pac_find(args.name, &err)) == NULL)) {
		rpc_send_error(request, &err);
	} else {
		fn(request, pac, &args);
	}
	free(args.name);
	free(args.key_name);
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
VOLUME_RPC_REGISTER(bdev_pac_delete, rpc_delete, NAME);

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
	rpc_call_start(
		request, pac,
		&(struct rpc_call){
			.update = { .type = VBDEV_PAC_REQUEST_STATS, .done = rpc_destroy_continue },
			.uuid = args->uuid,
		});
}
VOLUME_RPC_REGISTER(bdev_pac_destroy, rpc_destroy, NAME,
		    PAC_FIELD("uuid", vbdev_pac_args, uuid.u.raw, PAC_FIELD_REQUIRED));

static void
rpc_seal(struct spdk_jsonrpc_request *request, struct vbdev_pac *pac,
	 const struct vbdev_pac_args *args)
{
	rpc_call_start(request, pac, &(struct rpc_call){ .update.type = VBDEV_PAC_REQUEST_SEAL });
}
VOLUME_RPC_REGISTER(bdev_pac_seal, rpc_seal, NAME);

static void
rpc_retry(struct spdk_jsonrpc_request *request, struct vbdev_pac *pac,
	  const struct vbdev_pac_args *args)
{
	vbdev_pac_retry(pac, args, rpc_send_outcome, request);
}
VOLUME_RPC_REGISTER(bdev_pac_retry, rpc_retry, NAME, ARG(base_fenced, 0),
		    ARG(clients_restarted, 0));

static void
rpc_scrub_start(struct spdk_jsonrpc_request *request, struct vbdev_pac *pac,
		const struct vbdev_pac_args *args)
{
	if (vbdev_pac_get_phase(pac) == NULL) {
		vbdev_pac_key_watch_check(&pac->key_watch);
	}
	rpc_call_start(
		request, pac,
		&(struct rpc_call){
			.update.type = VBDEV_PAC_REQUEST_SCRUB_START,
			.update.scrub = { .rate_mib = args->rate_mib, .compact = args->compact },
		});
}
VOLUME_RPC_REGISTER(bdev_pac_scrub_start, rpc_scrub_start, NAME, ARG(compact, 0), ARG(rate_mib, 0));

static void
rpc_scrub_stop(struct spdk_jsonrpc_request *request, struct vbdev_pac *pac,
	       const struct vbdev_pac_args *args)
{
	rpc_call_start(request, pac,
		       &(struct rpc_call){ .update.type = VBDEV_PAC_REQUEST_SCRUB_STOP });
}
VOLUME_RPC_REGISTER(bdev_pac_scrub_stop, rpc_scrub_stop, NAME);

/* A rekey or a growth. */
static void
rpc_update_header(struct spdk_jsonrpc_request *request, struct vbdev_pac *pac,
		  const struct vbdev_pac_args *args)
{
	struct pac_error err;

	if (vbdev_pac_check_open(pac, &err) != 0 ||
	    vbdev_pac_update_header(pac, args, rpc_send_result, request, &err) != 0) {
		rpc_send_error(request, &err);
	}
}
VOLUME_RPC_REGISTER(bdev_pac_rekey, rpc_update_header, NAME, ARG(key_name, PAC_FIELD_REQUIRED),
		    ARG(reencrypt, 0));
VOLUME_RPC_REGISTER(bdev_pac_grow, rpc_update_header, NAME, ARG(size_mib, PAC_FIELD_IN_HEADER));

static const struct pac_field g_name_only[] = { NAME, {} };

static void
rpc_set_options(struct spdk_jsonrpc_request *request, struct vbdev_pac *pac,
		const struct vbdev_pac_args *args)
{
	struct pac_options opts = { .tuning = pac->config.opts.tuning };
	struct vbdev_pac_args again = {};
	struct pac_error err;

	/* Decode the parameters again, this time on top of the volume's current tuning. */
	if (vbdev_pac_params_decode(args->params, g_name_only, &again, &opts, 0, &err) != 0) {
		rpc_send_error(request, &err);
	} else if (pac->reconfiguring) {
		spdk_jsonrpc_send_error_response_fmt(
			request, PAC_E_BUSY,
			"volume '%s' is still applying other options: try again", pac->config.name);
	} else {
		rpc_call_start(request, pac,
			       &(struct rpc_call){
				       .update = { .type = VBDEV_PAC_REQUEST_RECONFIG,
						   .tuning = opts.tuning },
			       });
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
rpc_describe_stats(struct spdk_jsonrpc_request *request, struct vbdev_pac *pac,
		   const struct vbdev_pac_args *args)
{
	struct spdk_json_write_ctx *w = spdk_jsonrpc_begin_result(request);

	vbdev_pac_describe_stats(w);
	spdk_jsonrpc_end_result(request, w);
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
	struct rpc_call *call = rpc_call_create(
		request,
		&(struct rpc_call){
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
VOLUME_RPC_REGISTER(bdev_pac_get_stats, rpc_get_stats, ARG(name, 0));
