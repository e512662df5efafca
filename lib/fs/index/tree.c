/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/index/tree.h"

/* One page's place in a tree. Leaves are at level 0. */
struct place {
	struct pacfs_trees *trees;
	uint64_t inode;
	uint32_t level;
	uint64_t index;
};

/* The pages from the root to a leaf, by level. Those beneath a hole are NULL. */
struct path {
	struct pacfs_frame *frames[PACFS_MAX_HEIGHT];
};

/* The number of leaves beneath a page of this level. */
static uint64_t
leaves_under(uint32_t level)
{
	return 1ULL << (level * __builtin_ctz(PACFS_FANOUT));
}
static_assert((uint64_t)PAC_LEAF_ENTRIES << 6 * (PACFS_MAX_HEIGHT - 1) >= PAC_MAX_BLOCKS,
	      "the highest tree holds the largest file");

static struct place
place_of(struct pacfs_trees *trees, const struct pacfs_inode *inode, uint32_t level, uint64_t leaf)
{
	return (struct place){ trees, inode->number, level, leaf / leaves_under(level) };
}

static struct place
place_below(struct place place, uint32_t child)
{
	return (struct place){ place.trees, place.inode, place.level - 1,
			       place.index * PACFS_FANOUT + child };
}

/* Which child of a branch at this level leads to the leaf. */
static uint32_t
child_towards(uint32_t level, uint64_t leaf)
{
	return leaf / leaves_under(level - 1) % PACFS_FANOUT;
}

static struct pac_branch
branch_of(const struct place *place, struct pacfs_frame *frame)
{
	return (struct pac_branch){
		.page = &frame->page,
		.state = &frame->addresses[PACFS_FANOUT],
		.level = place->level,
		.index = place->index,
		.width = PACFS_FANOUT,
		.arity = 2,
		.hasher = place->trees->hasher,
		.hash_count = &place->trees->hashes,
	};
}

static struct pacfs_pointer
child_of(const struct pacfs_frame *frame, uint32_t child)
{
	return (struct pacfs_pointer){ frame->addresses[child], frame->page.children[child] };
}

static void
child_set(const struct place *place, struct pacfs_frame *frame, uint32_t child,
	  struct pacfs_pointer pointer)
{
	struct pac_branch branch = branch_of(place, frame);

	frame->addresses[child] = pointer.address;
	if (memcmp(&frame->page.children[child], &pointer.hash, sizeof(pointer.hash)) != 0) {
		frame->page.children[child] = pointer.hash;
		place->trees->kind->child_changed(&branch, child);
	}
}

/* A volume's pages have fixed places. These move, so the hash also covers where the children are.
 */
static struct pac_hash
branch_hash(const struct place *place, struct pacfs_frame *frame)
{
	struct pac_branch branch = branch_of(place, frame);
	struct pac_hash_request req = place->trees->kind->prepare(&branch);
	struct {
		struct pac_hash top;
		uint64_t addresses[PACFS_FANOUT];
	} input;

	pac_branch_hash(&branch, &req, &input.top);
	memcpy(input.addresses, frame->addresses, sizeof(input.addresses));
	req = (struct pac_hash_request){ PACFS_DOMAIN_BRANCH, place->level, place->index, &input,
					 sizeof(input) };
	pac_hasher_run(place->trees->hasher, &req, 1);
	return req.hash;
}

static bool
branch_accept(struct pacfs_frame *frame, const void *arg)
{
	const struct place *place = arg;
	struct pac_branch branch = branch_of(place, frame);
	uint8_t *addresses = (uint8_t *)&frame->page + offsetof(struct pacfs_branch, addresses);
	struct pac_hash hash;

	memcpy(frame->addresses, addresses, PACFS_FANOUT * sizeof(uint64_t));
	memset(addresses, 0, sizeof(frame->page) - offsetof(struct pacfs_branch, addresses));
	if (pac_is_zero(frame->page.children, PACFS_FANOUT * sizeof(hash)) ||
	    !place->trees->kind->decode(&branch)) {
		return false;
	}
	hash = branch_hash(place, frame);
	return pac_hash_equal(&hash, &frame->hash);
}

