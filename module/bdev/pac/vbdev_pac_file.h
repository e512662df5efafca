/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Descriptors that lock or sync the file or block device beneath an aio or uring bdev. */

#ifndef SPDK_VBDEV_PAC_FILE_H
#define SPDK_VBDEV_PAC_FILE_H

#include "vbdev_pac_survey.h"

/*
 * Returns a descriptor that keeps the volume's other owners on this machine out until it is
 * closed, or the code in err. Unless the medium is shared, it keeps out every volume and pacctl.
 * With read_only it needs no right to write, and on a regular file it keeps out only writers.
 */
int vbdev_pac_file_lock(const struct vbdev_pac_medium *medium, const struct spdk_uuid *volume,
			bool read_only, struct pac_error *err);

/* Whether the medium is all of a regular file, which any number of readers can lock at once. */
bool vbdev_pac_file_suits_readers(const struct vbdev_pac_medium *medium);

/* Lock a medium that is not a file, through a proxy file. Keeps out only this volume's owners. */
int vbdev_pac_file_lock_proxy(const char *bdev_name, const struct spdk_uuid *medium,
			      const struct spdk_uuid *volume, struct pac_error *err);

/* Returns a descriptor whose fsync() flushes the bdev's writes, or the code in err. */
int vbdev_pac_file_open_for_sync(const struct vbdev_pac_medium *medium, struct pac_error *err);

#endif
