/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/index/objects.h"

/* An object with fewer blocks free counts as full, so that a write is not spread over many. */
#define ROOMY_BLOCKS 64

/* One prefetch may cover this many blocks that are not wanted. */
#define SPAN_GAP 16

/* A lone block is prefetched with its neighbours, which a reader of the whole file needs too. */
#define CLUSTER_BLOCKS 4

void
pacfs_objects_init(struct pacfs_objects *objects)
{
	TAILQ_INIT(&objects->all);
	TAILQ_INIT(&objects->empty);
	LIST_INIT(&objects->stale);
	objects->seals = 2;
}

void
pacfs_objects_fini(struct pacfs_objects *objects)
{
	pac_idmap_free(&objects->map);
}

static struct pacfs_cursor *
cursor_of(struct pacfs_objects *objects, uint64_t owner)
{
	struct pacfs_cursor *cursor = &objects->cursors[owner % PACFS_CURSORS];

	if (cursor->owner != owner) {
		*cursor = (struct pacfs_cursor){ .owner = owner };
	}
	return cursor;
}

static struct pacfs_object *
object_find(struct pacfs_objects *objects, uint64_t number)
{
	return (struct pacfs_object *)pac_idmap_find(&objects->map, number);
}

static int
object_add(struct pacfs_objects *objects, uint64_t number, const struct pacfs_object_item *item,
	   struct pacfs_object **result)
{
	struct pacfs_object *object = calloc(1, sizeof(*object));

	if (object == NULL) {
		return -ENOMEM;
	}
	object->owner = item->owner;
	memcpy(object->ledger.live, item->live, sizeof(item->live));
	memcpy(object->backed, item->live, sizeof(item->live));
	pacfs_ledger_seal_begin(&object->ledger);
	pacfs_ledger_seal_end(&object->ledger);
	pac_idmap_add(&objects->map, &object->id, number);
	TAILQ_INSERT_TAIL(&objects->all, object, link);
	*result = object;
	return 0;
}

int
pacfs_object_get(struct pacfs_objects *objects, uint64_t number, struct pacfs_object **object)
{
	struct pacfs_object_item item;

	*object = object_find(objects, number);
	if (*object != NULL) {
		return 0;
	}
	return pacfs_catalog_get(objects->catalog, pacfs_key(0, PACFS_OBJECT, number, 0), &item, sizeof(item)) ?:
		       object_add(objects, number, &item, object);
}

static void
object_changed(struct pacfs_objects *objects, struct pacfs_object *object)
{
	object->tidied = false;
	if (!object->stale) {
		object->stale = true;
		objects->stale_count++;
		LIST_INSERT_HEAD(&objects->stale, object, stale_link);
	}
}

static int
key_set(struct pacfs_catalog *catalog, struct pacfs_key key, bool present)
{
	if (!present) {
		return pacfs_catalog_delete(catalog, key);
	}
	return pacfs_catalog_get(catalog, key, NULL, 0) == 0 ?
		       0 :
		       pacfs_catalog_put(catalog, key, NULL, 0);
}

static int
object_save(struct pacfs_catalog *catalog, const struct pacfs_object *object)
{
	struct pacfs_key key = pacfs_key(0, PACFS_OBJECT, object->id.id, 0);
	struct pacfs_object_item item = { .owner = object->owner };
	uint32_t live = pacfs_ledger_live(&object->ledger);
	bool roomy = live <= PACFS_SPAN - ROOMY_BLOCKS;
	int rc;

	memcpy(item.live, object->ledger.live, sizeof(item.live));
	rc = live > 0 ? pacfs_catalog_put(catalog, key, &item, sizeof(item)) :
			pacfs_catalog_delete(catalog, key);
	rc = rc ?: key_set(catalog, pacfs_key(object->owner, PACFS_FULL, object->id.id, 0), !roomy);
	return rc    ?:
		       key_set(catalog, pacfs_key(object->owner, PACFS_ROOMY, object->id.id, 0),
			       roomy && live > 0);
}

int
pacfs_objects_save(struct pacfs_objects *objects)
{
	struct pacfs_object *object;
	int rc = 0;

	while (rc == 0 && (object = LIST_FIRST(&objects->stale)) != NULL) {
		LIST_REMOVE(object, stale_link);
		object->stale = false;
		objects->stale_count--;
		rc = object_save(objects->catalog, object);
	}
	return rc;
}

static bool
has_room(const struct pacfs_object *object)
{
	return object != NULL && object->ledger.busy < PACFS_SPAN && !object->unusable;
}

