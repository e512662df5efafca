/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Calls to a running target, over its RPC socket. */

#ifndef CTL_RPC_H
#define CTL_RPC_H

#include "util/error.h"

struct json_object;

/*
 * The socket of the volume's own pac_disk, if it has one. Otherwise the service's, or SPDK's
 * default if only that one exists. The volume's name may be NULL. The next call may overwrite the
 * result.
 */
const char *ctl_rpc_default_socket(const char *volume);

/* Fail with what errno says about an attempt to reach the target. */
int ctl_rpc_explain(const char *path, struct pac_error *err);

/* params may be NULL, and stays the caller's. The caller puts *result. */
int ctl_rpc_call(const char *path, const char *method, struct json_object *params,
		 struct json_object **result, struct pac_error *err);

#endif
