/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* A seal: its order, what it covers, and when flushes get their answers. */

#include "checkpoint_parts.h"

#include "engine/commit/admit.h"
#include "engine/commit/owner.h"
#include "engine/commit/seal.h"

#define INTERVAL_MS 1000

static struct pac_admission g_admission;
static struct pac_owner g_owner;
static struct pac_sealer g_sealer;

static bool
parts_poll(void)
{
	bool progress = checkpoint_parts_poll();

	return pac_seal_poll(&g_sealer) || progress;
}

static void
start(void)
{
	fixture_start(PAC_TREE_BALANCED, parts_poll);
	g_admission = (struct pac_admission){ &g_rt, &g_sb, .journal = &g_journal,
					      .space = &g_space, .sealer = &g_sealer };
	g_owner = (struct pac_owner){ &g_rt, &g_sb };
	g_sealer = (struct pac_sealer){ &g_rt,	   &g_sb,	 &g_disk,      &g_flusher,
					&g_anchor, &g_journal,	 &g_space,     &g_ceiling,
					&g_reuse,  &g_allocator, &g_admission, &g_checkpointer,
					&g_owner };
	pac_seal_init(&g_sealer);
	checkpoint_parts_init();
}

static void
stop(void)
{
	checkpoint_parts_fini();
	fixture_stop();
}

static void
flush_start(struct pac_msg *msg)
{
	*msg = (struct pac_msg){ .type = PAC_MSG_FLUSH };
	pac_seal_flush(&g_sealer, msg);
	fixture_poll();
}

static bool
succeeded(const struct pac_msg *msg)
{
	return msg->answered && msg->status == 0;
}

/* Whether one I/O of this type is all that is outstanding, on the disk and at the anchor. */
static bool
waits_for(enum pac_dev_io_type type)
{
	return g_host.io_count == 1 && g_host.ios[0]->type == type && !g_host.call_outstanding;
}

static bool
is_quiet(void)
{
	return g_host.io_count == 0 && !g_host.call_outstanding;
}

static void
seal_finish(void)
{
	fixture_complete_all();
	fixture_anchor_answer();
}

static void
test_the_order_is_records_flush_anchor_answer(void)
{
	struct pac_seal stored;
	struct pac_error err;
	struct pac_msg flush;

	/* In this mode a record is published, and so can be a target, before it is written. */
	start();
	g_rt.opts.write_mode = PAC_WRITE_BACK;
	g_rt.shared.nonces = 77;
	write_start(0);
	flush_start(&flush);
	UT_REQUIRE(waits_for(PAC_DEV_WRITE));
	fixture_complete(0);
	UT_REQUIRE(waits_for(PAC_DEV_FLUSH));
	fixture_complete(0);
	mock_host_compare_and_swap();
	fixture_poll();
	CU_ASSERT(!flush.answered && !pac_seal_is_current(&g_sealer));
	fixture_anchor_answer();
	CU_ASSERT(succeeded(&flush) && pac_seal_is_current(&g_sealer) && is_quiet());

	stored = g_host.record;
	CU_ASSERT(pac_seal_parse(&stored, &err) == 0 && stored.counter == 1 &&
		  stored.nonces == g_rt.shared.nonces && stored.nonces >= 77);
	CU_ASSERT(stored.sealed.seq == 1 && SAME_BYTES(stored.sealed, g_journal.closed));
	CU_ASSERT(stored.checkpoint.number == 0);
	stop();
}

static void
test_a_flush_with_nothing_to_seal_is_answered_at_once(void)
{
	struct pac_msg flush;

	start();
	flush_start(&flush);
	CU_ASSERT(succeeded(&flush) && is_quiet());
	stop();
}

static void
test_a_seal_gathers_the_records_being_written(void)
{
	struct pac_msg first, second;

	start();
	write_block(0);
	write_start(1);
	flush_start(&first);
	UT_REQUIRE(waits_for(PAC_DEV_WRITE));
	fixture_complete(0);
	flush_start(&second);
	seal_finish();
	CU_ASSERT(succeeded(&first) && succeeded(&second) && g_host.record.sealed.seq == 2);
	CU_ASSERT(g_host.submitted[PAC_DEV_FLUSH] == 1 && g_host.calls == 1 && is_quiet());
	stop();
}

static void
test_flushes_that_come_during_a_seal_share_the_next(void)
{
	struct pac_msg first, later[3];

	start();
	write_block(0);
	flush_start(&first);
	for (size_t i = 0; i < PAC_COUNTOF(later); i++) {
		write_block(i);
		flush_start(&later[i]);
	}
	/* The disk's flush began before the later records were written, so it misses them. */
	seal_finish();
	CU_ASSERT(succeeded(&first) && !later[0].answered && g_host.record.sealed.seq == 1);
	seal_finish();
	for (size_t i = 0; i < PAC_COUNTOF(later); i++) {
		CU_ASSERT(succeeded(&later[i]));
	}
	CU_ASSERT(g_host.record.sealed.seq == 4 && g_host.record.counter == 2);
	CU_ASSERT(g_host.submitted[PAC_DEV_FLUSH] == 2 && is_quiet());
	stop();
}

