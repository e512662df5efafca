/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Anchors, named by URI. Each runs its calls, which block, on a thread of its own. */

#ifndef PAC_ANCHOR_H
#define PAC_ANCHOR_H

#include "anchor/call.h"

struct pac_anchor;

/*
 * Runs on the anchor's thread, and must neither submit nor release. The outcome is valid until
 * the next call or the release.
 */
typedef void (*pac_anchor_done_fn)(void *arg, const struct pac_anchor_call *outcome);

/*
 * Check the URI and start the thread, which inherits the caller's CPU affinity. Does not
 * block or touch the store. Returns NULL, with PAC_E_INVALID or PAC_E_NO_MEMORY, on failure.
 */
struct pac_anchor *pac_anchor_create(const char *uri, const struct pac_anchor_opts *opts,
				     struct pac_error *err);

/*
 * For pac_host.lease_end: NULL unless ownership is a lease. It is valid until the release, and is
 * on the clock of pac_clock_ns().
 */
const uint64_t *pac_anchor_lease_end(const struct pac_anchor *anchor);

/* Whether the record outlives the anchor, so that the volume can be opened again. */
bool pac_anchor_is_persistent(const struct pac_anchor *anchor);

/* Whether nobody, on any machine, can take the anchor from an owner that is still alive. */
bool pac_anchor_is_exclusive(const struct pac_anchor *anchor);

/*
 * Start a call, which is copied; never blocks. Only one may be outstanding: the caller must have
 * heard from the last call's callback.
 */
void pac_anchor_submit(struct pac_anchor *anchor, const struct pac_anchor_call *call,
		       pac_anchor_done_fn done, void *arg);

/*
 * Give up ownership and free the anchor; never waits for the store. When this returns, no
 * callback is running or will run. With no call outstanding, ownership has been given up too.
 * Otherwise the thread does that when its call returns. Accepts NULL.
 */
void pac_anchor_release(struct pac_anchor *anchor);

#endif
