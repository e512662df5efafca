/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* An open file system. One lock covers all of it, except where a comment says otherwise. */

#ifndef PACFS_STATE_H
#define PACFS_STATE_H

#include "fs/fs.h"
#include "fs/index/objects.h"
#include "fs/index/tree.h"
#include "posix/anchor.h"

#include <pthread.h>

/* An I/O that is not aligned touches one block more. */
#define PACFS_IO_BLOCKS (PACFS_MAX_IO / PAC_BLOCK_SIZE + 1)

struct pacfs_sealer {
	/* The record that the anchor last acknowledged, and the catalog's changes that it covers.
	 */
	struct pacfs_record anchored;
	uint64_t sealed_changes;
	/* The anchor has no record yet. */
	bool creating;

	/* A seal is waiting for the disk or the anchor. Its thread holds busy for that time. */
	bool running;
	uint64_t runs;
	pthread_cond_t ended;
	pthread_mutex_t busy;
	/* While a seal runs, these belong to its thread. */
	struct pacfs_stamp next;
	struct pacfs_flush flush;
	int flush_error;
	struct pac_error anchor_error;

	/* The anchor may hold either record. Nothing changes until it has acknowledged the next. */
	bool undecided;
	uint64_t next_changes;
	/* The store's count of written blocks, and the time, when the latest seal began. */
	uint64_t began_blocks;
	uint64_t began_ms;

	pthread_t thread;
	pthread_cond_t wake;
	bool started, ending;
};

/* A pass over all files' trees, which moves their late pages. See pack.c. */
struct pacfs_packer {
	/* Where it goes on. The inode is 0 between two passes. */
	uint64_t inode, leaf;
	/* The late pages that the last pass could not move, such as damaged ones. */
	uint64_t stuck;
};

struct pacfs {
	pthread_mutex_t lock;
	struct pac_options opts;
	/* Set as well if the catalog is damaged, since free space is then not known. */
	bool read_only;
	struct pacfs_health health;
	/* Constant once other threads run. May be NULL. */
	void (*before_wait)(void);

	struct pac_keys *keys;
	struct pac_cipher *cipher;
	struct pac_hasher *hasher;
	struct pac_posix_anchor anchor;
	bool lease_lapsed;
	/* Of the store's file "stamp", whose lock the owner holds. */
	int lock_fd;

	/* The next record, but for the fields that the parts own. */
	struct pacfs_record record;
	struct pacfs_store store;
	struct pacfs_area area;
	struct pacfs_cache cache;
	struct pacfs_catalog catalog;
	struct pacfs_objects objects;
	struct pacfs_trees trees;
	struct pacfs_sealer sealer;
	struct pacfs_packer packer;

	/* The files that are open, or that have lost their last name. */
	struct pac_idmap holds;
	/* Freeing a file has failed, and is worth one more try. */
	bool has_orphans;
	uint8_t buffer[PACFS_IO_BLOCKS * PAC_BLOCK_SIZE] PAC_OWN_LINE;
};

#endif
