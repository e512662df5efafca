/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The RPCs that make and remove barriers. */

#include "vbdev_pac_barrier.h"
#include "vbdev_pac_examine.h"

#include "spdk/rpc.h"
#include "spdk/util.h"

struct barrier_call {
	struct spdk_jsonrpc_request *request;
	char *name;
	char *base_name;
};

/* bdev_pac_barrier_delete takes only the first. */
static const struct spdk_json_object_decoder g_decoders[] = {
	{ "name", offsetof(struct barrier_call, name), spdk_json_decode_string, false },
	{ "base_bdev_name", offsetof(struct barrier_call, base_name), spdk_json_decode_string,
	  false },
};

static void
call_end(void *ctx, const struct pac_error *err)
{
	struct barrier_call *call = ctx;

	if (err != NULL) {
		spdk_jsonrpc_send_error_response(call->request, err->code, err->message);
	} else if (call->base_name != NULL) {
		struct spdk_json_write_ctx *w = spdk_jsonrpc_begin_result(call->request);

		spdk_json_write_string(w, call->name);
		spdk_jsonrpc_end_result(call->request, w);
	} else {
		spdk_jsonrpc_send_bool_response(call->request, true);
	}
	free(call->name);
	free(call->base_name);
	free(call);
}

/* Returns NULL once it has answered the request. */
static struct barrier_call *
call_begin(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params, size_t count,
	   const char *usage)
{
	struct barrier_call *call = calloc(1, sizeof(*call));
	struct pac_error err;

	if (call == NULL) {
		spdk_jsonrpc_send_error_response(request, PAC_E_NO_MEMORY,
						 "there is no memory for the call");
		return NULL;
	}
	call->request = request;
	if (params == NULL || spdk_json_decode_object(params, g_decoders, count, call) != 0 ||
	    call->name[0] == '\0' || (call->base_name != NULL && call->base_name[0] == '\0')) {
		pac_error_set(&err, PAC_E_INVALID, "this call takes %s", usage);
		call_end(call, &err);
		return NULL;
	}
	return call;
}

static void
call_create(void *ctx)
{
	struct barrier_call *call = ctx;
	struct pac_error err;

	call_end(call,
		 vbdev_pac_barrier_create(call->name, call->base_name, &err) != 0 ? &err : NULL);
}

static void
rpc_bdev_pac_barrier_create(struct spdk_jsonrpc_request *request,
			    const struct spdk_json_val *params)
{
	struct barrier_call *call =
		call_begin(request, params, SPDK_COUNTOF(g_decoders),
			   "name and base_bdev_name: strings that are not empty");

	if (call == NULL) {
		return;
	}
	/* In a config, this call follows the volume's at once, while lvol still loads the store. */
	if ((spdk_bdev_get_by_name(call->base_name) != NULL && !vbdev_pac_examine_is_reading()) ||
	    spdk_bdev_wait_for_examine(call_create, call) != 0) {
		call_create(call);
	}
}
SPDK_RPC_REGISTER("bdev_pac_barrier_create", rpc_bdev_pac_barrier_create, SPDK_RPC_RUNTIME)

static void
rpc_bdev_pac_barrier_delete(struct spdk_jsonrpc_request *request,
			    const struct spdk_json_val *params)
{
	struct barrier_call *call =
		call_begin(request, params, 1, "name: a string that is not empty");

	if (call != NULL) {
		vbdev_pac_barrier_delete(call->name, call_end, call);
	}
}
SPDK_RPC_REGISTER("bdev_pac_barrier_delete", rpc_bdev_pac_barrier_delete, SPDK_RPC_RUNTIME)
