/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/index/catalog.h"

/* A node that is less full than the first joins a neighbour, if both fit in the second. */
#define SPARSE_BYTES (PACFS_NODE_BYTES / 3)
#define JOINED_BYTES (PACFS_NODE_BYTES * 7 / 8)

#define ANY_LEVEL UINT32_MAX

/* The way from the root to a key, by level. */
struct path {
	uint32_t top;
	struct pacfs_frame *frames[PACFS_MAX_LEVEL + 1];
	uint32_t slots[PACFS_MAX_LEVEL + 1];
	bool found;
};

static bool
node_accept(struct pacfs_frame *frame, const void *arg)
{
	(void)arg;
	return pacfs_node_is_valid(&frame->node);
}

static const struct pacfs_fetch g_fetch = { PACFS_DOMAIN_NODE, PACFS_CATALOG, 0, node_accept };

static int
node_get(struct pacfs_catalog *catalog, struct pacfs_pointer pointer, uint32_t level,
	 struct pacfs_frame **frame)
{
	int rc = pacfs_cache_get(catalog->cache, &pointer, &g_fetch, frame);

	return rc ?: level == ANY_LEVEL || (*frame)->node.level == level ? 0 : -EIO;
}

int
pacfs_catalog_check_root(struct pacfs_catalog *catalog)
{
	struct pacfs_frame *root;

	return node_get(catalog, catalog->root, ANY_LEVEL, &root);
}

static int
path_find(struct pacfs_catalog *catalog, const struct pacfs_key *key, struct path *path)
{
	struct pacfs_frame *frame;
	int rc = node_get(catalog, catalog->root, ANY_LEVEL, &frame);

	path->top = rc == 0 ? frame->node.level : 0;
	while (rc == 0) {
		const struct pacfs_node *node = &frame->node;
		uint32_t slot = pacfs_node_find(node, key);

		path->found = slot < node->count && !pacfs_key_less(key, &node->slots[slot].key);
		path->frames[node->level] = frame;
		if (node->level == 0) {
			path->slots[0] = slot;
			break;
		}
		slot -= !path->found && slot > 0;
		path->slots[node->level] = slot;
		rc = node_get(catalog, pacfs_node_child(node, slot), node->level - 1, &frame);
	}
	return rc;
}

static int
value_copy(const struct path *path, void *value, size_t size)
{
	struct pacfs_item item = pacfs_node_item(&path->frames[0]->node, path->slots[0]);

	if (item.length > size) {
		return -EIO;
	}
	if (size > 0) {
		memcpy(value, item.value, item.length);
		memset((char *)value + item.length, 0, size - item.length);
	}
	return 0;
}

int
pacfs_catalog_get(struct pacfs_catalog *catalog, struct pacfs_key key, void *value, size_t size)
{
	struct path path;

	return path_find(catalog, &key, &path) ?:
		       path.found	       ? value_copy(&path, value, size) :
						 -ENOENT;
}

int
pacfs_catalog_look(struct pacfs_catalog *catalog, struct pacfs_key key)
{
	struct path path;

	return path_find(catalog, &key, &path);
}

int
pacfs_catalog_next(struct pacfs_catalog *catalog, struct pacfs_key *key, struct pacfs_key end,
		   void *value, size_t size)
{
	while (pacfs_key_less(key, &end)) {
		struct path path;
		uint32_t level = 0;
		int rc = path_find(catalog, key, &path);

		if (rc != 0) {
			return rc;
		}
		/* At the end of a node, go on from the key that begins the next one. */
		while (path.slots[level] == path.frames[level]->node.count) {
			if (level++ == path.top) {
				return -ENOENT;
			}
			path.slots[level]++;
		}
		*key = path.frames[level]->node.slots[path.slots[level]].key;
		if (level == 0 && pacfs_key_less(key, &end)) {
			return value_copy(&path, value, size);
		}
	}
	return -ENOENT;
}

int
pacfs_catalog_previous(struct pacfs_catalog *catalog, struct pacfs_key *key, struct pacfs_key first,
		       void *value, size_t size)
{
	while (pacfs_key_less(&first, key)) {
		struct path path;
		uint32_t level = 0;
		int rc;

		/* One less, as a number of 192 bits. */
		key->id -= key->serial-- == 0 && key->part-- == 0;
		rc = path_find(catalog, key, &path);
		if (rc != 0) {
			return rc;
		}
		path.slots[0] += path.found;
		/* At the start of a node, go back from the key that begins it. */
		while (path.slots[level] == 0) {
			if (level++ == path.top) {
				return -ENOENT;
			}
		}
		path.slots[0]--;
		*key = path.frames[level]->node.slots[path.slots[level]].key;
		if (level == 0 && !pacfs_key_less(key, &first)) {
			return value_copy(&path, value, size);
		}
	}
	return -ENOENT;
}

