/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/volume.h"

bool
pac_checkpoint_holds(const struct pac_volume *vol, uint64_t seq)
{
	return seq <= PAC_MAX(vol->anchored.checkpoint.cut.seq, vol->checkpointer.settled);
}

bool
pac_checkpoint_is_current(const struct pac_volume *vol)
{
	return pac_checkpoint_holds(vol, vol->journal.published.position.seq) &&
	       !vol->tree.reshaped;
}

/* Until a checkpoint, the journal has the only copy of a record, and any block may depend on it. */
static bool
timer_is_due(struct pac_volume *vol)
{
	uint64_t interval_ms = vol->opts.tuning.seal_interval_ms;

	return interval_ms != 0 && vol->checkpointer.changed_at != 0 &&
	       pac_volume_is_due(vol, vol->checkpointer.changed_at +
					      PAC_MAX(interval_ms, vol->opts.limits.checkpoint_ms) *
						      PAC_NS_PER_MS);
}

static void
timer_start(struct pac_volume *vol)
{
	struct pac_checkpointer *checkpointer = &vol->checkpointer;

	if (checkpointer->changed_at == 0 && checkpointer->touched_count > 0) {
		checkpointer->changed_at = PAC_MAX(vol->now, 1);
	}
}

static bool
checkpoint_is_due(struct pac_volume *vol)
{
	const struct pac_checkpointer *checkpointer = &vol->checkpointer;
	uint64_t cut = vol->anchored.checkpoint.cut.seq;
	uint64_t records = vol->journal.published.position.seq - cut;

	if (pac_checkpoint_is_ordered(vol)) {
		return true;
	}
	if (vol->phase == PAC_PHASE_CLOSE) {
		return !pac_checkpoint_is_current(vol);
	}
	if (records == 0 || vol->phase == PAC_PHASE_OPEN) {
		return false;
	}
	return !pac_checkpoint_holds(vol, checkpointer->wanted) ||
	       records >= vol->layout.journal_blocks / 2 ||
	       checkpointer->touched_count >= vol->opts.limits.touched_leaves ||
	       PAC_MUTATE("timed-checkpoint", timer_is_due(vol), false);
}

void
pac_checkpoint_order(struct pac_volume *vol)
{
	struct pac_checkpointer *checkpointer = &vol->checkpointer;

	checkpointer->ordered = vol->anchored.checkpoint.number +
				(checkpointer->state == PAC_CHECKPOINT_IDLE ? 1 : 2);
}

bool
pac_checkpoint_is_ordered(const struct pac_volume *vol)
{
	return vol->checkpointer.ordered > vol->anchored.checkpoint.number;
}

const struct pac_error *
pac_checkpoint_obstacle(const struct pac_volume *vol)
{
	return pac_volume_updates(vol) ? pac_seal_obstacle(vol) : &vol->stats.last_error;
}

void
pac_checkpoint_begin(struct pac_volume *vol)
{
	struct pac_checkpointer *checkpointer = &vol->checkpointer;

	checkpointer->next = (struct pac_checkpoint){
		.number = vol->anchored.checkpoint.number + 1,
		.cut = vol->journal.published.position,
	};
	pac_pending_cut(&vol->pending);
	pac_bitset_empty(&checkpointer->touched);
	checkpointer->touched_count = checkpointer->changed_at = 0;
	pac_drain_retry_parked(vol, pac_checkpoint_is_ordered(vol));
	checkpointer->state = PAC_CHECKPOINT_DRAIN;
}

static void
marker_written(struct pac_volume *vol, void *arg, uint64_t tag, const void *buf)
{
	(void)arg, (void)tag;
	if (buf != NULL && vol->checkpointer.state == PAC_CHECKPOINT_MARKER) {
		vol->checkpointer.state = PAC_CHECKPOINT_READY;
	}
}

