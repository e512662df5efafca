/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/core/pack.h"

#include "fs/core/seal.h"
#include "fs/core/space.h"
#include "fs/core/step.h"

/* Of the catalog's nodes, between two seals. */
#define MOVES 256

/* A close starts no more moves after this long. The next mount goes on in its idle time. */
#define CLOSE_NS (2000 * PAC_NS_PER_MS)

/* The address before which all live pages fit. A page from there on is late. */
static uint64_t
boundary_of(const struct pacfs *fs)
{
	return pacfs_area_address_after(&fs->area, fs->area.live + pacfs_pages_needed(fs, false));
}

static bool
is_due(const struct pacfs *fs)
{
	return !pacfs_is_unsealed(fs) && pacfs_space_is_mostly_spare(fs);
}

/* Look at the next leaf of any file. Fails with -ENOENT after the last that can be found. */
static int
pass_step(struct pacfs *fs, uint64_t boundary)
{
	struct pacfs_packer *packer = &fs->packer;
	struct pacfs_key key = pacfs_key(packer->inode, PACFS_INODE, 0, 0);
	struct pacfs_inode inode;
	int rc = pacfs_catalog_next(&fs->catalog, &key, pacfs_key(UINT64_MAX, PACFS_INODE, 0, 0),
				    &inode.at, sizeof(inode.at));

	if (rc != 0) {
		return -ENOENT;
	}
	packer->leaf = key.id == packer->inode ? packer->leaf : 0;
	packer->inode = key.id;
	rc = pacfs_step(fs, PACFS_DELETES, key.id, &inode);
	rc = rc ?: pacfs_tree_move(&fs->trees, &inode, boundary, &packer->leaf);
	if (rc == -ENOENT || rc == -ESTALE) {
		packer->inode++;
		packer->leaf = 0;
		return 0;
	}
	return rc == 1 ? pacfs_inode_put(fs, &inode) : rc;
}

/* Returns false if it must end before the pass does. */
static bool
pass_run(struct pacfs *fs, uint64_t boundary, uint64_t close_deadline)
{
	uint64_t deadline = close_deadline ?: pac_clock_ns() + PACFS_SLICE_NS;
	int rc;

	while ((rc = pass_step(fs, boundary)) == 0) {
		uint64_t changes = fs->catalog.changes;

		if (pac_clock_ns() < deadline) {
			continue;
		}
		if (close_deadline != 0 || pacfs_has_much_unsealed(fs) || !pacfs_space_pause(fs) ||
		    fs->catalog.changes != changes) {
			return false;
		}
		deadline = pac_clock_ns() + PACFS_SLICE_NS;
	}
	return rc == -ENOENT;
}

/* Nothing says which file owns a page, so a pass goes through all of them. */
static void
trees_pack(struct pacfs *fs, uint64_t close_deadline)
{
	struct pacfs_packer *packer = &fs->packer;

	while (is_due(fs)) {
		uint64_t boundary = boundary_of(fs);
		uint64_t late = pacfs_area_count_trees(&fs->area, boundary), left;
		/* A pass that was interrupted may have missed pages that it could move. */
		bool is_whole = packer->inode == 0;

		if (late <= packer->stuck) {
			packer->stuck = late;
			return;
		}
		packer->inode = packer->inode ? packer->inode : PACFS_ROOT_INODE;
		if (!pass_run(fs, boundary, close_deadline)) {
			return;
		}
		packer->inode = packer->leaf = 0;
		left = pacfs_area_count_trees(&fs->area, boundary);
		packer->stuck = is_whole && left >= late ? left : 0;
		if (pacfs_space_reclaim(fs, PACFS_IDLE, close_deadline != 0) != 0) {
			return;
		}
	}
}

struct moves {
	uint64_t boundary;
	uint32_t count;
	struct pacfs_key keys[MOVES];
};

static int
node_choose(void *arg, uint64_t address, struct pacfs_key key)
{
	struct moves *moves = arg;

	if (address >= moves->boundary && moves->count < MOVES) {
		moves->keys[moves->count++] = key;
	}
	return 0;
}

static void
catalog_pack(struct pacfs *fs, uint64_t close_deadline)
{
	while (is_due(fs)) {
		struct moves moves = { boundary_of(fs) };
		int rc = pacfs_catalog_walk(&fs->catalog, 1, node_choose, &moves);

		for (uint32_t i = 0; i < moves.count && rc == 0; i++) {
			rc = pacfs_catalog_move(&fs->catalog, moves.keys[i]);
		}
		if (rc != 0 || moves.count == 0 ||
		    pacfs_space_reclaim(fs, PACFS_IDLE, close_deadline != 0) != 0 ||
		    (close_deadline != 0 && pac_clock_ns() >= close_deadline)) {
			return;
		}
	}
}

/* The catalog comes second, because moving a tree changes its inode. */
void
pacfs_pack(struct pacfs *fs, bool is_closing)
{
	uint64_t close_deadline = is_closing ? pac_clock_ns() + CLOSE_NS : 0;

	trees_pack(fs, close_deadline);
	if (is_closing && pacfs_is_unsealed(fs)) {
		pacfs_space_reclaim(fs, PACFS_IDLE, true);
	}
	catalog_pack(fs, close_deadline);
}
