/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * SPDK's RPC server, polled only while it has a client. SPDK's own poller would wake the process
 * 250 times a second. These run on the app thread.
 */

#ifndef PAC_DISK_RPC_SERVER_H
#define PAC_DISK_RPC_SERVER_H

#include "util/error.h"

/* The path must stay valid. */
int disk_rpc_server_start(const char *path, struct pac_error *err);
void disk_rpc_server_stop(void);

#endif
