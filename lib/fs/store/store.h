/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The untrusted folder. Every name that is used here is made from a number, and is opened beneath
 * the folder's descriptor as a regular file. One with a second link is never written. So nothing
 * that the folder holds can lead a write anywhere else.
 *
 * Sizes and positions are in blocks. A function that returns an int gives 0, -ENOSPC, or -EIO after
 * it has logged the cause.
 */

#ifndef PACFS_STORE_H
#define PACFS_STORE_H

#include "fs/ondisk/format.h"
#include "fs/store/health.h"
#include "util/idmap.h"

#include <sys/queue.h>
#include <sys/stat.h>

/* A seal holds as many again. Together they stay under the usual limit of 1,024 descriptors. */
#define PACFS_STORE_HANDLES 384

struct pacfs_store {
	struct pacfs_health *health;
	int folder;
	bool writable;
	/* If set, it is asked before every change, since another owner may have taken the folder.
	 */
	bool (*is_owned)(void *owner);
	void *owner;
	/* How often it has said no. */
	uint64_t refusals;
	struct pac_idmap handles;
	/* Least recently used first. */
	TAILQ_HEAD(pacfs_handles, pacfs_handle) clean, dirty;
	uint32_t dirty_count;
	bool folder_is_dirty;
	uint64_t blocks_written;
};

/* What has to reach the disk before a seal. */
struct pacfs_flush {
	int folder; /* or -1 */
	uint32_t count;
	int files[PACFS_STORE_HANDLES];
};

/* Takes over the folder's descriptor. */
void pacfs_store_init(struct pacfs_store *store, struct pacfs_health *health, int folder,
		      bool writable);
void pacfs_store_fini(struct pacfs_store *store);

/* Open any file of the folder in the safe way. Returns a descriptor or a negative errno. */
int pacfs_store_open(const struct pacfs_store *store, const char *name, int flags);

/* Says what a negative errno from pacfs_store_open() means. */
const char *pacfs_store_strerror(int rc);

/* Make an empty file, in place of anything that has its name. */
int pacfs_store_create(struct pacfs_store *store, struct pacfs_file file);
void pacfs_store_remove(struct pacfs_store *store, struct pacfs_file file);

/* Returns 0, or a negative errno that it does not log. -ENOENT means that there is no such file. */
int pacfs_store_stat(const struct pacfs_store *store, struct pacfs_file file, struct stat *status);

int pacfs_store_read(struct pacfs_store *store, struct pacfs_file file, uint32_t first,
		     uint32_t count, void *buffer);

/* Ask the kernel to start reading. */
void pacfs_store_prefetch(struct pacfs_store *store, struct pacfs_file file, uint32_t first,
			  uint32_t count);

/* Blocks that the kernel had not cached. */
struct pacfs_miss {
	int fd; /* or -1 */
	uint32_t first, count;
};

/* Read if that takes no wait. Otherwise replace the miss, and return false. */
bool pacfs_store_try_read(struct pacfs_store *store, struct pacfs_file file, uint32_t first,
			  uint32_t count, void *buffer, struct pacfs_miss *miss);

/* Wait until the kernel has the blocks, and end the miss. Uses no store, so it needs no lock. */
void pacfs_miss_await(struct pacfs_miss *miss, void *scratch);

int pacfs_store_write(struct pacfs_store *store, struct pacfs_file file, uint32_t first,
		      uint32_t count, const void *buffer);

/* Get space for blocks now, so that writing them later cannot fail for want of it. */
int pacfs_store_reserve(struct pacfs_store *store, struct pacfs_file file, uint32_t first,
			uint32_t count);

/* Give back the space of some blocks, or of all from first on, where the folder allows it. */
void pacfs_store_punch(struct pacfs_store *store, struct pacfs_file file, uint32_t first,
		       uint32_t count);
void pacfs_store_cut(struct pacfs_store *store, struct pacfs_file file, uint32_t first);

/* Visit each numbered file. The visitor may remove it. Ends at the first result that is not 0. */
int pacfs_store_list(struct pacfs_store *store, int (*visit)(void *arg, struct pacfs_file file),
		     void *arg);

/* Hand over all that has been written so far. */
void pacfs_store_flush_begin(struct pacfs_store *store, struct pacfs_flush *flush);

/* Make it durable. Uses no store, so it needs no lock. Returns 0 or an errno. */
int pacfs_flush_run(struct pacfs_flush *flush);

#endif
