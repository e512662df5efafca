/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/merkle/tree.h"

#include "engine/merkle/frame.h"
#include "util/table.h"

/* A cache that cannot hold the whole tree gives up to three quarters of its memory to hints. */
bool
pac_tree_cache_init(const struct pac_tree *tree, const struct pac_layout *layout,
		    struct pac_cache *cache, uint32_t cache_mib)
{
	const struct pac_shape *shape = &layout->tree;
	uint64_t pages = pac_shape_pages(shape), frames;
	uint64_t size = (uint64_t)cache_mib * tree->rt->opts.limits.mib_pages * PAC_BLOCK_SIZE;
	size_t state_size = tree->kind->state_size, frame_size = PAC_BLOCK_SIZE + state_size;
	struct pac_hints hints = {};
	bool made = pac_hints_init(&hints, layout, size / frame_size < pages ? size / 4 * 3 : 0);

	frames = PAC_MAX((size - pac_hints_size(&hints)) / frame_size, 2 * shape->height);
	made &= pac_cache_init(cache, frames, pages, state_size);
	cache->hints = hints;
	cache->mib = cache_mib;
	if (!made) {
		return false;
	}
	if (tree->kind->outline == NULL || shape->height <= 2) {
		return true;
	}
	cache->outlines = pac_table_alloc_sparse((pages - shape->first[2]) * shape->fanout,
						 sizeof(*cache->outlines));
	return cache->outlines != NULL;
}

static void
limits_set(struct pac_tree *tree, uint32_t height)
{
	uint32_t frames = tree->cache.capacity;

	tree->max_walking = PAC_MIN(PAC_MAX(frames / 4 / height, 1), PAC_DISK_READS);
	/* Keeping more frames clean than the walks need keeps the search for a victim short. */
	tree->max_dirty = frames - PAC_MAX(tree->max_walking * height, frames / 8);
}

bool
pac_tree_init(struct pac_tree *tree, uint32_t cache_mib)
{
	tree->kind = pac_tree_kind(tree->sb->header.tree);
	tree->loader.searches = tree->rt->opts.repair;
	TAILQ_INIT(&tree->rebuilder.queue);
	STAILQ_INIT(&tree->queued);
	TAILQ_INIT(&tree->writable);
	if (!pac_tree_cache_init(tree, &tree->sb->layout, &tree->cache, cache_mib)) {
		return false;
	}
	limits_set(tree, tree->sb->layout.tree.height);
	return pac_bitset_init(&tree->moved, pac_shape_pages(&tree->sb->layout.tree));
}

void
pac_tree_cache_exchange(struct pac_tree *tree, struct pac_cache *cache)
{
	struct pac_cache old = tree->cache;
	struct pac_frame *top = pac_cache_take(cache, tree->top->page, tree->top->level, NULL);

	assert(tree->dirty == 0 && tree->walking == 0);
	if (cache->outlines != NULL) {
		memcpy(pac_outlines_of(tree, cache, top->page),
		       pac_outlines_of(tree, &old, top->page),
		       tree->sb->layout.fanout * sizeof(*cache->outlines));
	}
	*pac_cache_page(cache, top) = *pac_cache_page(&old, tree->top);
	PAC_OMIT("resize-keeps-root-state",
		 memcpy(pac_cache_state(cache, top), pac_cache_state(&old, tree->top),
			old.state_size));
	pac_cache_settle(cache, top, 0);
	top->pins++;
	top->stamp = tree->top->stamp;

	tree->top = top;
	tree->cache = *cache;
	*cache = old;
	limits_set(tree, tree->sb->layout.tree.height);
}

void
pac_tree_fini(struct pac_tree *tree)
{
	pac_cache_fini(&tree->cache);
	pac_bitset_fini(&tree->moved);
}

void
pac_tree_fetch(struct pac_tree *tree, struct pac_fetch *fetch)
{
	STAILQ_INSERT_TAIL(&tree->queued, fetch, link);
}

