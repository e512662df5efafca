/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "model.h"

#include "fs/core/state.h"
#include "ut.h"

#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

struct model g_model;

static void
log_line(const char *line)
{
	if (getenv("PAC_UT_VERBOSE") != NULL) {
		puts(line);
	}
}

static int
entry_remove(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	return walk->level > 0 ? remove(path) : 0;
}

void
model_empty_folder(const char *path)
{
	mkdir(path, 0700);
	UT_REQUIRE(nftw(path, entry_remove, 16, FTW_DEPTH | FTW_PHYS) == 0);
}

/* The disk keeps a descriptor for each change that has not been synced. */
static void
process_prepare(void)
{
	struct rlimit files;

	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	umask(0);
}

void
model_begin(uint64_t seed)
{
	static const uint8_t key[PAC_KEY_SIZE] = "a key for tests";
	struct pac_options *opts = &g_model.params.opts;
	struct pac_error err;

	process_prepare();
	srand48(seed + atol(getenv("PAC_UT_SEED") ?: "1") * 1000000);
	if (access(g_model.store, F_OK) != 0) {
		strcpy(g_model.store, ut_path("store"));
		strcpy(g_model.reference, ut_path("reference"));
	}
	model_empty_folder(g_model.store);
	model_replay(0);
	disk_reset(g_model.store);
	g_model.params =
		(struct pacfs_params){ g_model.store, "file:/unused", key, .log = log_line };
	pac_options_init(opts);
	opts->tree = ut_random_below(3) ? PAC_TREE_DMT : PAC_TREE_BALANCED;
	opts->update_mode = ut_random_below(4) ? PAC_UPDATE_ASYNC : PAC_UPDATE_SYNC;
	opts->anchor_timeout_ms = 0;
	opts->tuning.cache_mib = 1;
	opts->tuning.splay_probability = 1;
	opts->limits.mib_pages = 1 << ut_random_below(9);
	opts->limits.generation_shift = ut_random_below(2) ? 8 : 32;
	UT_REQUIRE(pacfs_create(&g_model.params, &err) == 0);
	model_open();
}

void
model_open(void)
{
	struct pac_error err;

	if (pacfs_open(&g_model.params, &g_model.fs, &err) != 0) {
		puts(err.message);
		UT_REQUIRE(!"it opens");
	}
}

void
model_close(void)
{
	struct pac_error err;

	UT_REQUIRE(pacfs_close(g_model.fs, &err) == 0);
	g_model.synced = g_model.count;
}

void
model_do(const struct op *op)
{
	UT_REQUIRE(g_model.count < MODEL_OPS && model_apply(op) == model_apply_to_reference(op));
	g_model.ops[g_model.count++] = *op;
}

void
model_replay(uint32_t count)
{
	model_empty_folder(g_model.reference);
	for (uint32_t i = 0; i < count; i++) {
		model_apply_to_reference(&g_model.ops[i]);
	}
	g_model.count = g_model.synced = count;
}

struct first {
	char name[NAME_MAX + 1];
	struct stat status;
};

static bool
first_take(void *arg, const char *name, const struct stat *status, bool whole, uint64_t next)
{
	struct first *first = arg;

	strcpy(first->name, name);
	first->status = *status;
	return false;
}

static void
directory_empty(uint64_t inode)
{
	for (;;) {
		struct first first = {};
		bool is_directory;

		UT_REQUIRE(pacfs_list(g_model.fs, inode, 2, false, first_take, &first) == 0);
		if (first.name[0] == '\0') {
			return;
		}
		is_directory = S_ISDIR(first.status.st_mode);
		if (is_directory) {
			directory_empty(first.status.st_ino);
		}
		UT_REQUIRE(pacfs_unlink(g_model.fs, inode, first.name, is_directory) == 0);
		pacfs_forget(g_model.fs, first.status.st_ino);
	}
}

void
model_end(void)
{
	struct pacfs_key key = pacfs_key(PACFS_ROOT_INODE, PACFS_XATTR, 0, 0), first = {};
	char pattern[PATH_MAX + 16];
	struct pacfs *fs;
	glob_t found;

	directory_empty(PACFS_ROOT_INODE);
	model_close();
	snprintf(pattern, sizeof(pattern), "%s/*.data", g_model.store);
	UT_REQUIRE(glob(pattern, 0, NULL, &found) == GLOB_NOMATCH);
	model_open();
	fs = g_model.fs;
	UT_REQUIRE(fs->record.inodes == 1 && fs->area.live == 1 && fs->area.spare < 256);
	UT_REQUIRE(pacfs_catalog_next(&fs->catalog, &first, pacfs_key(PACFS_ROOT_INODE, 0, 0, 0),
				      NULL, 0) == -ENOENT);
	UT_REQUIRE(pacfs_catalog_next(&fs->catalog, &key, pacfs_key(UINT64_MAX, 0, 0, 0), NULL,
				      0) == -ENOENT);
	model_close();
}
