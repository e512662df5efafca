/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "trees.h"

#include "config.h"
#include "engine/channel/channel.h"
#include "header.h"
#include "leftovers.h"
#include "medium.h"
#include "model.h"
#include "pblocks.h"
#include "scheduler.h"

#include "engine/ondisk/leaf.h"
#include "engine/volume/volume.h"

/* A page taken in from nothing but its bytes, so that no hash of it can be left from before. */
struct fresh_page {
	union pac_page page;
	uint64_t state[256];
	struct pac_outline outlines[PAC_BRANCH_NESTED_CHILDREN];
	uint64_t hash_count;
	struct pac_branch branch;
};

static bool g_aimed;

/* What the base has shown of the encrypted leaf that was accepted last, unless that is judged. */
static const void *g_accepted;

__typeof__(pac_leaf_decrypt) __real_pac_leaf_decrypt, __wrap_pac_leaf_decrypt;

bool
__wrap_pac_leaf_decrypt(struct pac_meta_cipher *cipher, const struct pac_hash *hash, uint64_t index,
			const void *stored, union pac_page *leaf, const struct pac_layout *layout)
{
	bool good = __real_pac_leaf_decrypt(cipher, hash, index, stored, leaf, layout);

	leftovers_check_leaf(hash);
	g_accepted = good ? stored : NULL;
	return good;
}

/* Hash what the caller has put in fresh->page. Returns whether it has the expected hash. */
static bool
fresh_matches(struct fresh_page *fresh, uint32_t level, uint64_t index,
	      const struct pac_hash *expected)
{
	const struct pac_volume *vol = g_sim.vol;
	const struct pac_shape *shape = &vol->sb.layout.tree;
	struct pac_hash_request job;

	if (pac_is_zero(&fresh->page, sizeof(fresh->page))) {
		return pac_hash_is_zero(expected);
	}
	if (level == 0 && !pac_leaf_is_clear(vol->sb.next_header, &fresh->page)) {
		union pac_page leaf;

		return __real_pac_leaf_decrypt(vol->sb.meta_cipher, expected, index, &fresh->page,
					       &leaf, &vol->sb.layout);
	}
	if (level == 0) {
		job = pac_page_request(PAC_DOMAIN_TREE, 0, index, &fresh->page);
	} else {
		assert(vol->tree.kind->state_size <= sizeof(fresh->state));
		fresh->branch = (struct pac_branch){
			.page = &fresh->page,
			.state = fresh->state,
			.outlines = fresh->outlines,
			.level = level,
			.index = index,
			.width = level + 1 < shape->height ?
					 vol->sb.layout.fanout :
					 shape->first[level] - shape->first[level - 1],
			.arity = vol->sb.header.arity,
			.hasher = vol->sb.tree_hasher,
			.hash_count = &fresh->hash_count,
		};
		if (!vol->tree.kind->decode(&fresh->branch)) {
			return false;
		}
		job = vol->tree.kind->prepare(&fresh->branch);
	}
	pac_hasher_run(vol->sb.tree_hasher, &job, 1);
	return pac_hash_equal(&job.hash, expected);
}

/* Each cached page above a block must have the hash that its parent, or the root, holds. */
static void
check_path(uint64_t block)
{
	const struct pac_volume *vol = g_sim.vol;
	const struct pac_cache *cache = &vol->tree.cache;
	uint32_t fanout = vol->sb.layout.fanout;
	uint64_t index = block / PAC_LEAF_ENTRIES;
	struct fresh_page fresh;

	for (uint32_t level = 0; level < vol->sb.layout.tree.height; level++, index /= fanout) {
		struct pac_frame *frame =
			pac_cache_find(cache, vol->sb.layout.tree.first[level] + index);
		const struct pac_hash *expected = &vol->tree.root;

		if (frame == NULL || frame->state != PAC_FRAME_READY) {
			continue;
		}
		if (frame->parent != NULL) {
			expected = &pac_cache_page(cache, frame->parent)->children[index % fanout];
		}
		if (level == 0) {
			fresh.page = *pac_cache_page(cache, frame);
			/* A leaf that is clear keeps its bytes, and so does one with a stale hash.
			 */
			if (pac_leaves_are_encrypted(&vol->sb) &&
			    !fresh_matches(&fresh, 0, index, expected) &&
			    !pac_is_zero(&fresh.page, sizeof(fresh.page))) {
				pac_leaf_repeat(vol->sb.meta_cipher, expected, index,
						pac_cache_page(cache, frame), &fresh.page);
			}
		} else {
			struct pac_branch cached = {
				.page = pac_cache_page(cache, frame),
				.state = pac_cache_state(cache, frame),
				.width = fanout,
				.arity = vol->sb.header.arity,
			};

			vol->tree.kind->encode(&cached, &fresh.page);
		}
		SIM_CHECK(fresh_matches(&fresh, level, index, expected), "sync-root",
			  "a write completes with a stale hash at level %u above block %" PRIu64,
			  level, block);
	}
	g_count.sync_roots++;
}