static void
test_a_reset_during_the_flush_has_the_record_written_again_first(void)
{
	const enum pac_dev_io_type order[] = { PAC_DEV_FLUSH, PAC_DEV_READ, PAC_DEV_WRITE,
					       PAC_DEV_FLUSH };
	struct pac_msg flush;

	start();
	write_block(0);
	flush_start(&flush);
	pac_note_base_reset(&g_rt);
	for (size_t i = 0; i < PAC_COUNTOF(order); i++) {
		UT_REQUIRE(waits_for(order[i]));
		fixture_complete(0);
	}
	fixture_anchor_answer();
	CU_ASSERT(succeeded(&flush));
	CU_ASSERT(g_host.block_writes[pac_layout_record_block(&g_sb.layout, 1)] == 2);
	stop();
}

static void
test_a_record_that_a_reset_has_lost_is_never_sealed(void)
{
	struct pac_msg flush;

	start();
	write_block(0);
	flush_start(&flush);
	memset(&g_host.blocks[pac_layout_record_block(&g_sb.layout, 1)], 0, PAC_BLOCK_SIZE);
	pac_note_base_reset(&g_rt);
	fixture_complete_all();
	CU_ASSERT(flush.answered && flush.status == -EIO && g_host.calls == 0);
	stop();
}

static void
test_an_unknown_outcome_is_repeated_with_the_same_record(void)
{
	for (int landed = 0; landed < 2; landed++) {
		struct pac_anchor_call first;
		struct pac_msg flush;

		start();
		write_block(0);
		flush_start(&flush);
		fixture_complete_all();
		first = g_host.call;
		if (landed) {
			mock_host_compare_and_swap();
		}
		fixture_anchor_lose_answer();
		write_block(1);
		fixture_advance_ms(100);
		CU_ASSERT(!flush.answered && g_sb.anchored.counter == 0 && g_host.calls == 2);
		CU_ASSERT(SAME_BYTES(g_host.call.record, first.record));
		CU_ASSERT(SAME_BYTES(g_host.call.expected, first.expected));

		fixture_anchor_answer();
		CU_ASSERT(succeeded(&flush));
		CU_ASSERT(g_host.record.counter == 1 && g_host.record.sealed.seq == 1);
		stop();
	}
}

static void
test_flushes_fail_while_the_anchor_is_overdue(void)
{
	struct pac_msg flush;

	start();
	write_block(0);
	flush_start(&flush);
	fixture_complete_all();
	fixture_advance_ms(g_rt.opts.anchor_timeout_ms - 1);
	CU_ASSERT(!flush.answered);
	fixture_advance_ms(1);
	UT_REQUIRE(flush.answered && flush.status == -EIO);

	fixture_anchor_answer();
	flush_start(&flush);
	CU_ASSERT(succeeded(&flush) && g_host.calls == 1);
	stop();
}

static void
test_nothing_is_sealed_over_another_owners_record(void)
{
	struct pac_msg flush;

	start();
	g_host.record.owner[0] ^= 1;
	write_block(0);
	flush_start(&flush);
	seal_finish();
	UT_REQUIRE(flush.answered && flush.status == -EIO);
	CU_ASSERT(g_rt.state == PAC_STATE_FENCED && g_host.record.counter == 0);
	flush_start(&flush);
	CU_ASSERT(flush.answered && flush.status == -EIO && is_quiet());
	stop();
}

static void
test_the_timer_runs_from_the_oldest_unsealed_record(void)
{
	start();
	g_rt.opts.tuning.seal_interval_ms = INTERVAL_MS;
	fixture_advance_ms(3 * INTERVAL_MS);
	write_block(0);
	fixture_advance_ms(INTERVAL_MS - 1);
	write_block(1);
	CU_ASSERT(is_quiet() && g_rt.deadline == g_host.now + PAC_NS_PER_MS);
	fixture_advance_ms(1);
	seal_finish();
	CU_ASSERT(g_host.record.sealed.seq == 2);
	fixture_advance_ms(3 * INTERVAL_MS);
	CU_ASSERT(is_quiet());
	stop();
}

static void
test_an_interval_of_zero_turns_the_timer_off(void)
{
	start();
	write_block(0);
	fixture_advance_ms(3600 * 1000);
	CU_ASSERT(is_quiet() && !pac_seal_is_overdue(&g_sealer));
	stop();
}

static void
test_a_timed_seal_is_overdue_after_its_grace(void)
{
	start();
	g_rt.opts.tuning.seal_interval_ms = INTERVAL_MS;
	write_block(0);
	fixture_advance_ms(INTERVAL_MS + g_rt.opts.limits.seal_grace_ms);
	CU_ASSERT(waits_for(PAC_DEV_FLUSH) && !pac_seal_is_overdue(&g_sealer));
	fixture_advance_ms(1);
	CU_ASSERT(pac_seal_is_overdue(&g_sealer));
	seal_finish();
	CU_ASSERT(!pac_seal_is_overdue(&g_sealer));
	stop();
}

