/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What the random operations are too small or too even to reach. */

#include "fs/core/identity.h"
#include "model.h"
#include "ut.h"

#include <stdio.h>
#include <sys/xattr.h>

static uint64_t
file_make(const char *name)
{
	const struct pacfs_new how = { S_IFREG | 0600 };
	struct stat status;

	UT_REQUIRE(pacfs_make(g_model.fs, PACFS_ROOT_INODE, name, &how, &status) == 0);
	return status.st_ino;
}

static struct pacfs_status
status_now(void)
{
	struct pacfs_status status;

	pacfs_status(g_model.fs, &status);
	return status;
}

static void
cache_resize(uint32_t mib_pages, uint32_t cache_mib)
{
	struct pac_tuning tuning = status_now().tuning;
	struct pac_error err;

	g_model.fs->opts.limits.mib_pages = g_model.params.opts.limits.mib_pages = mib_pages;
	tuning.cache_mib = cache_mib;
	UT_REQUIRE(pacfs_tune(g_model.fs, &tuning, &err) == 0);
}

#define KEYS 20000

/* Values of every size, through three levels of nodes and back, beside an array. */
static void
test_the_catalog_is_a_sorted_map(void)
{
	static uint16_t lengths[KEYS];
	const struct pacfs_key end = pacfs_key_after(77, PACFS_ENTRY);
	uint8_t value[PACFS_MAX_VALUE], expected[PACFS_MAX_VALUE];
	struct pacfs_catalog *catalog;

	model_begin(1);
	catalog = &g_model.fs->catalog;
	cache_resize(256, 64);
	for (uint32_t step = 0; step < 9 * KEYS; step++) {
		uint32_t phase = step / KEYS, n = phase % 4 ? ut_random_below(KEYS) : step % KEYS;
		struct pacfs_key key =
			pacfs_key(77, PACFS_ENTRY, 0, phase == 4 ? n = KEYS - 1 - n : n);
		int rc = pacfs_catalog_next(catalog, &key, end, value, sizeof(value));
		uint32_t next = n;

		while (next < KEYS && lengths[next] == 0) {
			next++;
		}
		UT_REQUIRE(next < KEYS ? rc == 0 && key.serial == next : rc == -ENOENT);
		memset(expected, 0, sizeof(expected));
		memset(expected, 1 + next % 255, next < KEYS ? lengths[next] : 0);
		UT_REQUIRE(rc != 0 || memcmp(value, expected, sizeof(value)) == 0);

		key.serial = n;
		for (next = n; next > 0 && lengths[next - 1] == 0;) {
			next--;
		}
		rc = pacfs_catalog_previous(catalog, &key, pacfs_key(77, 0, 0, 0), value,
					    sizeof(value));
		UT_REQUIRE(next > 0 ? rc == 0 && key.serial == next - 1 : rc == -ENOENT);

		key = pacfs_key(77, PACFS_ENTRY, 0, n);
		lengths[n] = ut_random_below(8) >= 8 - phase ?
				     0 :
				     1 + ut_random_below(PACFS_MAX_VALUE >> ut_random_below(7));
		memset(value, 1 + n % 255, lengths[n]);
		UT_REQUIRE((lengths[n] ? pacfs_catalog_put(catalog, key, value, lengths[n]) :
					 pacfs_catalog_delete(catalog, key)) == 0);
		if (step == 3 * KEYS) {
			UT_REQUIRE(pacfs_sync(g_model.fs) == 0 && g_model.fs->area.live > 61 * 20);
			pacfs_cache_trim_to(&g_model.fs->cache, 0);
		}
	}
	model_end();
}

