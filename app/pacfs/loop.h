/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The threads that take the kernel's requests. One of them has the turn, and serves request after
 * request, so a program that makes its calls one by one does not have to wake a thread for each.
 * It passes the turn on only when it is about to wait for the store or the anchor.
 */

#ifndef PACFS_LOOP_H
#define PACFS_LOOP_H

#include <fuse_lowlevel.h>

/*
 * Call this before starting any thread that takes signals. From then on SIGINT, SIGTERM and SIGHUP
 * only end the loop. Returns 0 or a negative errno.
 */
int cli_loop_prepare(void);

/* Serve until an unmount or such a signal. Returns 0 or a negative errno. */
int cli_loop_run(struct fuse_session *session);

/* Let another thread take the next requests. Does nothing outside a request. */
void cli_loop_pass_turn(void);

#endif
