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
part_size(const struct pac_meta_scrub *meta_scrub, enum pac_meta_scrub_part part)
{
	switch (part) {
	case PAC_META_SCRUB_HEADERS:
		return 2;
	case PAC_META_SCRUB_CKPT_RECORD:
		return 1;
	case PAC_META_SCRUB_LABEL:
		return meta_scrub->sb->layout.meta == PAC_DEV_META;
	case PAC_META_SCRUB_FRAMES:
		return meta_scrub->tree->cache.touched;
	default:
		return pac_shape_pages(
			&meta_scrub->sb->layout.bitmaps[part - PAC_META_SCRUB_BITMAPS]);
	}
}

uint64_t
pac_meta_scrub_begin(struct pac_meta_scrub *meta_scrub)
{
	uint64_t total = 0;

	meta_scrub->part = meta_scrub->index = 0;
	for (enum pac_meta_scrub_part part = 0; part < PAC_META_SCRUB_PARTS; part++) {
		total += part_size(meta_scrub, part);
	}
	return total;
}

/* The header, the layout and the keys must not change under a check that has begun. */
static void
gate_update(struct pac_meta_scrub *meta_scrub)
{
	bool begun = false;

	for (size_t i = 0; i < PAC_COUNTOF(meta_scrub->checks); i++) {
		begun |= meta_scrub->checks[i].state > PAC_CHECK_DUE;
	}
	pac_gate_hold(meta_scrub->rt, &meta_scrub->paused, begun ? PAC_GATE_HEADER_UPDATES : 0);
}

static struct pac_bitmap *
check_bitmap(struct pac_meta_scrub *meta_scrub, const struct pac_check *check)
{
	return &meta_scrub->bitmaps[check->part - PAC_META_SCRUB_BITMAPS];
}

static enum pac_dev
check_dev(const struct pac_meta_scrub *meta_scrub, const struct pac_check *check)
{
	return check->part == PAC_META_SCRUB_LABEL ? PAC_DEV_DATA : meta_scrub->sb->layout.meta;
}

/* The frame that was checked, unless its page has left the cache or has been written. */
static struct pac_frame *
check_frame(const struct pac_meta_scrub *meta_scrub, const struct pac_check *check)
{
	struct pac_frame *frame = pac_cache_find(&meta_scrub->tree->cache, check->page);

	return frame != NULL &&
			       PAC_MUTATE("meta-scrub-sees-writes", frame->stamp == check->stamp,
					  true) &&
			       !frame->dirty ?
		       frame :
		       NULL;
}

/* An inspection cannot mend what an interrupted amendment has left, and that is no damage. */
static bool
header_is_good(const struct pac_meta_scrub *meta_scrub, const struct pac_header *header)
{
	return memcmp(header, &meta_scrub->sb->header, sizeof(*header)) == 0 ||
	       (meta_scrub->rt->state == PAC_STATE_INSPECTED &&
		pac_header_is_neighbour(header, &meta_scrub->sb->header));
}

/* A page's slot is not written again before the second checkpoint after it was left. */
static enum finding
bitmap_page_judge(struct pac_meta_scrub *meta_scrub, const struct pac_check *check,
		  const union pac_page *page)
{
	struct pac_bitmap_stored stored =
		pac_bitmap_stored(check_bitmap(meta_scrub, check), check->index);

	if (stored.block != check->block || !pac_hash_equal(&stored.hash, &check->hash) ||
	    pac_bitmap_verify(check_bitmap(meta_scrub, check), check->index, page, &check->hash)) {
		return FINDING_GOOD;
	}
	return meta_scrub->sb->anchored.checkpoint.number == check->stamp ? FINDING_BAD :
									    FINDING_UNCLEAR;
}

