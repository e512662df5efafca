/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A barrier is a thin bdev above an lvol, or above another stack on volumes. It passes I/O down,
 * and takes flushes straight to the volumes. Its reads and writes carry tickets, so the volumes
 * treat them as they would a direct client's. Every other change through the stack is still sealed
 * before it completes. No state says that "all lvols have barriers", so none can be out of date.
 *
 * Everything here belongs to the app thread, unless it says otherwise.
 */

#ifndef SPDK_VBDEV_PAC_BARRIER_H
#define SPDK_VBDEV_PAC_BARRIER_H

#include "spdk/bdev_module.h"

#include "engine/pac.h"

/* Each flush goes to all of a barrier's volumes. */
#define VBDEV_PAC_BARRIER_MAX_VOLUMES 32

/* Also the io_device of its channels. Constant while the bdev is registered, but for the flags. */
struct vbdev_pac_barrier {
	struct spdk_bdev bdev;
	struct spdk_bdev_desc *base;
	struct spdk_bdev_desc *volumes[VBDEV_PAC_BARRIER_MAX_VOLUMES];
	int volume_count;

	/* Atomic, and as in struct vbdev_pac_disk. */
	bool unstacked_changes;
	bool networked;

	/* The outcome of the last seal, and who waits for it. */
	struct pac_error close_err;
	pac_done_fn delete_done;
	void *delete_arg;
};

extern struct spdk_bdev_module g_pac_barrier_if;

/* On any thread. Returns NULL if the bdev is no barrier. */
static inline struct vbdev_pac_barrier *
vbdev_pac_barrier_of(const struct spdk_bdev *bdev)
{
	return bdev->module == &g_pac_barrier_if ? bdev->ctxt : NULL;
}

/* Returns 0 or the code in err. */
int vbdev_pac_barrier_create(const char *name, const char *base_name, struct pac_error *err);

/* Seals what was written through the barrier. done may be called before this returns. */
void vbdev_pac_barrier_delete(const char *name, pac_done_fn done, void *arg);

bool vbdev_pac_barrier_rests_on(const struct vbdev_pac_barrier *barrier,
				const struct spdk_bdev *volume);

#endif
