/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/merkle/bitmap.h"

#include "engine/runtime/runtime.h"
#include "util/table.h"

/* Where a page's hash and slot are kept: in its parent, or for the root in struct pac_bitmap. */
struct page_ref {
	uint32_t level;
	uint64_t index;
	struct pac_hash *hash;
	uint64_t *slots;
	uint64_t slot_bit;
	uint64_t parent; /* the page itself, for the root */
};

bool
pac_bitmap_init(struct pac_bitmap *bitmap, enum pac_bitmap_id id, const struct pac_layout *layout,
		struct pac_disk *disk)
{
	uint64_t pages = pac_shape_pages(&layout->bitmaps[id]);

	*bitmap = (struct pac_bitmap){
		.pages = pac_table_alloc_sparse(pages, sizeof(*bitmap->pages)),
		.disk = disk,
		.id = id,
		.shape = &layout->bitmaps[id],
		.cursor = pages,
	};
	return bitmap->pages != NULL && pac_bitset_init(&bitmap->dirty, pages) &&
	       pac_bitset_init(&bitmap->lost, pages) && pac_bitset_init(&bitmap->unreadable, pages);
}

void
pac_bitmap_fini(struct pac_bitmap *bitmap)
{
	pac_table_free(bitmap->pages);
	pac_bitset_fini(&bitmap->dirty);
	pac_bitset_fini(&bitmap->lost);
	pac_bitset_fini(&bitmap->unreadable);
}

static struct page_ref
page_ref(struct pac_bitmap *bitmap, uint64_t page)
{
	const struct pac_shape *shape = bitmap->shape;
	struct page_ref ref = { 0, 0, &bitmap->root, &bitmap->root_slot, 1, page };

	while (page >= shape->first[ref.level + 1]) {
		ref.level++;
	}
	ref.index = page - shape->first[ref.level];
	if (ref.level + 1 < shape->height) {
		uint32_t child = ref.index % PAC_BITMAP_ARITY;

		ref.parent = shape->first[ref.level + 1] + ref.index / PAC_BITMAP_ARITY;
		ref.hash = &bitmap->pages[ref.parent].bitmap.children[child];
		ref.slots = &bitmap->pages[ref.parent].bitmap.slots[child / 64];
		ref.slot_bit = 1ULL << (child % 64);
	}
	return ref;
}

/* Whether the hash of a page's parent shows that neither the page nor any sibling is stored. */
static bool
siblings_are_blank(struct pac_bitmap *bitmap, const struct page_ref *ref)
{
	return PAC_MUTATE("search-sees-stored-pages",
			  pac_hash_is_zero(page_ref(bitmap, ref->parent).hash), ref->level == 0) &&
	       !pac_bitset_has(&bitmap->dirty, ref->parent);
}

static struct pac_hash_request
page_request(const struct pac_bitmap *bitmap, uint64_t page, const struct page_ref *ref)
{
	return pac_page_request(PAC_DOMAIN_BITMAP + bitmap->id, ref->level, ref->index,
				&bitmap->pages[page]);
}

static uint64_t
page_block(const struct pac_bitmap *bitmap, uint64_t page, const struct page_ref *ref)
{
	return pac_shape_block(bitmap->shape, page, *ref->slots & ref->slot_bit);
}

struct pac_bitmap_stored
pac_bitmap_stored(struct pac_bitmap *bitmap, uint64_t page)
{
	struct page_ref ref = page_ref(bitmap, page);

	return (struct pac_bitmap_stored){ page_block(bitmap, page, &ref), *ref.hash };
}

bool
pac_bitmap_verify(struct pac_bitmap *bitmap, uint64_t page, const union pac_page *copy,
		  const struct pac_hash *hash)
{
	struct page_ref ref = page_ref(bitmap, page);
	struct pac_hash_request req = page_request(bitmap, page, &ref);

	req.data = copy;
	pac_hash_pages(bitmap->disk->rt, &req, 1);
	return pac_page_verify(&req, hash, &bitmap->disk->sb->layout);
}

static void
page_loaded(void *arg, uint64_t page, const void *buf)
{
	struct pac_bitmap *bitmap = arg;

	bitmap->in_flight--;
	if (buf == NULL && pac_disk_is_down(bitmap->disk)) {
		pac_stop_unreadable(bitmap->disk->rt);
		return;
	}
	if (buf == NULL) {
		pac_bitset_add(&bitmap->unreadable, page);
	} else {
		memcpy(&bitmap->pages[page], buf, PAC_BLOCK_SIZE);
		if (PAC_MUTATE("verify-bitmaps",
			       pac_bitmap_verify(bitmap, page, &bitmap->pages[page],
						 page_ref(bitmap, page).hash),
			       true)) {
			return;
		}
	}
	memset(&bitmap->pages[page], 0, PAC_BLOCK_SIZE);
	pac_bitset_add(&bitmap->dirty, page);
	pac_bitset_add(&bitmap->lost, page);
	bitmap->damaged = true;
}