static void
check_applied(uint64_t seq)
{
	const struct pac_pending *pending = &g_sim.vol->pending;
	struct pac_pending_node *nodes[PAC_LEAF_NODES];

	for (int generation = 0; generation < 2; generation++) {
		const struct pac_bitset *leaves = &pending->leaves[generation];

		for (uint64_t leaf = pac_bitset_next(leaves, 0); leaf != PAC_BITSET_END;
		     leaf = pac_bitset_next(leaves, leaf + 1)) {
			uint32_t count = pac_pending_find(pending, generation, leaf, nodes);

			while (count > 0) {
				SIM_CHECK(nodes[--count]->seq > seq, "sync-root",
					  "record %" PRIu64 " completes before its leaf holds it",
					  seq);
			}
		}
	}
}

void
trees_check_replies(struct pac_msg *first)
{
	const struct pac_volume *vol = g_sim.vol;

	if (g_config.opts.update_mode != PAC_UPDATE_SYNC || vol->rt.state != PAC_STATE_ONLINE ||
	    vol->parking.leaves > 0 || pac_anchor_is_overdue(&vol->rt)) {
		return;
	}
	for (uint32_t i = 0; i < g_config.opts.limits.channel_ops; i++) {
		struct pac_msg *msg = &pac_channel_of(first)->ops[i].msg;

		if (!(first->replies.words[i / 64] >> i % 64 & 1) || msg->status != 0 ||
		    (msg->type != PAC_MSG_COMMIT && msg->type != PAC_MSG_ZERO)) {
			continue;
		}
		check_applied(pac_op_of(msg)->ticket.seq);
		/* Hashing a path costs more than the write did. */
		if (msg->type == PAC_MSG_COMMIT && sim_one_in(4)) {
			check_path(pac_op_of(msg)->block);
		}
	}
}

void
trees_check_frames(void)
{
	const struct pac_tree *tree = &g_sim.vol->tree;

	SIM_CHECK(tree->dirty + tree->max_walking * g_sim.vol->sb.layout.tree.height <=
			  tree->cache.capacity,
		  "clean-frames", "%u of %u frames are dirty, which leaves too few for the walks",
		  tree->dirty, tree->cache.capacity);
}

__typeof__(pac_cache_settle) __real_pac_cache_settle, __wrap_pac_cache_settle;

/* A lie that is trusted may do no harm until much later, so it is caught as it gets in. */
void
__wrap_pac_cache_settle(struct pac_cache *cache, struct pac_frame *frame, int status)
{
	const struct pac_volume *vol = g_sim.vol;
	const union pac_page *page = g_accepted ?: pac_cache_page(cache, frame);
	size_t size =
		frame->level == 0 ? sizeof(*page) : vol->sb.layout.fanout * sizeof(struct pac_hash);

	/* After damage or an error, the medium may differ from what was rightly read. */
	if (status == 0 && cache == &vol->tree.cache && !model_is_damaged() &&
	    !pac_is_zero(page, size)) {
		bool slot = pac_bitmap_has(&vol->bitmaps[PAC_BITMAP_SLOTS], frame->page);
		uint64_t block = pac_shape_block(&vol->sb.layout.tree, frame->page, slot);
		uint64_t other = pac_shape_block(&vol->sb.layout.tree, frame->page, !slot);

		/*
		 * Without the slot bitmap, a base that shows a page in its other slot has destroyed
		 * it.
		 */
		if (pac_bitmap_has_lost(&vol->bitmaps[PAC_BITMAP_SLOTS], frame->page) &&
		    memcmp(page, medium_read(vol->sb.layout.meta, block), size) != 0) {
			block = other;
			model_damage();
		}
		SIM_CHECK((g_sim.excuses & SIM_EXCUSE_DISK) ||
				  memcmp(page, medium_read(vol->sb.layout.meta, block), size) == 0,
			  "lie-trusted", "page %" PRIu64 " is trusted, but is not what was written",
			  frame->page);
	}
	g_accepted = NULL;
	__real_pac_cache_settle(cache, frame, status);
}

__typeof__(pac_wiper_start) __real_pac_wiper_start, __wrap_pac_wiper_start;

