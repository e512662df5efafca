/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The values in pacfs's catalog that describe extended attributes and free space. */

#include "fs/core/step.h"
#include "fuzz.h"

#include <stdio.h>

#define NAME   "user.name"
#define LENGTH (2 * PACFS_XATTR_PIECE + 1)

static struct pacfs *g_fs;
static char g_value[LENGTH];

static void
fs_close(void)
{
	struct pac_error err;

	pacfs_close(g_fs, &err);
}

static void
fs_make(void)
{
	static const uint8_t key[PAC_KEY_SIZE] = "a key for tests";
	const char *folder = fuzz_folder();
	char store[PATH_MAX], anchor[PATH_MAX];
	struct pacfs_params params = { store, anchor, key, .log = fuzz_log_nothing };
	struct pac_error err;

	atexit(fs_close);
	snprintf(store, sizeof(store), "%s/store", folder);
	snprintf(anchor, sizeof(anchor), "file:%s/anchor", folder);
	pac_options_init(&params.opts);
	memset(g_value, 'v', sizeof(g_value));
	if (mkdir(store, 0700) != 0 || pacfs_create(&params, &err) != 0 ||
	    pacfs_open(&params, &g_fs, &err) != 0 ||
	    pacfs_xattr_set(g_fs, PACFS_ROOT_INODE, NAME, g_value, LENGTH, 0) != 0) {
		abort();
	}
}

static void
value_put(struct pacfs_key key, const void *value, size_t size)
{
	int rc = pacfs_catalog_put(&g_fs->catalog, key, value, size);

	assert(rc == 0);
}

/* The buffers are no larger than a caller's, so the sanitizer sees a write beyond them. */
static void
check_attribute(const uint8_t *input, size_t size)
{
	struct pacfs_xattr head = { LENGTH, NAME };
	char value[LENGTH], list[sizeof(NAME)];
	int length, listed;

	fuzz_patch(&head, sizeof(head), input, size);
	value_put(pacfs_key(PACFS_ROOT_INODE, PACFS_XATTR, pacfs_name_hash(g_fs, NAME), 0), &head,
		  sizeof(head));
	length = pacfs_xattr_get(g_fs, PACFS_ROOT_INODE, NAME, NULL, 0);
	assert(length <= XATTR_SIZE_MAX && (length >= 0 || length == -EIO || length == -ENODATA));
	length = pacfs_xattr_get(g_fs, PACFS_ROOT_INODE, NAME, value, sizeof(value));
	assert(length < 0 || (length == (int)head.length && memcmp(value, g_value, length) == 0));
	listed = pacfs_xattr_list(g_fs, PACFS_ROOT_INODE, list, sizeof(list));
	assert(listed == -EIO || (listed > 0 && list[listed - 1] == '\0'));
	assert(size > 0 || (length == LENGTH && strcmp(list, NAME) == 0));
}

/* Whatever an object's record says is live is never given out again. */
static void
check_object(const uint8_t *input, size_t size)
{
	struct pacfs_objects objects = { &g_fs->store, &g_fs->catalog };
	struct pacfs_object_item item;
	struct pacfs_object *object;
	int rc;

	memset(&item, 0xff, sizeof(item));
	fuzz_patch(&item, sizeof(item), input, size);
	value_put(pacfs_key(0, PACFS_OBJECT, 1, 0), &item, sizeof(item));
	pacfs_objects_init(&objects);
	rc = pacfs_object_get(&objects, 1, &object);
	assert(rc == 0);
	for (int runs = 0; runs < 4 && object->ledger.busy < PACFS_SPAN; runs++) {
		uint32_t count = PACFS_SPAN, first = pacfs_ledger_take(&object->ledger, &count);

		assert(size > 0 && count > 0 && first + count <= PACFS_SPAN);
		for (uint32_t block = first; block < first + count; block++) {
			assert(!pacfs_bit(item.live, block));
		}
	}
	assert(object->ledger.busy == pacfs_ledger_live(&object->ledger));
	pacfs_objects_fini(&objects);
}

int
LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
	if (g_fs == NULL) {
		fs_make();
	}
	check_attribute(input, size);
	check_object(input, size);
	return 0;
}