static int
path_touch(struct pacfs_catalog *catalog, const struct path *path)
{
	catalog->changes++;
	for (uint32_t level = path->top + 1; level-- > 0;) {
		struct pacfs_pointer pointer;

		if (pacfs_cache_touch(catalog->cache, path->frames[level]) != 0) {
			return -EIO;
		}
		pointer = pacfs_frame_pointer(path->frames[level]);
		if (level == path->top) {
			catalog->root = pointer;
		} else {
			pacfs_node_overwrite(&path->frames[level + 1]->node, path->slots[level + 1],
					     &pointer);
		}
	}
	return 0;
}

static int
change_failed(struct pacfs_catalog *catalog, int rc)
{
	return pacfs_stop(catalog->cache->health, "change the catalog", strerror(-rc));
}

/* Returns a new root that has one item, or NULL. */
static struct pacfs_frame *
root_create(struct pacfs_catalog *catalog, uint32_t level, const struct pacfs_item *item)
{
	struct pacfs_frame *root = pacfs_cache_create(catalog->cache, &g_fetch);

	assert(level <= PACFS_MAX_LEVEL);
	if (root != NULL) {
		root->node.level = level;
		pacfs_node_insert(&root->node, 0, item);
		catalog->root = pacfs_frame_pointer(root);
	}
	return root;
}

static int
path_insert(struct pacfs_catalog *catalog, struct path *path, struct pacfs_item item)
{
	struct pacfs_pointer pointer;

	for (uint32_t level = 0;; level++) {
		struct pacfs_frame *frame = path->frames[level], *right;
		uint32_t slot = path->slots[level] + (level > 0);

		if (pacfs_node_insert(&frame->node, slot, &item)) {
			return 0;
		}
		right = pacfs_cache_create(catalog->cache, &g_fetch);
		if (right == NULL) {
			return -EIO;
		}
		pacfs_node_split(&frame->node, slot, &item, &right->node);
		item = (struct pacfs_item){ frame->node.slots[0].key, &pointer, sizeof(pointer) };
		if (level == path->top) {
			pointer = pacfs_frame_pointer(frame);
			path->frames[++path->top] = root_create(catalog, level + 1, &item);
			path->slots[path->top] = 0;
			if (path->frames[path->top] == NULL) {
				return -EIO;
			}
		}
		pointer = pacfs_frame_pointer(right);
		item.key = right->node.slots[0].key;
	}
}

static size_t
length_without_zeroes(const uint8_t *value, size_t size)
{
	static const uint8_t zeroes[32];

	while (size >= sizeof(zeroes) &&
	       memcmp(value + size - sizeof(zeroes), zeroes, sizeof(zeroes)) == 0) {
		size -= sizeof(zeroes);
	}
	while (size > 0 && value[size - 1] == 0) {
		size--;
	}
	return size;
}

int
pacfs_catalog_put(struct pacfs_catalog *catalog, struct pacfs_key key, const void *value,
		  size_t size)
{
	const struct pacfs_item item = { key, value ?: "", length_without_zeroes(value, size) };
	struct pacfs_node *leaf;
	struct path path;
	int rc;

	assert(size <= PACFS_MAX_VALUE);
	if (catalog->root.address == 0) {
		catalog->changes++;
		return root_create(catalog, 0, &item) != NULL ? 0 : -EIO;
	}
	rc = path_find(catalog, &key, &path) ?: path_touch(catalog, &path);
	if (rc != 0) {
		return change_failed(catalog, rc);
	}
	leaf = &path.frames[0]->node;
	if (path.found && pacfs_node_item(leaf, path.slots[0]).length == item.length) {
		pacfs_node_overwrite(leaf, path.slots[0], item.value);
		return 0;
	}
	if (path.found) {
		pacfs_node_remove(leaf, path.slots[0]);
	}
	/* The first child also gets the keys below its own. */
	for (uint32_t level = 1; level <= path.top; level++) {
		struct pacfs_slot *first = &path.frames[level]->node.slots[0];

		if (pacfs_key_less(&key, &first->key)) {
			first->key = key;
		}
	}
	return path_insert(catalog, &path, item);
}

