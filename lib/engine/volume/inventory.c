/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The walk reads each page itself, past the tree's cache, because the cache would hide a bad branch
 * by rebuilding it, and because the bytes to verify may not be on the volume's own bases.
 */

#include "engine/inventory.h"

#include "engine/merkle/frame.h"
#include "engine/ondisk/keys.h"
#include "engine/volume/volume.h"
#include "util/table.h"

#include <inttypes.h>

/* This many entries are sorted at once, so that their blocks are read in the order of address. */
#define SORTED_ENTRIES (1u << 20)
#define READ_BLOCKS    1024

enum side {
	NOW,
	EARLIER,
	SIDES,
};

/* A page of one state's tree: its trusted hash, and its contents once they are verified. */
struct node {
	struct pac_hash hash;
	struct pac_outline outline; /* from its parent, or zeroes */
	union pac_page page;
};

/* The children of the branch that the walk is in. */
struct family {
	struct node nodes[SIDES][PAC_MAX_FANOUT];
};

struct data_block {
	uint64_t block;
	struct pac_entry entry;
};

struct walk {
	struct pac_inventory *inventory;
	const struct pac_source *states[SIDES];
	struct pac_error *err;
	struct pac_cipher *cipher;
	size_t data_count;

	struct family levels[PAC_MAX_HEIGHT];
	uint64_t addresses[READ_BLOCKS];
	union pac_page buffer[READ_BLOCKS];
	struct data_block data[SORTED_ENTRIES];
};

static int
bad_sector(struct pac_volume *vol, uint64_t block, const char *what, struct pac_error *err)
{
	return pac_error_set(err, PAC_E_BAD_PAGE, "%s, in %s, is not what was written", what,
			     pac_sector_name(&vol->rt, vol->sb.layout.meta, block).text);
}

static int
block_read(const struct pac_source *state, uint64_t block, void *buf, struct pac_error *err)
{
	return state->gather(state->ctx, state->vol->sb.layout.meta, &block, 1, buf, err);
}

static void
block_list(const struct walk *walk, enum pac_dev dev, uint64_t block)
{
	if (walk->inventory->list != NULL) {
		walk->inventory->list(walk->inventory->arg, dev, block);
	}
}

static int
walk_watch(const struct walk *walk)
{
	return walk->inventory->watch(walk->inventory, walk->err);
}

/* The records after the cut are few, so they are needed whatever the earlier state has. */
static int
journal_walk(struct walk *walk)
{
	struct pac_volume *vol = walk->states[NOW]->vol;
	const struct pac_seal *seal = &vol->sb.anchored;
	struct pac_record *record = (struct pac_record *)walk->buffer;
	bool encrypted = pac_records_are_encrypted(&vol->sb);

	for (struct pac_position at = seal->sealed; at.seq > seal->checkpoint.cut.seq; at.seq--) {
		uint64_t block = pac_layout_record_block(&vol->sb.layout, at.seq);
		size_t used;

		if (walk_watch(walk) != 0 ||
		    block_read(walk->states[NOW], block, record, walk->err) != 0) {
			return walk->err->code;
		}
		if (encrypted) {
			pac_record_decrypt(record, vol->sb.meta_cipher);
		}
		used = pac_record_size(record) + (encrypted ? sizeof(struct pac_envelope) : 0);
		if (!pac_record_verify(record, vol->sb.journal_hasher, &vol->sb.layout) ||
		    !pac_hash_equal(&record->mac, &at.chain) ||
		    (used < PAC_BLOCK_SIZE &&
		     !pac_is_zero((uint8_t *)record + used, PAC_BLOCK_SIZE - used))) {
			return bad_sector(vol, block, "a journal record", walk->err);
		}
		at.chain = record->previous;
		block_list(walk, vol->sb.layout.meta, block);
	}
	return 0;
}

static bool
shape_has(const struct pac_shape *shape, uint32_t level, uint64_t index)
{
	return level < shape->height && index < shape->first[level + 1] - shape->first[level];
}

