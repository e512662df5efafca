/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/maintenance/meta_scrub.h"

#include "engine/commit/checkpoint.h"
#include "engine/device/alarm.h"
#include "engine/device/flush.h"
#include "engine/maintenance/task.h"
#include "engine/mapping/apply.h"
#include "engine/merkle/bitmap.h"
#include "engine/merkle/tree.h"

enum finding {
	FINDING_GOOD, /* or written since the read began */
	FINDING_BAD,
	FINDING_UNCLEAR,
};

static uint64_t
part_size(const struct pac_meta_scrub *scrub, enum pac_meta_scrub_part part)
{
	switch (part) {
	case PAC_META_SCRUB_HEADERS:
		return 2;
	case PAC_META_SCRUB_CKPT_RECORD:
		return 1;
	case PAC_META_SCRUB_LABEL:
		return scrub->sb->layout.meta == PAC_DEV_META;
	case PAC_META_SCRUB_FRAMES:
		return scrub->tree->cache.touched;
	default:
		return pac_shape_pages(&scrub->sb->layout.bitmaps[part - PAC_META_SCRUB_BITMAPS]);
	}
}

uint64_t
pac_meta_scrub_begin(struct pac_meta_scrub *scrub)
{
	uint64_t total = 0;

	scrub->part = scrub->index = 0;
	for (enum pac_meta_scrub_part part = 0; part < PAC_META_SCRUB_PARTS; part++) {
		total += part_size(scrub, part);
	}
	return total;
}

/* The header, the layout and the keys must not change under a check that has begun. */
static void
gate_update(struct pac_meta_scrub *scrub)
{
	bool begun = false;

	for (size_t i = 0; i < PAC_COUNTOF(scrub->checks); i++) {
		begun |= scrub->checks[i].state > PAC_CHECK_DUE;
	}
	pac_gate_hold(scrub->rt, &scrub->paused, begun ? PAC_GATE_HEADER_UPDATES : 0);
}

static struct pac_bitmap *
check_bitmap(struct pac_meta_scrub *scrub, const struct pac_check *check)
{
	return &scrub->bitmaps[check->part - PAC_META_SCRUB_BITMAPS];
}

static enum pac_dev
check_dev(const struct pac_meta_scrub *scrub, const struct pac_check *check)
{
	return check->part == PAC_META_SCRUB_LABEL ? PAC_DEV_DATA : scrub->sb->layout.meta;
}

/* The frame that was checked, unless its page has left the cache or has been written. */
static struct pac_frame *
check_frame(const struct pac_meta_scrub *scrub, const struct pac_check *check)
{
	struct pac_frame *frame = pac_cache_find(&scrub->tree->cache, check->page);

	if (frame == NULL ||
	    PAC_MUTATE("meta-scrub-sees-writes", frame->stamp != check->stamp, false)) {
		return NULL;
	}
	return frame->dirty ? NULL : frame;
}

/* A reader cannot repair what an interrupted header update left, which is not damage. */
static bool
header_is_good(const struct pac_meta_scrub *scrub, const struct pac_header *header)
{
	return memcmp(header, &scrub->sb->header, sizeof(*header)) == 0 ||
	       (scrub->rt->state == PAC_STATE_INSPECTED &&
		pac_header_is_neighbour(header, &scrub->sb->header));
}

/* A slot that a page has left is not written again before the second checkpoint after that. */
static enum finding
bitmap_page_judge(struct pac_meta_scrub *scrub, const struct pac_check *check,
		  const union pac_page *page)
{
	struct pac_bitmap *bitmap = check_bitmap(scrub, check);
	struct pac_bitmap_stored stored = pac_bitmap_stored(bitmap, check->index);

	if (stored.block != check->block || !pac_hash_equal(&stored.hash, &check->hash) ||
	    pac_bitmap_verify(bitmap, check->index, page, &check->hash)) {
		return FINDING_GOOD;
	}
	return scrub->sb->anchored.checkpoint.number == check->stamp ? FINDING_BAD :
								       FINDING_UNCLEAR;
}

