/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The trees of the files that stay are moved, so that a deleted file's pages leave the store. */

#include "fs/core/inode.h"
#include "fs/core/pack.h"
#include "model.h"
#include "ut.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

/* How many more pauses of a pass bring calls. */
static uint32_t g_interruptions;

/* Takes the place of libc's. Background work calls it while it has let go of the lock. */
int
usleep(useconds_t us)
{
	if (g_interruptions > 0 && g_model.fs->packer.inode != 0) {
		struct op op = { OP_WRITE, "/kept", .length = 5000, .choice = ut_random() };

		g_interruptions--;
		op.offset = (g_model.fs->packer.leaf + ut_random_below(3)) * LEAF_BYTES;
		model_do(&op);
		model_choose(&op);
		if (strcmp(op.path, "/kept") != 0 && strcmp(op.other, "/kept") != 0) {
			model_do(&op);
		}
	}
	return 0;
}

static void
leaf_plant(const char *path, uint64_t leaf)
{
	struct op op = { OP_CREATE, .length = 100, .choice = leaf };

	strcpy(op.path, path);
	if (leaf == 0) {
		model_do(&op);
	}
	op.type = OP_WRITE;
	op.offset = leaf * LEAF_BYTES + 64 * PAC_BLOCK_SIZE;
	model_do(&op);
}

/* Each leaf of "/kept" follows a gap of this many pages. Trees of other heights come last. */
static void
gaps_make(uint64_t seed, uint64_t leaves, uint64_t gap)
{
	const struct pacfs_new how = { S_IFREG | 0600 };
	struct stat gone;

	model_begin(seed);
	UT_REQUIRE(pacfs_make(g_model.fs, PACFS_ROOT_INODE, "gone", &how, &gone) == 0);
	for (uint64_t page = 1; page <= leaves * gap; page++) {
		UT_REQUIRE(pacfs_write(g_model.fs, gone.st_ino, "a", 1, page * LEAF_BYTES) == 1);
		if (page % gap == 0) {
			leaf_plant("/kept", page / gap - 1);
		}
	}
	leaf_plant("/one leaf", 0);
	for (uint64_t i = 0; i < 3; i++) {
		leaf_plant("/sparse", i * 100);
		leaf_plant("/sparser", i * 5000);
	}
	UT_REQUIRE(pacfs_sync(g_model.fs) == 0);
	UT_REQUIRE(pacfs_unlink(g_model.fs, PACFS_ROOT_INODE, "gone", false) == 0);
	pacfs_forget(g_model.fs, gone.st_ino);
	UT_REQUIRE(pacfs_sync(g_model.fs) == 0);
	UT_REQUIRE(g_model.fs->area.spare >= leaves * gap);
}

static void
require_same(void)
{
	struct verdict verdict = model_compare();

	UT_REQUIRE(!verdict.differs && verdict.failed == 0 && g_model.fs->health.violations == 0);
}

static void
pack_when_idle(void)
{
	UT_REQUIRE(pacfs_sync(g_model.fs) == 0);
	pthread_mutex_lock(&g_model.fs->lock);
	pacfs_pack(g_model.fs, false);
	pthread_mutex_unlock(&g_model.fs->lock);
}

static void
test_a_power_cut_at_any_point_of_a_close_loses_nothing(void)
{
	uint64_t cuts = 0;

	gaps_make(1, 5, 80);
	for (;; cuts++) {
		g_disk.dies_at = g_disk.events + 1 + cuts;
		pacfs_close(g_model.fs, &(struct pac_error){});
		if (!g_disk.dead) {
			break;
		}
		disk_restart(true);
		model_open();
		require_same();
	}
	g_disk.dies_at = 0;
	model_open();
	require_same();
	CU_ASSERT(cuts > 40 && g_model.fs->area.spare < 256);
	model_end();
}

static void
test_calls_change_a_file_while_its_tree_moves(void)
{
	gaps_make(2, 1000, 6);
	/* Reading the leaves takes more than four slices. */
	pacfs_cache_trim_to(&g_model.fs->cache, 0);
	g_disk.read_time.tv_nsec = 100000;
	g_interruptions = 3;
	for (int round = 0; round < 5; round++) {
		pack_when_idle();
	}
	g_disk.read_time.tv_nsec = 0;
	CU_ASSERT(g_interruptions == 0 && g_model.fs->area.spare < 4000);
	require_same();
	model_close();
	model_open();
	require_same();
	model_end();
}

static void
test_a_pass_that_goes_on_past_the_late_pages_is_followed_by_another(void)
{
	gaps_make(4, 5, 80);
	g_model.fs->packer.inode = g_model.fs->record.last_inode + 1;
	pack_when_idle();
	CU_ASSERT(g_model.fs->area.spare < 256);
	require_same();
	model_end();
}

static void
page_destroy(uint64_t address)
{
	for (int copy = 0; copy < 2; copy++) {
		char path[PATH_MAX + 32];
		int fd;

		snprintf(path, sizeof(path), "%s/%s", g_model.store,
			 pacfs_file_name(pacfs_area_file(address, copy)).text);
		fd = open(path, O_WRONLY);
		lseek(fd, address % PACFS_SPAN * PAC_BLOCK_SIZE + 100, SEEK_SET);
		UT_REQUIRE(write(fd, "damage", 6) == 6 && close(fd) == 0);
	}
}

static void
test_a_damaged_page_stays_and_is_not_tried_for_ever(void)
{
	uint64_t runs, violations;
	struct pacfs_inode inode;
	struct verdict verdict;
	struct stat status;

	gaps_make(3, 5, 80);
	UT_REQUIRE(pacfs_lookup(g_model.fs, PACFS_ROOT_INODE, "one leaf", &status) == 0);
	UT_REQUIRE(pacfs_inode_get(g_model.fs, status.st_ino, &inode) == 0);
	UT_REQUIRE(inode.at.root.address >= PACFS_SPAN + 400);
	page_destroy(inode.at.root.address);
	pacfs_cache_trim_to(&g_model.fs->cache, 0);

	pack_when_idle();
	CU_ASSERT(pacfs_area_count_trees(&g_model.fs->area, PACFS_SPAN + 400) == 1);
	runs = g_model.fs->sealer.runs;
	violations = g_model.fs->health.violations;
	pack_when_idle();
	CU_ASSERT(g_model.fs->sealer.runs == runs && g_model.fs->health.violations == violations);

	verdict = model_compare();
	CU_ASSERT(violations > 0 && !verdict.differs && verdict.failed == 1);
	model_close();
}

UT_SUITE(UT_TEST(test_a_power_cut_at_any_point_of_a_close_loses_nothing),
	 UT_TEST(test_calls_change_a_file_while_its_tree_moves),
	 UT_TEST(test_a_pass_that_goes_on_past_the_late_pages_is_followed_by_another),
	 UT_TEST(test_a_damaged_page_stays_and_is_not_tried_for_ever));