static bool
bitmap_page_is_shared(const struct walk *walk, int id, uint32_t level, uint64_t index,
		      const struct pac_bitmap_stored *now)
{
	struct pac_bitmap_stored then;
	struct pac_bitmap *bitmap;

	if (walk->states[EARLIER] == NULL) {
		return false;
	}
	bitmap = &walk->states[EARLIER]->vol->bitmaps[id];
	if (!shape_has(bitmap->shape, level, index)) {
		return false;
	}
	then = pac_bitmap_stored(bitmap, bitmap->shape->first[level] + index);
	return then.block == now->block && pac_hash_equal(&then.hash, &now->hash);
}

static int
bitmap_walk(struct walk *walk, int id)
{
	struct pac_volume *vol = walk->states[NOW]->vol;
	struct pac_bitmap *bitmap = &vol->bitmaps[id];
	const uint64_t *first = bitmap->shape->first;

	for (uint32_t level = 0; level < bitmap->shape->height; level++) {
		for (uint64_t page = first[level], end = first[level + 1];
		     (page = pac_bitmap_next_page(bitmap, page, end)) < end; page++) {
			struct pac_bitmap_stored stored = pac_bitmap_stored(bitmap, page);

			if (pac_hash_is_zero(&stored.hash) ||
			    bitmap_page_is_shared(walk, id, level, page - first[level], &stored)) {
				continue;
			}
			if (walk_watch(walk) != 0 || block_read(walk->states[NOW], stored.block,
								walk->buffer, walk->err) != 0) {
				return walk->err->code;
			}
			if (!pac_bitmap_verify(bitmap, page, walk->buffer, &stored.hash)) {
				return bad_sector(vol, stored.block, "a page of a bitmap",
						  walk->err);
			}
			block_list(walk, vol->sb.layout.meta, stored.block);
		}
	}
	return 0;
}

/* The open has read every page of the bitmaps, and has rebuilt any bad one in memory. */
static int
bitmaps_check(struct pac_volume *vol, struct pac_error *err)
{
	for (int id = 0; id < PAC_BITMAPS; id++) {
		uint64_t page = pac_bitset_next(&vol->bitmaps[id].lost, 0);

		if (page != PAC_BITSET_END) {
			return bad_sector(vol, pac_bitmap_stored(&vol->bitmaps[id], page).block,
					  "a page of a bitmap", err);
		}
	}
	return 0;
}

static int
data_compare(const void *left, const void *right)
{
	const struct data_block *a = left, *b = right;

	return (a->entry.pblock > b->entry.pblock) - (a->entry.pblock < b->entry.pblock);
}

static int
data_verify_some(struct walk *walk, const struct data_block *data, size_t count)
{
	const struct pac_source *state = walk->states[NOW];

	for (size_t i = 0; i < count; i++) {
		walk->addresses[i] = data[i].entry.pblock;
	}
	if (state->gather(state->ctx, PAC_DEV_DATA, walk->addresses, count, walk->buffer,
			  walk->err) != 0) {
		return walk->err->code;
	}
	for (size_t i = 0; i < count; i++) {
		int rc = pac_cipher_verify(walk->cipher, &data[i].entry, data[i].block,
					   &walk->buffer[i]);

		if (rc == -EBADMSG) {
			return pac_error_set(walk->err, PAC_E_BAD_PAGE,
					     "block %" PRIu64
					     " of the volume is not what was written",
					     data[i].block);
		}
		if (rc != 0) {
			return pac_error_set(walk->err, PAC_E_NO_MEMORY, "out of memory");
		}
	}
	walk->inventory->verified_blocks += count;
	return walk_watch(walk);
}

static int
data_verify(struct walk *walk)
{
	int rc = 0;

	qsort(walk->data, walk->data_count, sizeof(*walk->data), data_compare);
	for (size_t i = 0; i < walk->data_count && rc == 0; i += READ_BLOCKS) {
		rc = data_verify_some(walk, &walk->data[i],
				      PAC_MIN(walk->data_count - i, READ_BLOCKS));
	}
	walk->data_count = 0;
	return rc;
}