static struct pacfs_fetch
fetch_of(const struct place *place)
{
	if (place->level == 0) {
		return (struct pacfs_fetch){ PACFS_DOMAIN_LEAF, place->inode };
	}
	return (struct pacfs_fetch){ PACFS_DOMAIN_BRANCH, place->inode,
				     PACFS_FANOUT * sizeof(uint64_t) +
					     place->trees->kind->state_size,
				     branch_accept, place };
}

static int
page_get(const struct place *place, struct pacfs_pointer pointer, struct pacfs_frame **frame)
{
	struct pacfs_fetch fetch = fetch_of(place);

	return pacfs_cache_get(place->trees->cache, &pointer, &fetch, frame);
}

static struct pacfs_frame *
page_create(const struct place *place)
{
	struct pacfs_fetch fetch = fetch_of(place);
	struct pacfs_frame *frame = pacfs_cache_create(place->trees->cache, &fetch);

	if (frame != NULL && place->level > 0) {
		struct pac_branch branch = branch_of(place, frame);

		place->trees->kind->decode(&branch);
	}
	return frame;
}

static int
path_find(struct pacfs_trees *trees, const struct pacfs_inode *inode, uint64_t leaf,
	  struct path *path)
{
	struct pacfs_pointer pointer = inode->at.root;
	int rc = 0;

	*path = (struct path){};
	if (leaf >= leaves_under(inode->at.height - 1)) {
		return 0;
	}
	for (uint32_t level = inode->at.height; level-- > 0 && pointer.address != 0 && rc == 0;) {
		struct place place = place_of(trees, inode, level, leaf);

		rc = page_get(&place, pointer, &path->frames[level]);
		if (rc == 0 && level > 0) {
			pointer = child_of(path->frames[level], child_towards(level, leaf));
		}
	}
	return rc;
}

/* A new shape is stored when its branch next changes. So reads alone never cause a write. */
static void
path_warm(struct pacfs_trees *trees, const struct pacfs_inode *inode, uint64_t leaf,
	  const struct path *path)
{
	if (trees->kind->warm == NULL || !pac_chance(&trees->rng, trees->odds)) {
		return;
	}
	for (uint32_t level = 1; level < inode->at.height; level++) {
		struct place place = place_of(trees, inode, level, leaf);
		struct pac_branch branch = branch_of(&place, path->frames[level]);

		trees->splays += trees->kind->warm(&branch, child_towards(level, leaf));
	}
}

int
pacfs_tree_get(struct pacfs_trees *trees, const struct pacfs_inode *inode, uint64_t first,
	       uint32_t count, struct pac_entry *entries)
{
	memset(entries, 0, count * sizeof(*entries));
	if (inode->at.height == 0) {
		for (uint64_t i = first; i < PAC_MIN(first + count, PACFS_INLINE_ENTRIES); i++) {
			entries[i - first] = inode->at.entries[i];
		}
		return 0;
	}
	for (uint32_t done = 0, run; done < count; done += run) {
		uint64_t leaf = (first + done) / PAC_LEAF_ENTRIES;
		uint32_t slot = (first + done) % PAC_LEAF_ENTRIES;
		struct path path;
		int rc = path_find(trees, inode, leaf, &path);

		if (rc != 0) {
			return rc;
		}
		run = PAC_MIN(count - done, PAC_LEAF_ENTRIES - slot);
		if (path.frames[0] != NULL) {
			memcpy(&entries[done], &path.frames[0]->page.entries[slot],
			       run * sizeof(*entries));
			path_warm(trees, inode, leaf, &path);
		}
	}
	return 0;
}

