/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume.h"

enum finding {
	FINDING_GOOD, /* or written since the read began */
	FINDING_BAD,
	FINDING_UNCLEAR,
};

static uint64_t
part_size(const struct pac_volume *vol, enum pac_audit_part part)
{
	switch (part) {
	case PAC_AUDIT_HEADERS:
		return 2;
	case PAC_AUDIT_MARKER:
		return 1;
	case PAC_AUDIT_LABEL:
		return vol->layout.meta == PAC_DEV_META;
	case PAC_AUDIT_FRAMES:
		return vol->tree.cache.touched;
	default:
		return pac_shape_pages(&vol->layout.maps[part - PAC_AUDIT_MAPS]);
	}
}

uint64_t
pac_audit_begin(struct pac_volume *vol)
{
	uint64_t total = 0;

	memset(&vol->scrub.audit, 0, sizeof(vol->scrub.audit));
	for (enum pac_audit_part part = 0; part < PAC_AUDIT_PARTS; part++) {
		total += part_size(vol, part);
	}
	return total;
}

bool
pac_audit_is_quiet(const struct pac_audit *audit)
{
	for (size_t i = 0; i < PAC_COUNTOF(audit->checks); i++) {
		if (audit->checks[i].state > PAC_CHECK_DUE) {
			return false;
		}
	}
	return true;
}

static struct pac_map *
check_map(struct pac_volume *vol, const struct pac_check *check)
{
	return &vol->maps[check->part - PAC_AUDIT_MAPS];
}

static enum pac_dev
check_dev(const struct pac_volume *vol, const struct pac_check *check)
{
	return check->part == PAC_AUDIT_LABEL ? PAC_DEV_DATA : vol->layout.meta;
}

/* The frame that was checked, unless its page has left the cache or has been written. */
static struct pac_frame *
check_frame(const struct pac_volume *vol, const struct pac_check *check)
{
	struct pac_frame *frame = pac_cache_find(&vol->tree.cache, check->page);

	return frame != NULL &&
			       PAC_MUTATE("audit-sees-writes", frame->stamp == check->stamp,
					  true) &&
			       !frame->dirty ?
		       frame :
		       NULL;
}

/* An inspection cannot mend what an interrupted amendment has left, and that is no damage. */
static bool
header_is_good(const struct pac_volume *vol, const struct pac_header *header)
{
	return memcmp(header, &vol->header, sizeof(*header)) == 0 ||
	       (vol->state == PAC_STATE_INSPECTED && pac_header_is_neighbour(header, &vol->header));
}

/* A page's slot is not written again before the second checkpoint after it was left. */
static enum finding
map_page_judge(struct pac_volume *vol, const struct pac_check *check, const union pac_page *page)
{
	struct pac_map_stored stored = pac_map_stored(check_map(vol, check), check->index);

	if (stored.block != check->block || !pac_hash_equal(&stored.hash, &check->hash) ||
	    pac_map_verify(vol, check_map(vol, check), check->index, page, &check->hash)) {
		return FINDING_GOOD;
	}
	return vol->anchored.checkpoint.number == check->stamp ? FINDING_BAD : FINDING_UNCLEAR;
}

/* A block that cannot be read comes as zeroes, which nothing that is stored consists of. */
static enum finding
check_judge(struct pac_volume *vol, const struct pac_check *check, const void *buf)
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
		return header_is_good(vol, &copy.header) ? FINDING_GOOD : FINDING_BAD;
	case PAC_AUDIT_MARKER:
		return vol->anchored.checkpoint.number != check->stamp ||
				       pac_marker_is_for(&copy.marker, &vol->anchored.checkpoint,
							 vol->journal_hasher) ?
			       FINDING_GOOD :
			       FINDING_BAD;
	case PAC_AUDIT_LABEL:
		return pac_label_verify(&copy.label, vol->tree_hasher) ? FINDING_GOOD : FINDING_BAD;
	case PAC_AUDIT_FRAMES:
		frame = check_frame(vol, check);
		return frame == NULL || pac_tree_matches(vol, frame, &copy) ? FINDING_GOOD :
									      FINDING_BAD;
	default:
		return map_page_judge(vol, check, &copy.page);
	}
}

static bool
check_was_flushed(const struct pac_check *check)
{
	return check->flush != 0 && check->flushed_block == check->block &&
	       check->flushed_stamp == check->stamp;
}

static void
check_arrived(struct pac_volume *vol, void *arg, uint64_t tag, const void *buf)
{
	static const char *const names[PAC_AUDIT_PARTS] = {
		"a copy of the header",	     "the checkpoint's marker", "the data base's label",
		"a page of the page map",    "a page of the leaf map",	"a page of the place map",
		"a cached page of the tree",
	};
	struct pac_check *check = arg;
	enum finding finding = check_judge(vol, check, buf);

	(void)tag;
	/* A volume that has failed or is not ours may have anything on its base. */
	if (finding == FINDING_GOOD || vol->state >= PAC_STATE_FAILED) {
		check->state = PAC_CHECK_FREE;
	} else if (finding == FINDING_UNCLEAR || !pac_lease_holds(vol) ||
		   pac_flush_has_doubts(vol) ||
		   check->epoch != pac_flush_epoch(&vol->disk.flusher)) {
		check->state = PAC_CHECK_DUE;
	} else if (pac_flush_may_show_loss(vol) && !check_was_flushed(check)) {
		check->flush = pac_flush(vol);
		check->flushed_block = check->block;
		check->flushed_stamp = check->stamp;
		check->state = PAC_CHECK_DUE;
	} else {
		check->state = PAC_CHECK_BAD;
		vol->stats.integrity_errors += buf != NULL;
		vol->scrub.task.progress.bad_metadata++;
		pac_sector_repaired(vol,
				    &(struct pac_bad_sector){ check_dev(vol, check), check->block,
							      buf == NULL },
				    names[check->part]);
	}
}

