/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A branch of a pacfs file's tree that has a genuine envelope, as an older one would. */

#include "fs/index/tree.h"
#include "fuzz.h"

#include <fcntl.h>

#define LEAVES 9

static struct pacfs_health g_health;
static struct pacfs_store g_store;
static struct pacfs_area g_area = { &g_store };
static uint64_t g_nonces;
static struct pacfs_cache g_cache = { &g_health, &g_store, &g_area, .nonces = &g_nonces };
static struct file {
	struct pacfs_trees trees;
	struct pacfs_inode inode;
	union pac_page contents;
} g_files[2];

static void
file_make(struct file *file, const struct pac_tree_kind *kind, uint64_t number)
{
	struct pacfs_stored_page stored;
	uint64_t address;

	file->trees = (struct pacfs_trees){ &g_cache, kind, g_fuzz_hasher };
	file->inode.number = number;
	for (uint64_t leaf = 0; leaf < LEAVES; leaf++) {
		const struct pac_entry entry = { .pblock = leaf + 1 };

		pacfs_tree_set(&file->trees, &file->inode, leaf * 7 * PAC_LEAF_ENTRIES, 1, &entry);
	}
	pacfs_tree_write(&file->trees, &file->inode);
	address = file->inode.at.root.address;
	pacfs_store_read(&g_store, pacfs_area_file(address, 0), address % PACFS_SPAN, 1, &stored);
	pac_envelope_decrypt(g_fuzz_cipher, &stored.envelope,
			     (struct pac_contents){ (enum pac_domain)PACFS_DOMAIN_BRANCH, address,
						    PACFS_PAGE_BYTES },
			     stored.contents, &file->contents);
}

static void
files_make(void)
{
	g_health.log = fuzz_log_nothing;
	g_cache.cipher = g_fuzz_cipher;
	pacfs_store_init(&g_store, &g_health, open(fuzz_folder(), O_RDONLY), true);
	pacfs_cache_init(&g_cache);
	file_make(&g_files[0], &pac_tree_dmt, 2);
	file_make(&g_files[1], &pac_tree_balanced, 3);
}

/* The branch is accepted only with the hashes, the shape and the addresses that it had. */
int
LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
	struct file *file = &g_files[size % 2];
	struct pacfs_stored_page stored;
	union pac_page contents;
	struct pacfs_frame root = { .domain = PACFS_DOMAIN_BRANCH };
	struct pac_entry entry;
	int rc;

	if (g_health.log == NULL) {
		files_make();
	}
	root.id.id = file->inode.at.root.address;
	contents = file->contents;
	fuzz_patch(&contents, sizeof(struct pacfs_branch), input, size);
	pacfs_cache_encrypt(&g_cache, &root, &contents, &stored);
	for (int copy = 0; copy < 2; copy++) {
		pacfs_store_write(&g_store, pacfs_area_file(root.id.id, copy),
				  root.id.id % PACFS_SPAN, 1, &stored);
	}
	pacfs_cache_trim(&g_cache);
	rc = pacfs_tree_get(&file->trees, &file->inode, 21 * PAC_LEAF_ENTRIES, 1, &entry);
	assert(memcmp(&contents, &file->contents, sizeof(contents)) == 0 ?
		       rc == 0 && entry.pblock == 4 :
		       rc == -EIO);
	return 0;
}
