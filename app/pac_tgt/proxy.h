/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The target's RPC socket. SPDK has no hook that sees every call, so pac_tgt listens in its place,
 * passes each request on, and lets the keeper act before and after it.
 */

#ifndef PAC_PROXY_H
#define PAC_PROXY_H

#include "spdk/event.h"

#include "util/error.h"

/* Call before spdk_app_start(). Moves SPDK to a socket beside this one. Returns 0 or err's code. */
int tgt_proxy_init(struct spdk_app_opts *opts, bool asleep, struct pac_error *err);

/* For a proxy that began asleep: wait until a call needs SPDK. A list of the volumes does not. */
void tgt_proxy_await_call(void);

/* Remove the socket. */
void tgt_proxy_fini(void);

#endif