static void
root_set(struct pacfs_inode *inode, uint32_t height, struct pacfs_pointer root)
{
	memset(inode->at.entries, 0, sizeof(inode->at.entries));
	inode->at.height = height;
	inode->at.root = root;
}

/* Put roots above the tree until it reaches a leaf. */
static int
tree_grow(struct pacfs_trees *trees, struct pacfs_inode *inode, uint64_t leaf)
{
	if (inode->at.height == 0 && pac_is_zero(inode->at.entries, sizeof(inode->at.entries))) {
		for (inode->at.height = 1; leaf >= leaves_under(inode->at.height - 1);) {
			inode->at.height++;
		}
	}
	while (inode->at.height == 0 || leaf >= leaves_under(inode->at.height - 1)) {
		struct place place = place_of(trees, inode, inode->at.height, 0);
		struct pacfs_frame *root = page_create(&place);

		if (root == NULL) {
			return -EIO;
		}
		if (place.level == 0) {
			memcpy(root->page.entries, inode->at.entries, sizeof(inode->at.entries));
		} else {
			child_set(&place, root, 0, inode->at.root);
		}
		root_set(inode, place.level + 1, pacfs_frame_pointer(root));
	}
	return 0;
}

/* Give a page's pointer to its parent, or to the inode. */
static void
path_link(struct pacfs_trees *trees, struct pacfs_inode *inode, uint64_t leaf,
	  const struct path *path, uint32_t level, struct pacfs_pointer pointer)
{
	if (level + 1 == inode->at.height) {
		inode->at.root = pointer;
	} else {
		struct place parent = place_of(trees, inode, level + 1, leaf);

		child_set(&parent, path->frames[level + 1], child_towards(level + 1, leaf),
			  pointer);
	}
}

static int
path_touch(struct pacfs_trees *trees, struct pacfs_inode *inode, uint64_t leaf, struct path *path)
{
	for (uint32_t level = inode->at.height; level-- > 0;) {
		struct place place = place_of(trees, inode, level, leaf);
		struct pacfs_frame *frame = path->frames[level] ?: page_create(&place);

		if (frame == NULL || pacfs_cache_touch(trees->cache, frame) != 0) {
			return -EIO;
		}
		path->frames[level] = frame;
		path_link(trees, inode, leaf, path, level, pacfs_frame_pointer(frame));
	}
	return 0;
}

/* Count a change of a leaf, and hash its path if that is not deferred. */
static void
path_changed(struct pacfs_trees *trees, struct pacfs_inode *inode, uint64_t leaf,
	     const struct path *path)
{
	trees->updates++;
	for (uint32_t level = 0; level < inode->at.height; level++) {
		struct place place = place_of(trees, inode, level, leaf);
		struct pacfs_frame *frame = path->frames[level];
		struct pac_branch branch = branch_of(&place, frame);
		struct pacfs_stored_page unused;

		if (level > 0 &&
		    !pac_hash_is_zero(&frame->page.children[child_towards(level, leaf)])) {
			trees->update_depths +=
				trees->kind->depth(&branch, child_towards(level, leaf));
		}
		if (trees->eager) {
			frame->hash = level > 0 ? branch_hash(&place, frame) :
						  pacfs_cache_encrypt(trees->cache, frame,
								      &frame->page, &unused);
			path_link(trees, inode, leaf, path, level, pacfs_frame_pointer(frame));
		}
	}
}

static bool
has_children_from(const struct pacfs_frame *frame, uint32_t first)
{
	return !pac_is_zero(&frame->addresses[first], (PACFS_FANOUT - first) * sizeof(uint64_t));
}

