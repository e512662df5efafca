/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume/open.h"

#include <inttypes.h>

/* More seals than can follow the last seal that left a trace on a base. */
#define UNSEEN_SEALS 16

/* Zeroes will not do: they might stay in a cache, and make a later wipe skip the sector. */
static enum pac_step
blanks_write(struct pac_volume *vol)
{
	struct pac_opening *opening = vol->opening;
	uint8_t filler[PAC_BLOCK_SIZE];

	if (!pac_volume_is_idle(vol)) {
		return PAC_STEP_WAIT;
	}
	if (opening->blank_count == 0) {
		return PAC_STEP_DONE;
	}
	memset(filler, PAC_FILLER, sizeof(filler));
	for (int i = 0; i < PAC_DISK_WRITES && opening->blank_count > 0; i++) {
		const struct pac_bad_sector *bad = &opening->blanks[--opening->blank_count];

		pac_disk_write(&vol->disk, bad->dev, bad->block, filler, sizeof(filler), NULL, NULL,
			       0);
	}
	return PAC_STEP_WAIT;
}

static void
anchor_check(struct pac_volume *vol)
{
	const struct pac_options *opts = &vol->rt.opts;
	uint32_t state = vol->sb.anchored.state & ~PAC_SEAL_MOVING;
	/* A move's destination is FORMATTING until it gets the record. The source is whole. */
	bool may_be_moving =
		state != PAC_SEAL_FORMATTING && (opts->inspect || opts->adopt != PAC_ADOPT_NONE);
	bool takes_snapshot = pac_only_reads(&vol->rt) && opts->adopt == PAC_ADOPT_NONE;

	if (vol->sb.anchored.state != state && !may_be_moving) {
		PAC_REFUSE(&vol->rt, PAC_E_ANCHOR_MOVED,
			   "the volume was being moved from one anchor to another: repeat pacctl "
			   "move-anchor, then name the new one");
	} else if (state == PAC_SEAL_SNAPSHOT &&
		   PAC_MUTATE("snapshot-is-read-only", !takes_snapshot, false)) {
		PAC_REFUSE(&vol->rt, PAC_E_SNAPSHOT,
			   "the anchor is a snapshot's, and never changes: open the snapshot with "
			   "read_only, or make a clone of it under a new anchor");
	} else if (state == PAC_SEAL_CLONING && !pac_open_clones(vol) && !opts->format) {
		PAC_REFUSE(&vol->rt, PAC_E_UNFINISHED,
			   "making this clone was interrupted: repeat the call that began it");
	} else if (state == PAC_SEAL_DESTROYING &&
		   (pac_only_reads(&vol->rt) || opts->derive != PAC_DERIVE_NONE)) {
		PAC_REFUSE(&vol->rt, PAC_E_DESTROYED,
			   "the volume was destroyed: open it once more, for writing, to remove "
			   "what is left");
	} else if (state == PAC_SEAL_DESTROYING) {
		vol->opening->finishes_destroy = true;
	} else if (state == PAC_SEAL_FORMATTING && !opts->format) {
		PAC_REFUSE(&vol->rt, PAC_E_UNFINISHED,
			   "formatting this volume was interrupted, and it holds no data: "
			   "format it again");
	}
	vol->sb.anchored.state = state;
}

static enum pac_step
bitmaps_load(struct pac_volume *vol)
{
	enum pac_step step = PAC_STEP_DONE;

	for (int id = 0; id < PAC_BITMAPS && step == PAC_STEP_DONE; id++) {
		step = pac_bitmap_load(&vol->bitmaps[id]);
	}
	return step;
}

/* From here on, the previous owner can seal nothing. */
static void
ownership_take(struct pac_volume *vol)
{
	struct pac_seal next = vol->sb.anchored;

	/* An adoption trusts metadata that it has only read, and that the flush may have missed. */
	if (vol->rt.opts.adopt != PAC_ADOPT_NONE && pac_load(&vol->rt.shared.resets) != 0) {
		PAC_REFUSE(&vol->rt, PAC_E_IO, "the base was reset during the adoption: try again");
		return;
	}
	if (vol->rt.opts.derive != PAC_DERIVE_NONE) {
		pac_derive_claim(vol, &next);
	}
	/* Skip ahead, so that the old anchor is behind, should it turn up again. */
	if (vol->rt.opts.adopt != PAC_ADOPT_NONE || vol->rt.opts.derive == PAC_DERIVE_REVERT) {
		next.counter += UNSEEN_SEALS;
	}
	/* A crash leaves nonces that no seal has counted. */
	vol->rt.shared.nonces = next.nonces + 4ULL * vol->rt.opts.limits.unsealed_blocks;
	PAC_OMIT("owner-before-writes", pac_owner_claim(&vol->owner, &next));
}