void
pac_checkpoint_mark(struct pac_volume *vol, const struct pac_checkpoint *checkpoint)
{
	struct pac_marker marker = {
		.counter = vol->anchored.counter,
		.nonces = pac_load(&vol->shared.nonces),
		.reach = pac_volume_reach(vol),
		.header_digest = pac_amend_next_header(vol)->digest,
		.checkpoint = *checkpoint,
	};

	if (pac_amend_next_header(vol)->version >= 2) {
		marker.root_outline = vol->tree.root_outline;
	}
	pac_marker_sign(&marker, vol->journal_hasher);
	pac_disk_write(vol, vol->layout.meta, PAC_MARKER_BLOCK(checkpoint->number), &marker,
		       sizeof(marker), marker_written, NULL);
}

static enum pac_step
maps_save(struct pac_volume *vol)
{
	enum pac_step step = PAC_STEP_DONE;

	for (int id = 0; id < PAC_MAPS && step == PAC_STEP_DONE; id++) {
		step = pac_map_save(vol, &vol->maps[id], &vol->checkpointer.next);
	}
	return step;
}

bool
pac_checkpoint_poll(struct pac_volume *vol)
{
	struct pac_checkpointer *checkpointer = &vol->checkpointer;
	enum pac_step step;

	if (!pac_volume_updates(vol)) {
		return false;
	}
	timer_start(vol);
	switch (checkpointer->state) {
	case PAC_CHECKPOINT_IDLE:
		if (!checkpoint_is_due(vol) ||
		    PAC_MUTATE("amend-bars-checkpoints", pac_amend_bars_checkpoint(&vol->amender),
			       false)) {
			return false;
		}
		pac_checkpoint_begin(vol);
		return true;
	case PAC_CHECKPOINT_DRAIN:
		if (PAC_MUTATE("drain-before-capture",
			       vol->pending.count[!vol->pending.current] > 0, false) ||
		    pac_drain_is_retrying(vol)) {
			return false;
		}
		if (pac_parking_carry_begin(vol)) {
			checkpointer->state = vol->parking.leaves > 0 ? PAC_CHECKPOINT_CARRY :
									PAC_CHECKPOINT_TREE;
		} else {
			pac_drain_stop(vol, pac_parking_next(&vol->parking, 0));
		}
		return true;
	case PAC_CHECKPOINT_CARRY:
		step = pac_parking_carry_step(vol);
		if (step == PAC_STEP_DONE) {
			checkpointer->state = PAC_CHECKPOINT_TREE;
		}
		return step != PAC_STEP_WAIT;
	case PAC_CHECKPOINT_TREE:
		/* Before the maps, since writing a page changes the page map. */
		step = pac_tree_save(vol);
		if (step == PAC_STEP_DONE) {
			checkpointer->next.root = vol->tree.root;
			checkpointer->next.lost_blocks = vol->stats.lost_blocks;
			checkpointer->state = PAC_CHECKPOINT_MAPS;
		}
		return step != PAC_STEP_WAIT;
	case PAC_CHECKPOINT_MAPS:
		step = maps_save(vol);
		if (step == PAC_STEP_DONE) {
			pac_checkpoint_mark(vol, &checkpointer->next);
			checkpointer->state = PAC_MUTATE("wait-for-marker", PAC_CHECKPOINT_MARKER,
							 PAC_CHECKPOINT_READY);
		}
		return step != PAC_STEP_WAIT;
	default:
		return false;
	}
}

void
pac_checkpoint_acknowledged(struct pac_volume *vol)
{
	uint64_t cut = vol->anchored.checkpoint.cut.seq;

	vol->checkpointer.settled =
		vol->journal.carried == cut + vol->parking.carried ? vol->journal.carried : 0;
	pac_tree_checkpointed(&vol->tree);
	vol->checkpointer.state = PAC_CHECKPOINT_IDLE;
	vol->stats.checkpoints++;
	pac_wiper_checkpointed(vol);
}
