/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/index/objects.h"

/* An object with fewer blocks free counts as full, so that a write is not spread over many. */
#define ROOMY_BLOCKS 64

/* A quick tidying leaves shorter runs of free blocks as they are. */
#define QUICK_BLOCKS 32

struct pacfs_object {
	/* The id is the object's number. */
	struct pac_idmap_link id;
	TAILQ_ENTRY(pacfs_object) link;
	LIST_ENTRY(pacfs_object) stale_link;
	uint64_t owner;
	struct pacfs_ledger ledger;
	/* The blocks that may take space in the store. */
	uint64_t backed[PACFS_SPAN_WORDS];
	bool stale;
	/* How many seals had begun at its latest write, or 0. */
	uint64_t written_after;
	/* A quick tidying would find nothing new. */
	bool tidied;
	/* It is on the list of empty ones, and has no owner. */
	bool is_empty;
	/* The store has lost it, or fails to write it. */
	bool unusable;
};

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

static struct pacfs_file
file_of(uint64_t number)
{
	return (struct pacfs_file){ number, PACFS_FILE_DATA };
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

static int
object_get(struct pacfs_objects *objects, uint64_t number, struct pacfs_object **object)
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
	return pacfs_store_create(objects->store, file_of(number)) ?:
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
		rc = rc ?: object_get(objects, pacfs_key_number(&key), object);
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
	rc = pacfs_store_write(objects->store, file_of(object->id.id), first, count, blocks);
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

/* The kernel reads ahead of a long run by itself. */
void
pacfs_objects_prefetch(struct pacfs_objects *objects, const struct pac_entry *entries,
		       uint32_t count)
{
	for (uint32_t i = 0, run; i < count; i += run) {
		uint64_t first = entries[i].pblock;

		run = run_of(&entries[i], count - i);
		if (first != 0 && run < count) {
			pacfs_store_prefetch(objects->store, file_of(first / PACFS_SPAN),
					     first % PACFS_SPAN, run);
		}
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
			rc = pacfs_store_read(objects->store, file_of(first / PACFS_SPAN),
					      first % PACFS_SPAN, run, at);
		} else if (!pacfs_store_try_read(objects->store, file_of(first / PACFS_SPAN),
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
		if (address == 0 || object_get(objects, address / PACFS_SPAN, &object) != 0) {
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
	rc = rc ?: object_get(objects, pacfs_key_number(&key), &object);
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

/* Whether something happened since the last seal but one began. */
static bool
is_recent(const struct pacfs_objects *objects, uint64_t after)
{
	return after + 1 >= objects->seals;
}

/* Returns false if some free blocks still take space. */
static bool
object_trim(struct pacfs_objects *objects, struct pacfs_object *object, uint32_t least,
	    uint64_t deadline)
{
	struct pacfs_file file = file_of(object->id.id);
	bool done = true;

	for (uint32_t first = 0, end; first < PACFS_SPAN; first = end + 1) {
		bool is_backed = false;

		for (end = first; end < PACFS_SPAN && pacfs_ledger_is_free(&object->ledger, end);
		     end++) {
			is_backed |= pacfs_bit(object->backed, end);
		}
		if (!is_backed || end - first < least || pac_clock_ns() >= deadline) {
			done &= !is_backed;
			continue;
		}
		if (end == PACFS_SPAN) {
			pacfs_store_cut(objects->store, file, first);
		} else {
			pacfs_store_punch(objects->store, file, first, end - first);
		}
		while (first < end) {
			pacfs_bit_set(object->backed, first++, false);
		}
	}
	return done;
}

static void
object_tidy(struct pacfs_objects *objects, struct pacfs_object *object, enum pacfs_effort effort,
	    uint64_t deadline)
{
	if (object->ledger.busy == 0 && !object->stale) {
		pacfs_store_remove(objects->store, file_of(object->id.id));
	} else {
		bool trimmed = object_trim(objects, object,
					   effort == PACFS_THOROUGH ? 1 : QUICK_BLOCKS, deadline);

		object->tidied = pac_clock_ns() < deadline;
		if ((!trimmed && effort != PACFS_FORGETFUL) || object->stale ||
		    !pacfs_ledger_is_settled(&object->ledger)) {
			return;
		}
	}
	TAILQ_REMOVE(object->is_empty ? &objects->empty : &objects->all, object, link);
	pac_idmap_remove(&objects->map, &object->id);
	free(object);
}

bool
pacfs_objects_tidy(struct pacfs_objects *objects, enum pacfs_effort effort, uint64_t deadline)
{
	struct pacfs_object *object, *next;
	bool is_quick = effort == PACFS_QUICK;

	while (!(is_quick && is_recent(objects, objects->started_after)) &&
	       !TAILQ_EMPTY(&objects->empty) && pac_clock_ns() < deadline) {
		object_tidy(objects, TAILQ_FIRST(&objects->empty), effort, deadline);
	}
	for (object = TAILQ_FIRST(&objects->all); object && pac_clock_ns() < deadline;
	     object = next) {
		next = TAILQ_NEXT(object, link);
		if (!is_quick || (!is_recent(objects, object->written_after) && !object->tidied)) {
			object_tidy(objects, object, effort, deadline);
		}
	}
	return pac_clock_ns() < deadline;
}

int
pacfs_objects_recover(struct pacfs_objects *objects, uint64_t number)
{
	struct pacfs_object *object;
	struct stat status;
	int rc = object_get(objects, number, &object);

	if (rc == -ENOENT) {
		pacfs_store_remove(objects->store, file_of(number));
		return 0;
	}
	if (rc != 0) {
		return rc;
	}
	if (pacfs_store_stat(objects->store, file_of(number), &status) == 0 &&
	    (status.st_blocks * 512 > (off_t)object->ledger.busy * PAC_BLOCK_SIZE ||
	     status.st_size > (off_t)pacfs_ledger_end(&object->ledger) * PAC_BLOCK_SIZE)) {
		memset(object->backed, 0xff, sizeof(object->backed));
	}
	object_tidy(objects, object, PACFS_THOROUGH, UINT64_MAX);
	return 0;
}
