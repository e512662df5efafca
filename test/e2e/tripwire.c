/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Preloaded into a target, this kills it at a chosen step. A step is a point at which something
 * is about to become durable: the flush of an aio base, or the sync that ends each change of a file
 * anchor. That is an fsync() of its folder after a rename, and an fdatasync() after an overwrite.
 *
 * With fail, that step and all later ones fail instead, until it is armed anew.
 */

#include "spdk/rpc.h"
#include "spdk/util.h"

#include "anchor/call.h"

#include <sys/prctl.h>
#include <sys/syscall.h>

struct tripwire {
	uint32_t step; /* counts down to 1; 0 if it is not armed */
	bool fail;
};

static struct tripwire g_wire;
static pthread_mutex_t g_lock = PTHREAD_MUTEX_INITIALIZER;

static bool
step_fails(void)
{
	bool tripped;

	pthread_mutex_lock(&g_lock);
	tripped = g_wire.step == 1;
	g_wire.step -= g_wire.step > 1;
	if (tripped && !g_wire.fail) {
		raise(SIGKILL);
	}
	pthread_mutex_unlock(&g_lock);
	return tripped;
}

static bool
is_anchor_thread(void)
{
	char name[16];

	return prctl(PR_GET_NAME, name) == 0 && strcmp(name, "pac_anchor") == 0;
}

int
fsync(int fd)
{
	struct stat status;

	/*
	 * The anchor's next file changes nothing until it is renamed. The folders that other
	 * threads sync are those of a key file.
	 */
	if (fstat(fd, &status) == 0 &&
	    (S_ISDIR(status.st_mode) ? is_anchor_thread() : status.st_size > PAC_ANCHOR_SIZE) &&
	    step_fails()) {
		errno = EIO;
		return -1;
	}
	return syscall(SYS_fsync, fd);
}

int
fdatasync(int fd)
{
	if (is_anchor_thread() && step_fails()) {
		errno = EIO;
		return -1;
	}
	return syscall(SYS_fdatasync, fd);
}

static const struct spdk_json_object_decoder g_decoders[] = {
	{ "step", offsetof(struct tripwire, step), spdk_json_decode_uint32, false },
	{ "fail", offsetof(struct tripwire, fail), spdk_json_decode_bool, true },
};

static void
rpc_tripwire_arm(struct spdk_jsonrpc_request *request, const struct spdk_json_val *params)
{
	struct tripwire wire = {};

	if (spdk_json_decode_object(params, g_decoders, SPDK_COUNTOF(g_decoders), &wire) != 0) {
		spdk_jsonrpc_send_error_response(request, -EINVAL, "step is required");
		return;
	}
	pthread_mutex_lock(&g_lock);
	g_wire = wire;
	pthread_mutex_unlock(&g_lock);
	spdk_jsonrpc_send_bool_response(request, true);
}
SPDK_RPC_REGISTER("tripwire_arm", rpc_tripwire_arm, SPDK_RPC_RUNTIME)
