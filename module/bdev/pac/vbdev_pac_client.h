/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * What a client's I/O needs, given the layers between the client and the volume.
 *
 * If a layer may drop a flush or FUA, every change is sealed before it completes. The client's data
 * is then durable whether or not the flush arrives.
 */

#ifndef SPDK_VBDEV_PAC_CLIENT_H
#define SPDK_VBDEV_PAC_CLIENT_H

#include "vbdev_pac_export.h"
#include "vbdev_pac_nvmf.h"

struct vbdev_pac;

/* The clients of one volume on one thread. It belongs to that thread. */
struct vbdev_pac_clients {
	struct vbdev_pac_export *export;
	/* The NVMe-oF target's module, once it has been seen to claim the volume. */
	const struct spdk_bdev_module *nvmf_module;
	struct vbdev_pac_nvmf_connections connections;
};

struct vbdev_pac_needs {
	/* For a change: seal it before completing it. For a read: seal what it may return. */
	bool fua;
	/* The client may be on another machine. */
	bool remote;
	/* A virtual bdev that may drop flushes has claimed the volume. */
	bool stacked;
};

/* clients must be zeroed. Returns 0 or -ENOMEM. */
int vbdev_pac_clients_init(struct vbdev_pac_clients *clients, struct spdk_bdev *bdev);
void vbdev_pac_clients_fini(struct vbdev_pac_clients *clients);

/* Call exactly once for each read, write, unmap, write-zeroes or flush. */
struct vbdev_pac_needs vbdev_pac_clients_get_needs(struct vbdev_pac_clients *clients,
						   struct spdk_bdev_io *bdev_io);

/*
 * On the app thread: the name of the bdev module or SCSI export that forces a seal for each change,
 * or "" if there is none or the volume is not open.
 */
const char *vbdev_pac_get_write_through_for(const struct vbdev_pac *pac);

#endif
