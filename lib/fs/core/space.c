/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/core/space.h"

static int
node_mark(void *arg, uint64_t address)
{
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

	if (rc == 0) {
		pacfs_area_attach(&fs->area);
	}
	return rc;
}

/* An object whose record cannot be read stays as it is. */
static int
file_recover(void *arg, struct pacfs_file file)
{
	struct pacfs *fs = arg;

	if (file.kind == PACFS_FILE_DATA) {
		pacfs_cache_trim(&fs->cache);
		pacfs_objects_recover(&fs->objects, file.number);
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
