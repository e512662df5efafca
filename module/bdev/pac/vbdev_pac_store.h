/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * An untrusted disk chooses the name and uuid of its lvol store. If it copied those of a store
 * above a volume, new lvols would be created on the disk in plaintext. Such a store, and any that
 * cannot be checked, is barred: its lvols are barred, and nothing can write to its disk.
 *
 * The name and uuid are read only when the store is loaded, so one check is enough. Everything here
 * belongs to the app thread.
 */

#ifndef SPDK_VBDEV_PAC_STORE_H
#define SPDK_VBDEV_PAC_STORE_H

#include "vbdev_pac_lvol.h"

#include "spdk/json.h"

/* Whether a reserved name is a store's name or uuid. Those end in a slash. */
bool vbdev_pac_store_is_named_by(const char *reserved);

/*
 * lvol has just loaded a store from this bdev. If the bdev is untrusted and expected is not NULL,
 * the store must have that name. No store has the empty name.
 *
 * Returns false while any store is being removed, and must then be called again. Until then an
 * untrusted bdev takes no write, and serves reads only while lvol is still opening the lvols.
 */
bool vbdev_pac_store_check_loaded(struct spdk_bdev *base, const char *expected, bool opening);

/* After a store's name has been reserved. Returns false if a store could not be checked. */
bool vbdev_pac_store_check_all(void);

/* Whether lvol has any store, so that there is something to list. */
bool vbdev_pac_store_exists(void);

/* The lvs_name to save for an untrusted disk. last is the previous config's, or NULL. */
const char *vbdev_pac_store_name_to_expect(const struct vbdev_pac_lvol_stores *stores,
					   const struct spdk_bdev *disk, const char *last);

/* Write the calls that reserve the name and uuid of each store above a volume. */
void vbdev_pac_store_write_config(const struct vbdev_pac_lvol_stores *stores,
				  struct spdk_json_write_ctx *w);

#endif