static void
test_the_cache_keeps_to_its_size(void)
{
	char name[NAME_MAX + 1];

	model_begin(2);
	cache_resize(16, 64);
	for (int i = 0; i < 6000; i++) {
		snprintf(name, sizeof(name), "%0200d", i);
		file_make(name);
		if (i == 3000) {
			CU_ASSERT(status_now().cache_bytes > 200 * PAC_BLOCK_SIZE);
			cache_resize(16, 4);
		}
		UT_REQUIRE(i < 3000 || status_now().cache_bytes < (64 + 16) * PAC_BLOCK_SIZE);
	}
	g_disk.full = true;
	model_end();
}

/* The reserve has to outlast creations, and a mount has to find it again. */
static void
test_names_fill_a_store(void)
{
	const struct pacfs_new how = { S_IFDIR | 0700 };
	struct stat status;
	char name[NAME_MAX + 1];
	int rc = 0;

	model_begin(3);
	for (int i = 0; rc == 0; i++) {
		g_disk.full = i >= 2000;
		snprintf(name, sizeof(name), "%0200d", i);
		rc = pacfs_make(g_model.fs, PACFS_ROOT_INODE, name, &how, &status);
	}
	CU_ASSERT(rc == -ENOSPC &&
		  pacfs_lookup(g_model.fs, PACFS_ROOT_INODE, name, &status) == -ENOENT);
	model_close();
	model_open();
	model_end();
}

/* Inodes that are made in a row leave their nodes full, so one byte more in each would split all.
 */
static void
test_changing_attributes_takes_no_space(void)
{
	uint64_t first = 0, pages;
	char name[16];

	model_begin(8);
	for (int i = 0; i < 1000; i++) {
		struct stat status = { .st_size = 10 };

		snprintf(name, sizeof(name), "%d", i);
		first = file_make(name) - i;
		UT_REQUIRE(pacfs_set(g_model.fs, first + i, PACFS_SET_SIZE, &status) == 0);
	}
	pages = g_model.fs->area.live;
	for (int i = 0; i < 1000; i++) {
		struct stat status = { .st_size = 5 };

		UT_REQUIRE(pacfs_set(g_model.fs, first + i, PACFS_SET_SIZE, &status) == 0);
	}
	CU_ASSERT(g_model.fs->area.live == pages);
	model_end();
}

static void
test_a_tree_grows_and_is_cut_without_a_rebuild(void)
{
	struct stat status = {};
	uint64_t inode, offset = 1, before;
	char byte;

	model_begin(4);
	inode = file_make("file");
	for (uint64_t leaf = 0; leaf < 128; leaf++) {
		UT_REQUIRE(pacfs_write(g_model.fs, inode, "a", 1, leaf * LEAF_BYTES) == 1);
	}
	UT_REQUIRE(pacfs_sync(g_model.fs) == 0);
	before = status_now().blocks_written;
	CU_ASSERT(pacfs_write(g_model.fs, inode, "zz", 2, PACFS_MAX_SIZE - 1) == 1);
	CU_ASSERT(pacfs_write(g_model.fs, inode, "z", 1, PACFS_MAX_SIZE) == -EFBIG);
	UT_REQUIRE(pacfs_sync(g_model.fs) == 0);
	/* A block, and two copies of four new roots, a path of six pages and the catalog's node. */
	CU_ASSERT(status_now().blocks_written - before == 1 + 2 * (4 + 6 + 1));
	CU_ASSERT(pacfs_seek(g_model.fs, inode, false, &offset) == 0 && offset == PAC_BLOCK_SIZE);
	offset = 128 * LEAF_BYTES;
	CU_ASSERT(pacfs_seek(g_model.fs, inode, true, &offset) == 0 &&
		  offset == PACFS_MAX_SIZE - PAC_BLOCK_SIZE);

	status.st_size = LEAF_BYTES + 1;
	CU_ASSERT(pacfs_set(g_model.fs, inode, PACFS_SET_SIZE, &status) == 0);
	CU_ASSERT(status.st_blocks == 2 * PAC_BLOCK_SIZE / 512);
	CU_ASSERT(g_model.fs->area.live == 1 + 1 + 2);
	CU_ASSERT(pacfs_read(g_model.fs, inode, &byte, 1, LEAF_BYTES) == 1 && byte == 'a');
	model_end();
}

