/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A view serves the bases as they were at a freeze to one reader, on a socket: see view_wire.h.
 *
 * It runs on the update thread, and reactors forward the writes that could matter to that thread's
 * queue. The view holds a write there until the blocks' old contents have been read and queued for
 * the reader. The volume always comes first: whatever goes wrong ends the view, and frees the
 * writes.
 */

#ifndef SPDK_VBDEV_PAC_VIEW_H
#define SPDK_VBDEV_PAC_VIEW_H

#include "vbdev_pac_update.h"

/* These functions and their callbacks run on the app thread. */

/* fd is a connected socket, which the caller closes after the free. Returns NULL without memory. */
struct vbdev_pac_view *vbdev_pac_view_create(struct vbdev_pac_update *update, int fd);

/* Needs a view that has ended, or never started. Accepts NULL. */
void vbdev_pac_view_free(struct vbdev_pac_view *view);

/*
 * Call this while the bases are frozen, and thaw after started. ended follows started, sooner or
 * later. The volume must not close before that, and vbdev_pac_update_hurry() ends the view.
 */
void vbdev_pac_view_start(struct vbdev_pac_view *view, const struct pac_freeze *freeze,
			  spdk_msg_fn started, spdk_msg_fn ended, void *ctx);

#endif
