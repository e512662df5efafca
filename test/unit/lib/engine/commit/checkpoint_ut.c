/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A checkpoint, from its cut until the anchor has it. The tests stand in for the sealer. */

#include "checkpoint_parts.h"

#define BLOCK	  7
#define FAR_BLOCK ((FIXTURE_LEAVES - 1) * PAC_LEAF_ENTRIES)

/* The areas of the disk that a checkpoint writes, in its order. */
enum area {
	AREA_TREE,
	AREA_BITMAPS,
	AREA_CKPT_RECORD,
	AREAS,
};

static const struct pac_entry g_zero_entry;

static void
start(void)
{
	fixture_start(PAC_TREE_BALANCED, checkpoint_parts_poll);
	checkpoint_parts_init();
}

/* The journal is not replayed, so the tree shows exactly what the anchor's checkpoint holds. */
static void
restart(void)
{
	checkpoint_parts_fini();
	fixture_restart();
	checkpoint_parts_init();
}

static void
stop(void)
{
	checkpoint_parts_fini();
	fixture_stop();
}

static uint64_t
request(void)
{
	uint64_t ticket = pac_checkpoint_request(&g_checkpointer);

	fixture_poll();
	return ticket;
}

static bool
is_idle(void)
{
	fixture_poll();
	return g_checkpointer.state == PAC_CHECKPOINT_IDLE;
}

/* Let the running checkpoint write everything, and take it to the anchor. */
static void
finish(void)
{
	fixture_complete_all();
	UT_REQUIRE(g_checkpointer.state == PAC_CHECKPOINT_READY);
	fixture_seal(&g_journal.published.position, &g_checkpointer.next);
	pac_checkpoint_acknowledged(&g_checkpointer);
	fixture_poll();
}

static bool
tree_has(uint64_t block, const struct pac_entry *entry)
{
	const struct leaf_fetch *outcome = leaf_fetch(block / PAC_LEAF_ENTRIES);

	return outcome->status == 0 &&
	       SAME_BYTES(outcome->page.entries[block % PAC_LEAF_ENTRIES], *entry);
}

static bool
is_allocated(const struct pac_entry *entry)
{
	return pac_bitmap_has(&g_bitmaps[PAC_BITMAP_ALLOCATED],
			      entry->pblock - g_sb.layout.first_pblock);
}

static bool
shape_has_block(const struct pac_shape *shape, uint64_t block)
{
	return block - shape->regions[0].start < 2 * pac_shape_pages(shape);
}

static enum area
area_of(const struct pac_dev_io *io)
{
	UT_REQUIRE(io->type == PAC_DEV_WRITE);
	if (shape_has_block(&g_sb.layout.tree, io->block)) {
		return AREA_TREE;
	}
	for (int id = 0; id < PAC_BITMAPS; id++) {
		if (shape_has_block(&g_sb.layout.bitmaps[id], io->block)) {
			return AREA_BITMAPS;
		}
	}
	UT_REQUIRE(io->block == PAC_CKPT_RECORD_BLOCK(g_checkpointer.next.number));
	return AREA_CKPT_RECORD;
}

static void
test_it_holds_the_records_up_to_its_cut_and_no_later_one(void)
{
	struct pac_entry before, after;
	struct pac_position cut;

	start();
	before = write_block(BLOCK);
	cut = g_journal.published.position;
	request();
	g_backlog = 0;
	after = write_block(BLOCK);
	write_block(FAR_BLOCK);
	finish();
	CU_ASSERT(g_host.record.checkpoint.number == 1);
	CU_ASSERT(SAME_BYTES(g_host.record.checkpoint.cut, cut));
	CU_ASSERT(tree_has(BLOCK, &after));

	restart();
	CU_ASSERT(tree_has(BLOCK, &before) && tree_has(FAR_BLOCK, &g_zero_entry));
	CU_ASSERT(is_allocated(&before) && !is_allocated(&after));
	stop();
}

static void
test_it_waits_for_a_leaf_and_leaves_out_what_comes_meanwhile(void)
{
	struct pac_entry old, before;

	start();
	old = write_block(BLOCK);
	request();
	finish();
	restart();

	before = write_block(BLOCK);
	request();
	UT_REQUIRE(g_host.io_count == 1 && g_host.ios[0]->type == PAC_DEV_READ);
	CU_ASSERT(g_rt.gate.paused == 0);
	write_block(BLOCK + 1);
	finish();

	restart();
	CU_ASSERT(tree_has(BLOCK, &before) && tree_has(BLOCK + 1, &g_zero_entry));
	CU_ASSERT(is_allocated(&before) && !is_allocated(&old));
	stop();
}

