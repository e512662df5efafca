/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A bdev beneath a volume: whether it is fit to be one, its claim, and I/O to it. */

#ifndef SPDK_VBDEV_PAC_BASE_H
#define SPDK_VBDEV_PAC_BASE_H

#include "vbdev_pac_survey.h"

#include "engine/host.h"

/*
 * How long a reset waits at least, before it is sent to a base that may have NVMe beneath it. The
 * cause of the reset is often a failed reconnect, and bdev_nvme loops for ever if a reset meets the
 * disconnect that follows one. Its own next reconnect is at least a second away.
 */
#define VBDEV_PAC_RESET_DELAY_US 100000

enum vbdev_pac_flush {
	VBDEV_PAC_FLUSH_NONE, /* only with assume_durable */
	VBDEV_PAC_FLUSH_BDEV,
	VBDEV_PAC_FLUSH_NVME, /* as an NVMe command, since bdev_nvme would drop the bdev's flush */
	VBDEV_PAC_FLUSH_FILE, /* with sync_fd, since the bdev has no flush */
};

/* The app thread opens and closes a base. In between, any thread may read it. */
struct vbdev_pac_base {
	struct spdk_bdev_desc *desc; /* NULL while closed */
	struct spdk_bdev *bdev;
	uint32_t sectors_per_block;
	enum vbdev_pac_flush flush;
	int sync_fd;
	bool has_reset;
	bool assume_durable;
	/* It has a raid or NVMe in it, so each flush needs a vbdev_pac_base_review() after it. */
	bool changeable;
	bool mirrored;
	/* As of the open or the last review. It belongs to the app thread. */
	struct vbdev_pac_survey *survey;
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

/* Whether an NVMe namespace lies beneath it; false for a closed base. On the app thread. */
bool vbdev_pac_base_has_nvme(const struct vbdev_pac_base *base);

/* Whether an NVMe controller beneath it has lost its connection. On the app thread. */
bool vbdev_pac_base_is_reconnecting(const struct vbdev_pac_base *base);

/* The present size, in 4 KiB blocks; 0 for a closed base. */
uint64_t vbdev_pac_base_blocks(const struct vbdev_pac_base *base);

/*
 * On the app thread: look beneath the base again. Returns 0 if nothing has changed since the last
 * look, 1 if a reconnect or a change in a raid may have lost cached writes, or the code in err if
 * the base's flushes can no longer be relied on.
 */
int vbdev_pac_base_review(const struct vbdev_pac_base *base, struct pac_error *err);

/* Whether the I/O is a flush or a reset that the base has no need of. */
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
