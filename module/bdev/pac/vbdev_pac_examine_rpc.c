/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The RPCs that let other modules examine a bdev, and that reserve names against impostors. */

#include "vbdev_pac_examine.h"

#include "spdk/rpc.h"
#include "spdk/util.h"

struct examine_args {
	char *name;
	char *module;
	char *lvs_name;
};

/* bdev_pac_reserve_name takes only the first. */
static const struct spdk_json_object_decoder g_decoders[] = {
	{ "name", offsetof(struct examine_args, name), spdk_json_decode_string, false },
	{ "module", offsetof(struct examine_args, module), spdk_json_decode_string, true },
	{ "lvs_name", offsetof(struct examine_args, lvs_name), spdk_json_decode_string, true },
};

static bool
decode_args(const struct spdk_json_val *params, size_t count, struct examine_args *args)
{
	return params != NULL && spdk_json_decode_object(params, g_decoders, count, args) == 0 &&
	       args->name[0] != '\0';
}

static void
rpc_examined(void *request)
{
	spdk_jsonrpc_send_bool_response(request, true);
}

static void
rpc_bdev_pac_examine(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct examine_args args = {};
	struct pac_error err;

	if (!decode_args(params, SPDK_COUNTOF(g_decoders), &args)) {
		spdk_jsonrpc_send_error_response(
			request, PAC_E_INVALID,
			"this call takes name, a string that is not empty, and optionally the "
			"strings module and lvs_name");
	} else if (vbdev_pac_examine_permit(args.name, args.module != NULL ? args.module : "lvol",
					    args.lvs_name, &err) != 0) {
		spdk_jsonrpc_send_error_response(request, err.code, err.message);
	} else if (spdk_bdev_wait_for_examine(rpc_examined, request) != 0) {
		spdk_jsonrpc_send_error_response(request, PAC_E_NO_MEMORY,
						 "there is no memory to wait for the examine");
	}
	free(args.name);
	free(args.module);
	free(args.lvs_name);
}
SPDK_RPC_REGISTER("bdev_pac_examine", rpc_bdev_pac_examine, SPDK_RPC_RUNTIME)

static void
rpc_bdev_pac_reserve_name(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct examine_args args = {};
	struct pac_error err;

	if (!decode_args(params, 1, &args)) {
		spdk_jsonrpc_send_error_response(
			request, PAC_E_INVALID, "this call takes name: a string that is not empty");
	} else if (vbdev_pac_examine_reserve(args.name, &err) != 0) {
		spdk_jsonrpc_send_error_response(request, err.code, err.message);
	} else {
		spdk_jsonrpc_send_bool_response(request, true);
	}
	free(args.name);
}
SPDK_RPC_REGISTER("bdev_pac_reserve_name", rpc_bdev_pac_reserve_name, SPDK_RPC_RUNTIME)