static void
commit_begin(struct pac_volume *vol)
{
	vol->opening->committing = true;
	pac_checkpoint_begin_epoch(&vol->checkpointer);
}

/* A slice of finding the free physical blocks. A large, full volume takes a second or more. */
static bool
space_survey(struct pac_volume *vol)
{
	const struct pac_bitmap *used = &vol->bitmaps[PAC_BITMAP_ALLOCATED];
	struct pac_space *space = &vol->space;

	return !pac_only_reads(&vol->rt) && vol->rt.state == PAC_STATE_OPENING &&
	       pac_space_survey(space, &vol->sb.layout, pac_bitmap_words(used),
				pac_bitmap_next(used, space->surveyed, space->span));
}

static void
space_start(struct pac_volume *vol)
{
	pac_space_start(&vol->space, &vol->sb.layout,
			pac_bitmap_words(&vol->bitmaps[PAC_BITMAP_ALLOCATED]),
			vol->sb.anchored.sealed.seq);
}

/*
 * What a repair, an adoption or a clone changes or trusts is safe only with its checkpoint. A
 * checkpoint that carries parked entries cannot wait either: it moves the journal to the new epoch.
 */
static bool
checkpoint_can_wait(const struct pac_volume *vol)
{
	const struct pac_options *opts = &vol->rt.opts;

	return !opts->format && !opts->repair && opts->adopt == PAC_ADOPT_NONE && !opts->offline &&
	       !pac_open_clones(vol) && !pac_volume_may_be_stale(vol) &&
	       (vol->parking.leaves == 0 || vol->rt.state == PAC_STATE_READ_ONLY);
}

/* If the cache fills with pages that the base has no room for, the checkpoint applies the rest. */
static enum pac_step
apply_step(struct pac_volume *vol)
{
	const struct pac_outage *outage = &vol->outage;

	vol->recovery.apply_is_left = outage->on && outage->stuck > 0 &&
				      outage->timeout.left < outage->limit / 2 &&
				      checkpoint_can_wait(vol);
	return vol->recovery.apply_is_left ? PAC_STEP_DONE : pac_replay_apply(vol);
}

/* A bad leaf that the checkpoint finds while it applies the rest comes too late for relocate.c. */
static void
late_parking_stop(struct pac_volume *vol)
{
	if (vol->recovery.apply_is_left && vol->parking.leaves > 0) {
		pac_apply_stop(&vol->applier, pac_parking_next(&vol->parking, 0));
	}
}

bool
pac_open_can_serve(const struct pac_volume *vol)
{
	return vol->rt.phase == PAC_PHASE_OPEN &&
	       PAC_MUTATE("full-base-opens", vol->opening->committing, false) &&
	       vol->sealer.has_sealed && pac_can_write(&vol->rt) && checkpoint_can_wait(vol);
}

/* Once all is applied and sealed, the free blocks are known, and can be unmapped to make room. */
static bool
space_start_early(struct pac_volume *vol)
{
	if (vol->space.started || !vol->sealer.has_sealed || vol->rt.state != PAC_STATE_OPENING ||
	    PAC_MUTATE("full-base-frees-late", vol->checkpointer.state == PAC_CHECKPOINT_APPLY,
		       false) ||
	    vol->parking.leaves > 0) {
		return false;
	}
	if (!space_survey(vol)) {
		space_start(vol);
	}
	return true;
}