static void
test_it_writes_the_tree_then_the_bitmaps_then_its_record(void)
{
	uint32_t writes[AREAS] = {};
	enum area last = AREA_TREE;

	start();
	write_block(BLOCK);
	write_block(FAR_BLOCK);
	request();
	while (g_host.io_count > 0) {
		enum area area = area_of(g_host.ios[0]);

		CU_ASSERT(area >= last && g_checkpointer.state != PAC_CHECKPOINT_READY);
		for (uint32_t i = 1; i < g_host.io_count; i++) {
			CU_ASSERT(area_of(g_host.ios[i]) == area);
		}
		writes[area]++;
		last = area;
		fixture_complete(ut_random_below(g_host.io_count));
	}
	/* Two leaves, their branches and the root. The cache has room for one path at a time. */
	CU_ASSERT(writes[AREA_TREE] == 2 * g_sb.layout.tree.height);
	CU_ASSERT(writes[AREA_BITMAPS] >= PAC_BITMAPS && writes[AREA_CKPT_RECORD] == 1);
	CU_ASSERT(g_checkpointer.state == PAC_CHECKPOINT_READY && g_host.calls == 0);
	stop();
}

static void
test_its_record_describes_it_and_spares_the_one_before(void)
{
	struct pac_checkpoint checkpoints[2];

	start();
	for (int i = 0; i < 2; i++) {
		write_block(BLOCK);
		request();
		finish();
		checkpoints[i] = g_host.record.checkpoint;
	}
	for (uint64_t i = 0; i < 2; i++) {
		const struct pac_ckpt_record *record =
			(const void *)&g_host.blocks[PAC_CKPT_RECORD_BLOCK(i + 1)];

		CU_ASSERT(pac_ckpt_record_is_for(record, &checkpoints[i], g_sb.journal_hasher));
		CU_ASSERT(record->counter == i);
		CU_ASSERT(SAME_BYTES(record->header_digest, g_sb.header.digest));
	}
	stop();
}

static void
test_a_crash_after_any_write_leaves_the_last_checkpoint_whole(void)
{
	bool all_written = false;

	for (int writes = 1; !all_written; writes++) {
		struct pac_entry sealed, unsealed;

		start();
		sealed = write_block(BLOCK);
		request();
		finish();
		unsealed = write_block(BLOCK);
		request();
		for (int i = 0; i < writes; i++) {
			fixture_complete(0);
		}
		all_written = g_host.io_count == 0;

		restart();
		CU_ASSERT(tree_has(BLOCK, &sealed) && g_rt.health.repaired_metadata == 0);
		CU_ASSERT(is_allocated(&sealed) && !is_allocated(&unsealed));
		stop();
	}
}

static void
test_it_pauses_applying_until_the_anchor_has_it(void)
{
	start();
	write_block(BLOCK);
	request();
	while (g_host.io_count > 0) {
		bool bitmaps = area_of(g_host.ios[0]) == AREA_BITMAPS;

		CU_ASSERT(g_rt.gate.paused ==
			  (PAC_GATE_APPLY | (bitmaps ? PAC_GATE_META_SCRUB : 0)));
		fixture_complete(0);
	}
	g_backlog = 0;
	write_block(BLOCK);
	CU_ASSERT(g_rt.gate.paused == PAC_GATE_APPLY && pac_pending_count(&g_pending) == 1);
	finish();
	CU_ASSERT(g_rt.gate.paused == 0 && pac_pending_count(&g_pending) == 0);
	stop();
}

static void
test_it_does_not_begin_while_it_is_paused(void)
{
	uint32_t held = 0;

	start();
	write_block(BLOCK);
	pac_gate_hold(&g_rt, &held, PAC_GATE_CHECKPOINTS);
	request();
	CU_ASSERT(is_idle() && g_host.io_count == 0);
	pac_gate_hold(&g_rt, &held, 0);
	CU_ASSERT(!is_idle() && g_host.io_count > 0);
	stop();
}

static void
test_a_ticket_is_held_once_the_anchor_has_its_records(void)
{
	uint64_t first, second;

	start();
	CU_ASSERT(pac_checkpoint_holds(&g_checkpointer, request()) && is_idle());
	write_block(BLOCK);
	first = request();
	write_block(BLOCK);
	second = request();
	fixture_complete_all();
	CU_ASSERT(!pac_checkpoint_holds(&g_checkpointer, first));

	finish();
	CU_ASSERT(pac_checkpoint_holds(&g_checkpointer, first));
	CU_ASSERT(!pac_checkpoint_holds(&g_checkpointer, second));
	CU_ASSERT(!pac_checkpoint_is_current(&g_checkpointer));
	finish();
	CU_ASSERT(pac_checkpoint_holds(&g_checkpointer, second));
	CU_ASSERT(pac_checkpoint_is_current(&g_checkpointer) && is_idle());
	stop();
}

