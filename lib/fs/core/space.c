/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/core/space.h"

#include "fs/core/seal.h"

#include <unistd.h>

/* A call, with the seal after it, changes at most this many existing pages and adds this many. */
#define CALL_PAGES     1024
#define CALL_NEW_PAGES 48

/* A tidying keeps the lock this long, and then pauses long enough for a waiter to wake. */
#define SLICE_NS (5 * PAC_NS_PER_MS)
#define PAUSE_US 200

#define MOVES 256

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
				   keeps_lock ? UINT64_MAX : pac_clock_ns() + SLICE_NS)) {
		pthread_mutex_unlock(&fs->lock);
		usleep(PAUSE_US);
		pthread_mutex_lock(&fs->lock);
		if (fs->sealer.ending || !pacfs_is_alive(fs) ||
		    (effort == PACFS_IDLE && pacfs_is_unsealed(fs))) {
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

struct moves {
	uint64_t from;
	uint32_t count;
	struct pacfs_key keys[MOVES];
};

static int
node_choose(void *arg, uint64_t address, struct pacfs_key key)
{
	struct moves *moves = arg;

	if (address >= moves->from && moves->count < MOVES) {
		moves->keys[moves->count++] = key;
	}
	return 0;
}

/* Deleting most files leaves the last nodes wherever there was room while the rest were sealed. */
void
pacfs_space_pack(struct pacfs *fs, bool keeps_lock)
{
	uint64_t enough = fs->area.live + pacfs_pages_needed(fs, false);

	while (!pacfs_is_unsealed(fs) && fs->area.spare > enough + fs->area.live + CALL_NEW_PAGES) {
		struct moves moves = { pacfs_area_address_after(&fs->area, enough) };
		int rc = pacfs_catalog_walk(&fs->catalog, 1, node_choose, &moves);

		for (uint32_t i = 0; i < moves.count && rc == 0; i++) {
			rc = pacfs_catalog_move(&fs->catalog, moves.keys[i]);
		}
		if (rc != 0 || moves.count == 0 ||
		    pacfs_space_reclaim(fs, PACFS_IDLE, keeps_lock) != 0) {
			return;
		}
	}
}