static enum pac_step
commit_step(struct pac_volume *vol)
{
	bool sealed = vol->sealer.has_sealed, stopped;

	late_parking_stop(vol);
	stopped = vol->rt.state == PAC_STATE_READ_ONLY;
	if (stopped && pac_open_clones(vol) && !vol->checkpointer.has_checkpointed) {
		PAC_REFUSE(&vol->rt, vol->rt.health.last_error.code,
			   "the copy of the snapshot is too damaged to be cloned: %s",
			   vol->rt.health.last_error.message);
		return PAC_STEP_AGAIN;
	}
	if (stopped ? sealed :
		      vol->checkpointer.has_checkpointed || pac_base_is_overdue(&vol->rt)) {
		return PAC_STEP_DONE;
	}
	/*
	 * Either bad pages keep the entries from being applied, or the base may be full. Sealing
	 * the entries, with the journal closed behind them, keeps the dropped records from coming
	 * back, and needs no write to the base.
	 */
	if (!sealed && (stopped || (vol->outage.on && checkpoint_can_wait(vol)))) {
		pac_seal_close_journal(&vol->sealer);
	}
	return space_start_early(vol) || pac_parts_poll(vol) ? PAC_STEP_AGAIN : PAC_STEP_WAIT;
}

static void
go_online(struct pac_volume *vol)
{
	vol->rt.state = PAC_STATE_ONLINE;
	pac_journal_restart(&vol->journal, &vol->sb.anchored.sealed);
	space_start(vol);
	PAC_OMIT("parked-keep-pblocks", pac_parking_withhold_pblocks(&vol->parking));
	pac_reencrypt_resume(&vol->reencryption);
}

bool
pac_open_finish_late(struct pac_volume *vol)
{
	if (!pac_open_is_unfinished(&vol->rt) || vol->rt.phase == PAC_PHASE_OPEN) {
		return false;
	}
	late_parking_stop(vol);
	if (vol->rt.state != PAC_STATE_OPENING) {
		return true;
	}
	/* No other checkpoint may begin before the journal has the new epoch. */
	if (vol->checkpointer.has_checkpointed) {
		pac_journal_restart(&vol->journal, &vol->sb.anchored.sealed);
	}
	if (space_start_early(vol)) {
		return true;
	}
	if (PAC_MUTATE("full-base-new-epoch", !vol->checkpointer.has_checkpointed, false) ||
	    !vol->space.started) {
		return false;
	}
	go_online(vol);
	return true;
}

static void
reading_begin(struct pac_volume *vol)
{
	vol->rt.state = PAC_STATE_INSPECTED;
	vol->rt.shared.stopped = true;
	if (vol->rt.opts.inspect) {
		pac_health_show(&vol->rt,
				&(struct pac_error){ PAC_E_READ_ONLY,
						     "the volume is only being inspected" });
	} else if (!pac_seal_is_current(&vol->sealer)) {
		pac_alarm_doubt_tail(&vol->alarm);
	}
}

static void
service_begin(struct pac_volume *vol)
{
	const struct pac_recovery *found = &vol->recovery;

	if (pac_only_reads(&vol->rt)) {
		reading_begin(vol);
	} else if (vol->rt.state == PAC_STATE_OPENING && vol->checkpointer.has_checkpointed) {
		go_online(vol);
	}

	pac_open_free(vol);
	vol->opened = vol->rt.now;
	vol->recovery.overrides = vol->pending.overrides;

	if (found->recovered_records > 0) {
		pac_log(&vol->rt, PAC_LOG_NOTICE, "recovered %" PRIu64 " journal records",
			found->recovered_records);
	}
	if (found->dropped_records > 0) {
		pac_log(&vol->rt, PAC_LOG_NOTICE,
			"dropped the last %" PRIu64 " unsealed journal records, of %" PRIu64
			" blocks, because data that they name is not on the base",
			found->dropped_records, found->dropped_blocks);
	}
	pac_volume_finish(vol, PAC_PHASE_SERVE, NULL);
}

static void
anchor_peek(struct pac_volume *vol)
{
	pac_anchor_client_peek(&vol->anchor);
}

static void
snapshot_peek(struct pac_volume *vol)
{
	pac_anchor_client_call_snapshot(&vol->anchor, PAC_ANCHOR_PEEK);
}

static void
anchor_load(struct pac_volume *vol)
{
	PAC_OMIT("reopen-cancels-late-writes", pac_alloc_cancel_late_writes(&vol->allocator));
	pac_anchor_client_load(&vol->anchor);
}

/* A block that reads as wiped is skipped, so it must not be wiped in a cache only. */
static void
remains_flush(struct pac_volume *vol)
{
	PAC_OMIT("destroy-flushes-first", pac_flush(&vol->flusher));
}

