/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A volume that is to be a block device of this machine: its options, and their defaults. */

#ifndef CTL_DISK_H
#define CTL_DISK_H

#include "format.h"

#include "../common/disk_state.h"

/* What describes the volume at each open, and so may stand among the options in /etc/pactab. */
#define CTL_DISK_OPTIONS                                                       \
	(CTL_VOLUME_OPTIONAL | CTL_BIT(SCRATCH) | CTL_BIT(TRUST_ANCHOR_FILE) | \
	 CTL_BIT(READ_ONLY) | CTL_BIT(DISCARD_PASSDOWN) | CTL_BIT(CACHE_MIB) | CTL_BIT(NETDEV))

/* It must not move, because args may point into it. */
struct ctl_disk {
	/* With the anchor filled in. */
	struct ctl_args args;
	struct disk_state state;
	char anchor[sizeof("file:") + sizeof(struct disk_path)];
	/* The kernel's device of the TPM that holds the anchor, or "". */
	char tpm[32];
	/* It has to open after the network is up, and close before it is down. */
	bool needs_network;
};

/* Check the options against each other, and fill in the defaults. It touches no file. */
int ctl_disk_init(struct ctl_disk *disk, const char *name, const struct ctl_args *args,
		  struct pac_error *err);

/* Fails for a path that systemd cannot be told about. It accepts NULL. */
int ctl_disk_check_path(const char *path, struct pac_error *err);

/* A number that every release derives from the name in the same way. */
uint32_t ctl_disk_number(const char *name);

#endif
