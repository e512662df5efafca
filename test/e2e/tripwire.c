/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Preloaded into a target, this kills it at a chosen step. A step is a point at which something
 * is about to become durable: the flush of an aio base, or that of a file anchor's folder, which
 * follows each change of the anchor. Both are an fsync().
 */

#include "spdk/rpc.h"

#include "anchor/call.h"

#include <sys/syscall.h>

/* Steps until the kill. Atomic. It never counts down to zero unless it was armed. */
static int64_t g_steps;

int
fsync(int fd)
{
	struct stat status;

	/* The anchor's next file changes nothing until it is renamed. */
	if (fstat(fd, &status) == 0 &&
	    (S_ISDIR(status.st_mode) || status.st_size > PAC_ANCHOR_SIZE) &&
	    __atomic_sub_fetch(&g_steps, 1, __ATOMIC_RELAXED) == 0) {
		raise(SIGKILL);
	}
	return syscall(SYS_fsync, fd);
}

static void
rpc_tripwire_arm(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	static const struct spdk_json_object_decoder decoder = { "step", 0, spdk_json_decode_uint32,
								 false };
	uint32_t step;

	if (spdk_json_decode_object(params, &decoder, 1, &step) != 0) {
		spdk_jsonrpc_send_error_response(request, -EINVAL, "step is required");
		return;
	}
	__atomic_store_n(&g_steps, step, __ATOMIC_RELAXED);
	spdk_jsonrpc_send_bool_response(request, true);
}
SPDK_RPC_REGISTER("tripwire_arm", rpc_tripwire_arm, SPDK_RPC_RUNTIME)