static void
remains_check(struct pac_volume *vol)
{
	pac_destroy_resume(vol, vol->opening->headers, &vol->opening->label);
	pac_header_area_check_remains(vol);
	if (!vol->rt.opts.force && pac_can_write(&vol->rt)) {
		PAC_OMIT("destroy-verified", pac_header_area_verify_remains(vol));
	}
}

static void
last_owner_fence(struct pac_volume *vol)
{
	pac_owner_fence(&vol->owner);
}

static void
destroy_report(struct pac_volume *vol)
{
	if (!vol->rt.opts.format) {
		PAC_REFUSE(&vol->rt, PAC_E_DESTROYED,
			   "the volume was being destroyed, and that is now finished%s: add format "
			   "to make a new one",
			   vol->destroyer.spare_headers ?
				   " (this base had no header of it left; if it is the wrong one, "
				   "wipe the first 128 KiB of the right one)" :
				   "");
	}
	/* The volume that a format now makes may be destroyed in its turn. */
	vol->destroyer = (struct pac_destroyer){};
}

static void
header_check(struct pac_volume *vol)
{
	pac_successor_take(vol);
	pac_header_area_check(vol);
}

static enum pac_step
root_load(struct pac_volume *vol)
{
	return pac_load_root(&vol->tree, &vol->opening->root_outline);
}

static void
probe_flush(struct pac_volume *vol)
{
	PAC_OMIT("adopt-flushes", pac_flush(&vol->flusher));
}

static void
first_header_write(struct pac_volume *vol)
{
	PAC_OMIT("open-repairs-header", pac_header_area_repair(vol, 0));
}

static void
header_flush(struct pac_volume *vol)
{
	pac_flush(&vol->flusher);
}

static void
second_header_write(struct pac_volume *vol)
{
	PAC_OMIT("repair-both-headers", pac_header_area_repair(vol, 1));
}

static void
clients_judge(struct pac_volume *vol)
{
	if (vol->owner.fence != PAC_FENCE_UNTRIED) {
		pac_owner_recovered(&vol->owner, vol->journal.published.position.seq);
	}
}

/* The host may move the volume to another thread. I/O that an outage holds can move with it. */
static enum pac_step
settle_step(struct pac_volume *vol)
{
	bool stuck = pac_base_is_overdue(&vol->rt) && vol->disk.in_flight == 0 &&
		     !vol->disk.resetting && pac_anchor_client_is_idle(&vol->anchor);

	if (!stuck && !pac_volume_is_idle(vol)) {
		return PAC_STEP_WAIT;
	}
	return vol->checkpointer.has_checkpointed && space_survey(vol) ? PAC_STEP_AGAIN :
									 PAC_STEP_DONE;
}

static bool
finishes_destroy(const struct pac_volume *vol)
{
	return vol->opening->finishes_destroy;
}

static bool
formats(const struct pac_volume *vol)
{
	return vol->rt.opts.format;
}

static bool
reads(const struct pac_volume *vol)
{
	return pac_only_reads(&vol->rt);
}

static bool
writes(const struct pac_volume *vol)
{
	return !reads(vol);
}

/* Only a snapshot's anchor is shared, which a reader learns from its peek. */
static bool
owns(const struct pac_volume *vol)
{
	return writes(vol) ||
	       PAC_MUTATE("reader-excludes-writers", !pac_open_has_snapshot(vol), false);
}

static bool
succeeds_owner(const struct pac_volume *vol)
{
	return owns(vol) && !vol->rt.opts.inspect;
}

static bool
has_split_snapshot(const struct pac_volume *vol)
{
	return pac_open_has_snapshot(vol) && vol->sb.layout.meta == PAC_DEV_META;
}

static bool
derives(const struct pac_volume *vol)
{
	return vol->rt.opts.derive != PAC_DERIVE_NONE;
}

/* A second copy that reads as whole may be so on only one leg of a mirror. */
static bool
repairs_origin(const struct pac_volume *vol)
{
	const struct pac_header *copies = vol->opening->headers;

	return pac_open_clones(vol) && (vol->opening->first_header == 1 ||
					memcmp(&copies[0], &copies[1], sizeof(*copies)) == 0);
}

static bool
writes_both_headers(const struct pac_volume *vol)
{
	return writes(vol) && PAC_MUTATE("clone-keeps-old-header", !pac_open_clones(vol), true);
}

