/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/open.h"

/* More seals than can follow the last one of which a base has a trace. */
#define UNSEEN_SEALS 16

void
pac_volume_stop_unreadable(struct pac_volume *vol)
{
	pac_volume_stop(vol, PAC_STATE_FAILED, PAC_E_IO,
			"the base keeps failing a read: mend it, then try again");
}

void
pac_volume_stop_rolled_back(struct pac_volume *vol, const char *part)
{
	pac_volume_stop(vol, PAC_STATE_FAILED, PAC_E_ROLLBACK,
			"rollback or tampering: the %s on the base is not the one that the anchor "
			"sealed (seal %" PRIu64 "); " PAC_ROLLBACK_ADVICE,
			part, vol->anchored.counter);
}

void
pac_open_see_counter(struct pac_volume *vol, uint64_t counter)
{
	if (counter <= vol->anchored.counter) {
		return;
	}
	if (vol->opts.adopt != PAC_ADOPT_NONE) {
		vol->anchored.counter = counter;
		return;
	}
	pac_volume_stop(
		vol, PAC_STATE_FAILED, PAC_E_ANCHOR_BEHIND,
		"the anchor is behind its disk: it holds seal %" PRIu64 ", and the base knows of "
		"a later one; use the current anchor, restore disk and anchor from the same "
		"backup, or trust the disk with pacctl adopt",
		vol->anchored.counter);
}

void
pac_volume_stop_no_memory(struct pac_volume *vol)
{
	pac_volume_stop(
		vol, PAC_STATE_FAILED, PAC_E_NO_MEMORY,
		"there is not enough memory for the volume: lower cache_mib or queue_size, or "
		"give the target more");
}

void
pac_open_blank(struct pac_volume *vol, const struct pac_bad_sector *bad)
{
	struct pac_opening *opening = vol->opening;
	struct pac_bad_sector *blanks =
		realloc(opening->blanks, (opening->blank_count + 1) * sizeof(*blanks));

	if (blanks == NULL) {
		pac_volume_stop_no_memory(vol);
		return;
	}
	opening->blanks = blanks;
	blanks[opening->blank_count++] = *bad;
}

static enum pac_step
blanks_write(struct pac_volume *vol)
{
	struct pac_opening *opening = vol->opening;

	if (!pac_disk_idle(&vol->disk) || vol->swap.state != PAC_SWAP_IDLE) {
		return PAC_STEP_WAIT;
	}
	if (opening->blank_count == 0) {
		return PAC_STEP_DONE;
	}
	for (int i = 0; i < PAC_DISK_WRITES && opening->blank_count > 0; i++) {
		const struct pac_bad_sector *bad = &opening->blanks[--opening->blank_count];

		pac_disk_write(vol, bad->dev, bad->block, "", 0, NULL, NULL);
	}
	return PAC_STEP_WAIT;
}

static void
anchor_check(struct pac_volume *vol)
{
	uint32_t state = vol->anchored.state & ~PAC_SEAL_MOVING;
	/* A move's destination is FORMATTING until it gets the record. Its source is whole. */
	bool may_be_moving = state != PAC_SEAL_FORMATTING &&
			     (vol->opts.inspect || vol->opts.adopt != PAC_ADOPT_NONE);

	if (vol->anchored.state != state && !may_be_moving) {
		PAC_REFUSE(vol, PAC_E_ANCHOR_MOVED,
			   "the volume was being moved from one anchor to another: repeat pacctl "
			   "move-anchor, then name the new one");
	} else if (state == PAC_SEAL_DESTROYING && vol->opts.inspect) {
		PAC_REFUSE(vol, PAC_E_DESTROYED,
			   "the volume was destroyed: open it once more, to remove what is left");
	} else if (state == PAC_SEAL_DESTROYING) {
		vol->opening->state = PAC_OPEN_REMAINS_READ;
	} else if (vol->opts.format) {
		vol->opening->state = PAC_OPEN_FORMAT_PLAN;
	} else if (state == PAC_SEAL_FORMATTING) {
		PAC_REFUSE(
			vol, PAC_E_UNFINISHED,
			"formatting this volume was interrupted, and it holds no data: format it "
			"again");
	} else {
		vol->opening->state = PAC_OPEN_FRONT;
	}
	vol->anchored.state = state;
}

static enum pac_step
maps_load(struct pac_volume *vol)
{
	enum pac_step step = PAC_STEP_DONE;

	for (int id = 0; id < PAC_MAPS && step == PAC_STEP_DONE; id++) {
		step = pac_map_load(vol, &vol->maps[id]);
	}
	return step;
}