bool
pac_bitmap_has_lost(const struct pac_bitmap *bitmap, uint64_t bit)
{
	uint64_t index = bit / PAC_BITMAP_BITS;

	for (uint32_t level = 0; bitmap->damaged && level < bitmap->shape->height; level++) {
		if (pac_bitset_has(&bitmap->lost, bitmap->shape->first[level] + index)) {
			return true;
		}
		index /= PAC_BITMAP_ARITY;
	}
	return false;
}

enum pac_step
pac_bitmap_load(struct pac_bitmap *bitmap)
{
	const struct pac_checkpoint *checkpoint = &bitmap->disk->sb->anchored.checkpoint;

	bitmap->root = checkpoint->bitmap_roots[bitmap->id];
	bitmap->root_slot = checkpoint->bitmap_slots >> bitmap->id & 1;

	for (; bitmap->cursor > 0 && bitmap->in_flight < PAC_DISK_READS; bitmap->cursor--) {
		uint64_t page = bitmap->cursor - 1;
		struct page_ref ref = page_ref(bitmap, page);

		/* A level starts only when the one above it has been verified. */
		if (bitmap->cursor == bitmap->shape->first[ref.level + 1] &&
		    bitmap->in_flight > 0) {
			break;
		}
		if (siblings_are_blank(bitmap, &ref)) {
			bitmap->cursor -= ref.index % PAC_BITMAP_ARITY;
		} else if (!pac_hash_is_zero(ref.hash)) {
			bitmap->in_flight++;
			pac_disk_read(bitmap->disk, bitmap->disk->sb->layout.meta,
				      page_block(bitmap, page, &ref), page_loaded, bitmap, page);
		}
	}
	return bitmap->in_flight > 0 ? PAC_STEP_WAIT : PAC_STEP_DONE;
}

static void
page_saved(void *arg, uint64_t tag, const void *buf)
{
	struct pac_bitmap *bitmap = arg;

	(void)tag, (void)buf;
	bitmap->in_flight--;
}

/* Save some dirty pages of the lowest level that has any. */
static void
batch_save(struct pac_bitmap *bitmap, uint64_t page)
{
	uint32_t level = page_ref(bitmap, page).level, count = 0;
	struct pac_hash_request reqs[PAC_HASH_BATCH];

	for (; page < bitmap->shape->first[level + 1] && count < PAC_HASH_BATCH;
	     page = pac_bitset_next(&bitmap->dirty, page)) {
		struct page_ref ref = page_ref(bitmap, page);

		pac_bitset_add(&bitmap->dirty, ref.parent);
		pac_bitset_remove(&bitmap->dirty, page);
		if (pac_is_zero(&bitmap->pages[page], PAC_BLOCK_SIZE)) {
			memset(ref.hash, 0, sizeof(*ref.hash));
			*ref.slots &= ~ref.slot_bit;
			continue;
		}
		PAC_OMIT("bitmaps-to-spare-slots", *ref.slots ^= ref.slot_bit);
		reqs[count++] = page_request(bitmap, page, &ref);
		bitmap->in_flight++;
		pac_disk_write(bitmap->disk, bitmap->disk->sb->layout.meta,
			       page_block(bitmap, page, &ref), &bitmap->pages[page], PAC_BLOCK_SIZE,
			       page_saved, bitmap, 0);
	}

	pac_hash_pages(bitmap->disk->rt, reqs, count);
	for (uint32_t i = 0; i < count; i++) {
		*page_ref(bitmap, bitmap->shape->first[level] + reqs[i].index).hash = reqs[i].hash;
	}
}

enum pac_step
pac_bitmap_save(struct pac_bitmap *bitmap, struct pac_checkpoint *checkpoint)
{
	uint64_t page = pac_bitset_next(&bitmap->dirty, 0);

	if (page != PAC_BITSET_END && bitmap->in_flight + PAC_HASH_BATCH <= PAC_DISK_WRITES) {
		batch_save(bitmap, page);
		return PAC_STEP_AGAIN;
	}
	if (PAC_MUTATE("wait-for-bitmaps", bitmap->in_flight > 0, false)) {
		return PAC_STEP_WAIT;
	}
	checkpoint->bitmap_roots[bitmap->id] = bitmap->root;
	checkpoint->bitmap_slots |= bitmap->root_slot << bitmap->id;
	return PAC_STEP_DONE;
}

