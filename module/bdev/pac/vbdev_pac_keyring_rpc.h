/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Handlers for a program that takes keyring_file's calls itself, and leaves SPDK's module out. */

#ifndef SPDK_VBDEV_PAC_KEYRING_RPC_H
#define SPDK_VBDEV_PAC_KEYRING_RPC_H

#include "spdk/rpc.h"

void vbdev_pac_rpc_add_key_file(struct spdk_jsonrpc_request *request,
				const struct spdk_json_val *params);

void vbdev_pac_rpc_remove_key_source(struct spdk_jsonrpc_request *request,
				     const struct spdk_json_val *params);

#endif