/* Remove an empty leaf, the branches that it leaves empty, and the roots that are not needed. */
static void
path_prune(struct pacfs_trees *trees, struct pacfs_inode *inode, uint64_t leaf,
	   const struct path *path)
{
	struct pacfs_frame *root;

	for (uint32_t level = 0; level < inode->at.height; level++) {
		if (level > 0 && has_children_from(path->frames[level], 0)) {
			break;
		}
		pacfs_cache_drop(trees->cache, path->frames[level]->id.id);
		path_link(trees, inode, leaf, path, level, (struct pacfs_pointer){});
	}
	if (inode->at.root.address == 0) {
		inode->at.height = 0;
	}
	while (inode->at.height > 1) {
		struct place place = place_of(trees, inode, inode->at.height - 1, 0);

		if (page_get(&place, inode->at.root, &root) != 0 || has_children_from(root, 1)) {
			break;
		}
		root_set(inode, place.level, child_of(root, 0));
		pacfs_cache_drop(trees->cache, root->id.id);
	}
}

static int
leaf_set(struct pacfs_trees *trees, struct pacfs_inode *inode, uint64_t first, uint32_t count,
	 const struct pac_entry *entries)
{
	uint64_t leaf = first / PAC_LEAF_ENTRIES;
	struct pac_entry *stored;
	struct path path;
	int rc = tree_grow(trees, inode, leaf);

	rc = rc ?: path_find(trees, inode, leaf, &path) ?: path_touch(trees, inode, leaf, &path);
	if (rc != 0) {
		return pacfs_stop(trees->cache->health, "change a file's tree", strerror(-rc));
	}
	assert(path.frames[0] != NULL);
	stored = path.frames[0]->page.entries;
	memcpy(&stored[first % PAC_LEAF_ENTRIES], entries, count * sizeof(*entries));
	if (pac_is_zero(stored, PAC_LEAF_ENTRIES * sizeof(*entries))) {
		path_prune(trees, inode, leaf, &path);
	} else {
		path_changed(trees, inode, leaf, &path);
	}
	return 0;
}

int
pacfs_tree_set(struct pacfs_trees *trees, struct pacfs_inode *inode, uint64_t first, uint32_t count,
	       const struct pac_entry *entries)
{
	int rc = 0;

	if (inode->at.height == 0 && first + count <= PACFS_INLINE_ENTRIES) {
		memcpy(&inode->at.entries[first], entries, count * sizeof(*entries));
		return 0;
	}
	for (uint32_t done = 0, run; done < count && rc == 0; done += run) {
		run = PAC_MIN(count - done, PAC_LEAF_ENTRIES - (first + done) % PAC_LEAF_ENTRIES);
		rc = leaf_set(trees, inode, first + done, run, &entries[done]);
	}
	return rc;
}

/* Advance *block within entries that begin at block first. Returns whether it has arrived. */
static bool
entries_seek(const struct pac_entry *entries, uint64_t first, uint32_t count, bool data,
	     uint64_t *block)
{
	while (*block < first + count && (entries[*block - first].pblock != 0) != data) {
		(*block)++;
	}
	return *block < first + count;
}

int
pacfs_tree_seek(struct pacfs_trees *trees, const struct pacfs_inode *inode, bool data,
		uint64_t *block)
{
	uint32_t height = inode->at.height;

	if (height == 0 && entries_seek(inode->at.entries, 0, PACFS_INLINE_ENTRIES, data, block)) {
		return 0;
	}
	while (height > 0 && *block / PAC_LEAF_ENTRIES < leaves_under(height - 1)) {
		uint64_t leaf = *block / PAC_LEAF_ENTRIES, skipped = 1;
		struct path path;
		int rc;

		pacfs_cache_trim(trees->cache);
		rc = path_find(trees, inode, leaf, &path);
		if (rc != 0 || (path.frames[0] == NULL && !data) ||
		    (path.frames[0] != NULL &&
		     entries_seek(path.frames[0]->page.entries, leaf * PAC_LEAF_ENTRIES,
				  PAC_LEAF_ENTRIES, data, block))) {
			return rc;
		}
		for (uint32_t level = 1; level < height && path.frames[level] == NULL; level++) {
			skipped = leaves_under(level);
		}
		*block = (leaf / skipped + 1) * skipped * PAC_LEAF_ENTRIES;
	}
	*block = data ? PAC_MAX_BLOCKS : *block;
	return 0;
}