/* A block that cannot be read comes as zeroes, which nothing that is stored consists of. */
static enum finding
check_judge(struct pac_meta_scrub *meta_scrub, const struct pac_check *check, const void *buf)
{
	union {
		union pac_page page;
		struct pac_header header;
		struct pac_ckpt_record ckpt_record;
		struct pac_label label;
	} copy = { 0 };
	const struct pac_frame *frame;

	if (buf != NULL) {
		memcpy(&copy, buf, PAC_BLOCK_SIZE);
	}
	switch (check->part) {
	case PAC_META_SCRUB_HEADERS:
		return header_is_good(meta_scrub, &copy.header) ? FINDING_GOOD : FINDING_BAD;
	case PAC_META_SCRUB_CKPT_RECORD:
		return meta_scrub->sb->anchored.checkpoint.number != check->stamp ||
				       pac_ckpt_record_is_for(&copy.ckpt_record,
							      &meta_scrub->sb->anchored.checkpoint,
							      meta_scrub->sb->journal_hasher) ?
			       FINDING_GOOD :
			       FINDING_BAD;
	case PAC_META_SCRUB_LABEL:
		return pac_label_verify(&copy.label, meta_scrub->sb->tree_hasher) ? FINDING_GOOD :
										    FINDING_BAD;
	case PAC_META_SCRUB_FRAMES:
		frame = check_frame(meta_scrub, check);
		return frame == NULL || pac_tree_matches(meta_scrub->tree, frame, &copy) ?
			       FINDING_GOOD :
			       FINDING_BAD;
	default:
		return bitmap_page_judge(meta_scrub, check, &copy.page);
	}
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
	struct pac_meta_scrub *meta_scrub = arg;
	static const char *const names[PAC_META_SCRUB_PARTS] = {
		"a copy of the header",	     "the checkpoint record",
		"the data base's label",     "a page of the slot bitmap",
		"a page of the leaf bitmap", "a page of the allocation bitmap",
		"a cached page of the tree",
	};
	struct pac_check *check = &meta_scrub->checks[tag];
	enum finding finding = check_judge(meta_scrub, check, buf);

	/* A volume that has failed or is not ours may have anything on its base. */
	if (finding == FINDING_GOOD || meta_scrub->rt->state >= PAC_STATE_FAILED) {
		check->state = PAC_CHECK_FREE;
	} else if (finding == FINDING_UNCLEAR || !pac_lease_holds(meta_scrub->rt) ||
		   pac_flush_has_doubts(meta_scrub->flusher) ||
		   check->rewrites != pac_flush_rewrites(meta_scrub->flusher)) {
		check->state = PAC_CHECK_DUE;
	} else if (pac_flush_may_show_loss(meta_scrub->flusher) && !check_was_flushed(check)) {
		check->flush = pac_flush(meta_scrub->flusher);
		check->flushed_block = check->block;
		check->flushed_stamp = check->stamp;
		check->state = PAC_CHECK_DUE;
	} else {
		check->state = PAC_CHECK_BAD;
		pac_alarm_count(meta_scrub->alarm, buf != NULL);
		meta_scrub->task->progress.bad_metadata++;
		pac_sector_repaired(meta_scrub->rt,
				    &(struct pac_bad_sector){ check_dev(meta_scrub, check),
							      check->block, buf == NULL },
				    names[check->part]);
	}
	gate_update(meta_scrub);
}

/* Set the check's block. Returns false if nothing is stored for it. */
static bool
check_locate(struct pac_meta_scrub *meta_scrub, struct pac_check *check)
{
	const struct pac_frame *frame;
	struct pac_bitmap_stored stored;

	check->stamp = meta_scrub->sb->anchored.checkpoint.number;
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
		if (check->index >= meta_scrub->tree->cache.touched) {
			return false;
		}
		frame = &meta_scrub->tree->cache.frames[check->index];
		if (frame->state != PAC_FRAME_READY || frame->dirty ||
		    (frame->needs_repair && !meta_scrub->rt->opts.inspect)) {
			return false;
		}
		check->page = frame->page;
		check->stamp = frame->stamp;
		check->block = pac_tree_stored_at(meta_scrub->tree, frame);
		return check->block != 0;
	default:
		stored = pac_bitmap_stored(check_bitmap(meta_scrub, check), check->index);
		check->block = stored.block;
		check->hash = stored.hash;
		return !pac_hash_is_zero(&stored.hash);
	}
}

static bool
check_read(struct pac_meta_scrub *meta_scrub, struct pac_check *check)
{
	if (pac_is_paused(meta_scrub->rt, PAC_GATE_META_SCRUB) || meta_scrub->rt->lease.lapsed ||
	    !pac_flush_has_ended(meta_scrub->flusher, check->flush) ||
	    (pac_flush_has_doubts(meta_scrub->flusher) && pac_can_write(meta_scrub->rt))) {
		return false;
	}
	check->rewrites = pac_flush_rewrites(meta_scrub->flusher);
	check->state = check_locate(meta_scrub, check) ? PAC_CHECK_BUSY : PAC_CHECK_FREE;
	if (check->state == PAC_CHECK_BUSY) {
		pac_disk_read_patiently(meta_scrub->disk, check_dev(meta_scrub, check),
					check->block, check_arrived, meta_scrub,
					check - meta_scrub->checks);
	}
	return true;
}

