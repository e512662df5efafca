/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What operators can see and change while the file system is mounted. */

#include "fs/core/status.h"

#include "fs/core/seal.h"

#define ROW(field, ...) PAC_FIELD(#field, pacfs_status, field, __VA_ARGS__)

const struct pac_field pacfs_status_fields[] = {
	ROW(tree, 0, "the kind of every file's tree", .choice = &pac_trees),
	ROW(read_only, 0, "changes are refused"),
	ROW(stopped, 0, "every call fails until the next mount"),
	ROW(unsealed, 0, "a crash would lose some changes"),
	ROW(files, 0, "files and directories"),
	ROW(seals, PAC_FIELD_COUNTER, "seals since the file system was made"),
	ROW(violations, PAC_FIELD_COUNTER, "reads that failed verification"),
	ROW(bad_copies, PAC_FIELD_COUNTER, "pages and headers found bad in one copy"),
	ROW(cache_bytes, 0, "memory that the cache uses"),
	ROW(cache_hits, PAC_FIELD_COUNTER, "pages found in the cache"),
	ROW(cache_misses, PAC_FIELD_COUNTER, "pages read from the store"),
	ROW(blocks_written, PAC_FIELD_COUNTER, "4 KiB blocks written to the store"),
	ROW(hashes, PAC_FIELD_COUNTER, "nodes of files' trees that were hashed"),
	ROW(splays, PAC_FIELD_COUNTER, "changes to a branch's shape"),
	ROW(updates, PAC_FIELD_COUNTER, "changes to a leaf"),
	ROW(update_depths, PAC_FIELD_COUNTER, "the nodes above those leaves, summed"),
	{},
};

void
pacfs_status(struct pacfs *fs, struct pacfs_status *status)
{
	/* The padding leaves the process too. */
	memset(status, 0, sizeof(*status));
	pthread_mutex_lock(&fs->lock);
	status->tuning = fs->opts.tuning;
	status->tree = fs->opts.tree;
	status->read_only = fs->read_only;
	status->stopped = fs->health.stopped;
	status->unsealed = pacfs_is_unsealed(fs);
	status->files = fs->record.inodes;
	status->seals = fs->sealer.anchored.counter;
	status->violations = fs->health.violations;
	status->bad_copies = fs->health.bad_copies;
	status->cache_bytes = fs->cache.bytes;
	status->cache_hits = fs->cache.hits;
	status->cache_misses = fs->cache.misses;
	status->blocks_written = fs->store.blocks_written;
	status->hashes = fs->trees.hashes;
	status->splays = fs->trees.splays;
	status->updates = fs->trees.updates;
	status->update_depths = fs->trees.update_depths;
	pthread_mutex_unlock(&fs->lock);
}

int
pacfs_tuning_apply(struct pacfs *fs, const struct pac_tuning *given, struct pac_error *err)
{
	struct pac_tuning *tuning = &fs->opts.tuning;

	if (pac_tuning_check(given, fs->opts.tree, err) != 0) {
		return err->code;
	}
	*tuning = *given;
	tuning->cache_mib = tuning->cache_mib ?: PAC_LEAST_DEFAULT_CACHE_MIB;
	fs->cache.capacity =
		(uint64_t)tuning->cache_mib * fs->opts.limits.mib_pages * PAC_BLOCK_SIZE;
	fs->trees.odds = tuning->splay_window ? tuning->splay_probability * (1ULL << 32) : 0;
	return 0;
}

/* If the dirty pages cannot be written now, the next change tries again. */
int
pacfs_tune(struct pacfs *fs, const struct pac_tuning *tuning, struct pac_error *err)
{
	int rc;

	pthread_mutex_lock(&fs->lock);
	rc = pacfs_tuning_apply(fs, tuning, err);
	if (fs->cache.dirty_bytes > fs->cache.capacity / 2 && pacfs_is_alive(fs)) {
		pacfs_write_back(fs);
	}
	pacfs_cache_trim(&fs->cache);
	pthread_mutex_unlock(&fs->lock);
	return rc;
}

/* The space is the store's. A file needs no inode there, so each free block can hold one more. */
int
pacfs_statvfs(struct pacfs *fs, struct statvfs *status)
{
	if (fstatvfs(fs->store.folder, status) != 0) {
		return -errno;
	}
	status->f_namemax = NAME_MAX;
	status->f_ffree = status->f_favail = status->f_bavail * status->f_frsize / PAC_BLOCK_SIZE;
	pthread_mutex_lock(&fs->lock);
	status->f_files = fs->record.inodes + status->f_ffree;
	pthread_mutex_unlock(&fs->lock);
	return 0;
}