/* Set the check's block. Returns false if nothing is stored for it. */
static bool
check_locate(struct pac_volume *vol, struct pac_check *check)
{
	const struct pac_frame *frame;
	struct pac_map_stored stored;

	check->stamp = vol->anchored.checkpoint.number;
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
		if (check->index >= vol->tree.cache.touched) {
			return false;
		}
		frame = &vol->tree.cache.frames[check->index];
		if (frame->state != PAC_FRAME_READY || frame->dirty ||
		    (frame->needs_mending && !vol->opts.inspect)) {
			return false;
		}
		check->page = frame->page;
		check->stamp = frame->stamp;
		check->block = pac_tree_stored_at(vol, frame);
		return check->block != 0;
	default:
		stored = pac_map_stored(check_map(vol, check), check->index);
		check->block = stored.block;
		check->hash = stored.hash;
		return !pac_hash_is_zero(&stored.hash);
	}
}

static bool
check_read(struct pac_volume *vol, struct pac_check *check)
{
	if (vol->checkpointer.state == PAC_CHECKPOINT_MAPS || vol->lease.lapsed ||
	    vol->amender.state != PAC_AMENDER_IDLE || !STAILQ_EMPTY(&vol->amender.queue) ||
	    !pac_flush_has_ended(&vol->disk.flusher, check->flush) ||
	    (pac_flush_has_doubts(vol) && pac_volume_writes(vol))) {
		return false;
	}
	check->epoch = pac_flush_epoch(&vol->disk.flusher);
	check->state = check_locate(vol, check) ? PAC_CHECK_BUSY : PAC_CHECK_FREE;
	if (check->state == PAC_CHECK_BUSY) {
		pac_disk_read_patiently(vol, check_dev(vol, check), check->block, check_arrived,
					check);
	}
	return true;
}

/* The checkpoint writes a marker and the pages that are marked, and flushes the rest. */
static void
check_mended(struct pac_volume *vol, void *arg, uint64_t tag, const void *buf)
{
	struct pac_check *check = arg;

	(void)tag, (void)buf;
	check->state = PAC_CHECK_FREE;
	vol->scrub.task.progress.mended_metadata += pac_volume_updates(vol);
	pac_checkpoint_order(vol);
}

static bool
check_mend(struct pac_volume *vol, struct pac_check *check)
{
	struct pac_frame *frame = check->part == PAC_AUDIT_FRAMES ? check_frame(vol, check) : NULL;

	if (!pac_volume_updates(vol) || (check->part == PAC_AUDIT_FRAMES && frame == NULL)) {
		check->state = PAC_CHECK_FREE;
		return true;
	}
	if (!pac_drain_allows_change(vol)) {
		return false;
	}

	check->state = PAC_CHECK_BUSY;
	if (check->part == PAC_AUDIT_HEADERS) {
		pac_disk_write(vol, vol->layout.meta, check->block, &vol->header, PAC_BLOCK_SIZE,
			       check_mended, check);
		return true;
	}
	if (check->part == PAC_AUDIT_LABEL) {
		pac_label_write(vol, check_mended, check);
		return true;
	}
	if (frame != NULL) {
		pac_tree_touch(&vol->tree, frame);
	} else if (check->part != PAC_AUDIT_MARKER) {
		pac_bitset_add(&check_map(vol, check)->dirty, check->index);
	}
	check_mended(vol, check, 0, NULL);
	return true;
}

static bool
check_assign(struct pac_volume *vol, struct pac_check *check)
{
	struct pac_progress *progress = &vol->scrub.task.progress;
	struct pac_audit *audit = &vol->scrub.audit;

	for (; audit->part < PAC_AUDIT_PARTS; audit->part++, audit->index = 0) {
		uint64_t size = part_size(vol, audit->part), last = audit->index;

		if (audit->part >= PAC_AUDIT_MAPS && audit->part < PAC_AUDIT_MAPS + PAC_MAPS) {
			audit->index = pac_map_next_page(&vol->maps[audit->part - PAC_AUDIT_MAPS],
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
pac_audit_step(struct pac_volume *vol, bool halt)
{
	struct pac_audit *audit = &vol->scrub.audit;
	bool progress = false, busy = false;

	for (struct pac_check *check = audit->checks; check < audit->checks + PAC_DISK_CHECKS;
	     check++) {
		if (halt && check->state != PAC_CHECK_BUSY) {
			check->state = PAC_CHECK_FREE;
		} else if (check->state == PAC_CHECK_FREE) {
			progress |= check_assign(vol, check);
		} else if (check->state == PAC_CHECK_DUE) {
			progress |= check_read(vol, check);
		} else if (check->state == PAC_CHECK_BAD) {
			progress |= check_mend(vol, check);
		}
		busy |= check->state != PAC_CHECK_FREE;
	}
	if (progress) {
		return PAC_STEP_AGAIN;
	}
	return busy ? PAC_STEP_WAIT : PAC_STEP_DONE;
}
