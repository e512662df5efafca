/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A file's contents. The caller holds the lock. */

#ifndef PACFS_DATA_H
#define PACFS_DATA_H

#include "fs/core/step.h"

/*
 * Read and verify whole blocks, up to PACFS_IO_BLOCKS. After a failure the buffer is zeroed. miss
 * is as for pacfs_objects_read().
 */
int pacfs_data_read(struct pacfs *fs, const struct pacfs_inode *inode, uint64_t first,
		    uint32_t count, uint8_t *buffer, struct pacfs_miss *miss);

/*
 * Write within one step. The caller sets the size, and must put the inode even after a failure,
 * which leaves the contents as they were.
 */
int pacfs_data_write(struct pacfs *fs, struct pacfs_inode *inode, const uint8_t *bytes, size_t size,
		     uint64_t offset);

/* These take steps of their own. The inode must be as the catalog has it, and stays so. */

/* Remove whatever lies beyond the size, so that the size can grow. */
int pacfs_data_settle(struct pacfs *fs, struct pacfs_inode *inode);

/* Free the blocks beyond the size. For a size of 0, this works however damaged the file is. */
int pacfs_data_trim(struct pacfs *fs, struct pacfs_inode *inode);

#endif
