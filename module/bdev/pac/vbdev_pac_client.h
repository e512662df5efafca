/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * What a client's I/O needs, given the layers between the client and the volume.
 *
 * If a layer may drop a flush or FUA, every change is sealed before it completes. The client's data
 * is then durable whether or not the flush arrives. A barrier's clients are judged in the same way,
 * and the barrier passes their needs on in a ticket.
 */

#ifndef SPDK_VBDEV_PAC_CLIENT_H
#define SPDK_VBDEV_PAC_CLIENT_H

#include "vbdev_pac_export.h"
#include "vbdev_pac_nvmf.h"
#include "vbdev_pac_ticket.h"

#include "spdk/likely.h"

struct vbdev_pac;

/* The clients of one volume or barrier on one thread. It belongs to that thread. */
struct vbdev_pac_clients {
	struct vbdev_pac_export *export;
	struct vbdev_pac_tickets *tickets;
	/* The NVMe-oF target's module, once it has been seen to claim the volume. */
	const struct spdk_bdev_module *nvmf_module;
	struct vbdev_pac_nvmf_connections connections;
};

struct vbdev_pac_needs {
	/* For a change: seal it before completing it. For a read: seal what it may return. */
	bool fua;
	/* The client may be on another machine. */
	bool remote;
	/* A virtual bdev that may drop flushes has claimed the volume, or a barrier on the way. */
	bool stacked;
	/* The I/O has come through a barrier. If it is a read, it may stand for a flush. */
	bool ticketed;
	bool flush;
};

/* clients must be zeroed. Returns 0 or -ENOMEM. */
int vbdev_pac_clients_init(struct vbdev_pac_clients *clients, struct spdk_bdev *bdev);
void vbdev_pac_clients_fini(struct vbdev_pac_clients *clients);

/* Call exactly once for each read, write, unmap, write-zeroes or flush. */
struct vbdev_pac_needs vbdev_pac_clients_get_needs(struct vbdev_pac_clients *clients,
						   struct spdk_bdev_io *bdev_io);

/*
 * The client of a stacked bdev may read an older, unsealed change and then send a flush that is
 * dropped. So the first read through a stack seals such changes, as any write through it does.
 * These two keep and use the flag that says whether there may be any.
 */
static inline void
vbdev_pac_note_change(const struct vbdev_pac_needs *needs, bool *unstacked_changes)
{
	/*
	 * A barrier has its own flag, and seals before it lets go of its base. Loading before
	 * storing keeps the flag's cache line shared between the reactors.
	 */
	if (!needs->fua && !needs->ticketed &&
	    spdk_unlikely(!__atomic_load_n(unstacked_changes, __ATOMIC_RELAXED))) {
		__atomic_store_n(unstacked_changes, true, __ATOMIC_RELAXED);
	}
}

static inline bool
vbdev_pac_read_needs_seal(const struct vbdev_pac_needs *needs, const bool *unstacked_changes)
{
	return needs->fua ||
	       (needs->stacked && __atomic_load_n(unstacked_changes, __ATOMIC_RELAXED));
}

/*
 * On the app thread: the name of the bdev module or SCSI export that forces a seal for each change,
 * or "" if there is none or the volume is not open. A stack forces none once it has a barrier
 * wherever it can be written.
 */
const char *vbdev_pac_get_write_through_for(const struct vbdev_pac *pac);

#endif
