/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A bdev beneath a volume: whether it is fit to be one, its claim, and I/O to it. */

#ifndef SPDK_VBDEV_PAC_BASE_H
#define SPDK_VBDEV_PAC_BASE_H

#include "spdk/bdev_module.h"

#include "engine/host.h"

/* The app thread opens and closes a base. In between, any thread may read it. */
struct vbdev_pac_base {
	struct spdk_bdev_desc *desc; /* NULL while closed */
	struct spdk_bdev *bdev;
	uint32_t sectors_per_block;
};

struct vbdev_pac_base_opts {
	struct spdk_bdev_module *module;
	bool assume_durable;
	spdk_bdev_event_cb_t event_cb;
	void *event_ctx;
};

/* Open, check and claim. Fails with PAC_E_NO_DEVICE only if there is no such bdev. */
int vbdev_pac_base_open(struct vbdev_pac_base *base, const char *name,
			const struct vbdev_pac_base_opts *opts, struct pac_error *err);

/* Accepts a closed base. */
void vbdev_pac_base_close(struct vbdev_pac_base *base);

/* The present size, in 4 KiB blocks; 0 for a closed base. */
uint64_t vbdev_pac_base_blocks(const struct vbdev_pac_base *base);

/* What a buffer must be aligned to, for the base to fill it with no copy. */
uint32_t vbdev_pac_base_alignment(const struct vbdev_pac_base *base);

/* Whether the I/O is a flush or reset that the base does not have, and so succeeds unsent. */
bool vbdev_pac_base_skips(const struct vbdev_pac_base *base, const struct pac_dev_io *io);

/*
 * Returns what the bdev layer does, -ENOMEM included. cb gets io as its argument, and runs
 * before this returns if the bdev layer fails to split the I/O.
 */
int vbdev_pac_base_submit(const struct vbdev_pac_base *base, struct spdk_io_channel *ch,
			  struct pac_dev_io *io, spdk_bdev_io_completion_cb cb);

/* Complete an I/O through a message to the thread that it came from. */
void vbdev_pac_base_complete_on(struct spdk_thread *thread, struct pac_dev_io *io, bool success);

#endif
