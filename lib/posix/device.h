/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A file or block device that nothing else on this machine is writing to. */

#ifndef PAC_POSIX_DEVICE_H
#define PAC_POSIX_DEVICE_H

#include "util/error.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/uio.h>

struct pac_posix_device {
	const char *path; /* NULL unless it is open */
	int fd;
	uint64_t size;
	/*
	 * If set, the device is no file: it takes no writes, and this serves its reads, in whole
	 * blocks. Returns 0 or a negative errno. Whoever sets it fills in path and size, and fd as
	 * -1.
	 */
	int (*read)(void *ctx, void *buf, uint64_t offset, uint64_t length);
	void *ctx;
};

enum pac_posix_access {
	PAC_POSIX_READ,
	PAC_POSIX_WRITE,
	/* Read a snapshot, beside other readers. They may have opened the device for writing. */
	PAC_POSIX_SHARE,
};

/*
 * Fails with PAC_E_IN_USE if the device is locked by a writer or, unless it is to be shared, if it
 * is mounted or open for writing.
 */
int pac_posix_device_open(struct pac_posix_device *device, const char *path,
			  enum pac_posix_access access, struct pac_error *err);
void pac_posix_device_close(struct pac_posix_device *device);

/* Read or write all the bytes. Returns 0 or a negative errno. */
int pac_posix_device_transfer(const struct pac_posix_device *device, bool write,
			      const struct iovec *iov, int iovcnt, uint64_t offset);

/* Whether the path, which may be NULL, leads to that file or block device. */
bool pac_posix_path_is(const char *path, const struct stat *file);

#endif
