/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The calls of SPDK's keyring_file, which this program does not link. That module refuses a file
 * without telling the caller why, refuses the secrets that Kubernetes mounts for a group, and
 * leaves copies of a key in freed memory.
 */

#include "../../module/bdev/pac/vbdev_pac_keyring_rpc.h"

SPDK_RPC_REGISTER("keyring_file_add_key", vbdev_pac_rpc_add_key_file, SPDK_RPC_RUNTIME)
SPDK_RPC_REGISTER("keyring_file_remove_key", vbdev_pac_rpc_remove_key_source, SPDK_RPC_RUNTIME)
