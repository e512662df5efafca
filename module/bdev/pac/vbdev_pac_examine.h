/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Controls which modules may read a bdev's contents. SPDK lets lvol, raid, gpt and others search
 * every new bdev for their metadata, and create bdevs from it. But a new bdev may be the base of a
 * future volume, or hold a guest's data. So these modules, called readers here, examine a bdev only
 * if it has a permit. Modules that create bdevs from the config alone are not affected.
 *
 * Everything here belongs to the app thread.
 */

#ifndef SPDK_VBDEV_PAC_EXAMINE_H
#define SPDK_VBDEV_PAC_EXAMINE_H

#include "spdk/bdev_module.h"

#include "util/error.h"

/* The reader's name in a permit that lets no module read the bdev. */
#define VBDEV_PAC_NO_READER "none"

struct vbdev_pac_examine_ops {
	/* Whether a volume names the bdev as a base. A volume that is not open may lack a claim. */
	bool (*is_base)(const struct spdk_bdev *bdev);
	/* All readers have finished, and their bdevs are checked. Runs before the examine ends. */
	void (*settled)(void);
};

/* Before the first bdev is registered. */
int vbdev_pac_examine_init(const struct vbdev_pac_examine_ops *ops);
void vbdev_pac_examine_fini(void);

/*
 * Let one reader examine a bdev once: now, or else when a bdev of this name appears. Unless
 * store_name is NULL, an lvol store that an untrusted disk gives another name is barred.
 */
int vbdev_pac_examine_permit(const char *name, const char *reader_name, const char *store_name,
			     struct pac_error *err);

/*
 * Reserve a name for a future volume, or for a bdev above a volume. A name that ends in a slash
 * reserves the name or uuid of an lvol store.
 */
int vbdev_pac_examine_reserve(const char *name, struct pac_error *err);

/* Called when the bdev layer offers a bdev. Passes the bdev to the reader that has a permit. */
void vbdev_pac_examine_offer(struct spdk_bdev *bdev);

/* Whether a reader is at work, so that there may be bdevs that have not been checked. */
bool vbdev_pac_examine_is_reading(void);

/* Whether an examine is under way, not counting the opens of volumes that waited for a base. */
bool vbdev_pac_examine_is_busy(void);

/* Count an examine, which bdev_wait_for_examine awaits. spdk_bdev_module_examine_done() ends it. */
void vbdev_pac_examine_begin(struct spdk_bdev_module *module);

/* Write the calls that let the readers find their present bdevs again after a restart. */
void vbdev_pac_examine_write_config(struct spdk_json_write_ctx *w);

/* Let no reader examine the next bdev of this name, unless it gets a new permit. */
void vbdev_pac_examine_revoke(const char *name);

/* Let the readers try again on the protected bdevs that they failed to read. */
void vbdev_pac_examine_unread(void);

#endif
