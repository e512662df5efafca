/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Serves a bdev to Linux's nbd driver over a socket, on the app thread. SPDK's own nbd export
 * drops FUA, polls, and uses an interface of the kernel's that ends with the process.
 */

#ifndef PAC_DISK_EXPORT_H
#define PAC_DISK_EXPORT_H

#include "../common/disk_device.h"

enum disk_export_event {
	DISK_EXPORT_RESIZED = 1 << 0,
	/* Each of these ends the export, and comes once its I/O has ended and its bdev is closed.
	 */
	DISK_EXPORT_DISCONNECTED = 1 << 1, /* the kernel has removed the device */
	DISK_EXPORT_BROKEN = 1 << 2, /* the socket has closed, or cannot be served */
	DISK_EXPORT_BDEV_GONE = 1 << 3,
};

typedef void (*disk_export_event_fn)(enum disk_export_event event);

/* There is one export at a time. It takes over the socket, even if it fails. */
int disk_export_start(const char *bdev_name, int socket, disk_export_event_fn on_event,
		      struct pac_error *err);

/* The shape that the bdev had at the start or at the last resize. */
void disk_export_get_shape(struct disk_shape *shape);

#endif
