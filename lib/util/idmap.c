/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "util/idmap.h"

static struct pac_idmap_link **
buckets_of(struct pac_idmap *map)
{
	return map->buckets ?: &map->first;
}

static struct pac_idmap_link **
bucket_of(struct pac_idmap *map, uint64_t id)
{
	return &buckets_of(map)[id * 0x9e3779b97f4a7c15ULL >> 1 >> (63 - map->bits)];
}

static void
link_push(struct pac_idmap *map, struct pac_idmap_link *link)
{
	struct pac_idmap_link **bucket = bucket_of(map, link->id);

	link->next = *bucket;
	*bucket = link;
}

static void
map_grow(struct pac_idmap *map)
{
	struct pac_idmap larger = { .bits = map->bits + 1, .count = map->count };

	larger.buckets = calloc(1ULL << larger.bits, sizeof(*larger.buckets));
	if (larger.buckets == NULL) {
		return;
	}
	for (size_t i = 0; i < 1ULL << map->bits; i++) {
		for (struct pac_idmap_link *link = buckets_of(map)[i], *next; link; link = next) {
			next = link->next;
			link_push(&larger, link);
		}
	}
	free(map->buckets);
	*map = larger;
}

struct pac_idmap_link *
pac_idmap_find(struct pac_idmap *map, uint64_t id)
{
	struct pac_idmap_link *link = *bucket_of(map, id);

	while (link != NULL && link->id != id) {
		link = link->next;
	}
	return link;
}

void
pac_idmap_add(struct pac_idmap *map, struct pac_idmap_link *link, uint64_t id)
{
	if (++map->count > 1ULL << map->bits) {
		map_grow(map);
	}
	link->id = id;
	link_push(map, link);
}

void
pac_idmap_remove(struct pac_idmap *map, const struct pac_idmap_link *link)
{
	struct pac_idmap_link **at = bucket_of(map, link->id);

	while (*at != link) {
		at = &(*at)->next;
	}
	*at = link->next;
	map->count--;
}

void
pac_idmap_free(struct pac_idmap *map)
{
	for (size_t i = 0; i < 1ULL << map->bits; i++) {
		for (struct pac_idmap_link *link = buckets_of(map)[i], *next; link; link = next) {
			next = link->next;
			free(link);
		}
	}
	free(map->buckets);
	*map = (struct pac_idmap){};
}