struct pac_frame *
pac_tree_leaf(const struct pac_tree *tree, uint64_t leaf)
{
	struct pac_frame *frame = pac_cache_find(&tree->cache, leaf);

	return frame != NULL && frame->state == PAC_FRAME_READY ? frame : NULL;
}

/* Walk down as far as the cache allows. Returns whether the fetch has ended. */
static bool
walk_step(struct pac_tree *tree, struct pac_fetch *fetch)
{
	struct pac_frame *frame = fetch->frame;

	while (frame->state == PAC_FRAME_READY && frame->level > 0) {
		uint32_t level = frame->level - 1;
		uint64_t page = tree->sb->layout.tree.first[level] +
				(fetch->leaf >> pac_level_shift(tree, level));
		struct pac_frame *child = pac_cache_find(&tree->cache, page);

		if (child == NULL) {
			child = pac_load_page(tree, page, level, frame);
		}
		pac_store(&frame->referenced, true);
		child->pins++;
		frame->pins--;
		fetch->frame = frame = child;
	}
	if (frame->state == PAC_FRAME_LOADING) {
		return false;
	}
	fetch->done(fetch, frame->status);
	frame->pins--;
	return true;
}

static bool
walk_can_start(const struct pac_tree *tree)
{
	return tree->walking < tree->max_walking && !STAILQ_EMPTY(&tree->queued) &&
	       !pac_is_paused(tree->rt, PAC_GATE_LOOKUPS);
}

static void
walks_advance(struct pac_tree *tree)
{
	while (walk_can_start(tree)) {
		struct pac_fetch *fetch = STAILQ_FIRST(&tree->queued);

		STAILQ_REMOVE_HEAD(&tree->queued, link);
		fetch->frame = tree->top;
		tree->top->pins++;
		tree->walks[tree->walking++] = fetch;
	}
	for (uint32_t i = 0; i < tree->walking;) {
		if (walk_step(tree, tree->walks[i])) {
			tree->walks[i] = tree->walks[--tree->walking];
		} else {
			i++;
		}
	}
	tree->runnable = false;
}

static bool
frame_is_writable(const struct pac_frame *frame)
{
	return frame->dirty && !frame->writing && frame->dirty_children == 0;
}

bool
pac_tree_can_change(const struct pac_tree *tree, uint32_t leaves)
{
	return tree->dirty + leaves * tree->sb->layout.tree.height <= tree->max_dirty;
}

void
pac_tree_touch(struct pac_tree *tree, struct pac_frame *frame)
{
	frame->changed = true;
	frame->stale = PAC_MUTATE("change-makes-stale", true, frame->stale || !frame->dirty);
	frame->needs_repair = false;
	if (!frame->dirty) {
		TAILQ_INSERT_TAIL(&tree->writable, frame, link);
	}
	while (!frame->dirty) {
		struct pac_frame *parent = frame->parent;

		frame->dirty = true;
		tree->dirty++;
		if (parent == NULL) {
			break;
		}
		if (frame_is_writable(parent)) {
			TAILQ_REMOVE(&tree->writable, parent, link);
		}
		parent->dirty_children++;
		frame = parent;
	}
}

union pac_page *
pac_tree_change_begin(struct pac_tree *tree, struct pac_frame *leaf)
{
	pac_tree_touch(tree, leaf);

	pac_version_step(&leaf->version);
	return pac_cache_page(&tree->cache, leaf);
}

void
pac_tree_change_end(struct pac_frame *leaf)
{
	pac_version_step(&leaf->version);
}

/* The base holds the page as it was when its last write began. */
static void
page_stored(struct pac_tree *tree, struct pac_frame *frame)
{
	frame->writing = false;
	if (PAC_MUTATE("changed-while-writing", !frame->changed, true) &&
	    frame->dirty_children == 0) {
		frame->dirty = false;
		tree->dirty--;
		frame = frame->parent;
		if (frame == NULL) {
			return;
		}
		frame->dirty_children--;
	}
	if (frame_is_writable(frame)) {
		TAILQ_INSERT_TAIL(&tree->writable, frame, link);
	}
}

