/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/ondisk/node.h"

/* Where a slot's value ends, which is also where the values of the slots before it begin. */
static size_t
end_of(const struct pacfs_node *node, uint32_t slot)
{
	return slot == 0 ? PACFS_NODE_BYTES : node->slots[slot - 1].offset;
}

static size_t
size_of(const struct pacfs_item *item)
{
	return sizeof(struct pacfs_slot) + item->length;
}

bool
pacfs_node_is_valid(const struct pacfs_node *node)
{
	if (node->level > PACFS_MAX_LEVEL || node->count == 0 ||
	    node->count > PAC_COUNTOF(node->slots)) {
		return false;
	}
	for (uint32_t i = 0; i < node->count; i++) {
		const struct pacfs_slot *slot = &node->slots[i];
		size_t length = end_of(node, i) - slot->offset;

		if (slot->offset < node->count * sizeof(*slot) || length > PACFS_MAX_VALUE ||
		    (node->level > 0 && length != sizeof(struct pacfs_pointer)) ||
		    (i > 0 && !pacfs_key_less(&slot[-1].key, &slot->key))) {
			return false;
		}
	}
	return true;
}

size_t
pacfs_node_used(const struct pacfs_node *node)
{
	return node->count * sizeof(struct pacfs_slot) + PACFS_NODE_BYTES -
	       end_of(node, node->count);
}

uint32_t
pacfs_node_find(const struct pacfs_node *node, const struct pacfs_key *key)
{
	uint32_t low = 0, high = node->count;

	while (low < high) {
		uint32_t middle = (low + high) / 2;

		if (pacfs_key_less(&node->slots[middle].key, key)) {
			low = middle + 1;
		} else {
			high = middle;
		}
	}
	return low;
}

struct pacfs_item
pacfs_node_item(const struct pacfs_node *node, uint32_t slot)
{
	size_t offset = node->slots[slot].offset;

	return (struct pacfs_item){ node->slots[slot].key, node->bytes + offset,
				    end_of(node, slot) - offset };
}

struct pacfs_pointer
pacfs_node_child(const struct pacfs_node *node, uint32_t slot)
{
	struct pacfs_pointer pointer;

	memcpy(&pointer, node->bytes + node->slots[slot].offset, sizeof(pointer));
	return pointer;
}

void
pacfs_node_overwrite(struct pacfs_node *node, uint32_t slot, const void *value)
{
	size_t offset = node->slots[slot].offset;

	memcpy(node->bytes + offset, value, end_of(node, slot) - offset);
}

bool
pacfs_node_insert(struct pacfs_node *node, uint32_t slot, const struct pacfs_item *item)
{
	size_t end = end_of(node, slot), lowest = end_of(node, node->count);

	if (pacfs_node_used(node) + size_of(item) > PACFS_NODE_BYTES) {
		return false;
	}
	memmove(node->bytes + lowest - item->length, node->bytes + lowest, end - lowest);
	for (uint32_t i = node->count++; i > slot; i--) {
		node->slots[i] = node->slots[i - 1];
		node->slots[i].offset -= item->length;
	}
	node->slots[slot] = (struct pacfs_slot){ item->key, end - item->length };
	pacfs_node_overwrite(node, slot, item->value);
	return true;
}

/* What is removed is also zeroed, so that a deleted name does not stay in the store's pages. */
void
pacfs_node_remove(struct pacfs_node *node, uint32_t slot)
{
	size_t offset = node->slots[slot].offset, length = end_of(node, slot) - offset;
	size_t lowest = end_of(node, node->count);

	memmove(node->bytes + lowest + length, node->bytes + lowest, offset - lowest);
	memset(node->bytes + lowest, 0, length);
	for (uint32_t i = slot + 1; i < node->count; i++) {
		node->slots[i - 1] = node->slots[i];
		node->slots[i - 1].offset += length;
	}
	node->slots[--node->count] = (struct pacfs_slot){};
}

/*
 * Inodes and entries are added in the order of their keys. If the item ends such a run, the split
 * comes right after it, which leaves the node full. Otherwise the split is in the middle.
 */
void
pacfs_node_split(struct pacfs_node *node, uint32_t slot, const struct pacfs_item *item,
		 struct pacfs_node *right)
{
	const struct pacfs_node old = *node;
	bool ends_run = slot == old.count || old.slots[slot].key.id != item->key.id;
	size_t total = pacfs_node_used(&old) + size_of(item);

	*node = *right = (struct pacfs_node){ .level = old.level };
	for (uint32_t i = 0; i <= old.count; i++) {
		struct pacfs_item next = i == slot ? *item : pacfs_node_item(&old, i - (i > slot));
		bool goes_left = right->count == 0 &&
				 (pacfs_node_used(node) < total / 2 || (ends_run && i <= slot));

		if (!goes_left || !pacfs_node_insert(node, node->count, &next)) {
			pacfs_node_insert(right, right->count, &next);
		}
	}
	assert(node->count + right->count == old.count + 1 && right->count > 0);
}

void
pacfs_node_absorb(struct pacfs_node *node, uint32_t slot, const struct pacfs_node *neighbour)
{
	assert(pacfs_node_used(node) + pacfs_node_used(neighbour) <= PACFS_NODE_BYTES);
	for (uint32_t i = 0; i < neighbour->count; i++) {
		struct pacfs_item item = pacfs_node_item(neighbour, i);

		pacfs_node_insert(node, slot + i, &item);
	}
}
