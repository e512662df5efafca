/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Keeps other owners of a volume from writing to its bases: with a reservation on each remote NVMe
 * namespace that the volume has to itself, and with a lock for each file and each remote namespace.
 * Everything here belongs to the app thread.
 */

#ifndef SPDK_VBDEV_PAC_FENCE_H
#define SPDK_VBDEV_PAC_FENCE_H

#include "vbdev_pac_base.h"
#include "vbdev_pac_reconnect.h"
#include "vbdev_pac_reservation.h"

struct vbdev_pac_fence_hold;

struct vbdev_pac_fence {
	/* The caller fills these in, and zeroes the rest. */
	const char *name;
	const struct vbdev_pac_base *bases;
	const uint64_t *lease_end; /* as in struct pac_host */
	struct vbdev_pac_claimant claimant;
	/* The fence is useful only if it shuts other machines out of every medium. */
	bool required;
	bool read_only;
	bool exclusive_anchor; /* see pac_anchor_is_exclusive() */
	struct vbdev_pac_reconnect_guard guard; /* the caller fills in only is_writing and ctx */

	/* The outcome of vbdev_pac_fence_raise(), as pac_volume_fence_done() takes it. */
	bool fenced;
	struct pac_error err;

	enum {
		VBDEV_PAC_FENCE_DOWN,
		VBDEV_PAC_FENCE_RISING,
		VBDEV_PAC_FENCE_UP,
		VBDEV_PAC_FENCE_FALLING,
	} state;
	struct spdk_uuid volume;
	LIST_HEAD(, vbdev_pac_fence_hold) holds;
	struct spdk_poller *timer;
	spdk_msg_fn done;
	void *done_ctx;
};

/*
 * For read_only, before the open: keep writers out of the bases' whole files. That is all the fence
 * that a snapshot gets, as its readers must not shut each other out, nor its origin on the same
 * medium. Returns 0 or the code in err. Whatever the outcome, vbdev_pac_fence_lower() must follow.
 */
int vbdev_pac_fence_share(struct vbdev_pac_fence *fence, struct pac_error *err);

/* done is called later. Whatever the outcome, vbdev_pac_fence_lower() must follow. */
void vbdev_pac_fence_raise(struct vbdev_pac_fence *fence, const struct spdk_uuid *volume,
			   spdk_msg_fn done, void *ctx);

/* Update the fence after a raid has changed its members, or a controller has reconnected. */
void vbdev_pac_fence_refresh(struct vbdev_pac_fence *fence);

/* Needs all I/O to have ended. done is called later. Accepts a fence that was never raised. */
void vbdev_pac_fence_lower(struct vbdev_pac_fence *fence, spdk_msg_fn done, void *ctx);

#endif
