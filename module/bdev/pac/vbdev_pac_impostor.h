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

/* Keep a name for a protected bdev or store that is yet to appear. Returns 0 or -ENOMEM. */
int vbdev_pac_impostor_reserve(const char *name);

/* The reserved name after one that this function gave. NULL stands for both ends of the list. */
const char *vbdev_pac_impostor_next_reserved(const char *name);

/* End a reservation. The name is the pointer that vbdev_pac_impostor_next_reserved() gave. */
void vbdev_pac_impostor_release(const char *name);

/* Bar the bdevs that hold a reserved name, or the name or uuid of a volume. */
void vbdev_pac_impostor_check_names(void);

/* The same, as far as a bdev that is being registered calls for it. */
void vbdev_pac_impostor_check(struct spdk_bdev *bdev);

/*
 * After a reader has examined the disk. An lvol there that is a clone of a volume would copy
 * plaintext to the disk when it is written, and so would that lvol's own clones. Then all of the
 * disk's lvols are barred, as they are if their store is barred.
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