static void
page_written(void *arg, uint64_t tag, const void *buf)
{
	struct pac_tree *tree = arg;

	tree->writing--;
	/* After a failure the cache has the only good copy, so the frame stays dirty for good. */
	if (buf != NULL) {
		page_stored(tree, &tree->cache.frames[tag]);
	}
}

static const struct pac_hash g_zero_hash;

static void
hash_pass_up(struct pac_tree *tree, struct pac_frame *frame, const struct pac_hash *hash)
{
	frame->stale = false;
	pac_store_words(pac_frame_hash(tree, frame), hash, sizeof(*hash));
	if (frame->parent != NULL) {
		struct pac_branch branch = pac_frame_branch(tree, frame->parent);

		pac_tree_touch(tree, frame->parent);
		PAC_INJECT("child-makes-stale", if (tree->kind->warm == NULL) return );
		tree->kind->child_changed(&branch, pac_frame_child(tree, frame));
	}
}

static struct pac_hash
leaf_encrypt(struct pac_tree *tree, const struct pac_frame *leaf, void *stored)
{
	uint64_t count = PAC_MUTATE("leaf-nonces", pac_meta_nonce_take(tree->rt), leaf->page);

	tree->rt->hashes++;
	return pac_leaf_encrypt(tree->sb->meta_cipher, count, leaf->page,
				pac_cache_page(&tree->cache, leaf), stored);
}

/* The new hash of a page that is not zero. */
static struct pac_hash
page_hash(struct pac_tree *tree, const struct pac_frame *frame)
{
	struct pac_hash_request req;
	union pac_page scratch;

	if (pac_frame_encrypts(tree, frame)) {
		return leaf_encrypt(tree, frame, &scratch);
	}
	req = pac_frame_request(tree, frame);
	pac_hash_pages(tree->rt, &req, 1);
	return req.hash;
}

void
pac_tree_rehash(struct pac_tree *tree, struct pac_frame *leaf)
{
	for (struct pac_frame *frame = leaf; frame != NULL; frame = frame->parent) {
		if (frame->stale) {
			struct pac_hash hash = pac_frame_is_zero(tree, frame) ?
						       g_zero_hash :
						       page_hash(tree, frame);

			hash_pass_up(tree, frame, &hash);
		}
	}
}

void
pac_tree_renew(struct pac_tree *tree, struct pac_frame *leaf)
{
	struct pac_envelope envelope;

	if (leaf->stale || pac_frame_is_zero(tree, leaf)) {
		return;
	}
	memcpy(&envelope, pac_frame_hash(tree, leaf), sizeof(envelope));
	if (PAC_MUTATE("conversion-renews-leaves", pac_frame_is_unconverted(tree, leaf), false) ||
	    PAC_MUTATE("reencrypt-renews-leaves",
		       pac_keys_is_previous(tree->sb->keys, envelope.generation), false)) {
		pac_tree_touch(tree, leaf);
		tree->reshaped = true;
	}
}

void
pac_tree_warm(struct pac_tree *tree, struct pac_frame *leaf)
{
	for (struct pac_frame *frame = leaf; frame->parent != NULL; frame = frame->parent) {
		struct pac_branch branch = pac_frame_branch(tree, frame->parent);

		if (tree->kind->warm(&branch, pac_frame_child(tree, frame))) {
			PAC_OMIT("splay-dirties", pac_tree_touch(tree, frame->parent));
			tree->reshaped = true;
			tree->splays++;
		}
	}
}

