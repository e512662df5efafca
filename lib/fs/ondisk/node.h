/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * One page of the catalog: keys in order, each with a value. Above level 0, a value is the pointer
 * to a node whose keys are no less than that key, and less than the next key.
 */

#ifndef PACFS_NODE_H
#define PACFS_NODE_H

#include "fs/ondisk/format.h"

#define PACFS_MAX_LEVEL 15

/* Values fill the node from its end. Each runs from its offset to the previous slot's. */
struct pacfs_slot {
	struct pacfs_key key;
	uint16_t offset;
} __attribute__((packed));

#define PACFS_NODE_BYTES (PACFS_PAGE_BYTES - 2 * sizeof(uint16_t))

/* Any node then splits into two that both fit. */
#define PACFS_MAX_VALUE (PACFS_NODE_BYTES / 2 - sizeof(struct pacfs_slot))
static_assert(sizeof(struct pacfs_attributes) <= PACFS_MAX_VALUE, "the largest value");

struct pacfs_node {
	uint16_t level;
	uint16_t count;
	union {
		struct pacfs_slot slots[PACFS_NODE_BYTES / sizeof(struct pacfs_slot)];
		uint8_t bytes[PACFS_NODE_BYTES];
	};
};
static_assert(sizeof(struct pacfs_node) == PACFS_PAGE_BYTES, "on-disk size");

struct pacfs_item {
	struct pacfs_key key;
	const void *value;
	size_t length;
};

bool pacfs_node_is_valid(const struct pacfs_node *node);

/* How many of the node's bytes are in use. */
size_t pacfs_node_used(const struct pacfs_node *node);

/* The first slot whose key is not less than this one, or the count. */
uint32_t pacfs_node_find(const struct pacfs_node *node, const struct pacfs_key *key);

/* The value stays in the node. */
struct pacfs_item pacfs_node_item(const struct pacfs_node *node, uint32_t slot);

struct pacfs_pointer pacfs_node_child(const struct pacfs_node *node, uint32_t slot);

/* Replace a value with one of the same length. */
void pacfs_node_overwrite(struct pacfs_node *node, uint32_t slot, const void *value);

/* Returns false, and changes nothing, if the item does not fit. */
bool pacfs_node_insert(struct pacfs_node *node, uint32_t slot, const struct pacfs_item *item);

void pacfs_node_remove(struct pacfs_node *node, uint32_t slot);

/* Insert an item that does not fit, and move the later items into right, which is empty. */
void pacfs_node_split(struct pacfs_node *node, uint32_t slot, const struct pacfs_item *item,
		      struct pacfs_node *right);

/* Insert all of a neighbour's items, which must fit, at the start or at the end. */
void pacfs_node_absorb(struct pacfs_node *node, uint32_t slot, const struct pacfs_node *neighbour);

#endif
