/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Making a volume from a snapshot, for a command that has attached it. */

#ifndef CTL_SNAPSHOT_H
#define CTL_SNAPSHOT_H

#include "volume.h"

/* Read the record in --snapshot-anchor, and fail unless it is a snapshot's. */
int ctl_snapshot_peek(struct pac_posix_peek *peek, struct pac_posix_anchor *anchor,
		      struct pac_error *err);

/*
 * Make a clone of the snapshot on an attached volume's bases, or revert to it, and report the
 * result. had_anchor says that the volume's anchor exists. The volume stays open.
 */
int ctl_snapshot_derive(struct pac_posix *volume, const struct ctl_args *args,
			enum pac_derive derive, bool had_anchor, struct pac_error *err);

#endif
