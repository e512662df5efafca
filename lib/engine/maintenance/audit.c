/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/maintenance/audit.h"

#include "engine/commit/checkpoint.h"
#include "engine/device/alarm.h"
#include "engine/device/flush.h"
#include "engine/maintenance/task.h"
#include "engine/mapping/drain.h"
#include "engine/merkle/map.h"
#include "engine/merkle/tree.h"

enum finding {
	FINDING_GOOD, /* or written since the read began */
	FINDING_BAD,
	FINDING_UNCLEAR,
};

static uint64_t
part_size(const struct pac_audit *audit, enum pac_audit_part part)
{
	switch (part) {
	case PAC_AUDIT_HEADERS:
		return 2;
	case PAC_AUDIT_MARKER:
		return 1;
	case PAC_AUDIT_LABEL:
		return audit->sb->layout.meta == PAC_DEV_META;
	case PAC_AUDIT_FRAMES:
		return audit->tree->cache.touched;
	default:
		return pac_shape_pages(&audit->sb->layout.maps[part - PAC_AUDIT_MAPS]);
	}
}

uint64_t
pac_audit_begin(struct pac_audit *audit)
{
	uint64_t total = 0;

	audit->part = audit->index = 0;
	for (enum pac_audit_part part = 0; part < PAC_AUDIT_PARTS; part++) {
		total += part_size(audit, part);
	}
	return total;
}

/* The header, the layout and the keys must not change under a check that has begun. */
static void
gate_update(struct pac_audit *audit)
{
	bool begun = false;

	for (size_t i = 0; i < PAC_COUNTOF(audit->checks); i++) {
		begun |= audit->checks[i].state > PAC_CHECK_DUE;
	}
	pac_gate_hold(audit->rt, &audit->paused, begun ? PAC_GATE_HEADER_UPDATES : 0);
}

static struct pac_map *
check_map(struct pac_audit *audit, const struct pac_check *check)
{
	return &audit->maps[check->part - PAC_AUDIT_MAPS];
}

static enum pac_dev
check_dev(const struct pac_audit *audit, const struct pac_check *check)
{
	return check->part == PAC_AUDIT_LABEL ? PAC_DEV_DATA : audit->sb->layout.meta;
}

/* The frame that was checked, unless its page has left the cache or has been written. */
static struct pac_frame *
check_frame(const struct pac_audit *audit, const struct pac_check *check)
{
	struct pac_frame *frame = pac_cache_find(&audit->tree->cache, check->page);

	return frame != NULL &&
			       PAC_MUTATE("audit-sees-writes", frame->stamp == check->stamp,
					  true) &&
			       !frame->dirty ?
		       frame :
		       NULL;
}

/* An inspection cannot mend what an interrupted amendment has left, and that is no damage. */
static bool
header_is_good(const struct pac_audit *audit, const struct pac_header *header)
{
	return memcmp(header, &audit->sb->header, sizeof(*header)) == 0 ||
	       (audit->rt->state == PAC_STATE_INSPECTED &&
		pac_header_is_neighbour(header, &audit->sb->header));
}

/* A page's slot is not written again before the second checkpoint after it was left. */
static enum finding
map_page_judge(struct pac_audit *audit, const struct pac_check *check, const union pac_page *page)
{
	struct pac_map_stored stored = pac_map_stored(check_map(audit, check), check->index);

	if (stored.block != check->block || !pac_hash_equal(&stored.hash, &check->hash) ||
	    pac_map_verify(check_map(audit, check), check->index, page, &check->hash)) {
		return FINDING_GOOD;
	}
	return audit->sb->anchored.checkpoint.number == check->stamp ? FINDING_BAD :
								       FINDING_UNCLEAR;
}

