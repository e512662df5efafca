/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Clients' I/O: from the bdev layer to the engine, on any thread. */

#ifndef SPDK_VBDEV_PAC_IO_H
#define SPDK_VBDEV_PAC_IO_H

#include "vbdev_pac_chain.h"
#include "vbdev_pac_update.h"

/* What happens to clients' new I/O. Channels have a port to the engine only while it is open. */
enum vbdev_pac_gate {
	VBDEV_PAC_GATE_OPEN,
	VBDEV_PAC_GATE_HOLD,
	VBDEV_PAC_GATE_FAIL,
};

/* A volume as the bdev layer sees it, and the io_device of its channels. */
struct vbdev_pac_disk {
	/* Written by the app thread. Constant while the bdev is registered. */
	struct spdk_bdev bdev;
	struct vbdev_pac_update *update;

	/* The app thread stores the gate, and then tells each channel. A new channel loads it. */
	enum vbdev_pac_gate gate;
	/* Atomic. Changes may have completed unsealed, and no stacked read has sealed them. */
	bool unstacked_changes;
	/* Atomic. The NVMe-oF subsystem listened on a network at a host's last Identify. */
	bool networked;
	struct vbdev_pac_chains chains;
};

/* Undone by spdk_io_device_unregister(). */
void vbdev_pac_io_device_register(struct vbdev_pac_disk *disk);

int vbdev_pac_io_get_ctx_size(void);

/* On the app thread, one at a time. Waits for the I/O in the engine. done's iterator has ctx. */
void vbdev_pac_io_set_gate(struct vbdev_pac_disk *disk, enum vbdev_pac_gate gate,
			   spdk_channel_for_each_cpl done, void *ctx);

/* For a reset: abort the I/O that is held, and wait for the rest. done's iterator has ctx. */
void vbdev_pac_io_drain(struct vbdev_pac_disk *disk, spdk_channel_for_each_cpl done, void *ctx);

/* Accepts every type of I/O except a reset. */
void vbdev_pac_io_submit(struct spdk_io_channel *io_ch, struct spdk_bdev_io *bdev_io);

#endif
