/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Holds an lvol's I/O while a snapshot of it is made or deleted. lvol holds new I/O itself, but
 * does not wait for a write that is taking a new cluster. That write then records its cluster in
 * the wrong page of metadata, and the store never loads again.
 *
 * The shared library exports these functions, which belong to the app thread.
 */

#ifndef SPDK_VBDEV_PAC_PAUSE_H
#define SPDK_VBDEV_PAC_PAUSE_H

#include "spdk/stdinc.h"

struct vbdev_pac_pause;

/*
 * Pause the lvol of this name or, if it is a snapshot that is to be deleted, its only clone. *pause
 * is NULL if there is no such lvol. Returns 0, -ENOMEM, or -ERANGE if the clone is smaller than the
 * snapshot. Do not delete the snapshot then: the clone's metadata would list the freed clusters.
 */
int vbdev_pac_pause_begin(const char *name, bool deleting, struct vbdev_pac_pause **pause);

/* Whether all of the earlier I/O has completed. */
bool vbdev_pac_pause_is_drained(const struct vbdev_pac_pause *pause);

/* Needs a pause that is drained. */
void vbdev_pac_pause_end(struct vbdev_pac_pause *pause);

#endif
