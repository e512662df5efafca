/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A store that alters, swaps, cuts, deletes and replays its files, before or during a mount. */

#include "fs/ondisk/format.h"
#include "model.h"
#include "ut.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#define MAX_FILES 256

struct image {
	uint32_t count;
	struct stored {
		char name[32];
		size_t size;
		uint8_t *bytes;
	} files[MAX_FILES];
	uint8_t record[PAC_ANCHOR_SIZE];
};

enum attack {
	FLIP,
	FLIP_EVERY_BLOCK,
	MOVE_BLOCK,
	CUT,
	DELETE,
	REPLAY,
	OTHER_FILE,
	SYMLINK,
	FIFO,
	ATTACKS,
};

static struct image g_old, g_now;
static const char *g_victim;

static const char *
path_of(const char *name)
{
	static char path[PATH_MAX + 32];

	snprintf(path, sizeof(path), "%s/%s", g_model.store, name);
	return path;
}

static int
is_stored(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

static void
image_save(struct image *image)
{
	struct dirent **entries;

	while (image->count > 0) {
		free(image->files[--image->count].bytes);
	}
	image->count = scandir(g_model.store, &entries, is_stored, alphasort);
	UT_REQUIRE(image->count <= MAX_FILES);
	for (uint32_t i = 0; i < image->count; i++) {
		struct stored *file = &image->files[i];
		int fd = open(path_of(strcpy(file->name, entries[i]->d_name)), O_RDONLY);

		file->size = lseek(fd, 0, SEEK_END);
		file->bytes = malloc(file->size + 1);
		UT_REQUIRE(pread(fd, file->bytes, file->size, 0) == (ssize_t)file->size);
		close(fd);
		free(entries[i]);
	}
	free(entries);
	memcpy(image->record, g_disk.record, PAC_ANCHOR_SIZE);
}

/* In place, so that a descriptor which is open sees it. */
static void
file_put(const char *name, const uint8_t *bytes, size_t size)
{
	int fd = open(path_of(name), O_WRONLY | O_CREAT | O_NOFOLLOW, 0600);

	UT_REQUIRE(write(fd, bytes, size) == (ssize_t)size && truncate(path_of(name), size) == 0);
	close(fd);
}

static void
image_restore(const struct image *image)
{
	model_empty_folder(g_model.store);
	for (uint32_t i = 0; i < image->count; i++) {
		file_put(image->files[i].name, image->files[i].bytes, image->files[i].size);
	}
}

static void
bytes_alter(const struct stored *file, enum attack attack)
{
	uint8_t *bytes = memcpy(malloc(file->size + 1), file->bytes, file->size);
	size_t blocks = file->size / PAC_BLOCK_SIZE;

	if (attack == MOVE_BLOCK && blocks > 1) {
		size_t block = ut_random_below(PAC_MIN(blocks, 40) - 1) * PAC_BLOCK_SIZE;

		memcpy(bytes + block, bytes + block + PAC_BLOCK_SIZE, PAC_BLOCK_SIZE);
	} else if (attack == FLIP_EVERY_BLOCK && blocks > 0) {
		while (blocks-- > 0) {
			bytes[blocks * PAC_BLOCK_SIZE + ut_random_below(PAC_BLOCK_SIZE)] ^= 1;
		}
	} else if (file->size > 0) {
		bytes[ut_random_below(PAC_MIN(file->size, 40 * PAC_BLOCK_SIZE))] ^= 0x10;
	}
	file_put(file->name, bytes, file->size);
	free(bytes);
}

static void
file_attack(const struct stored *file, enum attack attack)
{
	const struct stored *other = &g_now.files[ut_random_below(g_now.count)];

	for (uint32_t i = 0; attack == REPLAY && i < g_old.count; i++) {
		other = strcmp(g_old.files[i].name, file->name) == 0 ? &g_old.files[i] : other;
	}
	if (attack <= MOVE_BLOCK) {
		bytes_alter(file, attack);
	} else if (attack == CUT) {
		file_put(file->name, file->bytes, ut_random_below(PAC_MIN(file->size, 200000) + 1));
	} else if (attack == REPLAY || attack == OTHER_FILE) {
		file_put(file->name, other->bytes, other->size);
	} else {
		unlink(path_of(file->name));
		UT_REQUIRE(attack != SYMLINK || symlink(g_victim, path_of(file->name)) == 0);
		UT_REQUIRE(attack != FIFO || mkfifo(path_of(file->name), 0600) == 0);
	}
}

static void
ops_run(int count)
{
	for (struct op op; count > 0; count--) {
		model_choose(&op);
		model_do(&op);
	}
}

/* Leaves it closed, with an older and the present image. */
static void
history_make(uint64_t seed)
{
	model_begin(seed);
	ops_run(200);
	model_close();
	image_save(&g_old);
	model_open();
	ops_run(60);
	model_close();
	image_save(&g_now);
}

static void
path_sum(void *arg, const char *path)
{
	*(uint64_t *)arg += model_path_hash(path);
}

/* Returns how many paths failed. They must be the ones that a verification lists. */
static struct verdict
damage_check(void)
{
	struct pacfs_findings found = {};
	struct verdict verdict;
	uint64_t listed = 0;

	UT_REQUIRE(pacfs_verify(g_model.fs, path_sum, &listed, &found) == 0);
	verdict = model_compare();
	UT_REQUIRE(!verdict.differs);
	UT_REQUIRE(found.catalog_damaged || listed == verdict.failed_paths);
	return verdict;
}

static void
undo(void)
{
	disk_restart(true);
	image_restore(&g_now);
	memcpy(g_disk.record, g_now.record, PAC_ANCHOR_SIZE);
}

static bool
has_suffix(const struct stored *file, const char *suffix)
{
	return strcmp(strrchr(file->name, '.') ?: "", suffix) == 0;
}

/* Names and trees survive it. What is damaged can be deleted, and no link is followed. */
static void
test_one_file_of_the_store(void)
{
	uint32_t damaged = 0, alone = 0;
	struct stat victim;

	ut_write_file(g_victim = ut_path("victim"), "", 0);
	for (uint64_t seed = 0; seed < 2; seed++) {
		history_make(seed);
		for (int round = 0; round < 3 * ATTACKS; round++) {
			const struct stored *file =
				&g_now.files[round % 3 ? ut_random_below(g_now.count - 1) :
							 round % 2u];
			bool while_open = ut_random_below(3) == 0;
			struct verdict verdict;

			if (while_open) {
				model_open();
			}
			file_attack(file, round / 3);
			if (!while_open) {
				model_open();
			}
			verdict = damage_check();
			UT_REQUIRE(verdict.failed == 0 || has_suffix(file, ".data"));
			damaged += verdict.failed > 0;
			alone += verdict.failed > 0 &&
				 verdict.lowest_failed == verdict.highest_failed;
			model_end();
			undo();
		}
	}
	CU_ASSERT(damaged > 5 && alone > 2);
	CU_ASSERT(stat(g_victim, &victim) == 0 && victim.st_size == 0);
}

/* Both copies of a chunk get the same treatment, so only errors are left to give. */
static void
test_many_files_of_the_store(void)
{
	uint32_t refused = 0, damaged = 0;
	struct pac_error err;

	g_victim = "nowhere";
	history_make(7);
	for (int round = 0; round < 60; round++) {
		uint64_t seed = ut_random();
		enum attack attack = round < ATTACKS ? round : round % 2 ? FLIP : MOVE_BLOCK;

		for (uint32_t i = 0; i < g_now.count; i++) {
			srand48(seed);
			if (has_suffix(&g_now.files[i], ".data") ? (seed + i) % 4 == 0 :
								   g_now.files[i].name[0] == '0') {
				file_attack(&g_now.files[i], attack);
			}
		}
		if (pacfs_open(&g_model.params, &g_model.fs, &err) == 0) {
			damaged += damage_check().failed > 0;
			pacfs_close(g_model.fs, &err);
		} else {
			UT_REQUIRE(err.code == PAC_E_ROLLBACK);
			refused++;
		}
		undo();
	}
	CU_ASSERT(refused > 3 && damaged > 20);
}

/* Each page alone, in both copies, gets its older self or its neighbour's place. */
static void
test_each_page_replayed(void)
{
	const struct stored *old = &g_old.files[0];
	uint32_t noticed = 0;
	struct pac_error err;

	history_make(8);
	/* More seals, so that addresses have been used again. */
	for (int i = 0; i < 20; i++) {
		image_save(&g_old);
		model_open();
		ops_run(10);
		UT_REQUIRE(pacfs_sync(g_model.fs) == 0);
		ops_run(10);
		model_close();
	}
	image_save(&g_now);
	g_model.params.opts.read_only = true;
	for (size_t at = 0; at < PAC_MIN(old->size, g_now.files[0].size); at += PAC_BLOCK_SIZE) {
		uint8_t *page = g_now.files[0].bytes + at, saved[PAC_BLOCK_SIZE];

		if (memcmp(page, old->bytes + at, PAC_BLOCK_SIZE) == 0) {
			continue;
		}
		memcpy(saved, page, sizeof(saved));
		memcpy(page, old->bytes + at, sizeof(saved));
		file_put("00000001.a", g_now.files[0].bytes, g_now.files[0].size);
		file_put("00000001.b", g_now.files[0].bytes, g_now.files[0].size);
		memcpy(page, saved, sizeof(saved));
		if (pacfs_open(&g_model.params, &g_model.fs, &err) == 0) {
			noticed += damage_check().failed > 0;
			model_close();
		}
	}
	CU_ASSERT(noticed > 3);
}

static void
test_the_whole_store_or_the_anchor_rolled_back(void)
{
	struct pac_error err;

	history_make(9);
	image_restore(&g_old);
	CU_ASSERT(pacfs_open(&g_model.params, &g_model.fs, &err) == PAC_E_ROLLBACK);
	CU_ASSERT(strstr(err.message, "rolled back to an older one") != NULL);

	image_restore(&g_now);
	memcpy(g_disk.record, g_old.record, PAC_ANCHOR_SIZE);
	CU_ASSERT(pacfs_open(&g_model.params, &g_model.fs, &err) == PAC_E_ANCHOR_BEHIND);

	/* Both together are a backup. The disk checks that no nonce comes back with it. */
	image_restore(&g_old);
	model_replay(200);
	model_open();
	ops_run(60);
	CU_ASSERT(damage_check().failed == 0);
	model_end();
}

UT_SUITE(UT_TEST(test_one_file_of_the_store), UT_TEST(test_many_files_of_the_store),
	 UT_TEST(test_each_page_replayed), UT_TEST(test_the_whole_store_or_the_anchor_rolled_back));
