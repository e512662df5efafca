/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What the shared library exports to an application. */

#ifndef SPDK_VBDEV_PAC_APP_H
#define SPDK_VBDEV_PAC_APP_H

#include "spdk/stdinc.h"

#include "util/error.h"

/*
 * Call on the app thread, before spdk_app_stop(). SPDK's NVMe-oF target may crash if it handles a
 * resize while it stops, so no growth is announced to clients after this call. Returns how many
 * microseconds to wait for the last resize to finish; usually 0.
 */
uint64_t vbdev_pac_prepare_stop(void);

/* After spdk_app_start() has returned: whether the last seal of a volume failed in the shutdown. */
bool vbdev_pac_left_unsealed(void);

/* An application that keeps a config up to date tells the module so with these. */
struct vbdev_pac_app_ops {
	/* Called on the app thread when the config has changed, perhaps with no RPC behind it. */
	void (*config_changed)(void);
	/* Make the present config durable. Called on a thread that may block. 0, or err's code. */
	int (*save_config)(struct pac_error *err);
};

/* Call before the application starts. */
void vbdev_pac_set_app_ops(const struct vbdev_pac_app_ops *ops);

enum vbdev_pac_presence {
	/* No bdev has the name, or it is going away, or it stands in for a volume of that name. */
	VBDEV_PAC_ABSENT,
	/* The bdev may yet be claimed by an examine, or be barred as an impostor. */
	VBDEV_PAC_UNCHECKED,
	VBDEV_PAC_PRESENT,
};

/* The rest belongs to the app thread. */

enum vbdev_pac_presence vbdev_pac_get_presence(const char *bdev_name);

/* Whether a bdev of this name is a volume, or is made of nothing but volumes. */
bool vbdev_pac_name_is_protected(const char *bdev_name);

/* Whether an open or an examine is about to bring more bdevs. Repeats of a failed open are not. */
bool vbdev_pac_expects_bdevs(void);

/*
 * The application could not make the key, the bdev or the NVMe controller of this name. The volumes
 * that lack it are refused with this cause, until the causes are forgotten.
 */
void vbdev_pac_explain_missing(const char *name, bool is_key, const char *cause);
void vbdev_pac_forget_missing(void);

#endif
