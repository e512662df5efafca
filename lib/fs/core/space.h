/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The store's space: finding out what is in use, and giving the rest back. Needs the lock. */

#ifndef PACFS_SPACE_H
#define PACFS_SPACE_H

#include "fs/core/state.h"
#include "fs/index/tidy.h"

/* Background work keeps the lock this long at a time. */
#define PACFS_SLICE_NS (5 * PAC_NS_PER_MS)

/* Learn which pages are in use. After a failure nothing may be written. */
int pacfs_space_load(struct pacfs *fs);

/* After a crash: remove from the store whatever the last seal does not name. */
void pacfs_space_recover(struct pacfs *fs);

/* The spare pages that a call needs before it starts. Only a deletion may use the last of them. */
uint64_t pacfs_pages_needed(const struct pacfs *fs, bool deletes);

/* Whether the area for pages is about three times as large as it needs to be. */
bool pacfs_space_is_mostly_spare(const struct pacfs *fs);

/* Let other calls run between two slices of background work. Returns whether it may go on. */
bool pacfs_space_pause(struct pacfs *fs);

/*
 * Give free space back to the store. Unless keeps_lock is set, other calls go on in between, and an
 * idle tidying ends when they change something.
 */
void pacfs_space_tidy(struct pacfs *fs, enum pacfs_effort effort, bool keeps_lock);

/* Seal, and tidy. */
int pacfs_space_reclaim(struct pacfs *fs, enum pacfs_effort effort, bool keeps_lock);

#endif
