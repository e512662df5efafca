/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * What a client's I/O needs, given all that sits between the client and the volume.
 *
 * Where a flush or FUA may be dropped on the way down, every change is sealed before it completes.
 * A request for durability is then true whether or not it arrives.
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

/* Needs zeroed memory. Returns 0 or -ENOMEM. */
int vbdev_pac_clients_init(struct vbdev_pac_clients *clients, struct spdk_bdev *bdev);
void vbdev_pac_clients_fini(struct vbdev_pac_clients *clients);

/* Once for each read, write, unmap, write-zeroes or flush. */
struct vbdev_pac_needs vbdev_pac_clients_get_needs(struct vbdev_pac_clients *clients,
						   struct spdk_bdev_io *bdev_io);

/*
 * On the app thread: the bdev module or SCSI export whose changes are each sealed before they
 * complete, or "" if there is none or the volume is not open.
 */
const char *vbdev_pac_get_write_through_for(const struct vbdev_pac *pac);

#endif