/* A block that cannot be read comes as zeroes, which nothing that is stored consists of. */
static enum finding
check_judge(struct pac_audit *audit, const struct pac_check *check, const void *buf)
{
	union {
		union pac_page page;
		struct pac_header header;
		struct pac_marker marker;
		struct pac_label label;
	} copy = { 0 };
	const struct pac_frame *frame;

	if (buf != NULL) {
		memcpy(&copy, buf, PAC_BLOCK_SIZE);
	}
	switch (check->part) {
	case PAC_AUDIT_HEADERS:
		return header_is_good(audit, &copy.header) ? FINDING_GOOD : FINDING_BAD;
	case PAC_AUDIT_MARKER:
		return audit->sb->anchored.checkpoint.number != check->stamp ||
				       pac_marker_is_for(&copy.marker,
							 &audit->sb->anchored.checkpoint,
							 audit->sb->journal_hasher) ?
			       FINDING_GOOD :
			       FINDING_BAD;
	case PAC_AUDIT_LABEL:
		return pac_label_verify(&copy.label, audit->sb->tree_hasher) ? FINDING_GOOD :
									       FINDING_BAD;
	case PAC_AUDIT_FRAMES:
		frame = check_frame(audit, check);
		return frame == NULL || pac_tree_matches(audit->tree, frame, &copy) ? FINDING_GOOD :
										      FINDING_BAD;
	default:
		return map_page_judge(audit, check, &copy.page);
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
	struct pac_audit *audit = arg;
	static const char *const names[PAC_AUDIT_PARTS] = {
		"a copy of the header",	     "the checkpoint's marker", "the data base's label",
		"a page of the page map",    "a page of the leaf map",	"a page of the place map",
		"a cached page of the tree",
	};
	struct pac_check *check = &audit->checks[tag];
	enum finding finding = check_judge(audit, check, buf);

	/* A volume that has failed or is not ours may have anything on its base. */
	if (finding == FINDING_GOOD || audit->rt->state >= PAC_STATE_FAILED) {
		check->state = PAC_CHECK_FREE;
	} else if (finding == FINDING_UNCLEAR || !pac_lease_holds(audit->rt) ||
		   pac_flush_has_doubts(audit->flusher) ||
		   check->epoch != pac_flush_epoch(audit->flusher)) {
		check->state = PAC_CHECK_DUE;
	} else if (pac_flush_may_show_loss(audit->flusher) && !check_was_flushed(check)) {
		check->flush = pac_flush(audit->flusher);
		check->flushed_block = check->block;
		check->flushed_stamp = check->stamp;
		check->state = PAC_CHECK_DUE;
	} else {
		check->state = PAC_CHECK_BAD;
		pac_alarm_count(audit->alarm, buf != NULL);
		audit->task->progress.bad_metadata++;
		pac_sector_repaired(audit->rt,
				    &(struct pac_bad_sector){ check_dev(audit, check), check->block,
							      buf == NULL },
				    names[check->part]);
	}
	gate_update(audit);
}

/* Set the check's block. Returns false if nothing is stored for it. */
static bool
check_locate(struct pac_audit *audit, struct pac_check *check)
{
	const struct pac_frame *frame;
	struct pac_map_stored stored;

	check->stamp = audit->sb->anchored.checkpoint.number;
	switch (check->part) {
	case PAC_AUDIT_HEADERS:
		check->block = PAC_HEADER_BLOCK(check->index);
		return true;
	case PAC_AUDIT_MARKER:
		check->block = PAC_MARKER_BLOCK(check->stamp);
		return true;
	case PAC_AUDIT_LABEL:
		check->block = PAC_LABEL_BLOCK;
		return true;
	case PAC_AUDIT_FRAMES:
		if (check->index >= audit->tree->cache.touched) {
			return false;
		}
		frame = &audit->tree->cache.frames[check->index];
		if (frame->state != PAC_FRAME_READY || frame->dirty ||
		    (frame->needs_mending && !audit->rt->opts.inspect)) {
			return false;
		}
		check->page = frame->page;
		check->stamp = frame->stamp;
		check->block = pac_tree_stored_at(audit->tree, frame);
		return check->block != 0;
	default:
		stored = pac_map_stored(check_map(audit, check), check->index);
		check->block = stored.block;
		check->hash = stored.hash;
		return !pac_hash_is_zero(&stored.hash);
	}
}

static bool
check_read(struct pac_audit *audit, struct pac_check *check)
{
	if (pac_is_paused(audit->rt, PAC_GATE_META_SCRUB) || audit->rt->lease.lapsed ||
	    !pac_flush_has_ended(audit->flusher, check->flush) ||
	    (pac_flush_has_doubts(audit->flusher) && pac_can_write(audit->rt))) {
		return false;
	}
	check->epoch = pac_flush_epoch(audit->flusher);
	check->state = check_locate(audit, check) ? PAC_CHECK_BUSY : PAC_CHECK_FREE;
	if (check->state == PAC_CHECK_BUSY) {
		pac_disk_read_patiently(audit->disk, check_dev(audit, check), check->block,
					check_arrived, audit, check - audit->checks);
	}
	return true;
}

/* The checkpoint writes a marker and the pages that are marked, and flushes the rest. */
static void
check_mended(void *arg, uint64_t tag, const void *buf)
{
	struct pac_audit *audit = arg;
	struct pac_check *check = &audit->checks[tag];

	(void)buf;
	check->state = PAC_CHECK_FREE;
	audit->task->progress.mended_metadata += pac_can_update_tree(audit->rt);
	pac_checkpoint_order(audit->checkpointer);
	gate_update(audit);
}

static bool
check_mend(struct pac_audit *audit, struct pac_check *check)
{
	struct pac_frame *frame =
		check->part == PAC_AUDIT_FRAMES ? check_frame(audit, check) : NULL;

	if (!pac_can_update_tree(audit->rt) || (check->part == PAC_AUDIT_FRAMES && frame == NULL)) {
		check->state = PAC_CHECK_FREE;
		return true;
	}
	if (!pac_drain_allows_change(audit->drain)) {
		return false;
	}

	check->state = PAC_CHECK_BUSY;
	if (check->part == PAC_AUDIT_HEADERS) {
		pac_disk_write(audit->disk, audit->sb->layout.meta, check->block,
			       &audit->sb->header, PAC_BLOCK_SIZE, check_mended, audit,
			       check - audit->checks);
		return true;
	}
	if (check->part == PAC_AUDIT_LABEL) {
		pac_label_write(audit->disk, check_mended, audit, check - audit->checks);
		return true;
	}
	if (frame != NULL) {
		pac_tree_touch(audit->tree, frame);
	} else if (check->part != PAC_AUDIT_MARKER) {
		pac_map_touch(check_map(audit, check), check->index);
	}
	check_mended(audit, check - audit->checks, NULL);
	return true;
}

static bool
check_assign(struct pac_audit *audit, struct pac_check *check)
{
	struct pac_progress *progress = &audit->task->progress;

	for (; audit->part < PAC_AUDIT_PARTS; audit->part++, audit->index = 0) {
		uint64_t size = part_size(audit, audit->part), last = audit->index;

		if (audit->part >= PAC_AUDIT_MAPS && audit->part < PAC_AUDIT_MAPS + PAC_MAPS) {
			audit->index = pac_map_next_page(&audit->maps[audit->part - PAC_AUDIT_MAPS],
							 last, size);
			progress->done =
				PAC_MIN(progress->done + audit->index - last, progress->total);
		}
		if (audit->index < size) {
			*check = (struct pac_check){ .state = PAC_CHECK_DUE,
						     .part = audit->part,
						     .index = audit->index++ };
			progress->done = PAC_MIN(progress->done + 1, progress->total);
			return true;
		}
	}
	return false;
}

enum pac_step
pac_audit_step(struct pac_audit *audit, bool halt)
{
	bool progress = false, busy = false;

	for (struct pac_check *check = audit->checks; check < audit->checks + PAC_DISK_CHECKS;
	     check++) {
		if (halt && check->state != PAC_CHECK_BUSY) {
			check->state = PAC_CHECK_FREE;
		} else if (check->state == PAC_CHECK_FREE) {
			progress |= check_assign(audit, check);
		} else if (check->state == PAC_CHECK_DUE) {
			progress |= check_read(audit, check);
		} else if (check->state == PAC_CHECK_BAD) {
			progress |= check_mend(audit, check);
		}
		busy |= check->state != PAC_CHECK_FREE;
	}
	gate_update(audit);
	if (progress) {
		return PAC_STEP_AGAIN;
	}
	return busy ? PAC_STEP_WAIT : PAC_STEP_DONE;
}