static double
depth_after_writes(uint64_t inode, uint64_t leaf)
{
	struct pacfs_status before = {}, after;

	for (int i = 0; i < 200; i++) {
		before = status_now();
		UT_REQUIRE(pacfs_write(g_model.fs, inode, "b", 1, leaf * LEAF_BYTES) == 1);
	}
	after = status_now();
	return after.update_depths - before.update_depths;
}

static void
test_each_file_splays_by_itself_unless_told_not_to(void)
{
	struct pac_tuning tuning;
	struct pac_error err;
	uint64_t files[2];

	for (uint64_t seed = 0; seed == 0 || g_model.params.opts.tree != PAC_TREE_DMT; seed++) {
		if (seed > 0) {
			model_close();
		}
		model_begin(seed);
	}
	cache_resize(256, 64);
	for (int i = 0; i < 2; i++) {
		files[i] = file_make(i ? "first" : "second");
		for (uint64_t leaf = 0; leaf < 64; leaf++) {
			UT_REQUIRE(pacfs_write(g_model.fs, files[i], "a", 1, leaf * LEAF_BYTES) ==
				   1);
		}
	}
	UT_REQUIRE(pacfs_sync(g_model.fs) == 0);
	CU_ASSERT(depth_after_writes(files[0], 21) == 2);

	g_model.params.opts.tuning.splay_window = false;
	tuning = status_now().tuning;
	tuning.splay_window = false;
	UT_REQUIRE(pacfs_tune(g_model.fs, &tuning, &err) == 0);
	CU_ASSERT(depth_after_writes(files[1], 21) == 6);
	model_close();
	model_open();
	CU_ASSERT(depth_after_writes(files[0], 21) == 2);
	model_end();
}

static void
test_extended_attributes_at_their_limits(void)
{
	static char value[XATTR_SIZE_MAX + 1], back[XATTR_SIZE_MAX];
	char name[XATTR_NAME_MAX + 1];
	uint64_t inode;
	int rc = 0, count = 0;

	model_begin(5);
	inode = file_make("file");
	ut_random_fill(value, sizeof(value) / 2);
	CU_ASSERT(pacfs_xattr_set(g_model.fs, inode, "user.a", value, sizeof(value), 0) == -E2BIG);
	CU_ASSERT(pacfs_xattr_set(g_model.fs, inode, "user.a", value, sizeof(back), 0) == 0);
	CU_ASSERT(pacfs_xattr_get(g_model.fs, inode, "user.a", back, 100) == -ERANGE);
	CU_ASSERT(pacfs_xattr_get(g_model.fs, inode, "user.a", back, sizeof(back)) == sizeof(back));
	CU_ASSERT(memcmp(value, back, sizeof(back)) == 0);
	CU_ASSERT(pacfs_xattr_set(g_model.fs, inode, "system.posix_acl_access", "", 0, 0) ==
		  -EOPNOTSUPP);
	for (; rc == 0; count++) {
		snprintf(name, sizeof(name), "user.%0250d", count);
		rc = pacfs_xattr_set(g_model.fs, inode, name, value, count, XATTR_CREATE);
	}
	CU_ASSERT(rc == -ENOSPC && count == XATTR_LIST_MAX / sizeof(name));
	CU_ASSERT(pacfs_xattr_list(g_model.fs, inode, back, sizeof(back)) ==
		  (int)(sizeof("user.a") + (count - 1) * sizeof(name)));
	g_disk.full = true;
	model_end();
}

