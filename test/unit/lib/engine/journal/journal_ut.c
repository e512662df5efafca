/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The journal's writer: what reaches the disk, when it counts as written, and what waits. */

#include "lib/engine/fixture.h"

#include "engine/journal/journal.h"

static struct pac_journal g_journal;

static bool
parts_poll(void)
{
	return pac_journal_poll(&g_journal);
}

static void
start(uint32_t window)
{
	fixture_start(PAC_TREE_BALANCED, parts_poll);
	g_rt.opts.limits.journal_window = window;
	g_journal = (struct pac_journal){ &g_rt, &g_sb, &g_disk };
	UT_REQUIRE(pac_journal_init(&g_journal));
	pac_journal_restart(&g_journal, &g_sb.anchored.sealed);
}

static void
stop(void)
{
	pac_journal_fini(&g_journal);
	fixture_stop();
}

/* Append a write of one block, and poll. */
static bool
append(uint64_t block)
{
	struct pac_entry entry = fixture_entry();
	bool appended = pac_journal_append(&g_journal, block, 1, &entry);

	fixture_poll();
	return appended;
}

static void
write_and_publish(void)
{
	fixture_complete_all();
	while (g_journal.published.position.seq < g_journal.written) {
		pac_journal_take(&g_journal);
	}
}

/* Follow the chain on the disk, as an open does, and return where it ends. */
static struct pac_position
chain_end(struct pac_position position)
{
	for (;;) {
		const struct pac_record *record = fixture_record(position.seq + 1);

		if (!pac_record_verify(record, g_sb.journal_hasher, &g_sb.layout) ||
		    record->seq != position.seq + 1 ||
		    !SAME_BYTES(record->previous, position.chain)) {
			return position;
		}
		position = (struct pac_position){ record->seq, record->mac };
	}
}

static bool
chain_ends_at_published(const struct pac_position *from)
{
	struct pac_position end = chain_end(*from);

	return SAME_BYTES(end, g_journal.published.position);
}

static void
test_a_record_holds_its_changes_and_then_zeroes(void)
{
	const struct pac_change *changes[PAC_RECORD_CHANGES];
	struct pac_entry entries[PAC_CHANGE_BLOCKS];
	size_t size;

	/* With a window of one, the second record has the buffer of the larger first. */
	start(1);
	for (size_t i = 0; i < PAC_COUNTOF(entries); i++) {
		entries[i] = fixture_entry();
	}
	CU_ASSERT(pac_journal_append(&g_journal, 0, PAC_CHANGE_BLOCKS, entries));
	write_and_publish();
	CU_ASSERT(pac_journal_append(&g_journal, 70, 2, entries));
	CU_ASSERT(pac_journal_append(&g_journal, 100, 1000, NULL));
	write_and_publish();

	UT_REQUIRE(pac_record_list(fixture_record(2), changes) == 2);
	CU_ASSERT(changes[0]->type == PAC_CHANGE_WRITE);
	CU_ASSERT(changes[0]->block == 70 && changes[0]->count == 2);
	CU_ASSERT(memcmp(changes[0]->entries, entries, 2 * sizeof(*entries)) == 0);
	CU_ASSERT(changes[1]->type == PAC_CHANGE_ZERO);
	CU_ASSERT(changes[1]->block == 100 && changes[1]->count == 1000);
	size = pac_record_size(fixture_record(2)) + sizeof(struct pac_envelope);
	CU_ASSERT(pac_is_zero((const uint8_t *)fixture_record(2) + size, PAC_BLOCK_SIZE - size));
	stop();
}

static void
test_records_chain_from_the_seal_and_name_it(void)
{
	start(8);
	for (uint64_t seq = 1; seq <= 5; seq++) {
		CU_ASSERT(append(seq));
		write_and_publish();
		CU_ASSERT(fixture_record(seq)->counter == 0 &&
			  fixture_record(seq)->unsealed == seq);
	}
	CU_ASSERT(g_journal.published.position.seq == 5 && g_journal.published.entries == 5);
	CU_ASSERT(chain_ends_at_published(&g_host.record.sealed));

	fixture_seal(&g_journal.published.position, &g_sb.anchored.checkpoint);
	CU_ASSERT(append(6));
	write_and_publish();
	CU_ASSERT(fixture_record(6)->counter == 1 && fixture_record(6)->unsealed == 1);
	CU_ASSERT(chain_ends_at_published(&g_host.record.sealed));
	stop();
}