/* A leaf that only the sweep would rewrite is rare, so check that the sweep has missed none. */
void
__wrap_pac_wiper_start(struct pac_wiper *wiper)
{
	const struct pac_superblock *sb = &g_sim.vol->sb;
	const struct pac_cache *cache = &g_sim.vol->tree.cache;
	bool swept = sb->header.leaves == PAC_LEAVES_AES_GCM &&
		     sb->header.key_number == sb->keys->number;

	for (uint32_t i = 0; swept && i < cache->touched; i++) {
		const struct pac_frame *frame = &cache->frames[i];
		struct pac_envelope envelope;

		if (frame->state != PAC_FRAME_READY || frame->level > 0 || frame->dirty) {
			continue;
		}
		memcpy(&envelope,
		       &pac_cache_page(cache, frame->parent)
				->children[frame->page % sb->layout.fanout],
		       sizeof(envelope));
		SIM_CHECK(pac_is_zero(&envelope, sizeof(envelope)) ||
				  !pac_keys_is_previous(sb->keys, envelope.generation),
			  "old-leaf",
			  "the wipe begins, and leaf %" PRIu64 " is under the previous key",
			  frame->page);
	}
	__real_pac_wiper_start(wiper);
}

/* Returns the most nodes on a path from a stored page down to a leaf. */
static uint32_t
check_stored_page(uint32_t level, uint64_t index, const struct pac_hash *expected)
{
	const struct pac_layout *layout = &g_sim.vol->sb.layout;
	uint64_t page = layout->tree.first[level] + index;
	struct fresh_page fresh;
	uint32_t height = 0;
	bool found = false;

	for (int slot = 0; slot < 2 && !found; slot++) {
		memcpy(&fresh.page,
		       medium_read(layout->meta, pac_shape_block(&layout->tree, page, slot)),
		       PAC_BLOCK_SIZE);
		found = fresh_matches(&fresh, level, index, expected);
	}
	SIM_CHECK(found, "stored-tree", "neither slot of page %" PRIu64 " has its sealed hash",
		  page);

	for (uint32_t child = 0; level > 0 && child < fresh.branch.width; child++) {
		const struct pac_hash *hash = &fresh.page.children[child];

		if (!pac_hash_is_zero(hash)) {
			uint32_t path =
				g_sim.vol->tree.kind->depth(&fresh.branch, child) +
				check_stored_page(level - 1, index * layout->fanout + child, hash);

			height = PAC_MAX(height, path);
		}
	}
	return height;
}

void
trees_check_stored(void)
{
	const struct pac_volume *vol = g_sim.vol;
	const struct pac_hash *root = &vol->sb.anchored.checkpoint.root;
	uint32_t binary = 1, height;

	/* A growth that the anchor has not taken leaves a layout that its root is not of. */
	if (model_is_damaged() || pac_hash_is_zero(root) || vol->destroyer.cursor.step > 0 ||
	    vol->destroyer.resumed || vol->sb.layout.blocks != vol->sb.header.blocks) {
		return;
	}
	height = check_stored_page(vol->sb.layout.tree.height - 1, 0, root);
	if (g_config.opts.tree != PAC_TREE_DMT) {
		return;
	}
	while (1ULL << binary < vol->sb.layout.leaves) {
		binary++;
	}
	SIM_CHECK(height <= 2 * binary, "dmt-height",
		  "a path has %u nodes, where the balanced binary tree's has %u", height, binary);
	g_count.height_checks++;
	g_count.tall_trees += height > binary;
}

bool
trees_is_branch(enum pac_dev dev, uint64_t block)
{
	uint64_t page = pblocks_page_at(dev, block);

	return page != UINT64_MAX && page >= header_layout()->leaves;
}

void
trees_aim_crash(bool aim)
{
	g_aimed = aim;
}

void
trees_note_write(const struct pac_dev_io *io)
{
	if (g_aimed && g_sim.vol->tree.reshaped && trees_is_branch(io->dev, io->block) &&
	    sim_one_in(2)) {
		g_aimed = false;
		scheduler_crash_after(sim_between(1, 4), false);
	}
}

bool
trees_in_rotation(void)
{
	return g_sim.vol != NULL && g_sim.vol->tree.reshaped && g_sim.vol->tree.writing > 0;
}

/* Turn ((a b) c) into (a (b c)), or the reverse, which leaves a well-formed shape. */
static bool
forge_rotation(union pac_page *page, const uint8_t *children, uint32_t count, uint64_t choice)
{
	for (uint32_t i = 0; i + 2 < count; i++) {
		const uint8_t *three = &children[(choice + i) % (count - 2)];
		uint8_t *depths = page->dmt.depths;
		uint8_t a = depths[three[0]], b = depths[three[1]], c = depths[three[2]];

		if ((a == b && c == b - 1) || (c == b && a == b - 1)) {
			depths[three[0]] = c;
			depths[three[2]] = a;
			return true;
		}
	}
	return false;
}

