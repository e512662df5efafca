/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/core/step.h"

#include "fs/core/seal.h"

/* These bound a seal's own changes to the catalog, and the memory of objects. */
#define MAX_STALE_OBJECTS 32
#define MAX_OBJECTS	  8192

#define MAX_TICK_MS 1000

int
pacfs_reclaim(struct pacfs *fs)
{
	int rc = pacfs_seal(fs, true);

	if (rc == 0) {
		pacfs_tidy(fs, true);
	}
	return rc;
}

static int
room_make(struct pacfs *fs, bool deletes)
{
	int rc = 0;

	if (fs->read_only || fs->sealer.undecided) {
		return fs->read_only ? -EROFS : -EIO;
	}
	if (fs->objects.map.count > MAX_OBJECTS) {
		rc = pacfs_reclaim(fs);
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
	return pacfs_step(fs, intent, number, inode);
}

static bool
has_much_unsealed(const struct pacfs *fs)
{
	return fs->store.blocks_written - fs->sealer.began_blocks >=
		       fs->opts.limits.unsealed_blocks ||
	       fs->store.dirty_count >= PACFS_STORE_HANDLES / 2;
}

int
pacfs_leave(struct pacfs *fs, int rc)
{
	if (has_much_unsealed(fs)) {
		pthread_cond_signal(&fs->sealer.wake);
	}
	pthread_mutex_unlock(&fs->lock);
	return rc;
}

static void
sealer_sleep(struct pacfs *fs)
{
	uint64_t interval = fs->opts.tuning.seal_interval_ms;
	struct timespec until;

	clock_gettime(CLOCK_MONOTONIC, &until);
	until.tv_nsec += (interval > 0 ? PAC_MIN(interval / 5 + 1, MAX_TICK_MS) : MAX_TICK_MS) *
			 PAC_NS_PER_MS;
	until.tv_sec += until.tv_nsec / (1000 * PAC_NS_PER_MS);
	until.tv_nsec %= 1000 * PAC_NS_PER_MS;
	pthread_cond_clockwait(&fs->sealer.wake, &fs->lock, CLOCK_MONOTONIC, &until);
}

static void *
sealer_thread(void *arg)
{
	struct pacfs *fs = arg;
	uint64_t clean_ms = pac_clock_ms();

	pthread_mutex_lock(&fs->lock);
	while (!fs->sealer.ending) {
		uint64_t interval = fs->opts.tuning.seal_interval_ms, now = pac_clock_ms();
		uint64_t unsealed_ms = now - PAC_MAX(clean_ms, fs->sealer.began_ms);

		if (!pacfs_is_unsealed(fs)) {
			if (now - fs->sealer.began_ms >= MAX_TICK_MS && pacfs_is_alive(fs)) {
				pacfs_tidy(fs, true);
			}
			clean_ms = now;
		} else if ((has_much_unsealed(fs) || fs->sealer.undecided ||
			    (interval > 0 && unsealed_ms >= interval)) &&
			   pacfs_seal(fs, false) == 0) {
			continue;
		}
		if (!fs->sealer.ending) {
			sealer_sleep(fs);
		}
	}
	pthread_mutex_unlock(&fs->lock);
	return NULL;
}

int
pacfs_start(struct pacfs *fs, struct pac_error *err)
{
	int rc = fs->read_only ? 0 : pthread_create(&fs->sealer.thread, NULL, sealer_thread, fs);

	fs->sealer.started = rc == 0 && !fs->read_only;
	return rc == 0 ? 0 :
			 pac_error_set(err, PAC_E_NO_MEMORY, "cannot start a thread: %s",
				       strerror(rc));
}

void
pacfs_sealer_end(struct pacfs *fs)
{
	if (fs->sealer.started) {
		pthread_mutex_lock(&fs->lock);
		fs->sealer.ending = true;
		pthread_cond_signal(&fs->sealer.wake);
		pthread_mutex_unlock(&fs->lock);
		pthread_join(fs->sealer.thread, NULL);
	}
}
