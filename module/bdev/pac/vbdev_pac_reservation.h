/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A write-exclusive reservation on a remote NVMe namespace. All of it runs on the app thread.
 *
 * The commands go through an I/O queue of their own, because a raid or another layer may have
 * claimed the namespace's bdev, and because bdev_nvme could hold them for ever.
 */

#ifndef SPDK_VBDEV_PAC_RESERVATION_H
#define SPDK_VBDEV_PAC_RESERVATION_H

#include "spdk/bdev.h"

enum vbdev_pac_reservation_goal {
	/* Preempt any holder of the reservation, and abort that host's commands. */
	VBDEV_PAC_RESERVATION_TAKE,
	/* Acquire the reservation only if it is free, as after the target has restarted. */
	VBDEV_PAC_RESERVATION_KEEP,
	/* Release the reservation, unless it shuts out an earlier owner that may be alive. */
	VBDEV_PAC_RESERVATION_RELEASE,
};

/* The owner that wants the reservation. */
struct vbdev_pac_claimant {
	uint32_t machine;
	/* The operator has stated that no earlier owner can write. */
	bool alone;
};

struct vbdev_pac_reservation {
	struct vbdev_pac_claimant claimant;
	const uint64_t *lease_end; /* as in struct pac_host */
	/* Another process on this machine has the volume open. */
	bool local_rival;
	/* Take the reservation only if that shuts an earlier holder out for good. */
	bool must_take_over;
	/* The claimant cannot write over a later owner, even if the target forgets reservations. */
	bool harmless;

	/* The reservation had an earlier holder, which can no longer write. */
	bool took_over;
	/* That holder may be alive, and would write again once the reservation is gone. */
	bool guarding;
};

/*
 * status is 0, -ENOTSUP if the namespace has no reservations, -EBUSY if another host holds it,
 * -ENOLCK if must_take_over cannot be met, in which case nothing has changed, or another negative
 * errno if the namespace did not answer in time or refused.
 */
typedef void (*vbdev_pac_reservation_fn)(void *ctx, int status);

/*
 * Returns 0 and calls done later, within seconds, or returns a negative errno. The reservation
 * must last until then. The caller fills in its first group of fields, and zeroes the rest.
 */
int vbdev_pac_reservation_seek(struct vbdev_pac_reservation *reservation, const char *bdev_name,
			       enum vbdev_pac_reservation_goal goal, vbdev_pac_reservation_fn done,
			       void *ctx);

#endif
