/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * When a lack of spdk_bdev_ios could deadlock a base.
 *
 * A virtual base needs more spdk_bdev_ios to complete the one that it has accepted, and so does any
 * base if SPDK splits the I/O. It waits for them on the submitting thread, and only a completion on
 * that thread ends the wait. So it waits for ever if all of that thread's spdk_bdev_ios belong to
 * I/O that waits for the base.
 */

#ifndef SPDK_VBDEV_PAC_SHORTAGE_H
#define SPDK_VBDEV_PAC_SHORTAGE_H

#include "vbdev_pac_survey.h"

#include "spdk/env.h"

/* Constant once made. Any thread may use it. */
struct vbdev_pac_shortage {
	const struct spdk_mempool *pool; /* SPDK's, of spdk_bdev_ios */
	/* With this many free, the base gets what it needs before clients can take the rest. */
	size_t ample;
};

/* On the app thread. Returns 0 or PAC_E_UNSUPPORTED. */
int vbdev_pac_shortage_init(struct vbdev_pac_shortage *shortage, const struct spdk_bdev *base,
			    const struct vbdev_pac_survey *survey, struct pac_error *err);

/* Whether the base's I/O must make do with the spdk_bdev_ios that its thread has cached. */
static inline bool
vbdev_pac_shortage_looms(const struct vbdev_pac_shortage *shortage)
{
	return spdk_mempool_count(shortage->pool) < shortage->ample;
}

/*
 * How many spdk_bdev_ios a read or a write of these sectors may hold, in the base itself. Splits by
 * segments are left out: only disks have those, and their pieces wait for nothing.
 */
uint32_t vbdev_pac_shortage_cost(const struct spdk_bdev *base, uint64_t sector, uint64_t count);

#endif