static void
test_a_restart_continues_from_the_new_epoch_only(void)
{
	struct pac_position epoch = { .seq = 0 };

	start(8);
	ut_random_fill(&epoch.chain, sizeof(epoch.chain));
	pac_journal_restart(&g_journal, &epoch);
	CU_ASSERT(append(0));
	write_and_publish();
	CU_ASSERT(chain_end(epoch).seq == 1 && chain_end(g_host.record.sealed).seq == 0);
	stop();
}

static void
test_a_record_is_not_written_before_the_earlier_ones(void)
{
	start(8);
	CU_ASSERT(append(1) && append(2));
	UT_REQUIRE(g_host.io_count == 2);
	fixture_complete(1);
	CU_ASSERT(fixture_record(2)->seq == 2 && g_journal.written == 0);
	fixture_complete(0);
	CU_ASSERT(g_journal.written == 2);
	CU_ASSERT(pac_journal_take(&g_journal)->record.seq == 1);
	CU_ASSERT(pac_journal_take(&g_journal)->record.seq == 2);
	stop();
}

/* A group waits until it is as large as the unwritten ones together: 1, 1, 2 and 4 changes. */
static void
test_changes_share_a_record_while_the_disk_is_busy(void)
{
	const struct pac_change *changes[PAC_RECORD_CHANGES];

	start(8);
	for (uint64_t block = 0; block < 20; block++) {
		CU_ASSERT(append(block));
	}
	CU_ASSERT(g_host.io_count == 4 && pac_journal_last(&g_journal) == 5);
	write_and_publish();
	CU_ASSERT(g_host.submitted[PAC_DEV_WRITE] == 5);
	CU_ASSERT(pac_record_list(fixture_record(4), changes) == 4);
	CU_ASSERT(pac_record_list(fixture_record(5), changes) == 12);
	stop();
}

/* Announce a write of one block, poll, and return its physical block. */
static uint64_t
announce(uint64_t block)
{
	struct pac_entry entry = fixture_entry();

	CU_ASSERT(pac_journal_append(&g_journal, block, 1, &entry));
	pac_journal_announce(&g_journal);
	fixture_poll();
	return entry.pblock;
}

static void
test_a_record_is_not_ready_before_its_data_and_the_earlier_data(void)
{
	start(8);
	announce(1);
	announce(2);
	fixture_complete_all();
	CU_ASSERT(g_journal.written == 2 && pac_journal_ready(&g_journal) == 0);
	pac_journal_confirm(&g_journal, 2);
	CU_ASSERT(pac_journal_ready(&g_journal) == 0);
	pac_journal_confirm(&g_journal, 1);
	CU_ASSERT(pac_journal_ready(&g_journal) == 2);
	stop();
}

static void
test_a_withdrawn_change_leaves_the_disk_before_later_ones_are_ready(void)
{
	const struct pac_change *changes[PAC_RECORD_CHANGES];
	uint64_t pblock;

	start(8);
	pblock = announce(1);
	CU_ASSERT(append(2));
	fixture_complete_all();
	pac_journal_withdraw(&g_journal, 1, pblock);
	fixture_poll();
	CU_ASSERT(pac_journal_ready(&g_journal) == 0);
	write_and_publish();
	CU_ASSERT(g_journal.published.position.seq == 2);
	CU_ASSERT(chain_ends_at_published(&g_host.record.sealed));
	CU_ASSERT(pac_record_list(fixture_record(1), changes) == 0);
	CU_ASSERT(pac_record_list(fixture_record(2), changes) == 1 && changes[0]->block == 2);
	stop();
}

static void
test_a_paused_journal_writes_its_records_later_in_one_run(void)
{
	uint32_t held = 0;

	start(8);
	pac_gate_hold(&g_rt, &held, PAC_GATE_JOURNAL_WRITES);
	CU_ASSERT(append(1) && append(2) && append(3) && append(4) && g_host.io_count == 0);
	pac_gate_hold(&g_rt, &held, 0);
	write_and_publish();
	CU_ASSERT(g_host.submitted[PAC_DEV_WRITE] == 1 && chain_end(g_host.record.sealed).seq == 3);
	stop();
}

static void
test_the_window_holds_a_record_until_it_is_published(void)
{
	start(2);
	CU_ASSERT(append(1) && append(2) && !append(3));
	fixture_complete_all();
	CU_ASSERT(!append(3));
	pac_journal_take(&g_journal);
	CU_ASSERT(append(3));
	stop();
}