static void
forge_branch(union pac_page *page, const union pac_page *other, uint64_t draw)
{
	uint32_t fanout = header_layout()->fanout, count = 0, child;
	uint64_t choice = sim_mix(draw);
	uint8_t children[PAC_MAX_FANOUT];
	struct pac_hash moved;

	for (uint32_t i = 0; i < fanout; i++) {
		if (!pac_hash_is_zero(&page->children[i])) {
			children[count++] = i;
		}
	}
	if (count == 0) {
		return;
	}
	child = children[choice % count];
	choice >>= 16;

	if (g_config.opts.tree == PAC_TREE_DMT && draw % 3 == 0) {
		if (!forge_rotation(page, children, count, choice)) {
			page->dmt.depths[child] += choice % 2 ? 1 : -1;
		}
		g_count.forged_depths++;
	} else if (draw % 5 == 0) {
		/* The root has room for children that it cannot have. */
		page->children[fanout - 1] = page->children[child];
		g_count.moved_children++;
	} else if (draw % 2 == 0) {
		page->children[child] = other->children[child];
		g_count.stale_children++;
	} else {
		/* Into an empty neighbour, a child moves with its depth and keeps the shape. */
		uint32_t target = choice % 2 ? child ^ 1 : children[choice / 2 % count];

		moved = page->children[target];
		page->children[target] = page->children[child];
		page->children[child] = moved;
		if (g_config.opts.tree == PAC_TREE_DMT && pac_hash_is_zero(&moved)) {
			page->dmt.depths[target] = page->dmt.depths[child];
			page->dmt.depths[child] = 0;
		}
		g_count.moved_children++;
	}
}

/* A slot that was written, of a page at the same level as this one. NULL if none is near. */
static const uint8_t *
find_donor(uint64_t page, bool slot)
{
	const struct pac_layout *layout = header_layout();
	const uint64_t *first = layout->tree.first;
	uint64_t count;

	while (page >= first[1]) {
		first++;
	}
	count = first[1] - first[0];
	for (uint64_t i = 1; i < PAC_MIN(count, 256); i++) {
		uint64_t donor = first[0] + (page - first[0] + i) % count;
		uint64_t block = pac_shape_block(&layout->tree, donor, slot);

		if (medium_was_written(layout->meta, block)) {
			return medium_read(layout->meta, block);
		}
	}
	return NULL;
}

bool
trees_forge(enum pac_dev dev, uint64_t block, uint64_t draw, uint8_t *forged)
{
	const struct pac_layout *layout = header_layout();
	uint64_t page = pblocks_page_at(dev, block);
	union pac_page copy, other;
	const uint8_t *donor;
	bool slot;

	if (page == UINT64_MAX) {
		return false;
	}
	slot = block != pac_shape_block(&layout->tree, page, false);
	memcpy(&other, medium_read(dev, pac_shape_block(&layout->tree, page, !slot)),
	       sizeof(other));

	if (page >= layout->leaves && draw % 4 != 0) {
		memcpy(&copy, forged, sizeof(copy));
		forge_branch(&copy, &other, draw >> 8);
		memcpy(forged, &copy, sizeof(copy));
	} else if (page < layout->leaves && draw % 3 == 0) {
		/* Half of these changes miss the entries, and hit the envelope or the zeroes. */
		forged[PAC_BLOCK_SIZE - 1 -
		       (draw >> 8) % (2 * (PAC_BLOCK_SIZE - PAC_LEAF_BYTES))] ^= 1;
	} else if (draw & 4 && (donor = find_donor(page, draw & 8)) != NULL) {
		memcpy(forged, donor, PAC_BLOCK_SIZE);
		g_count.moved_pages++;
	} else {
		memcpy(forged, &other, sizeof(other));
		g_count.stale_pages++;
	}
	return true;
}

void
trees_spoil_hints(void)
{
	struct pac_hints *hints = &g_sim.vol->tree.cache.hints;

	if (hints->rows == 0 || !sim_one_in(16)) {
		return;
	}
	for (uint64_t i = 0; i < PAC_MIN(hints->rows, 64u); i++) {
		uint64_t leaf = sim_below(g_config.window_count);
		uint64_t *row;

		leaf = g_config.windows[leaf].first * g_config.block_size / PAC_BLOCK_SIZE /
		       PAC_LEAF_ENTRIES;
		row = pac_hints_row(hints, leaf);
		if (row[0] != 0) {
			uint64_t word = sim_between(1, hints->row_words - 1);

			row[word] = sim_random();
			g_count.wrong_hints++;
		}
	}
}
