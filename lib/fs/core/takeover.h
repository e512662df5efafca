/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * An anchor with a lease can be taken from an owner that is only cut off. That owner's kernel may
 * write its cached blocks later, just where the next owner puts its own, and no lease stops that.
 */

#ifndef PACFS_TAKEOVER_H
#define PACFS_TAKEOVER_H

#include "fs/core/state.h"

/* Before the first write: PAC_E_UNFENCED if the record's owner may still write, or else 0. */
int pacfs_takeover_check(const struct pacfs *fs, const struct pacfs_record *record,
			 struct pac_error *err);

/* The same before the anchor is taken, so that a refusal leaves a paused owner its mount. */
int pacfs_takeover_peek(struct pacfs *fs, struct pac_error *err);

/* Make the next record say whether this machine holds the store. */
void pacfs_takeover_record(struct pacfs *fs, bool holds);

#endif