int
pacfs_tree_move(struct pacfs_trees *trees, struct pacfs_inode *inode, uint64_t boundary,
		uint64_t *leaf)
{
	struct pacfs_pointer pointer = inode->at.root;
	uint32_t level = inode->at.height - 1;
	bool is_late = pointer.address >= boundary;
	uint64_t chosen = *leaf;
	struct path path;

	if (inode->at.height == 0 || chosen >= leaves_under(level)) {
		return -ENOENT;
	}
	for (; level > 0 && pointer.address != 0; level--) {
		struct place place = place_of(trees, inode, level, chosen);
		struct pacfs_frame *branch;

		if (page_get(&place, pointer, &branch) != 0) {
			break;
		}
		pointer = child_of(branch, child_towards(level, chosen));
		is_late |= pointer.address >= boundary;
	}
	*leaf = (chosen / leaves_under(level) + 1) * leaves_under(level);
	if (!is_late || level > 0 || pointer.address == 0 ||
	    path_find(trees, inode, chosen, &path) != 0) {
		return 0;
	}
	return path_touch(trees, inode, chosen, &path) ?: 1;
}

static void
subtree_drop(struct place place, struct pacfs_pointer pointer)
{
	struct pacfs_frame *frame;

	if (pointer.address == 0) {
		return;
	}
	if (place.level > 0 && page_get(&place, pointer, &frame) == 0) {
		for (uint32_t child = 0; child < PACFS_FANOUT; child++) {
			subtree_drop(place_below(place, child), child_of(frame, child));
		}
	}
	pacfs_cache_drop(place.trees->cache, pointer.address);
}

void
pacfs_tree_drop(struct pacfs_trees *trees, struct pacfs_inode *inode)
{
	if (inode->at.height > 0) {
		subtree_drop(place_of(trees, inode, inode->at.height - 1, 0), inode->at.root);
	}
	root_set(inode, 0, (struct pacfs_pointer){});
}

static int
branch_write(const struct place *place, struct pacfs_frame *frame)
{
	struct pac_branch branch = branch_of(place, frame);
	struct pac_hash hash = branch_hash(place, frame);
	struct pacfs_stored_page stored;
	union {
		union pac_page page;
		struct pacfs_branch branch;
	} contents;

	place->trees->kind->encode(&branch, &contents.page);
	memcpy(contents.branch.addresses, frame->addresses, sizeof(contents.branch.addresses));
	pacfs_cache_encrypt(place->trees->cache, frame, &contents, &stored);
	return pacfs_cache_write(place->trees->cache, frame, &stored, &hash);
}

static int
subtree_write(struct place place, struct pacfs_pointer *pointer)
{
	struct pacfs_cache *cache = place.trees->cache;
	struct pacfs_frame *frame = pacfs_cache_find_dirty(cache, pointer->address);
	int rc = 0;

	if (frame == NULL) {
		return 0;
	}
	if (place.level == 0) {
		struct pacfs_stored_page stored;
		struct pac_hash hash = pacfs_cache_encrypt(cache, frame, &frame->page, &stored);

		rc = pacfs_cache_write(cache, frame, &stored, &hash);
	} else {
		for (uint32_t child = 0; child < PACFS_FANOUT && rc == 0; child++) {
			struct pacfs_pointer below = child_of(frame, child);

			rc = subtree_write(place_below(place, child), &below);
			child_set(&place, frame, child, below);
		}
		rc = rc ?: branch_write(&place, frame);
	}
	pointer->hash = frame->hash;
	return rc;
}

int
pacfs_tree_write(struct pacfs_trees *trees, struct pacfs_inode *inode)
{
	assert(inode->at.height > 0);
	return subtree_write(place_of(trees, inode, inode->at.height - 1, 0), &inode->at.root);
}
