/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Giving the objects' free space back to the store. */

#ifndef PACFS_TIDY_H
#define PACFS_TIDY_H

#include "fs/index/objects.h"

enum pacfs_effort {
	/* Leave small holes for later, and space that recent writes may use again. */
	PACFS_QUICK,
	/* Leave small holes only where they are few. */
	PACFS_IDLE,
	/* Leave nothing: the store is full. */
	PACFS_DESPERATE,
};

/*
 * Give free space back to the store, and forget the objects that have settled. Returns false if the
 * deadline, on the clock of pac_clock_ns(), came first.
 */
bool pacfs_objects_tidy(struct pacfs_objects *objects, enum pacfs_effort effort, uint64_t deadline);

/* Tidy an object whose free blocks may take space unknown to memory, as after a crash. */
int pacfs_objects_recover(struct pacfs_objects *objects, uint64_t number, enum pacfs_effort effort);

#endif