static int
object_create(struct pacfs_objects *objects, uint64_t owner, struct pacfs_object **object)
{
	const struct pacfs_object_item item = { .owner = owner };
	uint64_t number;

	objects->started_after = objects->seals;
	*object = TAILQ_FIRST(&objects->empty);
	if (*object != NULL) {
		TAILQ_REMOVE(&objects->empty, *object, link);
		TAILQ_INSERT_TAIL(&objects->all, *object, link);
		(*object)->is_empty = false;
		(*object)->owner = owner;
		return 0;
	}
	number = ++objects->last_number;
	return pacfs_store_create(objects->store, pacfs_object_file(number)) ?:
		       object_add(objects, number, &item, object);
}

/* The owner's next object with room, from its cursor on. Fails with -ENOENT if there is none. */
static int
room_find(struct pacfs_objects *objects, uint64_t owner, struct pacfs_object **object)
{
	struct pacfs_key key = pacfs_key(owner, PACFS_ROOMY, cursor_of(objects, owner)->number, 0);
	int rc;

	*object = object_find(objects, pacfs_key_number(&key));
	if (has_room(*object) && !(*object)->is_empty && (*object)->owner == owner) {
		return 0;
	}
	*object = NULL;
	rc = pacfs_objects_save(objects);
	for (; rc == 0 && !has_room(*object); key.part++) {
		rc = pacfs_catalog_next(objects->catalog, &key, pacfs_key_after(owner, PACFS_ROOMY),
					NULL, 0);
		rc = rc ?: pacfs_object_get(objects, pacfs_key_number(&key), object);
	}
	return rc;
}

/* Write as many blocks as fit in one run of free ones. Returns how many, or a negative errno. */
static int
run_write(struct pacfs_objects *objects, uint64_t owner, const uint8_t *blocks,
	  struct pac_entry *entries, uint32_t count)
{
	struct pacfs_object *object;
	uint32_t first;
	int rc = room_find(objects, owner, &object);
	bool is_new = rc == -ENOENT && TAILQ_EMPTY(&objects->empty);

	rc = rc == -ENOENT ? object_create(objects, owner, &object) : rc;
	if (rc != 0) {
		return rc;
	}
	cursor_of(objects, owner)->number = object->id.id;
	first = pacfs_ledger_take(&object->ledger, &count);
	object->written_after = objects->seals;
	object_changed(objects, object);
	for (uint32_t i = 0; i < count; i++) {
		pacfs_bit_set(object->backed, first + i, true);
		entries[i].pblock = object->id.id * PACFS_SPAN + first + i;
	}
	rc = pacfs_store_write(objects->store, pacfs_object_file(object->id.id), first, count,
			       blocks);
	if (rc == 0) {
		return count;
	}
	pacfs_objects_release(objects, entries, count);
	object->unusable = rc == -EIO;
	return object->unusable && !is_new ? 0 : rc;
}

int
pacfs_objects_write(struct pacfs_objects *objects, uint64_t owner, const uint8_t *blocks,
		    struct pac_entry *entries, uint32_t count)
{
	for (uint32_t done = 0; done < count;) {
		int rc = run_write(objects, owner, blocks + (size_t)done * PAC_BLOCK_SIZE,
				   &entries[done], count - done);

		if (rc < 0) {
			pacfs_objects_release(objects, entries, done);
			return rc;
		}
		done += rc;
	}
	return 0;
}

/* How many entries from the first on name neighbouring blocks of one object. A hole is alone. */
static uint32_t
run_of(const struct pac_entry *entries, uint32_t count)
{
	uint64_t first = entries[0].pblock;
	uint32_t run = 1;

	while (run < count && entries[run].pblock == first + run &&
	       (first + run) % PACFS_SPAN != 0) {
		run++;
	}
	return run;
}

/* Like run_of(), but it goes on past a few blocks that have been replaced since. */
static uint32_t
span_of(const struct pac_entry *entries, uint32_t count)
{
	uint64_t first = entries[0].pblock;
	uint32_t span = 1;

	for (uint32_t i = 1; i < PAC_MIN(count, span + SPAN_GAP) && (first + i) % PACFS_SPAN != 0;
	     i++) {
		span = entries[i].pblock == first + i ? i + 1 : span;
	}
	return span;
}

