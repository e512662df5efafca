/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "engine/commit/checkpoint.h"

#include "engine/alloc/space.h"
#include "engine/mapping/apply.h"
#include "engine/mapping/parking.h"
#include "engine/merkle/bitmap.h"
#include "engine/merkle/tree.h"

static void step_enter(struct pac_checkpointer *checkpointer, enum pac_checkpoint_state state);

bool
pac_checkpoint_holds(const struct pac_checkpointer *checkpointer, uint64_t seq)
{
	return seq <= PAC_MAX(checkpointer->sb->anchored.checkpoint.cut.seq, checkpointer->settled);
}

bool
pac_checkpoint_is_current(const struct pac_checkpointer *checkpointer)
{
	return pac_checkpoint_holds(checkpointer, checkpointer->journal->published.position.seq) &&
	       !checkpointer->tree->reshaped;
}

/* Until a checkpoint, the journal has the only copy of a record, and any block may depend on it. */
static bool
timer_is_due(struct pac_checkpointer *checkpointer)
{
	const struct pac_options *opts = &checkpointer->rt->opts;
	uint64_t delay_ms = PAC_MAX(opts->tuning.seal_interval_ms, opts->limits.checkpoint_ms);

	return opts->tuning.seal_interval_ms != 0 && checkpointer->changed_at != 0 &&
	       pac_is_due(checkpointer->rt, checkpointer->changed_at + delay_ms * PAC_NS_PER_MS);
}

static bool
checkpoint_is_due(struct pac_checkpointer *checkpointer)
{
	uint64_t cut = checkpointer->sb->anchored.checkpoint.cut.seq;
	uint64_t records = checkpointer->journal->published.position.seq - cut;

	if (pac_checkpoint_is_ordered(checkpointer)) {
		return true;
	}
	if (checkpointer->rt->phase == PAC_PHASE_CLOSE) {
		return !pac_checkpoint_is_current(checkpointer);
	}
	if (records == 0 || checkpointer->rt->phase == PAC_PHASE_OPEN) {
		return false;
	}
	return !pac_checkpoint_holds(checkpointer, checkpointer->wanted) ||
	       records >= checkpointer->sb->layout.journal_blocks / 2 ||
	       checkpointer->touched_count >= checkpointer->rt->opts.limits.touched_leaves ||
	       PAC_MUTATE("timed-checkpoint", timer_is_due(checkpointer), false);
}

void
pac_checkpoint_order(struct pac_checkpointer *checkpointer)
{
	checkpointer->ordered = checkpointer->sb->anchored.checkpoint.number +
				(checkpointer->state == PAC_CHECKPOINT_IDLE ? 1 : 2);
}

bool
pac_checkpoint_is_ordered(const struct pac_checkpointer *checkpointer)
{
	return checkpointer->ordered > checkpointer->sb->anchored.checkpoint.number;
}

/* Take the cut at the last published record. */
static void
checkpoint_begin(struct pac_checkpointer *checkpointer)
{
	checkpointer->next = (struct pac_checkpoint){
		.number = checkpointer->sb->anchored.checkpoint.number + 1,
		.cut = checkpointer->journal->published.position,
	};
	checkpointer->cut_entries = checkpointer->journal->published.entries;
	pac_bitset_empty(&checkpointer->touched);
	checkpointer->touched_count = checkpointer->changed_at = 0;
	pac_apply_cut(checkpointer->applier, pac_checkpoint_is_ordered(checkpointer));
	step_enter(checkpointer, PAC_CHECKPOINT_APPLY);
}

/* Even a clean close is followed by a new epoch, so that no dropped record can join the chain. */
void
pac_checkpoint_begin_epoch(struct pac_checkpointer *checkpointer)
{
	checkpoint_begin(checkpointer);
	PAC_OMIT("new-epoch", pac_random(checkpointer->rt, &checkpointer->next.cut.chain,
					 sizeof(struct pac_hash)));
}

static void
ckpt_record_written(void *arg, uint64_t tag, const void *buf)
{
	struct pac_checkpointer *checkpointer = arg;

	(void)tag;
	if (buf != NULL && checkpointer->state == PAC_CHECKPOINT_CKPT_RECORD) {
		step_enter(checkpointer, PAC_CHECKPOINT_READY);
	}
}

