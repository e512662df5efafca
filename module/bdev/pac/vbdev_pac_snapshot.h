/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * bdev_pac_freeze and bdev_pac_thaw: a freeze whose record goes into a new anchor, while the
 * operator copies the bases. Everything here belongs to the app thread.
 */

#ifndef SPDK_VBDEV_PAC_SNAPSHOT_H
#define SPDK_VBDEV_PAC_SNAPSHOT_H

#include "vbdev_pac.h"

#define VBDEV_PAC_DEFAULT_FREEZE_MS 10000
#define VBDEV_PAC_MAX_FREEZE_MS	    600000

/* A volume's latest bdev_pac_freeze. */
struct vbdev_pac_snapshot {
	enum {
		VBDEV_PAC_SNAPSHOT_NONE, /* or the freeze failed */
		VBDEV_PAC_SNAPSHOT_FREEZING,
		VBDEV_PAC_SNAPSHOT_FROZEN, /* though its time may have run out */
		VBDEV_PAC_SNAPSHOT_THAWING,
		VBDEV_PAC_SNAPSHOT_THAWED,
	} state;
	char *anchor; /* the volume frees it */
	uint64_t ticket;
	/* The freeze before this one got no thaw, so a thaw with no anchor may be meant for that.
	 */
	bool ambiguous;
	struct pac_error outcome; /* of the thaw, which a repeat gets too */
	/* The caller that waits for the freeze or the thaw. */
	pac_done_fn done;
	void *arg;
};

/*
 * Freeze the volume, and put its state into a new anchor. done may be called before this returns.
 * A failure leaves the volume thawed.
 */
void vbdev_pac_snapshot_begin(struct vbdev_pac *pac, const char *anchor, uint32_t timeout_ms,
			      pac_done_fn done, void *arg);

/*
 * Thaw. If anchor is not NULL, only the freeze that made that anchor is meant. done may be called
 * before this returns. Its err is NULL if the bases were held still throughout.
 */
void vbdev_pac_snapshot_end(struct vbdev_pac *pac, const char *anchor, pac_done_fn done, void *arg);

#endif
