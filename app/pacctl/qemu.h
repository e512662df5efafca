/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Reading a virtual machine's image through qemu-nbd, with no copy of the disk in any file. */

#ifndef CTL_QEMU_H
#define CTL_QEMU_H

#include "child.h"

#include <stdint.h>

/* Zeroed, it is closed. */
struct ctl_qemu {
	/* Runs qemu-img, and then qemu-nbd. It says why a call has failed with CTL_E_READER. */
	struct ctl_child *child;
	struct nbd_handle *nbd;
	uint64_t size;
	/* The end of the last extent that was found to hold data. */
	uint64_t data_end;
};

#define CTL_E_READER (-ECHILD)

struct ctl_qemu_image {
	const char *driver;
	const char *path;
	int fd;
	/* The operator lets the image name other files. QEMU then opens it by its path. */
	bool trusted;
};

/* Refuses an image that is damaged, or that names other files. Close it even if this fails. */
int ctl_qemu_open(struct ctl_qemu *qemu, struct ctl_child *child,
		  const struct ctl_qemu_image *image, struct pac_error *err);

/* Move *offset past zeroes that need no reading, at most to the disk's end. */
int ctl_qemu_skip_zeroes(struct ctl_qemu *qemu, uint64_t *offset, struct pac_error *err);

int ctl_qemu_read(struct ctl_qemu *qemu, void *buf, size_t length, uint64_t offset,
		  struct pac_error *err);

void ctl_qemu_close(struct ctl_qemu *qemu);

#endif
