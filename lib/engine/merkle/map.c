/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/merkle/map.h"

#include "engine/runtime/runtime.h"
#include "util/table.h"

/* Where a page's parent, or the map itself, keeps the page's hash and slot. */
struct page_ref {
	uint32_t level;
	uint64_t index;
	struct pac_hash *hash;
	uint64_t *slots;
	uint64_t slot_bit;
	uint64_t parent; /* the page itself, for the root */
};

bool
pac_map_init(struct pac_map *map, enum pac_map_id id, const struct pac_layout *layout,
	     struct pac_disk *disk)
{
	uint64_t pages = pac_shape_pages(&layout->maps[id]);

	*map = (struct pac_map){
		.pages = pac_table_alloc_sparse(pages, sizeof(*map->pages)),
		.disk = disk,
		.id = id,
		.shape = &layout->maps[id],
		.cursor = pages,
	};
	return map->pages != NULL && pac_bitset_init(&map->dirty, pages) &&
	       pac_bitset_init(&map->lost, pages) && pac_bitset_init(&map->unreadable, pages);
}

void
pac_map_fini(struct pac_map *map)
{
	pac_table_free(map->pages);
	pac_bitset_fini(&map->dirty);
	pac_bitset_fini(&map->lost);
	pac_bitset_fini(&map->unreadable);
}

static struct page_ref
page_ref(struct pac_map *map, uint64_t page)
{
	const struct pac_shape *shape = map->shape;
	struct page_ref ref = { 0, 0, &map->root, &map->root_slot, 1, page };

	while (page >= shape->first[ref.level + 1]) {
		ref.level++;
	}
	ref.index = page - shape->first[ref.level];
	if (ref.level + 1 < shape->height) {
		uint32_t child = ref.index % PAC_MAP_ARITY;

		ref.parent = shape->first[ref.level + 1] + ref.index / PAC_MAP_ARITY;
		ref.hash = &map->pages[ref.parent].map.children[child];
		ref.slots = &map->pages[ref.parent].map.slots[child / 64];
		ref.slot_bit = 1ULL << (child % 64);
	}
	return ref;
}

/* Whether a page and its siblings are not stored, as far as the hash of their parent shows. */
static bool
family_is_blank(struct pac_map *map, const struct page_ref *ref)
{
	return PAC_MUTATE("search-sees-stored-pages",
			  pac_hash_is_zero(page_ref(map, ref->parent).hash), ref->level == 0) &&
	       !pac_bitset_has(&map->dirty, ref->parent);
}

static struct pac_hash_job
page_job(const struct pac_map *map, uint64_t page, const struct page_ref *ref)
{
	return pac_page_job(PAC_DOMAIN_MAP + map->id, ref->level, ref->index, &map->pages[page]);
}

static uint64_t
page_block(const struct pac_map *map, uint64_t page, const struct page_ref *ref)
{
	return pac_shape_block(map->shape, page, *ref->slots & ref->slot_bit);
}

struct pac_map_stored
pac_map_stored(struct pac_map *map, uint64_t page)
{
	struct page_ref ref = page_ref(map, page);

	return (struct pac_map_stored){ page_block(map, page, &ref), *ref.hash };
}

bool
pac_map_verify(struct pac_map *map, uint64_t page, const union pac_page *copy,
	       const struct pac_hash *hash)
{
	struct page_ref ref = page_ref(map, page);
	struct pac_hash_job job = page_job(map, page, &ref);

	job.data = copy;
	pac_hash_pages(map->disk->rt, &job, 1);
	return pac_page_verify(&job, hash, &map->disk->sb->layout);
}