void
pac_bitmap_enlarge(struct pac_bitmap *bitmap, struct pac_bitmap *larger)
{
	const struct pac_shape *old = bitmap->shape, *shape = larger->shape;

	assert(pac_bitset_next(&bitmap->dirty, 0) == PAC_BITSET_END);
	larger->pages = pac_table_enlarge(bitmap->pages, larger->pages);
	bitmap->pages = NULL;
	if (!pac_hash_is_zero(&bitmap->root)) {
		/* The old root is still the root, or is the first child of a new page. */
		struct page_ref ref = page_ref(larger, shape->first[old->height - 1]);

		*ref.hash = bitmap->root;
		*ref.slots = bitmap->root_slot;
		if (shape->height > old->height) {
			PAC_OMIT("grow-roots-bitmaps", pac_bitset_add(&larger->dirty, ref.parent));
		}
	}
	/* The pages of hashes get higher numbers. A parent moves before its children. */
	for (uint32_t level = old->height - 1; level > 0; level--) {
		uint64_t shift = shape->first[level] - old->first[level];

		for (uint64_t page = old->first[level + 1];
		     shift > 0 && page-- > old->first[level];) {
			if (!pac_hash_is_zero(page_ref(larger, page + shift).hash)) {
				larger->pages[page + shift] = larger->pages[page];
				memset(&larger->pages[page], 0, PAC_BLOCK_SIZE);
			}
		}
	}
	PAC_SWAP(*bitmap, *larger);
	bitmap->shape = old;
}

uint64_t
pac_bitmap_next_page(const struct pac_bitmap *bitmap, uint64_t page, uint64_t end)
{
	uint64_t dirty = pac_bitset_next(&bitmap->dirty, page);

	PAC_OMIT("search-sees-dirty-pages", end = PAC_MIN(end, dirty));
	while (page < end) {
		struct page_ref ref = page_ref((struct pac_bitmap *)bitmap, page);

		if (siblings_are_blank((struct pac_bitmap *)bitmap, &ref)) {
			page = PAC_MIN(page + PAC_BITMAP_ARITY - ref.index % PAC_BITMAP_ARITY,
				       bitmap->shape->first[ref.level + 1]);
		} else if (pac_hash_is_zero(ref.hash)) {
			page++;
		} else {
			return page;
		}
	}
	return end;
}

void
pac_bitmap_clear(struct pac_bitmap *bitmap)
{
	uint64_t end = bitmap->shape->first[1];

	for (uint64_t page = 0; (page = pac_bitmap_next_page(bitmap, page, end)) < end; page++) {
		if (!pac_is_zero(&bitmap->pages[page], PAC_BLOCK_SIZE)) {
			memset(&bitmap->pages[page], 0, PAC_BLOCK_SIZE);
			pac_bitset_add(&bitmap->dirty, page);
		}
	}
}

uint64_t
pac_bitmap_next(const struct pac_bitmap *bitmap, uint64_t from, uint64_t end)
{
	while (from < end) {
		uint64_t page = pac_bitmap_next_page(bitmap, from / PAC_BITMAP_BITS,
						     PAC_DIV_UP(end, PAC_BITMAP_BITS));
		uint64_t stop = PAC_MIN((page + 1) * PAC_BITMAP_BITS, end);

		for (from = PAC_MAX(from, page * PAC_BITMAP_BITS); from < stop;
		     from += 64 - from % 64) {
			uint64_t bits = pac_bitmap_words(bitmap)[from / 64] >> (from % 64);

			if (bits != 0) {
				return PAC_MIN(from + __builtin_ctzll(bits), end);
			}
		}
	}
	return end;
}

static void
word_toggle(struct pac_bitmap *bitmap, uint64_t index, uint64_t bits)
{
	uint64_t *word = (uint64_t *)bitmap->pages + index;

	if (bits != 0) {
		pac_store(word, *word ^ bits);
		pac_bitset_add(&bitmap->dirty, index * 64 / PAC_BITMAP_BITS);
	}
}

void
pac_bitmap_shift(struct pac_bitmap *bitmap, uint64_t first, uint64_t end, uint64_t shift)
{
	while (shift > 0 && end > first) {
		uint64_t start = PAC_MAX(first, (end - 1) / 64 * 64), word = start / 64;
		uint64_t mask = UINT64_MAX >> (64 - (end - start)) << start % 64;
		uint64_t bits = pac_bitmap_words(bitmap)[word] & mask;

		word_toggle(bitmap, word, bits);
		word_toggle(bitmap, word + shift / 64, bits << shift % 64);
		word_toggle(bitmap, word + shift / 64 + 1, bits >> 1 >> (63 - shift % 64));
		end = start;
	}
}
