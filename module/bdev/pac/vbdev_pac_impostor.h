/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * An untrusted disk chooses the names or uuids of its NVMe namespaces, and of the bdevs that its
 * lvol store, raid superblock or partition table describes. If one took the name of a volume, or of
 * a bdev above a volume, an export would write plaintext to that disk. Such an impostor is barred:
 * nothing can open it for writing.
 *
 * Everything here belongs to the app thread.
 */

#ifndef SPDK_VBDEV_PAC_IMPOSTOR_H
#define SPDK_VBDEV_PAC_IMPOSTOR_H

#include "spdk/bdev_module.h"

/* Whether the bdev is a volume, or is made of nothing but volumes. */
bool vbdev_pac_is_protected(struct spdk_bdev *bdev);

/* Reserve a name for a future protected bdev or store. Returns 0 or -ENOMEM. */
int vbdev_pac_impostor_reserve(const char *name);

/* Iterate over the reserved names: pass NULL for the first. Returns NULL after the last. */
const char *vbdev_pac_impostor_next_reserved(const char *name);

/* End a reservation. The name is the pointer that vbdev_pac_impostor_next_reserved() gave. */
void vbdev_pac_impostor_release(const char *name);

/* Bar the bdevs that hold a reserved name, or the name or uuid of a volume. */
void vbdev_pac_impostor_check_names(void);

/* Run that check if the disk chose the name of this bdev, which is being registered. */
void vbdev_pac_impostor_check(struct spdk_bdev *bdev);

/*
 * Call after a reader has examined the disk. Bars all of the disk's lvols if their store is barred,
 * or if one is a clone of a volume. A write to such a clone, or to the clone's own clones, would
 * copy plaintext to the disk.
 */
void vbdev_pac_impostor_check_store(struct spdk_bdev *disk);

/* Write the call that reserves the first length bytes of name, followed by suffix. */
void vbdev_pac_impostor_write_reservation(struct spdk_json_write_ctx *w, const char *name,
					  int length, const char *suffix);

/* Write the calls that reserve the names of all protected bdevs. */
void vbdev_pac_impostor_write_config(struct spdk_json_write_ctx *w);

/* Forget the names, and let go of the barred bdevs so that they can be unregistered. */
void vbdev_pac_impostor_fini(void);

#endif