/* From here on, whoever had the volume before can seal nothing. */
static void
ownership_take(struct pac_volume *vol)
{
	struct pac_seal next = vol->anchored;

	/* An adoption trusts metadata that it has only read, and that the flush may have missed. */
	if (vol->opts.adopt != PAC_ADOPT_NONE && pac_load(&vol->shared.resets) != 0) {
		PAC_REFUSE(vol, PAC_E_IO, "the base was reset during the adoption: try again");
		return;
	}
	/* So that the anchor that this one replaces is behind, should it turn up again. */
	next.counter += vol->opts.adopt != PAC_ADOPT_NONE ? UNSEEN_SEALS : 0;
	/* A crash leaves nonces that no seal has counted. */
	vol->shared.nonces = next.nonces + 4ULL * vol->opts.limits.unsealed_blocks;
	PAC_OMIT("owner-before-writes", pac_owner_claim(vol, &next));
}

/* A new epoch, even after a clean close, so that no record outside the chain can ever join it. */
static void
commit_begin(struct pac_volume *vol)
{
	pac_checkpoint_begin(vol);
	PAC_OMIT("new-epoch",
		 pac_random(vol, &vol->checkpointer.next.cut.chain, sizeof(struct pac_hash)));
}

/* A slice of finding the free places, which for a large and full volume takes a second or more. */
static bool
space_survey(struct pac_volume *vol)
{
	const struct pac_map *used = &vol->maps[PAC_MAP_PLACES];
	struct pac_space *space = &vol->space;

	return !vol->opts.inspect && vol->state == PAC_STATE_OPENING &&
	       pac_space_survey(space, &vol->layout, pac_map_words(used),
				pac_map_next(used, space->surveyed, space->span));
}

static void
space_start(struct pac_volume *vol)
{
	pac_space_start(&vol->space, &vol->layout, pac_map_words(&vol->maps[PAC_MAP_PLACES]),
			vol->anchored.sealed.seq);
}

/*
 * What a repair or an adoption changes or takes on trust is safe only with its checkpoint. And one
 * that carries parked entries moves the journal to the new epoch.
 */
static bool
checkpoint_can_wait(const struct pac_volume *vol)
{
	const struct pac_options *opts = &vol->opts;

	return !opts->format && !opts->repair && opts->adopt == PAC_ADOPT_NONE && !opts->offline &&
	       vol->stats.unknown_records + vol->stats.unverified_branches == 0 &&
	       (vol->parking.leaves == 0 || vol->state == PAC_STATE_READ_ONLY);
}

/* A cache that is full of pages for which the base has no room leaves the rest to the checkpoint.
 */
static enum pac_step
drain_step(struct pac_volume *vol)
{
	struct pac_outage *outage = &vol->outage;

	outage->drain_is_left = outage->on && outage->stuck > 0 &&
				outage->patience.left < outage->limit / 2 &&
				checkpoint_can_wait(vol);
	return outage->drain_is_left ? PAC_STEP_DONE : pac_replay_drain(vol);
}

/* A bad leaf that turns up after that comes too late for relocate.c. */
static void
late_parking_stop(struct pac_volume *vol)
{
	if (vol->outage.drain_is_left && vol->parking.leaves > 0) {
		pac_drain_stop(vol, pac_parking_next(&vol->parking, 0));
	}
}

bool
pac_open_can_serve(const struct pac_volume *vol)
{
	return vol->phase == PAC_PHASE_OPEN &&
	       PAC_MUTATE("full-base-opens", vol->opening->state >= PAC_OPEN_COMMIT, false) &&
	       vol->stats.seals > 0 && pac_volume_writes(vol) && checkpoint_can_wait(vol);
}

