/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The start and the end of a target's process, for pac_tgt and pac_disk. Linking this file also
 * refuses a CPU that SPDK cannot run on.
 */

#ifndef PAC_PROCESS_H
#define PAC_PROCESS_H

#include "spdk/event.h"

/* Call after spdk_app_opts_init(). Forbids core dumps, and suits the log to systemd's journal. */
void tgt_process_prepare(struct spdk_app_opts *opts);

/*
 * Exit without running destructors. DPDK's destructor unmaps memory that its vhost thread, which
 * nothing stops, reads once a second. A clean shutdown would sometimes crash.
 */
void tgt_process_exit(int status) __attribute__((noreturn));

#endif
