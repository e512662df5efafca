/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A base bdev: checking that it is suitable, claiming it, and submitting I/O to it. */

#ifndef SPDK_VBDEV_PAC_BASE_H
#define SPDK_VBDEV_PAC_BASE_H

#include "vbdev_pac_shortage.h"
#include "vbdev_pac_survey.h"

#include "engine/host.h"

/*
 * The minimum delay before a reset is sent to a base that may have NVMe beneath it. A reset often
 * follows a failed reconnect, and bdev_nvme loops for ever if the reset arrives during the
 * disconnect that comes next. bdev_nvme's own next reconnect is at least a second away.
 */
#define VBDEV_PAC_RESET_DELAY_US 100000

enum vbdev_pac_flush {
	VBDEV_PAC_FLUSH_NONE, /* only with assume_durable or read_only */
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
	bool read_only;
	/* The base includes a raid or NVMe, so vbdev_pac_base_review() must follow each flush. */
	bool changeable;
	bool mirrored;
	struct vbdev_pac_shortage shortage;
	/* What lay beneath the base at the open or the last review. App thread only. */
	struct vbdev_pac_survey *survey;
};

struct vbdev_pac_base_opts {
	struct spdk_bdev_module *module;
	bool assume_durable;
	bool read_only; /* take no right to write, and share the base with other readers */
	spdk_bdev_event_cb_t event_cb;
	void *event_ctx;
};

/* Open, check and claim. Fails with PAC_E_NO_DEVICE only if there is no such bdev. */
int vbdev_pac_base_open(struct vbdev_pac_base *base, const char *name,
			const struct vbdev_pac_base_opts *opts, struct pac_error *err);

/* Accepts a closed base. */
void vbdev_pac_base_close(struct vbdev_pac_base *base);

/* On the app thread: whether the base includes an NVMe namespace. False for a closed base. */
bool vbdev_pac_base_has_nvme(const struct vbdev_pac_base *base);

/* On the app thread: whether an NVMe controller beneath the base has lost its connection. */
bool vbdev_pac_base_is_reconnecting(const struct vbdev_pac_base *base);

/* The present size, in 4 KiB blocks; 0 for a closed base. */
uint64_t vbdev_pac_base_blocks(const struct vbdev_pac_base *base);

/*
 * On the app thread: survey the base again. Returns 0 if nothing has changed since the last survey,
 * 1 if a reconnect or a change in a raid may have lost cached writes, or the code in err if the
 * base's flushes can no longer be relied on.
 */
int vbdev_pac_base_review(const struct vbdev_pac_base *base, struct pac_error *err);

/* Whether the I/O is a flush or a reset that the base has no need of. */
bool vbdev_pac_base_skips(const struct vbdev_pac_base *base, const struct pac_dev_io *io);

/*
 * Returns the bdev layer's result, -ENOMEM included. cb gets io as its argument, and runs before
 * this returns if the bdev layer fails to split the I/O.
 */
int vbdev_pac_base_submit(const struct vbdev_pac_base *base, struct spdk_io_channel *ch,
			  struct pac_dev_io *io, spdk_bdev_io_completion_cb cb);

/* Complete an I/O through a message to the thread that it came from. */
void vbdev_pac_base_complete_on(struct spdk_thread *thread, struct pac_dev_io *io, bool success);

#endif