/* The checkpoint writes a marker and the pages that are marked, and flushes the rest. */
static void
check_repaired(void *arg, uint64_t tag, const void *buf)
{
	struct pac_meta_scrub *meta_scrub = arg;
	struct pac_check *check = &meta_scrub->checks[tag];

	(void)buf;
	check->state = PAC_CHECK_FREE;
	meta_scrub->task->progress.mended_metadata += pac_can_update_tree(meta_scrub->rt);
	pac_checkpoint_order(meta_scrub->checkpointer);
	gate_update(meta_scrub);
}

static bool
check_repair(struct pac_meta_scrub *meta_scrub, struct pac_check *check)
{
	struct pac_frame *frame =
		check->part == PAC_META_SCRUB_FRAMES ? check_frame(meta_scrub, check) : NULL;

	if (!pac_can_update_tree(meta_scrub->rt) ||
	    (check->part == PAC_META_SCRUB_FRAMES && frame == NULL)) {
		check->state = PAC_CHECK_FREE;
		return true;
	}
	if (!pac_apply_allows_change(meta_scrub->applier)) {
		return false;
	}

	check->state = PAC_CHECK_BUSY;
	if (check->part == PAC_META_SCRUB_HEADERS) {
		pac_disk_write(meta_scrub->disk, meta_scrub->sb->layout.meta, check->block,
			       &meta_scrub->sb->header, PAC_BLOCK_SIZE, check_repaired, meta_scrub,
			       check - meta_scrub->checks);
		return true;
	}
	if (check->part == PAC_META_SCRUB_LABEL) {
		pac_label_write(meta_scrub->disk, check_repaired, meta_scrub,
				check - meta_scrub->checks);
		return true;
	}
	if (frame != NULL) {
		pac_tree_touch(meta_scrub->tree, frame);
	} else if (check->part != PAC_META_SCRUB_CKPT_RECORD) {
		pac_bitmap_touch(check_bitmap(meta_scrub, check), check->index);
	}
	check_repaired(meta_scrub, check - meta_scrub->checks, NULL);
	return true;
}

static bool
check_assign(struct pac_meta_scrub *meta_scrub, struct pac_check *check)
{
	struct pac_progress *progress = &meta_scrub->task->progress;

	for (; meta_scrub->part < PAC_META_SCRUB_PARTS; meta_scrub->part++, meta_scrub->index = 0) {
		uint64_t size = part_size(meta_scrub, meta_scrub->part), last = meta_scrub->index;

		if (meta_scrub->part >= PAC_META_SCRUB_BITMAPS &&
		    meta_scrub->part < PAC_META_SCRUB_BITMAPS + PAC_BITMAPS) {
			meta_scrub->index = pac_bitmap_next_page(
				&meta_scrub->bitmaps[meta_scrub->part - PAC_META_SCRUB_BITMAPS],
				last, size);
			progress->done =
				PAC_MIN(progress->done + meta_scrub->index - last, progress->total);
		}
		if (meta_scrub->index < size) {
			*check = (struct pac_check){ .state = PAC_CHECK_DUE,
						     .part = meta_scrub->part,
						     .index = meta_scrub->index++ };
			progress->done = PAC_MIN(progress->done + 1, progress->total);
			return true;
		}
	}
	return false;
}

enum pac_step
pac_meta_scrub_step(struct pac_meta_scrub *meta_scrub, bool halt)
{
	bool progress = false, busy = false;

	for (struct pac_check *check = meta_scrub->checks;
	     check < meta_scrub->checks + PAC_DISK_CHECKS; check++) {
		if (halt && check->state != PAC_CHECK_BUSY) {
			check->state = PAC_CHECK_FREE;
		} else if (check->state == PAC_CHECK_FREE) {
			progress |= check_assign(meta_scrub, check);
		} else if (check->state == PAC_CHECK_DUE) {
			progress |= check_read(meta_scrub, check);
		} else if (check->state == PAC_CHECK_BAD) {
			progress |= check_repair(meta_scrub, check);
		}
		busy |= check->state != PAC_CHECK_FREE;
	}
	gate_update(meta_scrub);
	if (progress) {
		return PAC_STEP_AGAIN;
	}
	return busy ? PAC_STEP_WAIT : PAC_STEP_DONE;
}