/* An unreadable block is judged as zeroes, which match no stored metadata. */
static enum finding
check_judge(struct pac_meta_scrub *scrub, const struct pac_check *check, const void *buf)
{
	union {
		union pac_page page;
		struct pac_header header;
		struct pac_ckpt_record ckpt_record;
		struct pac_label label;
	} copy = { 0 };
	const struct pac_superblock *sb = scrub->sb;
	const struct pac_frame *frame;
	bool good;

	if (buf != NULL) {
		memcpy(&copy, buf, PAC_BLOCK_SIZE);
	}
	switch (check->part) {
	case PAC_META_SCRUB_HEADERS:
		good = header_is_good(scrub, &copy.header);
		break;
	case PAC_META_SCRUB_CKPT_RECORD:
		good = sb->anchored.checkpoint.number != check->stamp ||
		       pac_ckpt_record_is_for(&copy.ckpt_record, &sb->anchored.checkpoint,
					      sb->journal_hasher);
		break;
	case PAC_META_SCRUB_LABEL:
		good = pac_label_verify(&copy.label, sb->tree_hasher);
		break;
	case PAC_META_SCRUB_FRAMES:
		frame = check_frame(scrub, check);
		good = frame == NULL || pac_tree_matches(scrub->tree, frame, &copy);
		break;
	default:
		return bitmap_page_judge(scrub, check, &copy.page);
	}
	return good ? FINDING_GOOD : FINDING_BAD;
}

static bool
check_was_flushed(const struct pac_check *check)
{
	return check->flush != 0 && check->flushed_block == check->block &&
	       check->flushed_stamp == check->stamp;
}

static void
check_arrived(void *arg, uint64_t tag, const void *buf)
{
	struct pac_meta_scrub *scrub = arg;
	static const char *const names[PAC_META_SCRUB_PARTS] = {
		"a copy of the header",	     "the checkpoint record",
		"the data base's label",     "a page of the slot bitmap",
		"a page of the leaf bitmap", "a page of the allocation bitmap",
		"a cached page of the tree",
	};
	struct pac_check *check = &scrub->checks[tag];
	enum finding finding = check_judge(scrub, check, buf);
	struct pac_bad_sector bad = { check_dev(scrub, check), check->block, buf == NULL };

	/* A volume that has failed or is fenced may have anything on its base. */
	if (finding == FINDING_GOOD || scrub->rt->state >= PAC_STATE_FAILED) {
		check->state = PAC_CHECK_FREE;
	} else if (finding == FINDING_UNCLEAR || !pac_lease_holds(scrub->rt) ||
		   pac_flush_has_doubts(scrub->flusher) ||
		   check->rewrites != pac_flush_rewrites(scrub->flusher)) {
		check->state = PAC_CHECK_DUE;
	} else if (pac_flush_may_show_loss(scrub->flusher) && !check_was_flushed(check)) {
		check->flush = pac_flush(scrub->flusher);
		check->flushed_block = check->block;
		check->flushed_stamp = check->stamp;
		check->state = PAC_CHECK_DUE;
	} else {
		check->state = PAC_CHECK_BAD;
		/* A crash may tear a copy of the header, which only a writer's open mends. */
		pac_alarm_count(scrub->alarm,
				buf != NULL && !(pac_serves_reads(scrub->rt) &&
						 check->part == PAC_META_SCRUB_HEADERS));
		scrub->task->progress.bad_metadata++;
		pac_sector_repaired(scrub->rt, &bad, names[check->part]);
	}
	gate_update(scrub);
}

/* Set the check's block. Returns false if nothing is stored for it. */
static bool
check_locate(struct pac_meta_scrub *scrub, struct pac_check *check)
{
	const struct pac_frame *frame;
	struct pac_bitmap_stored stored;

	check->stamp = scrub->sb->anchored.checkpoint.number;
	switch (check->part) {
	case PAC_META_SCRUB_HEADERS:
		check->block = PAC_HEADER_BLOCK(check->index);
		return true;
	case PAC_META_SCRUB_CKPT_RECORD:
		check->block = PAC_CKPT_RECORD_BLOCK(check->stamp);
		return true;
	case PAC_META_SCRUB_LABEL:
		check->block = PAC_LABEL_BLOCK;
		return true;
	case PAC_META_SCRUB_FRAMES:
		if (check->index >= scrub->tree->cache.touched) {
			return false;
		}
		frame = &scrub->tree->cache.frames[check->index];
		if (frame->state != PAC_FRAME_READY || frame->dirty ||
		    (frame->needs_repair && !pac_only_reads(scrub->rt))) {
			return false;
		}
		check->page = frame->page;
		check->stamp = frame->stamp;
		check->block = pac_tree_stored_at(scrub->tree, frame);
		return check->block != 0;
	default:
		stored = pac_bitmap_stored(check_bitmap(scrub, check), check->index);
		check->block = stored.block;
		check->hash = stored.hash;
		return !pac_hash_is_zero(&stored.hash);
	}
}