/* The journal's entries override a leaf's, whose physical blocks may have been reused since. */
static void
leaf_override(const struct pac_source *state, uint64_t leaf, union pac_page *page)
{
	for (uint32_t i = 0; state != NULL && i < PAC_LEAF_ENTRIES; i += PAC_NODE_BLOCKS) {
		uint64_t unknown;

		pac_pending_read(&state->vol->pending, leaf * PAC_LEAF_ENTRIES + i,
				 pac_mask(0, PAC_NODE_BLOCKS), &page->entries[i], &unknown);
	}
}

static int
leaf_walk(struct walk *walk, uint64_t leaf, struct node *nodes[SIDES])
{
	struct pac_inventory *inventory = walk->inventory;

	for (int side = 0; side < SIDES; side++) {
		leaf_override(walk->states[side], leaf, &nodes[side]->page);
	}
	for (uint32_t i = 0; i < PAC_LEAF_ENTRIES; i++) {
		const struct pac_entry *entry = &nodes[NOW]->page.entries[i];

		if (memcmp(entry, &nodes[EARLIER]->page.entries[i], sizeof(*entry)) == 0) {
			continue;
		}
		inventory->changed_blocks++;
		if (entry->pblock == 0 || entry->pblock == PAC_PBLOCK_LOST) {
			continue;
		}
		inventory->data_blocks++;
		block_list(walk, PAC_DEV_DATA, entry->pblock);
		if (inventory->verifies_data) {
			walk->data[walk->data_count++] =
				(struct data_block){ leaf * PAC_LEAF_ENTRIES + i, *entry };
		}
	}
	inventory->position = leaf * PAC_LEAF_ENTRIES;
	return walk->data_count + PAC_LEAF_ENTRIES > SORTED_ENTRIES ? data_verify(walk) : 0;
}

/* Verify a page as the base stores it, and put its contents into the node. */
static bool
node_verify(struct pac_volume *vol, uint32_t level, uint64_t index, union pac_page *stored,
	    struct node *node)
{
	struct pac_hash_request req = pac_page_request(PAC_DOMAIN_TREE, 0, index, stored);
	struct pac_branch branch = pac_branch_at(&vol->tree, PAC_MAX(level, 1), index);
	uint64_t state[PAC_BRANCH_MAX_STATE / sizeof(uint64_t)];
	struct pac_outline outlines[PAC_BRANCH_NESTED_CHILDREN];

	if (level == 0 && !pac_leaf_is_clear(&vol->sb.header, stored)) {
		return pac_leaf_decrypt(vol->sb.meta_cipher, &node->hash, index, stored,
					&node->page, &vol->sb.layout);
	}
	node->page = *stored;
	if (level > 0) {
		branch.page = stored;
		branch.state = state;
		branch.outlines = pac_level_has_outlines(&vol->tree, level) ? outlines : NULL;
		if (pac_page_is_zero(&vol->tree, stored, level) ||
		    !vol->tree.kind->decode(&branch)) {
			return false;
		}
		req = vol->tree.kind->prepare(&branch);
	}
	/* cppcheck-suppress invalidLifetime ; the request points into the page and the state */
	pac_hash_pages(&vol->rt, &req, 1);
	if (!pac_page_verify(&req, &node->hash, &vol->sb.layout)) {
		return false;
	}
	if (pac_is_zero(&node->outline, sizeof(node->outline))) {
		return true;
	}
	outlines[0] = vol->tree.kind->outline(&node->page);
	return memcmp(&outlines[0], &node->outline, sizeof(node->outline)) == 0;
}

static uint64_t
page_block(const struct pac_volume *vol, uint32_t level, uint64_t index)
{
	return pac_page_block(&vol->tree, vol->sb.layout.tree.first[level] + index);
}

