/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/core/step.h"

#include "fs/core/seal.h"
#include "fs/core/space.h"

/* These bound a seal's own changes to the catalog, and the memory of objects. */
#define MAX_STALE_OBJECTS 32
#define MAX_OBJECTS	  8192

int
pacfs_reclaim(struct pacfs *fs)
{
	return pacfs_space_reclaim(fs, PACFS_DESPERATE, true);
}

static int
room_make(struct pacfs *fs, bool deletes)
{
	int rc = 0;

	if (fs->read_only || fs->sealer.undecided) {
		return fs->read_only ? -EROFS : -EIO;
	}
	if (fs->objects.map.count > MAX_OBJECTS) {
		rc = pacfs_space_reclaim(fs, PACFS_IDLE, true);
	} else if (fs->cache.dirty_bytes > fs->cache.capacity / 2) {
		rc = pacfs_write_back(fs);
	} else if (fs->objects.stale_count > MAX_STALE_OBJECTS) {
		rc = pacfs_objects_save(&fs->objects);
	}
	rc = rc ?: pacfs_area_reserve(&fs->area, pacfs_pages_needed(fs, deletes));
	if (rc == -ENOSPC) {
		rc = pacfs_reclaim(fs) ?:
			     pacfs_area_reserve(&fs->area, pacfs_pages_needed(fs, deletes));
	}
	return rc;
}

int
pacfs_step(struct pacfs *fs, enum pacfs_intent intent, uint64_t number, struct pacfs_inode *inode)
{
	int rc = pacfs_is_alive(fs) ? 0 : -EIO;

	if (rc == 0 && intent != PACFS_READS) {
		rc = room_make(fs, intent == PACFS_DELETES);
	}
	pacfs_cache_trim(&fs->cache);
	return rc ?: pacfs_inode_get(fs, number, inode);
}

int
pacfs_enter(struct pacfs *fs, enum pacfs_intent intent, uint64_t number, struct pacfs_inode *inode)
{
	pthread_mutex_lock(&fs->lock);
	/* A store that holds a seal up must not be able to collect more and more unsealed changes.
	 */
	while (intent != PACFS_READS && fs->sealer.running && !fs->sealer.undecided &&
	       fs->before_wait != NULL &&
	       pac_clock_ms() - fs->sealer.began_ms > fs->opts.limits.seal_grace_ms) {
		fs->before_wait();
		pthread_cond_wait(&fs->sealer.ended, &fs->lock);
	}
	return pacfs_step(fs, intent, number, inode);
}

int
pacfs_leave(struct pacfs *fs, int rc)
{
	if (pacfs_has_much_unsealed(fs)) {
		pthread_cond_signal(&fs->sealer.wake);
	}
	pthread_mutex_unlock(&fs->lock);
	return rc;
}

int
pacfs_sync(struct pacfs *fs)
{
	if (fs->before_wait != NULL) {
		fs->before_wait();
	}
	pthread_mutex_lock(&fs->lock);
	return pacfs_leave(fs, pacfs_space_reclaim(fs, PACFS_QUICK, false));
}