/* With the drain done and sealed, the free places are known, and may be unmapped to make room. */
static bool
space_start_early(struct pac_volume *vol)
{
	if (vol->space.started || vol->stats.seals == 0 || vol->state != PAC_STATE_OPENING ||
	    PAC_MUTATE("full-base-frees-late", vol->checkpointer.state == PAC_CHECKPOINT_DRAIN,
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
	bool sealed = vol->stats.seals > 0, stopped;

	late_parking_stop(vol);
	stopped = vol->state == PAC_STATE_READ_ONLY;
	if (stopped ? sealed : vol->stats.checkpoints > 0 || vol->outage.overdue) {
		return PAC_STEP_DONE;
	}
	/*
	 * Bad pages have stopped the drain, and the entries stay pending; or the base may be full.
	 * Sealing them, with the journal closed behind them, keeps what was dropped from coming
	 * back, and needs no write.
	 */
	if (!sealed && (stopped || (vol->outage.on && checkpoint_can_wait(vol)))) {
		vol->sealer.close_journal = true;
	}
	return space_start_early(vol) || pac_volume_work(vol) ? PAC_STEP_AGAIN : PAC_STEP_WAIT;
}

static void
online_go(struct pac_volume *vol)
{
	vol->state = PAC_STATE_ONLINE;
	pac_journal_restart(&vol->journal, &vol->anchored.sealed);
	space_start(vol);
	PAC_OMIT("parked-keep-places", pac_parking_withhold_places(vol));
	pac_reencrypt_resume(vol);
}

bool
pac_open_finish_late(struct pac_volume *vol)
{
	if (!pac_open_is_unfinished(vol) || vol->phase == PAC_PHASE_OPEN) {
		return false;
	}
	late_parking_stop(vol);
	if (vol->state != PAC_STATE_OPENING) {
		return true;
	}
	/* No other checkpoint may begin before the journal has the new epoch. */
	if (vol->stats.checkpoints > 0) {
		pac_journal_restart(&vol->journal, &vol->anchored.sealed);
	}
	if (space_start_early(vol)) {
		return true;
	}
	if (PAC_MUTATE("full-base-new-epoch", vol->stats.checkpoints == 0, false) ||
	    !vol->space.started) {
		return false;
	}
	online_go(vol);
	return true;
}

static void
service_begin(struct pac_volume *vol)
{
	const struct pac_stats *stats = &vol->stats;

	if (vol->opts.inspect) {
		vol->state = PAC_STATE_INSPECTED;
		vol->shared.stopped = true;
		pac_error_set(&vol->stats.last_error, PAC_E_READ_ONLY,
			      "the volume is only being inspected");
	} else if (vol->state == PAC_STATE_OPENING && vol->stats.checkpoints > 0) {
		online_go(vol);
	}
	vol->pending.overrides = 0;
	pac_open_free(vol);

	if (stats->recovered_records > 0) {
		pac_report(vol, PAC_LOG_NOTICE, "recovered %" PRIu64 " journal records",
			   stats->recovered_records);
	}
	if (stats->dropped_records > 0) {
		pac_report(vol, PAC_LOG_NOTICE,
			   "dropped the last %" PRIu64 " unsealed journal records, of %" PRIu64
			   " blocks, because data that they name is not on the base",
			   stats->dropped_records, stats->dropped_blocks);
	}
	pac_volume_finish(vol, PAC_PHASE_SERVE, NULL);
}

/* The states that last for many polls. */
static enum pac_step
long_step(struct pac_volume *vol)
{
	switch (vol->opening->state) {
	case PAC_OPEN_REMAINS_DESTROY:
		return pac_destroy_step(vol);
	case PAC_OPEN_JOURNAL:
		return pac_replay_scan(vol);
	case PAC_OPEN_MAPS:
		return maps_load(vol);
	case PAC_OPEN_ROOT:
		return pac_load_root(vol);
	case PAC_OPEN_REMAP:
		return pac_remap_step(vol);
	case PAC_OPEN_LABEL:
		return pac_label_step(vol);
	case PAC_OPEN_TAIL:
		return pac_tail_verify(vol);
	case PAC_OPEN_CONSENT:
		return pac_repair_check(vol);
	case PAC_OPEN_PREPARE:
		return pac_replay_prepare(vol);
	case PAC_OPEN_BLANK:
		return blanks_write(vol);
	case PAC_OPEN_WRITE_BACK:
		return pac_tail_write_back(vol);
	case PAC_OPEN_CONFIRM:
		return PAC_MUTATE("remap-confirms-slots", pac_remap_confirm(vol), PAC_STEP_DONE);
	case PAC_OPEN_REPAIR:
		return pac_repair_step(vol);
	case PAC_OPEN_REPLAY:
		return pac_replay_publish(vol);
	case PAC_OPEN_DRAIN:
		return drain_step(vol);
	case PAC_OPEN_UNTANGLE:
		return pac_repair_untangle(vol);
	case PAC_OPEN_RELOCATE:
		return pac_relocate_step(vol);
	case PAC_OPEN_COMMIT:
		return commit_step(vol);
	case PAC_OPEN_SETTLE:
		/* The host may move the volume to another thread. What is held can go along. */
		if (vol->outage.overdue && vol->disk.in_flight == 0 && !vol->disk.resetting &&
		    vol->swap.state == PAC_SWAP_IDLE) {
			return PAC_STEP_DONE;
		}
		/* fallthrough */
	default:
		/* The others start I/O or an anchor call, and the next waits for that. */
		return pac_disk_idle(&vol->disk) && vol->swap.state == PAC_SWAP_IDLE ?
			       PAC_STEP_DONE :
			       PAC_STEP_WAIT;
	}
}

/* Leave a state whose work is done. */
static void
state_advance(struct pac_volume *vol)
{
	struct pac_opening *opening = vol->opening;

	opening->pass = 0;
	switch (opening->state++) {
	case PAC_OPEN_START:
		PAC_OMIT("reopen-fences-strays", pac_volume_fence_strays(vol));
		pac_swap_load(vol);
		break;
	case PAC_OPEN_ANCHOR:
		anchor_check(vol);
		break;
	case PAC_OPEN_REMAINS_READ:
	case PAC_OPEN_FRONT:
		pac_front_read(vol);
		break;
	case PAC_OPEN_REMAINS_CHECK:
		pac_destroy_resume(vol, opening->headers, &opening->label);
		pac_front_check_remains_were_read(vol);
		if (!vol->opts.force && pac_volume_writes(vol)) {
			PAC_OMIT("destroy-verified", pac_front_verify_remains(vol));
		}
		break;
	case PAC_OPEN_REMAINS_FENCE:
	case PAC_OPEN_FENCE:
		pac_owner_fence(vol);
		break;
	case PAC_OPEN_REMAINS_DESTROY:
		if (!vol->opts.format) {
			PAC_REFUSE(
				vol, PAC_E_DESTROYED,
				"the volume was being destroyed, and that is now finished%s: add "
				"format to make a new one",
				vol->destroyer.spare_headers ?
					" (this base had no header of it left; if it is the wrong "
					"one, wipe the first 128 KiB of the right one)" :
					"");
		}
		break;
	case PAC_OPEN_SUCCESSOR:
		pac_successor_ask(vol);
		break;
	case PAC_OPEN_HEADER:
		pac_successor_take(vol);
		pac_front_check(vol);
		vol->stats.lost_blocks = vol->anchored.checkpoint.lost_blocks;
		break;
	case PAC_OPEN_PREPARE:
		if (vol->opts.inspect) {
			opening->state = PAC_OPEN_REPLAY;
		}
		break;
	case PAC_OPEN_PROBE_WRITE:
		pac_front_probe(vol);
		break;
	case PAC_OPEN_PROBE_FLUSH:
	case PAC_OPEN_MEND_FLUSH:
		PAC_INJECT("adopt-flushes",
			   if (opening->state - 1 == PAC_OPEN_PROBE_FLUSH) return );
		pac_flush(vol);
		break;
	case PAC_OPEN_CLAIM:
		ownership_take(vol);
		break;
	case PAC_OPEN_MEND_FIRST:
		PAC_OMIT("open-mends-header", pac_front_mend(vol, 0));
		break;
	case PAC_OPEN_MEND_SECOND:
		PAC_OMIT("mend-both-headers", pac_front_mend(vol, 1));
		break;
	case PAC_OPEN_REPLAY:
		if (vol->opts.inspect) {
			opening->state = PAC_OPEN_SETTLE;
		} else {
			pac_owner_recovered(vol, vol->journal.published.position.seq);
		}
		break;
	case PAC_OPEN_RELOCATE:
		commit_begin(vol);
		break;
	default:
		break;
	}
}

bool
pac_open_poll(struct pac_volume *vol)
{
	enum pac_open_state state = vol->opening->state;
	enum pac_step step;

	if (vol->owner.fence == PAC_FENCE_PENDING) {
		return false;
	}
	if (!pac_volume_writes(vol)) {
		if (!pac_volume_quiesce(vol)) {
			return false;
		}
		pac_successor_explain(vol);
		pac_volume_leave(vol, &vol->stats.last_error);
		return true;
	}

	if (state >= PAC_OPEN_FORMAT_PLAN && state <= PAC_OPEN_FORMAT_COMMIT) {
		step = pac_create_step(vol);
	} else {
		step = long_step(vol);
	}
	if (!pac_volume_writes(vol) || step == PAC_STEP_AGAIN) {
		return true;
	}
	if (step == PAC_STEP_WAIT) {
		return false;
	}

	if (state == PAC_OPEN_SETTLE && vol->stats.checkpoints > 0 && space_survey(vol)) {
		return true;
	}
	if (state == PAC_OPEN_SETTLE) {
		service_begin(vol);
		return false;
	}
	state_advance(vol);
	return true;
}

void
pac_open_free(struct pac_volume *vol)
{
	if (vol->opening != NULL) {
		pac_replay_free(vol);
		pac_bitset_fini(&vol->opening->untangler.contested);
		pac_bitset_fini(&vol->opening->untangler.losers);
		pac_bitset_fini(&vol->opening->relocator.taken);
		free(vol->opening->blanks);
		free(vol->opening);
		vol->opening = NULL;
	}
}