void
pacfs_objects_prefetch(struct pacfs_objects *objects, const struct pac_entry *entries,
		       uint32_t count)
{
	uint64_t asked = 0, asked_end = 0;

	/* The kernel reads ahead of an unbroken run by itself. */
	if (run_of(entries, count) == count) {
		return;
	}
	for (uint32_t i = 0; i < count; i++) {
		uint64_t first = entries[i].pblock;
		uint32_t span;

		if (first == 0 || (first >= asked && first < asked_end)) {
			continue;
		}
		span = span_of(&entries[i], count - i);
		if (span > 1) {
			asked = first;
			asked_end = first + span;
		} else {
			first -= first % CLUSTER_BLOCKS;
			span = CLUSTER_BLOCKS;
		}
		pacfs_store_prefetch(objects->store, pacfs_object_file(first / PACFS_SPAN),
				     first % PACFS_SPAN, span);
	}
}

int
pacfs_objects_read(struct pacfs_objects *objects, uint8_t *blocks, const struct pac_entry *entries,
		   uint32_t count, struct pacfs_miss *miss)
{
	int rc = 0;

	for (uint32_t i = 0, run; i < count && rc != -EIO; i += run) {
		uint64_t first = entries[i].pblock;
		uint8_t *at = blocks + (size_t)i * PAC_BLOCK_SIZE;

		run = run_of(&entries[i], count - i);
		if (first == 0) {
			memset(at, 0, PAC_BLOCK_SIZE);
			continue;
		}
		if (miss == NULL) {
			rc = pacfs_store_read(objects->store, pacfs_object_file(first / PACFS_SPAN),
					      first % PACFS_SPAN, run, at);
		} else if (!pacfs_store_try_read(objects->store,
						 pacfs_object_file(first / PACFS_SPAN),
						 first % PACFS_SPAN, run, at, miss)) {
			rc = -EAGAIN;
		}
	}
	return rc;
}

/* If the catalog cannot give an object's record, its blocks stay in use. */
uint32_t
pacfs_objects_release(struct pacfs_objects *objects, const struct pac_entry *entries,
		      uint32_t count)
{
	uint32_t released = 0;

	for (uint32_t i = 0; i < count; i++) {
		uint64_t address = entries[i].pblock;
		struct pacfs_object *object;

		released += address != 0;
		if (address == 0 || pacfs_object_get(objects, address / PACFS_SPAN, &object) != 0) {
			continue;
		}
		object_changed(objects, object);
		/* Blocks that are rewritten between two seals go round in the same few objects. */
		if (pacfs_ledger_release(&object->ledger, address % PACFS_SPAN) &&
		    object->ledger.busy == PACFS_SPAN - 4 * ROOMY_BLOCKS) {
			struct pacfs_cursor *cursor = cursor_of(objects, object->owner);

			cursor->number = PAC_MIN(cursor->number, object->id.id);
		}
	}
	return released;
}

int
pacfs_objects_release_one(struct pacfs_objects *objects, uint64_t owner)
{
	struct pacfs_key key = pacfs_key(owner, PACFS_FULL, 0, 0);
	struct pacfs_object *object;
	int rc = pacfs_objects_save(objects);

	rc = rc	   ?:
		     pacfs_catalog_next(objects->catalog, &key, pacfs_key_after(owner, PACFS_ROOMY),
					NULL, 0);
	rc = rc ?: pacfs_object_get(objects, pacfs_key_number(&key), &object);
	if (rc != 0) {
		return rc;
	}
	for (uint32_t block = 0; block < PACFS_SPAN; block++) {
		pacfs_ledger_release(&object->ledger, block);
	}
	object_changed(objects, object);
	return 0;
}

void
pacfs_objects_seal_begin(struct pacfs_objects *objects)
{
	struct pacfs_object *object;

	assert(objects->stale_count == 0);
	objects->seals++;
	TAILQ_FOREACH(object, &objects->all, link) {
		pacfs_ledger_seal_begin(&object->ledger);
	}
}

void
pacfs_objects_seal_end(struct pacfs_objects *objects)
{
	for (struct pacfs_object *object = TAILQ_FIRST(&objects->all), *next; object;
	     object = next) {
		next = TAILQ_NEXT(object, link);
		object->tidied &= pacfs_ledger_is_settled(&object->ledger);
		pacfs_ledger_seal_end(&object->ledger);
		if (object->ledger.busy == 0 && !object->stale && !object->unusable) {
			TAILQ_REMOVE(&objects->all, object, link);
			TAILQ_INSERT_TAIL(&objects->empty, object, link);
			object->is_empty = true;
		}
	}
	memset(objects->cursors, 0, sizeof(objects->cursors));
}