/* Load those of the chosen siblings that are stored in this slot. */
static int
siblings_load(struct walk *walk, enum side side, uint32_t level, uint64_t first,
	      const bool chosen[PAC_MAX_FANOUT], bool slot)
{
	const struct pac_source *state = walk->states[side];
	struct pac_volume *vol = state->vol;
	const struct pac_shape *shape = &vol->sb.layout.tree;
	struct node *nodes = walk->levels[level].nodes[side];
	uint32_t children[PAC_MAX_FANOUT], count = 0;

	/* A slot's pages lie in the order of their index, even across growths. */
	for (uint32_t c = 0; c < shape->fanout && shape_has(shape, level, first + c); c++) {
		if (chosen[c] && !pac_hash_is_zero(&nodes[c].hash) &&
		    pac_bitmap_has(&vol->bitmaps[PAC_BITMAP_SLOTS],
				   shape->first[level] + first + c) == slot) {
			walk->addresses[count] = page_block(vol, level, first + c);
			children[count++] = c;
		}
	}
	if (count > 0 && state->gather(state->ctx, vol->sb.layout.meta, walk->addresses, count,
				       walk->buffer, walk->err) != 0) {
		return walk->err->code;
	}
	for (uint32_t i = 0; i < count; i++) {
		if (!node_verify(vol, level, first + children[i], &walk->buffer[i],
				 &nodes[children[i]])) {
			return bad_sector(vol, walk->addresses[i], "a page of the tree", walk->err);
		}
	}
	return 0;
}

/* Up to 63 bits of the slot bitmap. */
static uint64_t
slots_get(const struct pac_volume *vol, uint64_t page, uint32_t count)
{
	const uint64_t *words = pac_bitmap_words(&vol->bitmaps[PAC_BITMAP_SLOTS]) + page / 64;
	uint64_t bits = words[0] >> page % 64;

	if (page % 64 + count > 64) {
		bits |= words[1] << (64 - page % 64);
	}
	return bits & pac_mask(0, count);
}

/* Whether a page of the earlier tree, in this range of a level, is in its other slot now. */
static bool
slots_differ(const struct walk *walk, uint32_t level, uint64_t index, uint64_t end)
{
	const struct pac_volume *now = walk->states[NOW]->vol, *then = walk->states[EARLIER]->vol;
	const uint64_t *first = then->sb.layout.tree.first;

	for (end = PAC_MIN(end, first[level + 1] - first[level]); index < end; index += 63) {
		uint32_t count = PAC_MIN(end - index, 63);

		if (slots_get(now, now->sb.layout.tree.first[level] + index, count) !=
		    slots_get(then, first[level] + index, count)) {
			return true;
		}
	}
	return false;
}

/* Whether the journal changes a leaf in this range. */
static bool
journal_touches(const struct pac_source *state, uint64_t leaf, uint64_t end)
{
	const struct pac_pending *pending = state != NULL ? &state->vol->pending : NULL;

	return pending != NULL && leaf < state->vol->sb.layout.leaves &&
	       pac_bitset_next(&pending->leaves[pending->current], leaf) < end;
}

/*
 * Whether anything in or beneath a page may differ between the states. Equal hashes do not settle
 * that: a repair moves a page without changing it, the journal overrides leaves, and no hash covers
 * an outline.
 */
static bool
subtree_differs(const struct walk *walk, uint32_t level, uint64_t index, uint32_t child)
{
	const struct pac_tree *tree = &walk->states[NOW]->vol->tree;
	const struct node *now = &walk->levels[level].nodes[NOW][child];
	const struct node *then = &walk->levels[level].nodes[EARLIER][child];
	uint32_t shift = pac_level_shift(tree, level);

	if (!pac_hash_equal(&now->hash, &then->hash) ||
	    memcmp(&now->outline, &then->outline, sizeof(now->outline)) != 0) {
		return true;
	}
	for (int side = 0; side < SIDES; side++) {
		if (journal_touches(walk->states[side], index << shift, (index + 1) << shift)) {
			return true;
		}
	}
	for (uint32_t below = 0; below <= level && !pac_hash_is_zero(&now->hash); below++) {
		shift = pac_level_shift(tree, level - below);
		if (slots_differ(walk, below, index << shift, (index + 1) << shift)) {
			return true;
		}
	}
	return false;
}

/*
 * Give a node its hash from its parent, which is NULL above the root. A tree that is lower than the
 * walk has its root on the path of first children, and pages that are never read above it.
 */