static const struct pac_volume_step g_steps[] = {
	{ "look at the anchor", .then = anchor_peek, .only_if = reads },
	{ "wait for the anchor", .only_if = reads },
	{ "load the anchor", .then = anchor_load, .only_if = owns },
	{ "check the anchor's state", .then = anchor_check },
	{ "look at the snapshot's anchor", .then = snapshot_peek, .only_if = derives },
	{ "check the snapshot's anchor", .then = pac_derive_begin, .only_if = derives },

	{ "flush what a destroy has left", .then = remains_flush, .only_if = finishes_destroy },
	{ "read what a destroy has left", .then = pac_header_area_read,
	  .only_if = finishes_destroy },
	{ "check what is left", .then = remains_check, .only_if = finishes_destroy },
	{ "fence the last owner", .then = last_owner_fence, .only_if = finishes_destroy },
	{ "finish the destroy", pac_destroy_step, destroy_report, finishes_destroy },
	{ "format", pac_create_step, .only_if = formats },

	{ "read the headers", .then = pac_header_area_read },
	{ "ask about an interrupted rekey", .then = pac_successor_ask },
	{ "check the headers and the key", .then = header_check },
	{ "check the data base's age", .then = pac_header_area_check_stamp,
	  .only_if = has_split_snapshot },
	{ "read the journal", pac_replay_scan },
	{ "load the bitmaps", bitmaps_load },
	{ "load the root", root_load },
	{ "rebuild bad pages of the bitmaps", pac_rebuild_bitmaps_step },
	{ "check the label", pac_label_step },
	{ "verify the unsealed writes", pac_tail_verify },
	{ "check the consent to a repair", pac_repair_check },
	{ "make room for the replay", pac_replay_prepare },
	{ "fence the last owner", .then = last_owner_fence, .only_if = succeeds_owner },
	{ "try a write", .then = pac_header_area_probe, .only_if = writes },
	{ "try a flush", .then = probe_flush, .only_if = writes },

	/* No byte was changed before this, unless by a destroy or a format. */
	{ "take the anchor", .then = ownership_take, .only_if = writes },
	{ "blank the bad sectors", blanks_write, .only_if = writes },
	{ "repair the snapshot's header", .then = pac_header_area_keep_origin,
	  .only_if = repairs_origin },
	{ "flush the snapshot's header", .then = header_flush, .only_if = repairs_origin },
	{ "write one header", .then = first_header_write, .only_if = writes },
	{ "flush that header", .then = header_flush, .only_if = writes },
	{ "write the other header", .then = second_header_write, .only_if = writes_both_headers },
	{ "write the unsealed writes back", pac_tail_write_back, .only_if = writes },
	{ "confirm the rebuilt slots", pac_rebuild_bitmaps_confirm, .only_if = writes },
	{ "repair", pac_repair_step, .only_if = writes },
	{ "replay the journal", pac_replay_publish, clients_judge },
	{ "apply the journal to the tree", apply_step, .only_if = writes },
	{ "resolve conflicts", pac_repair_conflicts, .only_if = writes },
	{ "relocate blocks", pac_relocate_step, commit_begin, writes },
	{ "checkpoint", commit_step, .only_if = writes },
	{ "replace the snapshot's header", .then = second_header_write,
	  .only_if = pac_open_clones },
	{ "flush the clone's header", .then = header_flush, .only_if = pac_open_clones },
	{ "find the free physical blocks", settle_step },
	{ NULL },
};

const char *
pac_open_step_name(const struct pac_volume *vol)
{
	return g_steps[vol->opening->cursor.step].name;
}

bool
pac_open_poll(struct pac_volume *vol)
{
	enum pac_step step;

	if (vol->owner.fence == PAC_FENCE_PENDING) {
		return false;
	}
	if (!pac_can_write(&vol->rt)) {
		if (!pac_volume_quiesce(vol)) {
			return false;
		}
		pac_successor_explain(vol);
		pac_volume_leave(vol, &vol->rt.health.last_error);
		return true;
	}

	step = pac_steps_run(vol, g_steps, &vol->opening->cursor);
	if (step == PAC_STEP_DONE) {
		service_begin(vol);
	}
	return step == PAC_STEP_AGAIN;
}
