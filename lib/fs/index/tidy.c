/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/index/tidy.h"

/*
 * A shorter run of free blocks is a small hole. Punching one is slow, and splits later reads. So
 * small holes stay, to be reused, unless they take more than a quarter of their object.
 */
#define HOLE_BLOCKS 32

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
	struct pacfs_file file = pacfs_object_file(object->id.id);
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

/* Only the store knows which holes of an object that was forgotten still take space. */
static uint64_t
waste_of(const struct pacfs_objects *objects, const struct pacfs_object *object)
{
	struct stat status;

	if (pacfs_store_stat(objects->store, pacfs_object_file(object->id.id), &status) != 0) {
		return 0;
	}
	return PAC_MAX(status.st_blocks * 512 / PAC_BLOCK_SIZE - object->ledger.busy, 0);
}

/* Returns whether the object can be forgotten. */
static bool
holes_punch(struct pacfs_objects *objects, struct pacfs_object *object, enum pacfs_effort effort,
	    uint64_t deadline)
{
	bool has_holes = !object_trim(objects, object, effort == PACFS_DESPERATE ? 1 : HOLE_BLOCKS,
				      deadline);

	/* A slow store may take a whole slice for waste_of(), and that must count as progress. */
	object->tidied = pac_clock_ns() < deadline;
	if (has_holes && effort == PACFS_IDLE && !object->is_wasteful && object->tidied &&
	    waste_of(objects, object) > object->ledger.busy / 3) {
		object->is_wasteful = true;
		memset(object->backed, 0xff, sizeof(object->backed));
	}
	if (object->is_wasteful && effort == PACFS_IDLE) {
		has_holes = !object_trim(objects, object, 1, deadline);
		object->tidied = pac_clock_ns() < deadline;
	}
	objects->has_no_waste &= !has_holes;
	return !has_holes || (object->tidied && effort != PACFS_QUICK);
}

/* Returns false if the store has refused a change. The object is then tidied afresh, later. */
static bool
object_tidy(struct pacfs_objects *objects, struct pacfs_object *object, enum pacfs_effort effort,
	    uint64_t deadline)
{
	uint64_t refusals = objects->store->refusals;
	bool is_done = true;

	if (object->ledger.busy == 0 && !object->stale) {
		pacfs_store_remove(objects->store, pacfs_object_file(object->id.id));
	} else {
		is_done = holes_punch(objects, object, effort, deadline) && !object->stale &&
			  pacfs_ledger_is_settled(&object->ledger);
	}
	if (objects->store->refusals != refusals) {
		memset(object->backed, 0xff, sizeof(object->backed));
		object->tidied = objects->has_no_waste = false;
		return false;
	}
	if (is_done) {
		TAILQ_REMOVE(object->is_empty ? &objects->empty : &objects->all, object, link);
		pac_idmap_remove(&objects->map, &object->id);
		free(object);
	}
	return true;
}

bool
pacfs_objects_tidy(struct pacfs_objects *objects, enum pacfs_effort effort, uint64_t deadline)
{
	struct pacfs_object *object, *next;
	bool is_quick = effort == PACFS_QUICK, is_allowed = true;

	while (is_allowed && !(is_quick && is_recent(objects, objects->started_after)) &&
	       !TAILQ_EMPTY(&objects->empty) && pac_clock_ns() < deadline) {
		is_allowed = object_tidy(objects, TAILQ_FIRST(&objects->empty), effort, deadline);
	}
	for (object = TAILQ_FIRST(&objects->all); is_allowed && object && pac_clock_ns() < deadline;
	     object = next) {
		next = TAILQ_NEXT(object, link);
		if (!is_quick || (!is_recent(objects, object->written_after) && !object->tidied)) {
			is_allowed = object_tidy(objects, object, effort, deadline);
		}
	}
	return !is_allowed || pac_clock_ns() < deadline;
}

int
pacfs_objects_recover(struct pacfs_objects *objects, uint64_t number, enum pacfs_effort effort)
{
	struct pacfs_object *object;
	int rc = pacfs_object_get(objects, number, &object);

	if (rc == -ENOENT) {
		pacfs_store_remove(objects->store, pacfs_object_file(number));
		return 0;
	}
	if (rc != 0) {
		return rc;
	}
	if (waste_of(objects, object) > 0) {
		memset(object->backed, 0xff, sizeof(object->backed));
	}
	object_tidy(objects, object, effort, UINT64_MAX);
	return 0;
}