static void
node_begin(const struct pac_source *state, uint32_t level, uint64_t index,
	   const struct node *parent, struct node *node)
{
	const struct pac_volume *vol = state != NULL ? state->vol : NULL;

	node->hash = (struct pac_hash){};
	node->outline = (struct pac_outline){};
	if (vol == NULL) {
		return;
	}
	if (level + 1 >= vol->sb.layout.tree.height) {
		node->hash = index == 0 ? vol->sb.anchored.checkpoint.root : node->hash;
		return;
	}
	node->hash = parent->page.children[index % vol->sb.layout.fanout];
	if (pac_level_has_outlines(&vol->tree, level + 1)) {
		node->outline = parent->page.dmt.outlines[index % vol->sb.layout.fanout];
	}
}

static bool
page_is_needed(const struct walk *walk, uint32_t level, uint64_t index, struct node *nodes[SIDES])
{
	return !pac_hash_is_zero(&nodes[NOW]->hash) &&
	       (!pac_hash_equal(&nodes[NOW]->hash, &nodes[EARLIER]->hash) ||
		!shape_has(&walk->states[EARLIER]->vol->sb.layout.tree, level, index) ||
		slots_differ(walk, level, index, index + 1));
}

/* Walk the pages of a level that have the same parent, from index first on. */
static int
siblings_walk(struct walk *walk, uint32_t level, uint64_t first, struct node *parents[SIDES])
{
	const struct pac_volume *vol = walk->states[NOW]->vol;
	const struct pac_shape *shape = &vol->sb.layout.tree;
	struct family *family = &walk->levels[level];
	bool chosen[PAC_MAX_FANOUT] = {};
	int rc = walk_watch(walk);

	for (uint32_t c = 0; c < shape->fanout && shape_has(shape, level, first + c); c++) {
		for (int side = 0; side < SIDES; side++) {
			node_begin(walk->states[side], level, first + c, parents[side],
				   &family->nodes[side][c]);
		}
		chosen[c] = subtree_differs(walk, level, first + c, c);
		for (int side = 0; side < SIDES && chosen[c]; side++) {
			memset(&family->nodes[side][c].page, 0, PAC_BLOCK_SIZE);
		}
	}
	for (int side = 0; side < SIDES && walk->states[side] != NULL && rc == 0; side++) {
		rc = siblings_load(walk, side, level, first, chosen, false) ?:
			     siblings_load(walk, side, level, first, chosen, true);
		walk->inventory->earlier_failed = rc != 0 && side == EARLIER;
	}
	for (uint32_t c = 0; c < shape->fanout && rc == 0; c++) {
		struct node *nodes[SIDES] = { &family->nodes[NOW][c], &family->nodes[EARLIER][c] };

		if (!chosen[c]) {
			continue;
		}
		if (page_is_needed(walk, level, first + c, nodes)) {
			block_list(walk, vol->sb.layout.meta, page_block(vol, level, first + c));
		}
		rc = level == 0 ?
			     leaf_walk(walk, first + c, nodes) :
			     siblings_walk(walk, level - 1, (first + c) * shape->fanout, nodes);
	}
	return rc;
}

static int
walk_run(struct walk *walk)
{
	struct pac_volume *vol = walk->states[NOW]->vol;
	int rc = bitmaps_check(vol, walk->err);

	if (rc == 0 && walk->states[EARLIER] != NULL) {
		rc = bitmaps_check(walk->states[EARLIER]->vol, walk->err);
		walk->inventory->earlier_failed = rc != 0;
	}
	rc = rc ?: journal_walk(walk);
	for (int id = 0; id < PAC_BITMAPS; id++) {
		rc = rc ?: bitmap_walk(walk, id);
	}
	rc = rc ?: siblings_walk(walk, vol->sb.layout.tree.height - 1, 0, (struct node *[SIDES]){});
	return rc ?: data_verify(walk);
}

