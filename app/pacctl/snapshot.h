/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The steps that the commands for snapshots share. */

#ifndef CTL_SNAPSHOT_H
#define CTL_SNAPSHOT_H

#include "volume.h"

/* Fails unless the anchor that --snapshot-anchor names can be reached, and holds nothing. */
int ctl_snapshot_check_vacant(struct pac_posix_anchor *anchor, struct pac_error *err);

/*
 * Make a clone of the snapshot on an attached volume's bases, or revert to it, and report the
 * result. The volume stays open.
 */
int ctl_snapshot_derive(struct pac_posix *volume, const struct ctl_args *args,
			enum pac_derive derive, struct pac_error *err);

#endif
