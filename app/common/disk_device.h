/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A volume's block device: one of Linux's nbd devices, set up over netlink. It knows the volume's
 * name, from which udev makes the link. It outlives its socket, holds all I/O until it is given
 * another, and then sends again whatever had no reply. These calls block.
 */

#ifndef PAC_DISK_DEVICE_H
#define PAC_DISK_DEVICE_H

#include "util/error.h"

#include <stdint.h>

struct disk_shape {
	uint64_t bytes;
	uint32_t block_size;
	bool read_only;
};

struct disk_device {
	const char *name;
	uint32_t index;
	char path[32];
};

/* Returns whether the volume has a device. Keeps the name either way. */
bool disk_device_find(struct disk_device *device, const char *name);
bool disk_device_exists(const char *name);

/* Make the device. The kernel sends its requests into the socket, and keeps a reference to it. */
int disk_device_create(struct disk_device *device, const struct disk_shape *shape, int socket,
		       struct pac_error *err);

/* The kernel ignores the socket, with no error, if it has not yet seen the last one close. */
int disk_device_reconnect(const struct disk_device *device, int socket, struct pac_error *err);

/* Give the device this size, and the queue's settings. It may wait for the device's I/O. */
int disk_device_fit(const struct disk_device *device, const struct disk_shape *shape,
		    struct pac_error *err);

/*
 * Have the kernel remove the device once nothing has it open, which may be at once. The kernel
 * writes back its cache first, and NBD_CMD_DISC is its last request. disk_device_keep() undoes
 * this, and fails if it is too late.
 */
int disk_device_release(const struct disk_device *device, struct pac_error *err);
int disk_device_keep(const struct disk_device *device, struct pac_error *err);

/* Fail all I/O, now and for good. The device goes when its last user does. */
void disk_device_abandon(const struct disk_device *device);

/* Have udev look at the device again, because the kernel's own events come too early. */
void disk_device_announce(const struct disk_device *device);

#endif
