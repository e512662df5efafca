/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Mismatches on a volume that has stopped or is closing, which the simulator seldom reaches. */

#include "lib/engine/fixture.h"

static void
start(enum pac_state state, bool hides_resets, bool unflushed)
{
	fixture_start(PAC_TREE_BALANCED, NULL);
	g_rt.host.hides_resets = hides_resets;
	if (unflushed) {
		struct pac_entry entry = fixture_entry();

		pac_flush_note_data(&g_flusher, 0, 1, &entry);
	}
	g_rt.state = state;
}

static void
test_unflushed_writes_may_have_been_lost(void)
{
	start(PAC_STATE_FAILED, true, true);
	CU_ASSERT_EQUAL(pac_alarm_violation(&g_alarm, 0, 1, false, 0), -EIO);
	CU_ASSERT_EQUAL(g_alarm.integrity_errors, 0);
	CU_ASSERT_EQUAL(g_rt.health.io_errors, 1);
	fixture_stop();
}

static void
test_the_alarm_stays_if_no_write_can_have_been_lost(void)
{
	for (int hides_resets = 0; hides_resets < 2; hides_resets++) {
		start(PAC_STATE_FAILED, hides_resets, !hides_resets);
		CU_ASSERT_EQUAL(pac_alarm_violation(&g_alarm, 0, 1, false, 0), -EBADMSG);
		CU_ASSERT_EQUAL(g_alarm.integrity_errors, 1);
		fixture_stop();
	}
}

static void
test_a_suspect_is_dropped_if_its_flush_never_starts(void)
{
	start(PAC_STATE_ONLINE, true, true);
	/* An earlier flush is about to end, so the suspect's own has to wait. */
	pac_flush(&g_flusher);
	CU_ASSERT_EQUAL(pac_alarm_violation(&g_alarm, 0, 1, false, 0), -EBADMSG);
	g_rt.state = PAC_STATE_FENCED;
	fixture_complete_all();

	CU_ASSERT_EQUAL(g_host.submitted[PAC_DEV_FLUSH], 1);
	CU_ASSERT_EQUAL(g_alarm.suspect_count, 0);
	CU_ASSERT_EQUAL(g_alarm.integrity_errors, 0);
	CU_ASSERT_EQUAL(g_rt.health.io_errors, 1);
	fixture_stop();
}

static void
test_another_owner_may_have_written(void)
{
	start(PAC_STATE_FENCED, false, false);
	CU_ASSERT_EQUAL(pac_alarm_violation(&g_alarm, 0, 1, false, 0), -EIO);
	CU_ASSERT_EQUAL(g_alarm.integrity_errors, 0);
	fixture_stop();
}

static void
test_a_close_also_waits_for_a_flush_before_an_alarm(void)
{
	start(PAC_STATE_ONLINE, true, true);
	g_rt.phase = PAC_PHASE_CLOSE;
	pac_flush(&g_flusher);
	pac_alarm_violation(&g_alarm, 0, 1, false, 0);
	CU_ASSERT_EQUAL(g_alarm.integrity_errors, 0);
	CU_ASSERT_EQUAL(g_alarm.suspect_count, 1);
	fixture_stop();
}

UT_SUITE(UT_TEST(test_unflushed_writes_may_have_been_lost),
	 UT_TEST(test_the_alarm_stays_if_no_write_can_have_been_lost),
	 UT_TEST(test_a_suspect_is_dropped_if_its_flush_never_starts),
	 UT_TEST(test_another_owner_may_have_written),
	 UT_TEST(test_a_close_also_waits_for_a_flush_before_an_alarm));
