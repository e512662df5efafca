/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Who may read a bdev's contents. SPDK lets lvol, raid, gpt and others search every new bdev for
 * their metadata, and make bdevs of what they find. But a new bdev may be a base whose volume is
 * yet to be created, or hold a guest's data. So those modules, the readers, see a bdev only with a
 * permit. Modules that make bdevs from the config alone are left as they are.
 *
 * Everything here belongs to the app thread.
 */

#ifndef SPDK_VBDEV_PAC_EXAMINE_H
#define SPDK_VBDEV_PAC_EXAMINE_H

#include "spdk/bdev_module.h"

#include "util/error.h"

/* In a permit, in place of a reader's name. */
#define VBDEV_PAC_NO_READER "none"

struct vbdev_pac_examine_ops {
	/* Whether a volume names the bdev as a base. One that is not open may hold no claim. */
	bool (*is_base)(const struct spdk_bdev *bdev);
	/* The readers are done and their bdevs are checked. bdev_wait_for_examine still waits. */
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
 * Keep a name for a volume, or a bdev above one, that is yet to appear. A name that ends in a slash
 * keeps the name or uuid of an lvol store.
 */
int vbdev_pac_examine_reserve(const char *name, struct pac_error *err);

/* The bdev layer offers a bdev for examining. Hands it to a reader if it has a permit. */
void vbdev_pac_examine_offer(struct spdk_bdev *bdev);

/* Whether a reader is at work, so that there may be bdevs that have not been checked. */
bool vbdev_pac_examine_is_reading(void);

/* Whether an examine is under way, not counting the opens of volumes that waited for a base. */
bool vbdev_pac_examine_is_busy(void);

/* Begin what spdk_bdev_module_examine_done() ends, and bdev_wait_for_examine waits for. */
void vbdev_pac_examine_begin(struct spdk_bdev_module *module);

/* Write the permits that bring back what the readers hold now. */
void vbdev_pac_examine_write_config(struct spdk_json_write_ctx *w);

#endif