static bool
check_read(struct pac_meta_scrub *scrub, struct pac_check *check)
{
	if (pac_is_paused(scrub->rt, PAC_GATE_META_SCRUB) || scrub->rt->lease.lapsed ||
	    !pac_flush_has_ended(scrub->flusher, check->flush) ||
	    (pac_flush_has_doubts(scrub->flusher) && pac_can_write(scrub->rt))) {
		return false;
	}
	check->rewrites = pac_flush_rewrites(scrub->flusher);
	check->state = check_locate(scrub, check) ? PAC_CHECK_BUSY : PAC_CHECK_FREE;
	if (check->state == PAC_CHECK_BUSY) {
		pac_disk_read_background(scrub->disk, check_dev(scrub, check), check->block,
					 check_arrived, scrub, check - scrub->checks);
	}
	return true;
}

/* The checkpoint ordered here writes its record and the touched pages, and flushes the rest. */
static void
check_repaired(void *arg, uint64_t tag, const void *buf)
{
	struct pac_meta_scrub *scrub = arg;
	struct pac_check *check = &scrub->checks[tag];

	(void)buf;
	check->state = PAC_CHECK_FREE;
	scrub->task->progress.mended_metadata += pac_can_update_tree(scrub->rt);
	pac_checkpoint_order(scrub->checkpointer);
	gate_update(scrub);
}

static bool
check_repair(struct pac_meta_scrub *scrub, struct pac_check *check)
{
	struct pac_frame *frame =
		check->part == PAC_META_SCRUB_FRAMES ? check_frame(scrub, check) : NULL;
	uint64_t tag = check - scrub->checks;

	if (!pac_can_update_tree(scrub->rt) ||
	    (check->part == PAC_META_SCRUB_FRAMES && frame == NULL)) {
		check->state = PAC_CHECK_FREE;
		return true;
	}
	if (!pac_apply_allows_change(scrub->applier)) {
		return false;
	}

	check->state = PAC_CHECK_BUSY;
	if (check->part == PAC_META_SCRUB_HEADERS) {
		pac_disk_write(scrub->disk, scrub->sb->layout.meta, check->block,
			       &scrub->sb->header, PAC_BLOCK_SIZE, check_repaired, scrub, tag);
		return true;
	}
	if (check->part == PAC_META_SCRUB_LABEL) {
		pac_disk_write_label(scrub->disk, check_repaired, scrub, tag);
		return true;
	}
	if (frame != NULL) {
		pac_tree_touch(scrub->tree, frame);
	} else if (check->part != PAC_META_SCRUB_CKPT_RECORD) {
		pac_bitmap_touch(check_bitmap(scrub, check), check->index);
	}
	check_repaired(scrub, tag, NULL);
	return true;
}

static bool
check_assign(struct pac_meta_scrub *scrub, struct pac_check *check)
{
	struct pac_progress *progress = &scrub->task->progress;

	for (; scrub->part < PAC_META_SCRUB_PARTS; scrub->part++, scrub->index = 0) {
		uint64_t size = part_size(scrub, scrub->part), last = scrub->index;
		uint32_t id = scrub->part - PAC_META_SCRUB_BITMAPS;

		if (scrub->part >= PAC_META_SCRUB_BITMAPS && id < PAC_BITMAPS) {
			scrub->index = pac_bitmap_next_page(&scrub->bitmaps[id], last, size);
			progress->done =
				PAC_MIN(progress->done + scrub->index - last, progress->total);
		}
		if (scrub->index < size) {
			*check = (struct pac_check){ .state = PAC_CHECK_DUE,
						     .part = scrub->part,
						     .index = scrub->index++ };
			progress->done = PAC_MIN(progress->done + 1, progress->total);
			return true;
		}
	}
	return false;
}

enum pac_step
pac_meta_scrub_step(struct pac_meta_scrub *scrub, bool halt)
{
	bool progress = false, busy = false;

	for (struct pac_check *check = scrub->checks; check < scrub->checks + PAC_DISK_CHECKS;
	     check++) {
		if (halt && check->state != PAC_CHECK_BUSY) {
			check->state = PAC_CHECK_FREE;
		} else if (check->state == PAC_CHECK_FREE) {
			progress |= check_assign(scrub, check);
		} else if (check->state == PAC_CHECK_DUE) {
			progress |= check_read(scrub, check);
		} else if (check->state == PAC_CHECK_BAD) {
			progress |= check_repair(scrub, check);
		}
		busy |= check->state != PAC_CHECK_FREE;
	}
	gate_update(scrub);
	if (progress) {
		return PAC_STEP_AGAIN;
	}
	return busy ? PAC_STEP_WAIT : PAC_STEP_DONE;
}