/* Move a neighbour's items into a dirty node, if they fit. Returns whether the neighbour went. */
static bool
neighbour_join(struct pacfs_catalog *catalog, const struct path *path, uint32_t level, bool left)
{
	struct pacfs_node *node = &path->frames[level]->node;
	struct pacfs_node *parent = &path->frames[level + 1]->node;
	uint32_t slot = path->slots[level + 1], other = left ? slot - 1 : slot + 1;
	struct pacfs_frame *neighbour;

	if (other >= parent->count ||
	    node_get(catalog, pacfs_node_child(parent, other), level, &neighbour) != 0 ||
	    pacfs_node_used(node) + pacfs_node_used(&neighbour->node) > JOINED_BYTES) {
		return false;
	}
	pacfs_node_absorb(node, left ? 0 : node->count, &neighbour->node);
	if (left) {
		parent->slots[slot].key = parent->slots[other].key;
	}
	pacfs_node_remove(parent, other);
	pacfs_cache_drop(catalog->cache, neighbour->id.id);
	return true;
}

int
pacfs_catalog_delete(struct pacfs_catalog *catalog, struct pacfs_key key)
{
	struct pacfs_frame *root;
	struct path path;
	int rc = path_find(catalog, &key, &path);

	if (rc == 0 && !path.found) {
		return 0;
	}
	rc = rc ?: path_touch(catalog, &path);
	if (rc != 0) {
		return change_failed(catalog, rc);
	}
	pacfs_node_remove(&path.frames[0]->node, path.slots[0]);
	for (uint32_t level = 0; level < path.top; level++) {
		const struct pacfs_frame *frame = path.frames[level];

		if (frame->node.count == 0) {
			pacfs_node_remove(&path.frames[level + 1]->node, path.slots[level + 1]);
			pacfs_cache_drop(catalog->cache, frame->id.id);
		} else if (pacfs_node_used(&frame->node) >= SPARSE_BYTES ||
			   !(neighbour_join(catalog, &path, level, true) ||
			     neighbour_join(catalog, &path, level, false))) {
			break;
		}
	}
	root = path.frames[path.top];
	if (path.top > 0 && root->node.count == 1) {
		catalog->root = pacfs_node_child(&root->node, 0);
		pacfs_cache_drop(catalog->cache, root->id.id);
	}
	return 0;
}

static int
subtree_write(struct pacfs_catalog *catalog, struct pacfs_pointer *pointer)
{
	struct pacfs_frame *frame = pacfs_cache_find_dirty(catalog->cache, pointer->address);
	struct pacfs_stored_page stored;
	struct pac_hash hash;
	int rc = 0;

	if (frame == NULL) {
		return 0;
	}
	for (uint32_t i = 0; frame->node.level > 0 && i < frame->node.count && rc == 0; i++) {
		struct pacfs_pointer child = pacfs_node_child(&frame->node, i);

		rc = subtree_write(catalog, &child);
		pacfs_node_overwrite(&frame->node, i, &child);
	}
	if (rc == 0) {
		hash = pacfs_cache_encrypt(catalog->cache, frame, &frame->node, &stored);
		rc = pacfs_cache_write(catalog->cache, frame, &stored, &hash);
	}
	pointer->hash = frame->hash;
	return rc;
}

int
pacfs_catalog_write(struct pacfs_catalog *catalog)
{
	int rc = subtree_write(catalog, &catalog->root);

	assert(rc != 0 || TAILQ_EMPTY(&catalog->cache->dirty_nodes));
	return rc;
}

struct walk {
	struct pacfs_catalog *catalog;
	uint32_t lowest;
	pacfs_visit_fn visit;
	void *arg;
};

static int
subtree_walk(const struct walk *walk, struct pacfs_pointer pointer, uint32_t level,
	     struct pacfs_key key)
{
	struct pacfs_frame *frame;
	struct pacfs_node node;
	int rc = walk->visit != NULL ? walk->visit(walk->arg, pointer.address, key) : 0;

	if (rc != 0 || level < walk->lowest) {
		return rc;
	}
	rc = node_get(walk->catalog, pointer, level, &frame);
	if (rc != 0) {
		return rc;
	}
	node = frame->node;
	pacfs_cache_trim(walk->catalog->cache);
	for (uint32_t i = 0; node.level > 0 && i < node.count; i++) {
		int child_rc = subtree_walk(walk, pacfs_node_child(&node, i), node.level - 1,
					    node.slots[i].key);

		rc = rc ?: child_rc;
	}
	return rc;
}

int
pacfs_catalog_walk(struct pacfs_catalog *catalog, uint32_t lowest, pacfs_visit_fn visit, void *arg)
{
	const struct walk walk = { catalog, lowest, visit, arg };

	return subtree_walk(&walk, catalog->root, ANY_LEVEL, (struct pacfs_key){});
}

int
pacfs_catalog_move(struct pacfs_catalog *catalog, struct pacfs_key key)
{
	struct path path;

	return path_find(catalog, &key, &path) ?: path_touch(catalog, &path);
}