static void
page_loaded(void *arg, uint64_t page, const void *buf)
{
	struct pac_map *map = arg;

	map->in_flight--;
	if (buf == NULL && pac_disk_is_mute(map->disk)) {
		pac_stop_unreadable(map->disk->rt);
		return;
	}
	if (buf == NULL) {
		pac_bitset_add(&map->unreadable, page);
	} else {
		memcpy(&map->pages[page], buf, PAC_BLOCK_SIZE);
		if (PAC_MUTATE(
			    "verify-maps",
			    pac_map_verify(map, page, &map->pages[page], page_ref(map, page).hash),
			    true)) {
			return;
		}
	}
	memset(&map->pages[page], 0, PAC_BLOCK_SIZE);
	pac_bitset_add(&map->dirty, page);
	pac_bitset_add(&map->lost, page);
	map->damaged = true;
}

bool
pac_map_has_lost(const struct pac_map *map, uint64_t bit)
{
	uint64_t index = bit / PAC_MAP_BITS;

	for (uint32_t level = 0; map->damaged && level < map->shape->height; level++) {
		if (pac_bitset_has(&map->lost, map->shape->first[level] + index)) {
			return true;
		}
		index /= PAC_MAP_ARITY;
	}
	return false;
}

enum pac_step
pac_map_load(struct pac_map *map)
{
	const struct pac_checkpoint *checkpoint = &map->disk->sb->anchored.checkpoint;

	map->root = checkpoint->map_roots[map->id];
	map->root_slot = checkpoint->map_slots >> map->id & 1;

	for (; map->cursor > 0 && map->in_flight < PAC_DISK_READS; map->cursor--) {
		uint64_t page = map->cursor - 1;
		struct page_ref ref = page_ref(map, page);

		/* A level starts only when the one above it has been verified. */
		if (map->cursor == map->shape->first[ref.level + 1] && map->in_flight > 0) {
			break;
		}
		if (family_is_blank(map, &ref)) {
			map->cursor -= ref.index % PAC_MAP_ARITY;
		} else if (!pac_hash_is_zero(ref.hash)) {
			map->in_flight++;
			pac_disk_read(map->disk, map->disk->sb->layout.meta,
				      page_block(map, page, &ref), page_loaded, map, page);
		}
	}
	return map->in_flight > 0 ? PAC_STEP_WAIT : PAC_STEP_DONE;
}

static void
page_saved(void *arg, uint64_t tag, const void *buf)
{
	struct pac_map *map = arg;

	(void)tag, (void)buf;
	map->in_flight--;
}

/* Save some dirty pages of the lowest level that has any. */
static void
batch_save(struct pac_map *map, uint64_t page)
{
	uint32_t level = page_ref(map, page).level, count = 0;
	struct pac_hash_job jobs[PAC_HASH_BATCH];

	for (; page < map->shape->first[level + 1] && count < PAC_HASH_BATCH;
	     page = pac_bitset_next(&map->dirty, page)) {
		struct page_ref ref = page_ref(map, page);

		pac_bitset_add(&map->dirty, ref.parent);
		pac_bitset_remove(&map->dirty, page);
		if (pac_is_zero(&map->pages[page], PAC_BLOCK_SIZE)) {
			memset(ref.hash, 0, sizeof(*ref.hash));
			*ref.slots &= ~ref.slot_bit;
			continue;
		}
		PAC_OMIT("maps-to-spare-slots", *ref.slots ^= ref.slot_bit);
		jobs[count++] = page_job(map, page, &ref);
		map->in_flight++;
		pac_disk_write(map->disk, map->disk->sb->layout.meta, page_block(map, page, &ref),
			       &map->pages[page], PAC_BLOCK_SIZE, page_saved, map, 0);
	}

	pac_hash_pages(map->disk->rt, jobs, count);
	for (uint32_t i = 0; i < count; i++) {
		*page_ref(map, map->shape->first[level] + jobs[i].index).hash = jobs[i].hash;
	}
}

enum pac_step
pac_map_save(struct pac_map *map, struct pac_checkpoint *checkpoint)
{
	uint64_t page = pac_bitset_next(&map->dirty, 0);

	if (page != PAC_BITSET_END && map->in_flight + PAC_HASH_BATCH <= PAC_DISK_WRITES) {
		batch_save(map, page);
		return PAC_STEP_AGAIN;
	}
	if (PAC_MUTATE("wait-for-maps", map->in_flight > 0, false)) {
		return PAC_STEP_WAIT;
	}
	checkpoint->map_roots[map->id] = map->root;
	checkpoint->map_slots |= map->root_slot << map->id;
	return PAC_STEP_DONE;
}

