/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A node of pacfs's catalog, and the inodes and entries in it. */

#include "fs/ondisk/node.h"
#include "fuzz.h"

static void
check_values(const struct pacfs_item *item)
{
	struct pacfs_attributes at = {};
	struct pacfs_entry entry = {};

	memcpy(&at, item->value, PAC_MIN(item->length, sizeof(at)));
	memcpy(&entry, item->value, PAC_MIN(item->length, sizeof(entry)));
	if (pacfs_attributes_are_valid(&at)) {
		assert(at.height <= PACFS_MAX_HEIGHT && at.size / PAC_BLOCK_SIZE <= PAC_MAX_BLOCKS);
	}
	if (pacfs_entry_is_valid(&entry)) {
		assert(strnlen(entry.name, sizeof(entry.name)) - 1 < NAME_MAX);
	}
}

/* Whatever passes the check can be searched, split and emptied, and stays valid. */
static void
check_node(struct pacfs_node *node)
{
	static const uint8_t value[PACFS_MAX_VALUE];
	uint32_t slot = node->count / 2, count = node->count;
	struct pacfs_item item = pacfs_node_item(node, slot);
	struct pacfs_node right = {};

	for (uint32_t i = 0; i < count; i++) {
		struct pacfs_item each = pacfs_node_item(node, i);

		assert(pacfs_node_find(node, &each.key) == i);
		check_values(&each);
	}
	item.value = value;
	item.length = node->level > 0 ? sizeof(struct pacfs_pointer) : sizeof(value);
	pacfs_node_remove(node, slot);
	if (!pacfs_node_insert(node, slot, &item)) {
		pacfs_node_split(node, slot, &item, &right);
		assert(pacfs_node_is_valid(&right));
	}
	assert(pacfs_node_is_valid(node) && node->count + right.count == count);
	while (node->count > 0) {
		pacfs_node_remove(node, node->count / 3);
	}
	assert(pacfs_node_used(node) == 0);
}

int
LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
	const struct pacfs_entry entry = { 2, 8, "name" };
	const struct pacfs_attributes at = { .layout = PACFS_INODE_LAYOUT };
	struct pacfs_node node = {};

	for (uint32_t i = 0; i < 12; i++) {
		const struct pacfs_item item = { pacfs_key(1, PACFS_ENTRY, 0, i),
						 i % 2 ? (const void *)&entry : &at,
						 i % 2 ? sizeof(entry) : 100 };

		pacfs_node_insert(&node, i, &item);
	}
	fuzz_patch(&node, sizeof(node), input, size);
	if (pacfs_node_is_valid(&node)) {
		check_node(&node);
	} else {
		assert(size > 0);
	}
	return 0;
}
