/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Keeps the writes of an owner whose lease has run out from crossing a reconnect.
 *
 * bdev_nvme sends a write again after a reconnect, and a target that has restarted may have
 * forgotten the reservation of the volume's next owner. So a controller may finish a reconnect only
 * while the lease holds, or while no write is outstanding. A next owner comes after the lease's
 * end. That owner then either reserves the namespace that this connection leads to, or finds a
 * target that has restarted again, which has ended this connection.
 *
 * A reconnect takes several turns of the app thread between its Identify command and its first I/O
 * queue, so a poller there is always in time. Everything here belongs to the app thread.
 */

#ifndef SPDK_VBDEV_PAC_RECONNECT_H
#define SPDK_VBDEV_PAC_RECONNECT_H

#include "vbdev_pac_base.h"

struct vbdev_pac_reconnect_guard {
	/* The caller fills these in, and zeroes the rest. */
	const char *name;
	const struct vbdev_pac_base *bases;
	const uint64_t *lease_end; /* as in struct pac_host */
	/* Whether a base has a write or an unmap that it has not answered. */
	bool (*is_writing)(void *ctx, enum pac_dev dev);
	void *ctx;
	/* Called when recalling has become false. */
	spdk_msg_fn recalled;
	void *recalled_ctx;

	/* Writes are being taken back from the bases. The guard must not be freed meanwhile. */
	bool recalling;
	struct spdk_poller *recall_timer;
	enum pac_dev recall_dev;
	bool reset_due;
	/* The end of the lease at the latest recall, and whether that recall left no write. */
	uint64_t recall_lease_end;
	bool drained;
};

/* The guard's watch on one namespace. It starts out as zeroes. */
struct vbdev_pac_reconnect_watch {
	struct vbdev_pac_reconnect_guard *guard;
	struct spdk_bdev_desc *desc;
	struct spdk_poller *poller;
	struct spdk_nvme_ctrlr *ctrlr;
	uint64_t connection;
};

/*
 * For a bdev of bdev_nvme that has one path. Does nothing if the watch is running already. Returns
 * 0, -ENXIO while the namespace is gone, or another negative errno.
 */
int vbdev_pac_reconnect_watch_start(struct vbdev_pac_reconnect_watch *watch,
				    struct vbdev_pac_reconnect_guard *guard, const char *bdev_name);

/* Accepts a watch that is not running. The removal of its bdev stops a watch too. */
void vbdev_pac_reconnect_watch_stop(struct vbdev_pac_reconnect_watch *watch);

#endif