uint32_t
pac_tree_depth(struct pac_tree *tree, const struct pac_frame *leaf)
{
	uint32_t depth = 0;

	for (const struct pac_frame *frame = leaf; frame->parent != NULL; frame = frame->parent) {
		struct pac_branch branch = pac_frame_branch(tree, frame->parent);

		depth += tree->kind->depth(&branch, pac_frame_child(tree, frame));
	}
	return depth;
}

uint64_t
pac_tree_stored_at(const struct pac_tree *tree, const struct pac_frame *frame)
{
	return pac_frame_is_zero(tree, frame) ? 0 : pac_frame_block(tree, frame);
}

bool
pac_tree_matches(struct pac_tree *tree, const struct pac_frame *frame, const void *bytes)
{
	union pac_page scratch;

	return memcmp(pac_frame_encode(tree, frame, &scratch), bytes, sizeof(scratch)) == 0;
}

/* Branches have higher page numbers in the new shape, and each branch keeps its slot bit. */
static void
slots_renumber(struct pac_bitmap *bitmap, const struct pac_shape *old,
	       const struct pac_shape *shape)
{
	for (uint32_t level = old->height - 1; level > 0; level--) {
		pac_bitmap_shift(bitmap, old->first[level], old->first[level + 1],
				 shape->first[level] - old->first[level]);
	}
}

/* Only the old top page has a hash that depends on the tree's size. That page may get ancestors. */
void
pac_tree_grow(struct pac_tree *tree, struct pac_cache *cache, struct pac_bitset *moved,
	      struct pac_layout *current, const struct pac_layout *layout)
{
	const struct pac_shape *shape = &layout->tree;
	uint32_t old_level = tree->top->level;
	struct pac_frame *frame = NULL;
	union pac_page old_top = { 0 };

	assert(tree->dirty == 0 && tree->walking == 0);
	pac_frame_encode(tree, tree->top, &old_top);
	PAC_OMIT("grow-keeps-slots",
		 slots_renumber(&tree->bitmaps[PAC_BITMAP_SLOTS], &tree->sb->layout.tree, shape));
	*current = *layout;
	pac_bitset_enlarge(&tree->moved, moved);
	PAC_SWAP(tree->cache, *cache);
	limits_set(tree, shape->height);

	for (uint32_t level = shape->height - 1; level >= old_level; level--) {
		frame = pac_cache_take(&tree->cache, shape->first[level], level, frame);
		if (frame->parent == NULL) {
			tree->top = frame;
			frame->pins++;
		}
		if (level > old_level) {
			pac_frame_blank(tree, frame);
		}
	}
	assert(frame != NULL);
	*pac_cache_page(&tree->cache, frame) = old_top;
	pac_frame_decode(tree, frame);
	pac_cache_settle(&tree->cache, frame, 0);
	PAC_OMIT("grow-rehashes-top", pac_tree_touch(tree, frame));
}

/* Encrypt a leaf into the disk's buffer. It keeps its nonce only if its hash is up to date. */
static const union pac_page *
leaf_prepare(struct pac_tree *tree, struct pac_frame *leaf)
{
	void *buffer = pac_disk_next_buffer(tree->disk);
	struct pac_hash hash;

	if (PAC_MUTATE("changed-leaf-new-nonce", !leaf->stale,
		       !pac_hash_is_zero(pac_frame_hash(tree, leaf))) &&
	    pac_leaf_repeat(tree->sb->meta_cipher, pac_frame_hash(tree, leaf), leaf->page,
			    pac_cache_page(&tree->cache, leaf), buffer)) {
		return buffer;
	}
	hash = leaf_encrypt(tree, leaf, buffer);
	hash_pass_up(tree, leaf, &hash);
	/* Even a leaf whose entries are the same has a new hash now. */
	if (tree->rt->opts.update_mode == PAC_UPDATE_SYNC) {
		pac_tree_rehash(tree, leaf);
	}
	return buffer;
}

