/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Making a volume from a snapshot, for a command that has attached it. */

#ifndef CTL_SNAPSHOT_H
#define CTL_SNAPSHOT_H

#include "volume.h"

/*
 * Make a clone of the snapshot on an attached volume's bases, or revert to it, and report the
 * result. The volume stays open.
 */
int ctl_snapshot_derive(struct pac_posix *volume, const struct ctl_args *args,
			enum pac_derive derive, struct pac_error *err);

#endif
