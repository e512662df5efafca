/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume.h"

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
pac_map_init(struct pac_map *map, enum pac_map_id id, const struct pac_layout *layout)
{
	uint64_t pages = pac_shape_pages(&layout->maps[id]);

	*map = (struct pac_map){
		.pages = calloc(pages, sizeof(*map->pages)),
		.id = id,
		.shape = &layout->maps[id],
		.cursor = pages,
	};
	return map->pages != NULL && pac_bitset_init(&map->dirty, pages);
}

void
pac_map_fini(struct pac_map *map)
{
	free(map->pages);
	pac_bitset_fini(&map->dirty);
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
pac_map_verify(struct pac_volume *vol, struct pac_map *map, uint64_t page,
	       const union pac_page *copy, const struct pac_hash *hash)
{
	struct page_ref ref = page_ref(map, page);
	struct pac_hash_job job = page_job(map, page, &ref);

	job.data = copy;
	pac_volume_hash(vol, &job, 1);
	return pac_page_verify(&job, hash, &vol->layout);
}

static void
page_loaded(struct pac_volume *vol, void *arg, uint64_t page, const void *buf)
{
	struct pac_map *map = arg;

	map->in_flight--;
	if (buf == NULL) {
		pac_volume_stop_unreadable(vol);
		return;
	}
	memcpy(&map->pages[page], buf, PAC_BLOCK_SIZE);
	if (pac_map_verify(vol, map, page, &map->pages[page], page_ref(map, page).hash)) {
		return;
	}
	if (vol->opts.repair) {
		memset(&map->pages[page], 0, PAC_BLOCK_SIZE);
		pac_bitset_add(&map->dirty, page);
		map->damaged = true;
	} else {
		pac_volume_stop_rolled_back(vol, "map of pages and places");
	}
}

enum pac_step
pac_map_load(struct pac_volume *vol, struct pac_map *map)
{
	const struct pac_checkpoint *checkpoint = &vol->anchored.checkpoint;

	map->root = checkpoint->map_roots[map->id];
	map->root_slot = checkpoint->map_slots >> map->id & 1;

	for (; map->cursor > 0 && map->in_flight < PAC_DISK_READS; map->cursor--) {
		uint64_t page = map->cursor - 1;
		struct page_ref ref = page_ref(map, page);

		/* A level starts only when the one above it has been verified. */
		if (map->cursor == map->shape->first[ref.level + 1] && map->in_flight > 0) {
			break;
		}
		if (!pac_hash_is_zero(ref.hash)) {
			map->in_flight++;
			pac_disk_read(vol, vol->layout.meta, page_block(map, page, &ref),
				      page_loaded, map, page);
		}
	}
	return map->in_flight > 0 ? PAC_STEP_WAIT : PAC_STEP_DONE;
}

static void
page_saved(struct pac_volume *vol, void *arg, uint64_t tag, const void *buf)
{
	struct pac_map *map = arg;

	(void)vol, (void)tag, (void)buf;
	map->in_flight--;
}

/* Save some dirty pages of the lowest level that has any. */
static void
batch_save(struct pac_volume *vol, struct pac_map *map, uint64_t page)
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
		*ref.slots ^= ref.slot_bit;
		jobs[count++] = page_job(map, page, &ref);
		map->in_flight++;
		pac_disk_write(vol, vol->layout.meta, page_block(map, page, &ref),
			       &map->pages[page], PAC_BLOCK_SIZE, page_saved, map);
	}

	pac_volume_hash(vol, jobs, count);
	for (uint32_t i = 0; i < count; i++) {
		*page_ref(map, map->shape->first[level] + jobs[i].index).hash = jobs[i].hash;
	}
}

enum pac_step
pac_map_save(struct pac_volume *vol, struct pac_map *map, struct pac_checkpoint *checkpoint)
{
	uint64_t page = pac_bitset_next(&map->dirty, 0);

	if (page != PAC_BITSET_END && map->in_flight + PAC_HASH_BATCH <= PAC_DISK_WRITES) {
		batch_save(vol, map, page);
		return PAC_STEP_AGAIN;
	}
	if (map->in_flight > 0) {
		return PAC_STEP_WAIT;
	}
	checkpoint->map_roots[map->id] = map->root;
	checkpoint->map_slots |= map->root_slot << map->id;
	return PAC_STEP_DONE;
}

void
pac_map_enlarge(struct pac_map *map, struct pac_map *larger)
{
	const struct pac_shape *shape = map->shape;
	uint64_t root = pac_shape_pages(shape) - 1;

	assert(pac_bitset_next(&map->dirty, 0) == PAC_BITSET_END);
	for (uint64_t page = 0; page <= root; page++) {
		struct page_ref ref = page_ref(map, page);

		if (!pac_hash_is_zero(ref.hash)) {
			larger->pages[larger->shape->first[ref.level] + ref.index] =
				map->pages[page];
		}
	}
	if (!pac_hash_is_zero(&map->root)) {
		/* It is the root still, or the first child of a new page. */
		struct page_ref ref = page_ref(larger, larger->shape->first[shape->height - 1]);

		*ref.hash = map->root;
		*ref.slots = map->root_slot;
		if (larger->shape->height > shape->height) {
			pac_bitset_add(&larger->dirty, ref.parent);
		}
	}
	PAC_SWAP(*map, *larger);
	map->shape = shape;
}

void
pac_map_clear(struct pac_map *map)
{
	for (uint64_t page = 0; page < map->shape->first[1]; page++) {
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
		uint64_t bits = pac_map_words(map)[from / 64] >> (from % 64);

		if (bits != 0) {
			return PAC_MIN(from + __builtin_ctzll(bits), end);
		}
		from += 64 - from % 64;
	}
	return end;
}
