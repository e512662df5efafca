/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Calls to a running target, over its RPC socket. */

#ifndef CTL_RPC_H
#define CTL_RPC_H

#include "util/error.h"

struct json_object;

/* The service's socket, or SPDK's default if only that one exists. */
const char *ctl_rpc_default_socket(void);

/* Call a method that takes no parameters. The caller puts *result. */
int ctl_rpc_call(const char *path, const char *method, struct json_object **result,
		 struct pac_error *err);

#endif
