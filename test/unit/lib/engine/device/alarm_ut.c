/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Mismatches on a volume that has stopped or is closing, which the simulator seldom reaches. */

#include "ut.h"

#include "engine/volume/volume.h"

static uint64_t
host_now(void *ctx)
{
	(void)ctx;
	return 0;
}

static void
host_log(void *ctx, enum pac_log_level level, const char *message)
{
	(void)ctx, (void)level, (void)message;
}

static void
host_violation(void *ctx, const struct pac_violation *violation)
{
	(void)ctx, (void)violation;
}

static struct pac_volume *
volume_with(enum pac_state state, bool hides_resets, uint32_t unflushed)
{
	static const struct pac_host_ops ops = {
		.now = host_now,
		.log = host_log,
		.violation = host_violation,
	};
	static struct pac_volume vol;

	memset(&vol, 0, sizeof(vol));
	pac_runtime_init(&vol.rt, &(struct pac_host){ .ops = &ops, .hides_resets = hides_resets },
			 &(struct pac_options){}, &vol.sb);
	pac_parts_connect(&vol);
	vol.rt.phase = PAC_PHASE_SERVE;
	vol.rt.state = state;
	vol.flusher.length = unflushed;
	return &vol;
}

static void
unflushed_writes_may_have_been_lost(void)
{
	struct pac_volume *vol = volume_with(PAC_STATE_FAILED, true, 1);

	CU_ASSERT_EQUAL(pac_alarm_violation(&vol->alarm, 0, 1, false, 0), -EIO);
	CU_ASSERT_EQUAL(vol->alarm.integrity_errors, 0);
	CU_ASSERT_EQUAL(vol->rt.health.io_errors, 1);
}

static void
the_alarm_stays_if_no_write_can_have_been_lost(void)
{
	for (int hides_resets = 0; hides_resets < 2; hides_resets++) {
		struct pac_volume *vol = volume_with(PAC_STATE_FAILED, hides_resets, !hides_resets);

		CU_ASSERT_EQUAL(pac_alarm_violation(&vol->alarm, 0, 1, false, 0), -EBADMSG);
		CU_ASSERT_EQUAL(vol->alarm.integrity_errors, 1);
	}
}

static void
a_suspect_is_dropped_if_its_flush_never_starts(void)
{
	struct pac_volume *vol = volume_with(PAC_STATE_ONLINE, true, 1);

	/* An earlier flush is about to end, so the suspect's own has to wait. */
	vol->flusher.state = PAC_FLUSHER_FLUSH;
	CU_ASSERT_EQUAL(pac_alarm_violation(&vol->alarm, 0, 1, false, 0), -EBADMSG);
	vol->rt.state = PAC_STATE_FENCED;
	while (pac_flush_poll(&vol->flusher)) {
	}

	CU_ASSERT_TRUE(pac_alarm_poll(&vol->alarm));
	CU_ASSERT_EQUAL(vol->alarm.integrity_errors, 0);
	CU_ASSERT_EQUAL(vol->rt.health.io_errors, 1);
}

static void
another_owner_may_have_written(void)
{
	struct pac_volume *vol = volume_with(PAC_STATE_FENCED, false, 0);

	CU_ASSERT_EQUAL(pac_alarm_violation(&vol->alarm, 0, 1, false, 0), -EIO);
	CU_ASSERT_EQUAL(vol->alarm.integrity_errors, 0);
}

static void
a_close_also_waits_for_a_flush_before_an_alarm(void)
{
	struct pac_volume *vol = volume_with(PAC_STATE_ONLINE, true, 1);

	vol->rt.phase = PAC_PHASE_CLOSE;
	vol->flusher.state = PAC_FLUSHER_FLUSH;
	pac_alarm_violation(&vol->alarm, 0, 1, false, 0);
	CU_ASSERT_EQUAL(vol->alarm.integrity_errors, 0);
	CU_ASSERT_EQUAL(vol->alarm.suspect_count, 1);
}

UT_SUITE(UT_TEST(another_owner_may_have_written),
	 UT_TEST(a_close_also_waits_for_a_flush_before_an_alarm),
	 UT_TEST(unflushed_writes_may_have_been_lost),
	 UT_TEST(the_alarm_stays_if_no_write_can_have_been_lost),
	 UT_TEST(a_suspect_is_dropped_if_its_flush_never_starts));