static void
test_an_order_needs_a_checkpoint_that_begins_after_it(void)
{
	start();
	pac_checkpoint_order(&g_checkpointer);
	CU_ASSERT(!is_idle());
	pac_checkpoint_order(&g_checkpointer);
	finish();
	CU_ASSERT(pac_checkpoint_is_ordered(&g_checkpointer));
	finish();
	CU_ASSERT(!pac_checkpoint_is_ordered(&g_checkpointer) && is_idle());
	CU_ASSERT(g_host.record.checkpoint.number == 2);
	stop();
}

static void
test_half_a_journal_starts_one(void)
{
	start();
	for (int i = 0; i < FIXTURE_JOURNAL_BLOCKS / 2; i++) {
		CU_ASSERT(is_idle());
		write_block(BLOCK);
	}
	finish();
	CU_ASSERT(g_host.record.checkpoint.cut.seq == FIXTURE_JOURNAL_BLOCKS / 2);
	stop();
}

static void
test_enough_touched_leaves_start_one(void)
{
	start();
	g_rt.opts.limits.touched_leaves = 2;
	write_block(BLOCK);
	write_block(BLOCK + 1);
	CU_ASSERT(is_idle());
	write_block(FAR_BLOCK);
	CU_ASSERT(!is_idle());
	stop();
}

static void
test_the_timer_runs_from_the_first_change(void)
{
	uint32_t wait_ms;

	start();
	wait_ms = g_rt.opts.limits.checkpoint_ms;
	g_rt.opts.tuning.seal_interval_ms = 1000;
	fixture_advance_ms(2 * wait_ms);
	write_block(BLOCK);
	fixture_advance_ms(wait_ms - 1);
	write_block(BLOCK);
	CU_ASSERT(is_idle() && g_rt.deadline == g_host.now + PAC_NS_PER_MS);
	fixture_advance_ms(1);
	finish();

	g_rt.opts.tuning.seal_interval_ms = 0;
	write_block(BLOCK);
	fixture_advance_ms(2 * wait_ms);
	CU_ASSERT(is_idle());
	stop();
}

static void
test_an_open_gives_the_cut_a_new_epoch(void)
{
	struct pac_position old;

	start();
	old = g_host.record.sealed;
	pac_checkpoint_begin_epoch(&g_checkpointer);
	finish();
	CU_ASSERT(g_host.record.checkpoint.cut.seq == old.seq);
	CU_ASSERT(!SAME_BYTES(g_host.record.checkpoint.cut.chain, old.chain));
	stop();
}

static void
test_the_entry_of_a_bad_leaf_is_carried_past_the_cut(void)
{
	const struct pac_change *changes[PAC_RECORD_CHANGES];
	const struct pac_record *carried;
	struct pac_entry parked;
	uint32_t held = 0;

	start();
	write_block(BLOCK);
	request();
	finish();
	restart();
	g_host.blocks[pac_page_block(&g_tree, 0)].entries[BLOCK].tag[0] ^= 1;

	parked = write_block(BLOCK + 1);
	pac_gate_hold(&g_rt, &held, PAC_GATE_JOURNAL_WRITES);
	request();
	fixture_complete_all();
	CU_ASSERT(g_checkpointer.state == PAC_CHECKPOINT_CARRY);
	pac_gate_hold(&g_rt, &held, 0);
	finish();
	CU_ASSERT(g_host.record.checkpoint.cut.seq == 2 && g_host.record.sealed.seq == 3);
	carried = fixture_record(3);
	UT_REQUIRE(pac_record_list(carried, changes) == 1);
	CU_ASSERT(changes[0]->block == BLOCK + 1 && SAME_BYTES(changes[0]->entries[0], parked));
	/* The carried record does not call for a checkpoint of its own. */
	CU_ASSERT(pac_checkpoint_holds(&g_checkpointer, request()) && is_idle());
	stop();
}

UT_SUITE(UT_TEST(test_it_holds_the_records_up_to_its_cut_and_no_later_one),
	 UT_TEST(test_it_waits_for_a_leaf_and_leaves_out_what_comes_meanwhile),
	 UT_TEST(test_it_writes_the_tree_then_the_bitmaps_then_its_record),
	 UT_TEST(test_its_record_describes_it_and_spares_the_one_before),
	 UT_TEST(test_a_crash_after_any_write_leaves_the_last_checkpoint_whole),
	 UT_TEST(test_it_pauses_applying_until_the_anchor_has_it),
	 UT_TEST(test_it_does_not_begin_while_it_is_paused),
	 UT_TEST(test_a_ticket_is_held_once_the_anchor_has_its_records),
	 UT_TEST(test_an_order_needs_a_checkpoint_that_begins_after_it),
	 UT_TEST(test_half_a_journal_starts_one), UT_TEST(test_enough_touched_leaves_start_one),
	 UT_TEST(test_the_timer_runs_from_the_first_change),
	 UT_TEST(test_an_open_gives_the_cut_a_new_epoch),
	 UT_TEST(test_the_entry_of_a_bad_leaf_is_carried_past_the_cut));
