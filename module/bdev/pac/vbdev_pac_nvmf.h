/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Finds out whether an NVMe-oF host asked for FUA, and whether the host is remote. SPDK's target
 * tells a bdev only of FUA on a plain Write, so both facts are read from the target's request.
 */

#ifndef SPDK_VBDEV_PAC_NVMF_H
#define SPDK_VBDEV_PAC_NVMF_H

#include "spdk/bdev_module.h"

#define VBDEV_PAC_NVMF_CONNECTIONS 32

struct spdk_nvmf_qpair;

/* One thread's recent connections. All zeroes is an empty table. */
struct vbdev_pac_nvmf_connections {
	struct vbdev_pac_nvmf_connection {
		const struct spdk_nvmf_qpair *qpair;
		uint64_t expiry_tsc;
		uint16_t controller_id;
		bool remote;
	} slots[VBDEV_PAC_NVMF_CONNECTIONS];
};

struct vbdev_pac_nvmf_command {
	/* The host wants what this I/O reads or changes to be durable when it completes. */
	bool fua;
	/* The subsystem or the connection has an address other than loopback and vfio-user. */
	bool remote;
};

/* Watch admin commands to subsystems that export this module's bdevs. Before the target starts. */
void vbdev_pac_nvmf_init(const struct spdk_bdev_module *module);

/* On any thread: a virtual bdev sits on a volume, so other namespaces may lead to one. */
void vbdev_pac_nvmf_note_stack(void);

/* Needs an I/O, other than a reset, that SPDK's NVMe-oF target submitted on this thread. */
struct vbdev_pac_nvmf_command vbdev_pac_nvmf_get_command(struct vbdev_pac_nvmf_connections *known,
							 struct spdk_bdev_io *bdev_io);

#endif
