/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * raid believes a superblock in two ways that an untrusted disk could use to get plaintext:
 *
 * - It looks for a superblock on each bdev that the first one lists, which may hold a guest's data.
 *   So a search fails unless the bdev has just been handed to raid, or named in one of its calls.
 * - It lets a disk join the raid whose uuid the disk shows, and rebuilds onto it. So a search also
 *   fails if it would bring a protected bdev and an untrusted disk into one raid.
 *
 * Both act on raid's own reads, because a disk can answer two reads differently. They begin when
 * the first bdev is handed to raid. These functions belong to the app thread.
 */

#ifndef SPDK_VBDEV_PAC_RAID_H
#define SPDK_VBDEV_PAC_RAID_H

#include "spdk/bdev_module.h"

void vbdev_pac_raid_init(struct spdk_bdev_module *raid,
			 void (*examine_disk)(struct spdk_bdev *bdev));

/*
 * Let raid search this bdev once. If raid later drops it for a newer superblock on another member,
 * it is handed over again. Returns 0 or -ENOMEM.
 */
int vbdev_pac_raid_hand_over(struct spdk_bdev *bdev);

void vbdev_pac_raid_fini(void);

#endif