static void
record_write(struct pac_checkpointer *checkpointer, struct pac_ckpt_record *record,
	     uint32_t version, struct pac_hasher *hasher)
{
	if (version >= 2) {
		record->root_outline = checkpointer->tree->root_outline;
	}
	pac_ckpt_record_sign(record, hasher);
	pac_disk_write(checkpointer->disk, checkpointer->sb->layout.meta,
		       PAC_CKPT_RECORD_BLOCK(record->checkpoint.number), record, sizeof(*record),
		       ckpt_record_written, checkpointer, 0);
}

void
pac_checkpoint_write_record(struct pac_checkpointer *checkpointer,
			    const struct pac_checkpoint *checkpoint)
{
	const struct pac_superblock *sb = checkpointer->sb;
	struct pac_ckpt_record record = {
		.counter = sb->anchored.counter,
		.nonces = pac_load(&checkpointer->rt->shared.nonces),
		.high_water = pac_space_high_water(checkpointer->space, &sb->anchored),
		.header_digest = sb->next_header->digest,
		.checkpoint = *checkpoint,
	};

	record_write(checkpointer, &record, sb->next_header->version, sb->journal_hasher);
}

void
pac_checkpoint_write_origin_record(struct pac_checkpointer *checkpointer,
				   const struct pac_seal *snapshot, struct pac_hasher *hasher)
{
	struct pac_ckpt_record record = {
		.counter = snapshot->counter,
		.nonces = snapshot->nonces,
		.high_water = pac_space_high_water(checkpointer->space, snapshot),
		.header_digest = snapshot->header_digest,
		.checkpoint = snapshot->checkpoint,
	};

	record_write(checkpointer, &record, snapshot->version, hasher);
}

static bool
idle_step(struct pac_checkpointer *checkpointer)
{
	if (!checkpoint_is_due(checkpointer) ||
	    PAC_MUTATE("header-update-bars-checkpoints",
		       pac_is_paused(checkpointer->rt, PAC_GATE_CHECKPOINTS), false)) {
		return false;
	}
	checkpoint_begin(checkpointer);
	return true;
}

static bool
apply_step(struct pac_checkpointer *checkpointer)
{
	if (!pac_apply_finish_cut(checkpointer->applier)) {
		return false;
	}
	if (!pac_parking_carry_begin(checkpointer->parking)) {
		pac_apply_stop(checkpointer->applier, pac_parking_next(checkpointer->parking, 0));
	} else if (checkpointer->parking->leaves == 0) {
		step_enter(checkpointer, PAC_CHECKPOINT_TREE);
	} else {
		/* At an open, the carried records must follow the checkpoint's new epoch. */
		if (checkpointer->rt->phase == PAC_PHASE_OPEN) {
			pac_journal_restart(checkpointer->journal, &checkpointer->next.cut);
		}
		step_enter(checkpointer, PAC_CHECKPOINT_CARRY);
	}
	return true;
}

static bool
carry_step(struct pac_checkpointer *checkpointer)
{
	enum pac_step step = pac_parking_carry_step(checkpointer->parking);

	if (step == PAC_STEP_DONE) {
		step_enter(checkpointer, PAC_CHECKPOINT_TREE);
	}
	return step != PAC_STEP_WAIT;
}

/* The tree goes before the bitmaps, since writing a page changes the slot bitmap. */
static bool
tree_step(struct pac_checkpointer *checkpointer)
{
	enum pac_step step = pac_tree_save(checkpointer->tree);

	if (step == PAC_STEP_DONE) {
		checkpointer->next.root = checkpointer->tree->root;
		checkpointer->next.lost_blocks = checkpointer->tree->lost_blocks;
		step_enter(checkpointer, PAC_CHECKPOINT_BITMAPS);
	}
	return step != PAC_STEP_WAIT;
}

