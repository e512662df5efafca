/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A barrier's I/O, on any thread. */

#ifndef SPDK_VBDEV_PAC_BARRIER_IO_H
#define SPDK_VBDEV_PAC_BARRIER_IO_H

#include "vbdev_pac_barrier.h"

/* Undone by spdk_io_device_unregister(). */
void vbdev_pac_barrier_io_register(struct vbdev_pac_barrier *barrier);

int vbdev_pac_barrier_io_get_ctx_size(void);

void vbdev_pac_barrier_io_submit(struct spdk_io_channel *io_ch, struct spdk_bdev_io *bdev_io);

typedef void (*vbdev_pac_barrier_sealed_fn)(struct vbdev_pac_barrier *barrier, bool ok);

/* Flush the volumes, as a local client would. done may be called before this returns. */
void vbdev_pac_barrier_io_seal(struct vbdev_pac_barrier *barrier, vbdev_pac_barrier_sealed_fn done);

#endif