int
pac_inventory_take(struct pac_inventory *inventory, struct pac_error *err)
{
	struct pac_volume *vol = inventory->state->vol;
	struct pac_cipher *cipher = pac_cipher_create(vol->sb.keys, vol->sb.anchored.nonces);
	struct walk *walk = pac_table_alloc_sparse(1, sizeof(*walk));
	int rc;

	assert(vol->rt.opts.inspect);
	assert(inventory->earlier == NULL ||
	       pac_inventory_can_compare(vol, inventory->earlier->vol));
	if (cipher == NULL || walk == NULL) {
		rc = pac_error_set(err, PAC_E_NO_MEMORY, "out of memory");
	} else {
		walk->inventory = inventory;
		walk->states[NOW] = inventory->state;
		walk->states[EARLIER] = inventory->earlier;
		walk->err = err;
		walk->cipher = cipher;
		rc = walk_run(walk);
	}
	pac_table_free(walk);
	pac_cipher_free(cipher);
	return rc;
}

static bool
size_is(const struct pac_size *size, const struct pac_header *header)
{
	return size->blocks == header->blocks && size->pblocks == header->pblocks &&
	       size->journal_blocks == header->journal_blocks;
}

bool
pac_inventory_can_compare(const struct pac_volume *vol, const struct pac_volume *earlier)
{
	const struct pac_header *now = &vol->sb.header, *then = &earlier->sb.header;
	const struct pac_size present = { now->blocks, now->pblocks, now->journal_blocks };

	return now->features == then->features && now->tree == then->tree &&
	       now->arity == then->arity && now->growths >= then->growths &&
	       memcmp(now->earlier, then->earlier, then->growths * sizeof(present)) == 0 &&
	       size_is(now->growths > then->growths ? &now->earlier[then->growths] : &present,
		       then);
}

static void
area_add(struct pac_header_area *area, enum pac_dev dev, uint64_t block, const void *bytes,
	 size_t length)
{
	area->blocks[area->count].dev = dev;
	area->blocks[area->count].block = block;
	memcpy(area->blocks[area->count++].bytes, bytes, length);
}

int
pac_inventory_make_area(const struct pac_source *state, struct pac_header_area *area,
			struct pac_error *err)
{
	struct pac_volume *vol = state->vol;
	const struct pac_checkpoint *checkpoint = &vol->sb.anchored.checkpoint;
	uint64_t block = PAC_CKPT_RECORD_BLOCK(checkpoint->number);
	struct pac_label label;
	union {
		struct pac_ckpt_record record;
		union pac_page page;
	} stored;

	if (block_read(state, block, &stored, err) != 0) {
		return err->code;
	}
	if (!pac_ckpt_record_is_for(&stored.record, checkpoint, vol->sb.journal_hasher)) {
		return bad_sector(vol, block, "the checkpoint record", err);
	}
	/* No MAC covers the outline. The open has taken this one from the verified root. */
	stored.record.root_outline = vol->sb.header.version >= 2 &&
						     vol->tree.kind->outline != NULL &&
						     !pac_hash_is_zero(&checkpoint->root) ?
					     vol->tree.root_outline :
					     (struct pac_outline){};

	memset(area, 0, sizeof(*area));
	if (vol->sb.layout.meta != PAC_DEV_DATA) {
		pac_label_make(&label, vol->sb.header.uuid, vol->sb.tree_hasher);
		area_add(area, PAC_DEV_DATA, PAC_LABEL_BLOCK, &label, sizeof(label));
	}
	for (int copy = 0; copy < 2; copy++) {
		area_add(area, vol->sb.layout.meta, PAC_HEADER_BLOCK(copy), &vol->sb.header,
			 PAC_BLOCK_SIZE);
		area_add(area, vol->sb.layout.meta, PAC_CKPT_RECORD_BLOCK(copy), &stored.record,
			 sizeof(stored.record));
	}
	return 0;
}

bool
pac_inventory_get_record(const struct pac_volume *vol, struct pac_seal *record)
{
	pac_seal_snapshot(&vol->sb.anchored, record);
	return vol->journal.published.position.seq == record->sealed.seq;
}

const struct pac_layout *
pac_inventory_layout(const struct pac_volume *vol)
{
	return &vol->sb.layout;
}