static void
test_only_a_checkpoint_frees_the_ring(void)
{
	const struct pac_record carried = { .length = 0 };
	struct pac_checkpoint checkpoint = { .number = 1 };
	uint32_t kept;

	start(8);
	kept = pac_journal_carry_blocks(&g_sb.layout);
	for (uint64_t seq = 1; seq <= FIXTURE_JOURNAL_BLOCKS - kept; seq++) {
		CU_ASSERT(append(seq));
		write_and_publish();
	}
	CU_ASSERT(!append(0));
	fixture_seal(&g_journal.published.position, &g_sb.anchored.checkpoint);
	CU_ASSERT(!append(0));

	/* The rest of the ring is for records that carry parked entries. */
	for (uint32_t i = 0; i < kept; i++) {
		CU_ASSERT(pac_journal_carry(&g_journal, &carried));
		write_and_publish();
	}
	CU_ASSERT(!pac_journal_carry(&g_journal, &carried) && fixture_record(1)->seq == 1);

	checkpoint.cut = g_journal.published.position;
	fixture_seal(&checkpoint.cut, &checkpoint);
	CU_ASSERT(append(0));
	write_and_publish();
	CU_ASSERT(fixture_record(1)->seq == FIXTURE_JOURNAL_BLOCKS + 1);
	stop();
}

static void
test_staged_blocks_are_those_not_yet_published(void)
{
	start(8);
	CU_ASSERT(append(10) && append(12) && pac_journal_append(&g_journal, 14, 100, NULL));
	CU_ASSERT(pac_journal_staged_blocks(&g_journal, 8, 8) == 0xd4);
	CU_ASSERT(pac_journal_staged(&g_journal) == 102);
	fixture_complete_all();
	pac_journal_take(&g_journal);
	CU_ASSERT(pac_journal_staged_blocks(&g_journal, 8, 8) == 0xd0);
	write_and_publish();
	CU_ASSERT(pac_journal_staged_blocks(&g_journal, 8, 8) == 0);
	CU_ASSERT(pac_journal_staged(&g_journal) == 0);
	stop();
}

static void
test_a_stopped_volume_writes_no_record(void)
{
	start(8);
	pac_stop_unreadable(&g_rt);
	append(1);
	CU_ASSERT(g_host.io_count == 0 && g_journal.written == 0);
	stop();
}

/* The window does not divide the ring, so a run of records can meet the end of either. */
static void
test_the_chain_stays_whole_round_the_ring_in_any_order(void)
{
	start(5);
	g_rt.opts.write_mode = PAC_WRITE_BACK;
	for (int step = 0; step < 3000; step++) {
		if (g_host.io_count > 0 && ut_random_below(3) == 0) {
			fixture_complete(ut_random_below(g_host.io_count));
		} else if (!append(step) && g_host.io_count == 0) {
			struct pac_checkpoint checkpoint = { .cut = g_journal.published.position };

			CU_ASSERT(chain_ends_at_published(&g_host.record.checkpoint.cut));
			fixture_seal(&checkpoint.cut, &checkpoint);
		}
		while (g_journal.published.position.seq < g_journal.written) {
			const struct pac_record *record = &pac_journal_take(&g_journal)->record;

			UT_REQUIRE(memcmp(fixture_record(record->seq), record,
					  pac_record_size(record)) == 0);
		}
	}
	CU_ASSERT(g_journal.written > 10 * FIXTURE_JOURNAL_BLOCKS);
	stop();
}

UT_SUITE(UT_TEST(test_a_record_holds_its_changes_and_then_zeroes),
	 UT_TEST(test_records_chain_from_the_seal_and_name_it),
	 UT_TEST(test_a_restart_continues_from_the_new_epoch_only),
	 UT_TEST(test_a_record_is_not_written_before_the_earlier_ones),
	 UT_TEST(test_changes_share_a_record_while_the_disk_is_busy),
	 UT_TEST(test_a_record_is_not_ready_before_its_data_and_the_earlier_data),
	 UT_TEST(test_a_withdrawn_change_leaves_the_disk_before_later_ones_are_ready),
	 UT_TEST(test_a_paused_journal_writes_its_records_later_in_one_run),
	 UT_TEST(test_the_window_holds_a_record_until_it_is_published),
	 UT_TEST(test_only_a_checkpoint_frees_the_ring),
	 UT_TEST(test_staged_blocks_are_those_not_yet_published),
	 UT_TEST(test_a_stopped_volume_writes_no_record),
	 UT_TEST(test_the_chain_stays_whole_round_the_ring_in_any_order));