static void
test_a_replaced_pblock_is_free_once_the_anchor_answers(void)
{
	struct pac_msg flush;
	uint64_t pblock, available;

	start();
	pac_space_start(&g_space, &g_sb.layout, pac_bitmap_words(&g_bitmaps[PAC_BITMAP_ALLOCATED]),
			0);
	pac_space_reserve(&g_space, PAC_POOL_SINGLES, &pblock, 1);
	pac_space_use(&g_space, 1);
	available = pac_space_available(&g_space);
	write_block(0);
	pac_space_replace(&g_space, pblock, 1, false);

	flush_start(&flush);
	fixture_complete_all();
	CU_ASSERT(g_host.call_outstanding && pac_space_available(&g_space) == available);
	fixture_anchor_answer();
	CU_ASSERT(pac_space_available(&g_space) == available + 1 && g_host.record.high_water > 0);
	stop();
}

static void
request_done(void *arg, const struct pac_error *err)
{
	CU_ASSERT(err == NULL);
	++*(int *)arg;
}

static void
test_a_checkpoint_needs_a_flush_that_begins_after_it_is_written(void)
{
	int answers = 0;
	struct pac_request req = { .done = request_done, .arg = &answers };
	struct pac_msg flush;

	start();
	write_block(0);
	flush_start(&flush);
	pac_seal_request(&g_sealer, &req);
	fixture_poll();
	while (g_host.io_count > 1) {
		fixture_complete(1);
	}
	UT_REQUIRE(waits_for(PAC_DEV_FLUSH) && g_checkpointer.state == PAC_CHECKPOINT_READY);
	seal_finish();
	CU_ASSERT(succeeded(&flush) && answers == 0 && g_host.record.checkpoint.number == 0);

	UT_REQUIRE(waits_for(PAC_DEV_FLUSH));
	seal_finish();
	CU_ASSERT(answers == 1 && g_host.record.checkpoint.number == 1);
	CU_ASSERT(SAME_BYTES(g_host.record.checkpoint.root, g_tree.root));
	CU_ASSERT(g_checkpointer.state == PAC_CHECKPOINT_IDLE && is_quiet());
	stop();
}

static void
test_in_root_mode_a_flush_waits_for_a_checkpoint(void)
{
	struct pac_msg flush;

	start();
	g_rt.opts.seal_mode = PAC_SEAL_ROOT;
	g_rt.opts.tuning.seal_interval_ms = INTERVAL_MS;
	write_block(0);
	fixture_advance_ms(INTERVAL_MS);
	seal_finish();
	CU_ASSERT(pac_seal_is_current(&g_sealer));

	flush_start(&flush);
	CU_ASSERT(!flush.answered);
	seal_finish();
	CU_ASSERT(succeeded(&flush) && g_host.record.checkpoint.cut.seq == 1);
	stop();
}

static void
test_a_pause_holds_only_seals_without_a_checkpoint(void)
{
	struct pac_msg flush;
	uint32_t held = 0;

	start();
	pac_gate_hold(&g_rt, &held, PAC_GATE_SEALS);
	write_block(0);
	flush_start(&flush);
	CU_ASSERT(!flush.answered && is_quiet());
	pac_checkpoint_order(&g_checkpointer);
	seal_finish();
	CU_ASSERT(succeeded(&flush) && g_host.record.checkpoint.number == 1);
	stop();
}

static void
test_closing_the_journal_takes_one_seal(void)
{
	start();
	pac_seal_close_journal(&g_sealer);
	seal_finish();
	CU_ASSERT(g_host.record.state == PAC_SEAL_JOURNAL_CLOSED && is_quiet());
	stop();
}

UT_SUITE(UT_TEST(test_the_order_is_records_flush_anchor_answer),
	 UT_TEST(test_a_flush_with_nothing_to_seal_is_answered_at_once),
	 UT_TEST(test_a_seal_gathers_the_records_being_written),
	 UT_TEST(test_flushes_that_come_during_a_seal_share_the_next),
	 UT_TEST(test_a_reset_during_the_flush_has_the_record_written_again_first),
	 UT_TEST(test_a_record_that_a_reset_has_lost_is_never_sealed),
	 UT_TEST(test_an_unknown_outcome_is_repeated_with_the_same_record),
	 UT_TEST(test_flushes_fail_while_the_anchor_is_overdue),
	 UT_TEST(test_nothing_is_sealed_over_another_owners_record),
	 UT_TEST(test_the_timer_runs_from_the_oldest_unsealed_record),
	 UT_TEST(test_an_interval_of_zero_turns_the_timer_off),
	 UT_TEST(test_a_timed_seal_is_overdue_after_its_grace),
	 UT_TEST(test_a_replaced_pblock_is_free_once_the_anchor_answers),
	 UT_TEST(test_a_checkpoint_needs_a_flush_that_begins_after_it_is_written),
	 UT_TEST(test_in_root_mode_a_flush_waits_for_a_checkpoint),
	 UT_TEST(test_a_pause_holds_only_seals_without_a_checkpoint),
	 UT_TEST(test_closing_the_journal_takes_one_seal));
