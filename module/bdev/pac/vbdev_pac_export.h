/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Which kind of export a thread serves. An I/O does not say who sent it, but each of SPDK's
 * exports submits from threads of its own, and virtual bdevs pass I/O down on the same thread.
 */

#ifndef SPDK_VBDEV_PAC_EXPORT_H
#define SPDK_VBDEV_PAC_EXPORT_H

#include "spdk/bdev_module.h"

enum vbdev_pac_export_kind {
	/* Until the app thread has classified the export, which is before a client connects. */
	VBDEV_PAC_EXPORT_UNKNOWN,
	/* The app thread, a vhost-blk controller, or any thread if there is no NVMe-oF target. */
	VBDEV_PAC_EXPORT_LOCAL,
	VBDEV_PAC_EXPORT_NVMF,
	VBDEV_PAC_EXPORT_ISCSI,
	VBDEV_PAC_EXPORT_VIRTIO_SCSI,
	/* Any other thread. */
	VBDEV_PAC_EXPORT_OTHER,
};

/* One thread's use of one bdev. */
struct vbdev_pac_export {
	enum vbdev_pac_export_kind kind; /* the app thread stores it, once */
	const struct spdk_bdev *bdev;
	TAILQ_ENTRY(vbdev_pac_export) link; /* app thread only */
	char thread_name[];
};

/* Record that this thread uses the bdev. The same thread closes it. NULL if out of memory. */
struct vbdev_pac_export *vbdev_pac_export_open(const struct spdk_bdev *bdev);
void vbdev_pac_export_close(struct vbdev_pac_export *export);

static inline enum vbdev_pac_export_kind
vbdev_pac_export_get_kind(const struct vbdev_pac_export *export)
{
	return __atomic_load_n(&export->kind, __ATOMIC_RELAXED);
}

/* On the app thread: whether a thread of this kind uses the bdev now. */
bool vbdev_pac_export_exists(const struct spdk_bdev *bdev, enum vbdev_pac_export_kind kind);

#endif