static void
page_write(struct pac_tree *tree, struct pac_frame *frame)
{
	union pac_page scratch;
	const union pac_page *page = pac_frame_encrypts(tree, frame) ?
					     leaf_prepare(tree, frame) :
					     pac_frame_encode(tree, frame, &scratch);
	struct pac_outline *outline = pac_frame_outline(tree, frame);
	struct pac_bitmap *slots = &tree->bitmaps[PAC_BITMAP_SLOTS];

	if (outline != NULL) {
		*outline = tree->kind->outline(page);
	}
	/* The slot that the last checkpoint uses is never written. */
	if (PAC_MUTATE(
		    "pages-to-spare-slots",
		    PAC_MUTATE("pages-move-once", pac_bitset_add(&tree->moved, frame->page), true),
		    false)) {
		pac_bitmap_toggle(slots, frame->page);
	}
	if (tree->on_write != NULL) {
		tree->on_write(tree->on_write_arg, frame->page, pac_bitmap_has(slots, frame->page));
	}
	tree->writing++;
	pac_disk_write(tree->disk, tree->sb->layout.meta, pac_frame_block(tree, frame), page,
		       sizeof(*page), page_written, tree, frame - tree->cache.frames);
}

/* Hash and write some of the writable pages. Returns false if none could be written. */
static bool
batch_write(struct pac_tree *tree)
{
	struct pac_frame *frames[PAC_HASH_BATCH];
	struct pac_hash_request reqs[PAC_HASH_BATCH];
	uint32_t count = 0, slice;

	if (TAILQ_EMPTY(&tree->writable) || tree->writing + PAC_HASH_BATCH > PAC_DISK_WRITES ||
	    PAC_MUTATE("erase-holds-tree", pac_is_paused(tree->rt, PAC_GATE_TREE_WRITES), false)) {
		return false;
	}

	/* Hashes are faster side by side. Encryption is not, and clients wait for a slice. */
	slice = pac_frame_encrypts(tree, TAILQ_FIRST(&tree->writable)) ? 1 : PAC_HASH_BATCH;
	for (uint32_t i = 0; i < slice && !TAILQ_EMPTY(&tree->writable); i++) {
		struct pac_frame *frame = TAILQ_FIRST(&tree->writable);

		TAILQ_REMOVE(&tree->writable, frame, link);
		frame->changed = false;
		frame->writing = true;
		frame->stamp = ++tree->stamps;
		if (pac_frame_is_zero(tree, frame)) {
			hash_pass_up(tree, frame, &g_zero_hash);
			page_stored(tree, frame);
			continue;
		}
		page_write(tree, frame);
		if (frame->stale) {
			frames[count] = frame;
			reqs[count++] = pac_frame_request(tree, frame);
		}
	}

	pac_hash_pages(tree->rt, reqs, count);
	for (uint32_t i = 0; i < count; i++) {
		hash_pass_up(tree, frames[i], &reqs[i].hash);
	}
	return true;
}

bool
pac_tree_poll(struct pac_tree *tree)
{
	uint32_t margin = PAC_MAX(tree->sb->layout.tree.height, tree->max_dirty / 8);
	bool progress = tree->runnable |= walk_can_start(tree);

	progress |= !TAILQ_EMPTY(&tree->rebuilder.queue) && pac_rebuild_poll(tree);
	if (tree->runnable) {
		pac_load_verify(tree);
		walks_advance(tree);
	}
	if (tree->dirty - tree->writing + margin > tree->max_dirty &&
	    pac_can_update_tree(tree->rt)) {
		progress |= batch_write(tree);
	}
	return progress;
}

enum pac_step
pac_tree_save(struct pac_tree *tree)
{
	if (tree->dirty == 0) {
		return PAC_STEP_DONE;
	}
	return batch_write(tree) ? PAC_STEP_AGAIN : PAC_STEP_WAIT;
}

void
pac_tree_checkpointed(struct pac_tree *tree)
{
	assert(tree->dirty == 0);
	pac_bitset_empty(&tree->moved);
	tree->reshaped = false;
}