static bool
bitmaps_step(struct pac_checkpointer *checkpointer)
{
	enum pac_step step = PAC_STEP_DONE;

	for (int id = 0; id < PAC_BITMAPS && step == PAC_STEP_DONE; id++) {
		step = pac_bitmap_save(&checkpointer->bitmaps[id], &checkpointer->next);
	}
	if (step == PAC_STEP_DONE) {
		pac_checkpoint_write_record(checkpointer, &checkpointer->next);
		step_enter(checkpointer,
			   PAC_MUTATE("wait-for-ckpt-record", PAC_CHECKPOINT_CKPT_RECORD,
				      PAC_CHECKPOINT_READY));
	}
	return step != PAC_STEP_WAIT;
}

/* A step with nothing to run waits for its write, or for the seal. */
static const struct {
	bool (*run)(struct pac_checkpointer *checkpointer);
	uint32_t pauses;
} g_steps[] = {
	[PAC_CHECKPOINT_IDLE] = { idle_step, 0 },
	[PAC_CHECKPOINT_APPLY] = { apply_step, 0 },
	[PAC_CHECKPOINT_CARRY] = { carry_step, PAC_GATE_APPLY },
	[PAC_CHECKPOINT_TREE] = { tree_step, PAC_GATE_APPLY },
	[PAC_CHECKPOINT_BITMAPS] = { bitmaps_step, PAC_GATE_APPLY | PAC_GATE_META_SCRUB },
	[PAC_CHECKPOINT_CKPT_RECORD] = { NULL, PAC_GATE_APPLY },
	[PAC_CHECKPOINT_READY] = { NULL, PAC_GATE_APPLY },
};

static void
step_enter(struct pac_checkpointer *checkpointer, enum pac_checkpoint_state state)
{
	checkpointer->state = state;
	pac_gate_hold(checkpointer->rt, &checkpointer->paused, g_steps[state].pauses);
}

bool
pac_checkpoint_poll(struct pac_checkpointer *checkpointer)
{
	if (!pac_can_update_tree(checkpointer->rt) ||
	    pac_is_paused(checkpointer->rt, PAC_GATE_BASE_WRITES)) {
		return false;
	}
	if (checkpointer->changed_at == 0 &&
	    (checkpointer->touched_count > 0 ||
	     checkpointer->journal->published.entries > checkpointer->cut_entries)) {
		checkpointer->changed_at = PAC_MAX(checkpointer->rt->now, 1);
	}
	return g_steps[checkpointer->state].run != NULL &&
	       g_steps[checkpointer->state].run(checkpointer);
}

void
pac_checkpoint_acknowledged(struct pac_checkpointer *checkpointer)
{
	uint64_t cut = checkpointer->sb->anchored.checkpoint.cut.seq;
	uint64_t last = checkpointer->journal->carried;

	checkpointer->settled = last == cut + checkpointer->parking->carried ? last : 0;
	pac_tree_checkpointed(checkpointer->tree);
	step_enter(checkpointer, PAC_CHECKPOINT_IDLE);
	checkpointer->has_checkpointed = true;
	checkpointer->checkpoints++;
	pac_hook_call(&checkpointer->on_stored);
}

static void
page_repaired(void *arg)
{
	struct pac_checkpointer *checkpointer = arg;

	if (checkpointer->rt->phase == PAC_PHASE_SERVE) {
		pac_checkpoint_order(checkpointer);
	}
}

/* A leaf took in its parked entries with no new record, so another checkpoint is needed. */
static void
leaf_unparked(void *arg, uint64_t leaf)
{
	struct pac_checkpointer *checkpointer = arg;

	checkpointer->touched_count += pac_bitset_add(&checkpointer->touched, leaf);
	checkpointer->settled = 0;
}

bool
pac_checkpoint_init(struct pac_checkpointer *checkpointer)
{
	checkpointer->tree->on_repaired = (struct pac_hook){ page_repaired, checkpointer };
	checkpointer->applier->on_unparked = leaf_unparked;
	checkpointer->applier->on_unparked_arg = checkpointer;
	return pac_bitset_init(&checkpointer->touched, checkpointer->sb->layout.leaves);
}

void
pac_checkpoint_fini(struct pac_checkpointer *checkpointer)
{
	pac_bitset_fini(&checkpointer->touched);
}