static void
test_an_open_file_outlives_its_name_and_an_early_forget(void)
{
	uint64_t inode;
	char byte;

	model_begin(6);
	inode = file_make("file");
	UT_REQUIRE(pacfs_hold(g_model.fs, inode, PACFS_OPEN, &(bool){ false }) == 0);
	UT_REQUIRE(pacfs_unlink(g_model.fs, PACFS_ROOT_INODE, "file", false) == 0);
	pacfs_forget(g_model.fs, inode);
	CU_ASSERT(pacfs_write(g_model.fs, inode, "a", 1, LEAF_BYTES) == 1);
	pacfs_unhold(g_model.fs, inode, PACFS_OPEN);
	CU_ASSERT(pacfs_read(g_model.fs, inode, &byte, 1, LEAF_BYTES) == 1);
	pacfs_forget(g_model.fs, inode);
	CU_ASSERT(pacfs_read(g_model.fs, inode, &byte, 1, LEAF_BYTES) == -ESTALE);
	model_end();
}

/* More objects than the store keeps open, all written between two seals. */
static void
test_many_large_files_are_all_synced(void)
{
	uint64_t first = 0;
	char name[16];

	model_begin(7);
	for (int i = 0; i < PACFS_STORE_HANDLES + 50; i++) {
		uint64_t inode;

		snprintf(name, sizeof(name), "%d", i);
		inode = file_make(name);
		first = first ?: inode;
		UT_REQUIRE(pacfs_write(g_model.fs, inode, &inode, sizeof(inode), LEAF_BYTES) > 0);
	}
	UT_REQUIRE(pacfs_sync(g_model.fs) == 0);
	g_disk.dead = true;
	pacfs_close(g_model.fs, &(struct pac_error){});
	disk_restart(true);
	model_open();
	for (uint64_t inode = first, back; inode < first + PACFS_STORE_HANDLES + 50; inode++) {
		CU_ASSERT(pacfs_read(g_model.fs, inode, &back, sizeof(back), LEAF_BYTES) > 0 &&
			  back == inode);
	}
	model_end();
}

static void
lease_lapse(void)
{
	disk_set_lease(false);
}

static void
test_a_lapsed_lease_keeps_the_stamp_and_only_delays_a_tidying(void)
{
	struct pacfs_stamp before, after;
	uint64_t inode;

	model_begin(8);
	g_model.fs->opts.lease_ms = 0;
	inode = file_make("file");
	UT_REQUIRE(pacfs_write(g_model.fs, inode, "a", 1, LEAF_BYTES) == 1);
	/* A sync leaves the space of recent writes alone. */
	for (char name[] = "a"; name[0] < 'd'; name[0]++) {
		file_make(name);
		UT_REQUIRE(pacfs_sync(g_model.fs) == 0);
	}
	UT_REQUIRE(pacfs_unlink(g_model.fs, PACFS_ROOT_INODE, "file", false) == 0);
	pacfs_forget(g_model.fs, inode);
	UT_REQUIRE(pacfs_stamp_read(g_model.fs, &before));
	g_disk.meanwhile = lease_lapse;
	CU_ASSERT(pacfs_sync(g_model.fs) == 0 && g_model.fs->store.refusals > 0);
	CU_ASSERT(pacfs_stamp_read(g_model.fs, &after) &&
		  after.record.counter == before.record.counter);
	disk_set_lease(true);
	model_end();
}

UT_SUITE(UT_TEST(test_the_catalog_is_a_sorted_map), UT_TEST(test_the_cache_keeps_to_its_size),
	 UT_TEST(test_names_fill_a_store), UT_TEST(test_changing_attributes_takes_no_space),
	 UT_TEST(test_a_tree_grows_and_is_cut_without_a_rebuild),
	 UT_TEST(test_each_file_splays_by_itself_unless_told_not_to),
	 UT_TEST(test_extended_attributes_at_their_limits),
	 UT_TEST(test_an_open_file_outlives_its_name_and_an_early_forget),
	 UT_TEST(test_many_large_files_are_all_synced),
	 UT_TEST(test_a_lapsed_lease_keeps_the_stamp_and_only_delays_a_tidying));
