/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * raid believes a superblock in two ways that an untrusted disk could use to get plaintext:
 *
 * - It looks for a superblock on each bdev that the first one lists, which may hold a guest's data.
 *   So raid's search fails on any bdev that is neither handed to it nor a member already.
 * - It lets a disk join the raid whose uuid the disk shows, and rebuilds onto it. So the search
 *   also fails if an untrusted disk shows the uuid of a raid above a volume.
 *
 * Both act on raid's own reads, because a disk can answer two reads differently. They begin when
 * the first bdev is handed to raid. These functions belong to the app thread.
 */

#ifndef SPDK_VBDEV_PAC_RAID_H
#define SPDK_VBDEV_PAC_RAID_H

#include "spdk/bdev_module.h"

/* While no search is under way: forget the bdevs that raid was handed, but does not hold. */
void vbdev_pac_raid_forget(void);

/* Let raid search this bdev. Returns 0 or -ENOMEM. */
int vbdev_pac_raid_prepare(struct spdk_bdev_module *raid, struct spdk_bdev *bdev);

/* Call raid's examine_disk for a bdev that has been prepared. */
void vbdev_pac_raid_hand_over(struct spdk_bdev *bdev, void (*examine_disk)(struct spdk_bdev *bdev));

void vbdev_pac_raid_fini(void);

#endif