void
pac_map_enlarge(struct pac_map *map, struct pac_map *larger)
{
	const struct pac_shape *old = map->shape, *shape = larger->shape;

	assert(pac_bitset_next(&map->dirty, 0) == PAC_BITSET_END);
	larger->pages = pac_table_enlarge(map->pages, larger->pages);
	map->pages = NULL;
	if (!pac_hash_is_zero(&map->root)) {
		/* It is the root still, or the first child of a new page. */
		struct page_ref ref = page_ref(larger, shape->first[old->height - 1]);

		*ref.hash = map->root;
		*ref.slots = map->root_slot;
		if (shape->height > old->height) {
			PAC_OMIT("grow-roots-maps", pac_bitset_add(&larger->dirty, ref.parent));
		}
	}
	/* The pages above the bits get higher numbers. A parent moves before its children. */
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
	PAC_SWAP(*map, *larger);
	map->shape = old;
}

uint64_t
pac_map_next_page(const struct pac_map *map, uint64_t page, uint64_t end)
{
	uint64_t dirty = pac_bitset_next(&map->dirty, page);

	PAC_OMIT("search-sees-dirty-pages", end = PAC_MIN(end, dirty));
	while (page < end) {
		struct page_ref ref = page_ref((struct pac_map *)map, page);

		if (family_is_blank((struct pac_map *)map, &ref)) {
			page = PAC_MIN(page + PAC_MAP_ARITY - ref.index % PAC_MAP_ARITY,
				       map->shape->first[ref.level + 1]);
		} else if (pac_hash_is_zero(ref.hash)) {
			page++;
		} else {
			return page;
		}
	}
	return end;
}

void
pac_map_clear(struct pac_map *map)
{
	uint64_t end = map->shape->first[1];

	for (uint64_t page = 0; (page = pac_map_next_page(map, page, end)) < end; page++) {
		if (!pac_is_zero(&map->pages[page], PAC_BLOCK_SIZE)) {
			memset(&map->pages[page], 0, PAC_BLOCK_SIZE);
			pac_bitset_add(&map->dirty, page);
		}
	}
}

uint64_t
pac_map_next(const struct pac_map *map, uint64_t from, uint64_t end)
{
	while (from < end) {
		uint64_t page =
			pac_map_next_page(map, from / PAC_MAP_BITS, PAC_DIV_UP(end, PAC_MAP_BITS));
		uint64_t stop = PAC_MIN((page + 1) * PAC_MAP_BITS, end);

		for (from = PAC_MAX(from, page * PAC_MAP_BITS); from < stop;
		     from += 64 - from % 64) {
			uint64_t bits = pac_map_words(map)[from / 64] >> (from % 64);

			if (bits != 0) {
				return PAC_MIN(from + __builtin_ctzll(bits), end);
			}
		}
	}
	return end;
}

static void
word_toggle(struct pac_map *map, uint64_t index, uint64_t bits)
{
	uint64_t *word = (uint64_t *)map->pages + index;

	if (bits != 0) {
		pac_store(word, *word ^ bits);
		pac_bitset_add(&map->dirty, index * 64 / PAC_MAP_BITS);
	}
}

void
pac_map_shift(struct pac_map *map, uint64_t first, uint64_t end, uint64_t shift)
{
	while (shift > 0 && end > first) {
		uint64_t start = PAC_MAX(first, (end - 1) / 64 * 64), word = start / 64;
		uint64_t mask = UINT64_MAX >> (64 - (end - start)) << start % 64;
		uint64_t bits = pac_map_words(map)[word] & mask;

		word_toggle(map, word, bits);
		word_toggle(map, word + shift / 64, bits << shift % 64);
		word_toggle(map, word + shift / 64 + 1, bits >> 1 >> (63 - shift % 64));
		end = start;
	}
}
