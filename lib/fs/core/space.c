/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/core/space.h"

#include "fs/core/seal.h"

#include <unistd.h>

/* A call, with the seal after it, changes at most this many existing pages and adds this many. */
#define CALL_PAGES     1024
#define CALL_NEW_PAGES 48

/* Long enough for a waiter to wake. */
#define PAUSE_US 200

static int
node_mark(void *arg, uint64_t address, struct pacfs_key key)
{
	(void)key;
	return pacfs_area_mark(arg, address, false);
}

static int
chunks_load(struct pacfs *fs)
{
	struct pacfs_key key = pacfs_key(0, PACFS_CHUNK, 0, 0);
	uint64_t trees[PACFS_SPAN_WORDS];
	int rc = 0;

	for (; rc == 0; key.part++) {
		pacfs_cache_trim(&fs->cache);
		rc = pacfs_catalog_next(&fs->catalog, &key, pacfs_key_after(0, PACFS_CHUNK), trees,
					sizeof(trees));
		for (uint32_t block = 0; block < PACFS_SPAN && rc == 0; block++) {
			if (pacfs_bit(trees, block)) {
				rc = pacfs_area_mark(&fs->area,
						     pacfs_key_number(&key) * PACFS_SPAN + block,
						     true);
			}
		}
	}
	return rc == -ENOENT ? 0 : rc;
}

/* The catalog cannot record its own pages, since that would change them. Its upper nodes list them.
 */
int
pacfs_space_load(struct pacfs *fs)
{
	int rc = pacfs_catalog_walk(&fs->catalog, 1, node_mark, &fs->area) ?: chunks_load(fs);

	return rc ?: pacfs_area_attach(&fs->area);
}

/* An object whose record cannot be read stays as it is. */
static int
file_recover(void *arg, struct pacfs_file file)
{
	struct pacfs *fs = arg;

	if (file.kind == PACFS_FILE_DATA) {
		pacfs_cache_trim(&fs->cache);
		pacfs_objects_recover(&fs->objects, file.number, PACFS_IDLE);
	} else if (file.number > fs->area.count || fs->area.chunks[file.number - 1].length == 0) {
		pacfs_store_remove(&fs->store, file);
	}
	return 0;
}

void
pacfs_space_recover(struct pacfs *fs)
{
	pacfs_store_list(&fs->store, file_recover, fs);
}

uint64_t
pacfs_pages_needed(const struct pacfs *fs, bool deletes)
{
	uint64_t call = PAC_MIN(fs->area.live, CALL_PAGES) + CALL_NEW_PAGES;

	return deletes ? call : 2 * call + CALL_NEW_PAGES;
}

bool
pacfs_space_is_mostly_spare(const struct pacfs *fs)
{
	return fs->area.spare > 2 * fs->area.live + pacfs_pages_needed(fs, false) + CALL_NEW_PAGES;
}

bool
pacfs_space_pause(struct pacfs *fs)
{
	pthread_mutex_unlock(&fs->lock);
	usleep(PAUSE_US);
	pthread_mutex_lock(&fs->lock);
	return !fs->sealer.ending && pacfs_is_alive(fs);
}

static void
waste_remove(struct pacfs *fs)
{
	struct pacfs_key key = pacfs_key(0, PACFS_OBJECT, 0, 0),
			 end = pacfs_key_after(0, PACFS_OBJECT);
	struct pacfs_object_item item;

	fs->objects.has_no_waste = true;
	for (; pacfs_catalog_next(&fs->catalog, &key, end, &item, sizeof(item)) == 0; key.part++) {
		pacfs_objects_recover(&fs->objects, pacfs_key_number(&key), PACFS_DESPERATE);
		pacfs_cache_trim(&fs->cache);
	}
}

void
pacfs_space_tidy(struct pacfs *fs, enum pacfs_effort effort, bool keeps_lock)
{
	if (effort == PACFS_DESPERATE && !fs->objects.has_no_waste) {
		waste_remove(fs);
	}
	while (!pacfs_objects_tidy(&fs->objects, effort,
				   keeps_lock ? UINT64_MAX : pac_clock_ns() + PACFS_SLICE_NS)) {
		if (!pacfs_space_pause(fs) || (effort == PACFS_IDLE && pacfs_is_unsealed(fs))) {
			return;
		}
	}
	pacfs_area_shrink(&fs->area, pacfs_pages_needed(fs, false) +
					     (effort == PACFS_QUICK ? fs->area.taken : 0));
}

int
pacfs_space_reclaim(struct pacfs *fs, enum pacfs_effort effort, bool keeps_lock)
{
	int rc = pacfs_seal(fs, keeps_lock);

	if (rc == 0 && !fs->read_only && !fs->health.stopped) {
		pacfs_space_tidy(fs, effort, keeps_lock);
	}
	return rc;
}
