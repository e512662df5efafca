/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Random operations against the reference, on an honest disk that dies, fills and fails. After a
 * crash, the file system must hold the result of every synced operation and of the next few.
 */

#include "fs/core/state.h"
#include "model.h"
#include "ut.h"

#define OPS 300

enum hazard {
	CRASHES = 1,
	FILLS = 2,
	FAILS = 4,
};

static unsigned int g_hazards;
static struct {
	uint64_t crashes, refusals, failures, overlaps;
} g_seen;

static void
require_same(void)
{
	struct verdict verdict;
	struct pacfs_status status;

	g_disk.fails_at = 0;
	verdict = model_compare();
	UT_REQUIRE(!verdict.differs && verdict.failed == 0);
	pacfs_status(g_model.fs, &status);
	UT_REQUIRE(status.violations == 0 && (status.bad_copies == 0 || g_disk.failures > 0));
}

static bool
has_ended(void)
{
	struct pacfs_status status;

	pacfs_status(g_model.fs, &status);
	UT_REQUIRE(!status.stopped || g_disk.dead || g_disk.failures > 0);
	return g_disk.dead || status.stopped;
}

/* The recovery may crash too. */
static void
crash_recover(bool is_open)
{
	uint32_t issued = g_model.count;
	struct verdict verdict;
	struct pac_error err;

	do {
		g_disk.dead = true;
		if (is_open) {
			pacfs_close(g_model.fs, &err);
		}
		disk_restart(ut_random_below(4) != 0);
		g_seen.crashes++;
		g_disk.dies_at =
			ut_random_below(3) == 0 ? g_disk.events + 1 + ut_random_below(12) : 0;
		is_open = pacfs_open(&g_model.params, &g_model.fs, &err) == 0;
		UT_REQUIRE(is_open || g_disk.dead);
	} while (g_disk.dead);
	g_disk.dies_at = 0;

	model_replay(g_model.synced);
	while ((verdict = model_compare()).differs) {
		UT_REQUIRE(g_model.count < issued);
		model_apply_to_reference(&g_model.ops[g_model.count++]);
	}
	g_model.synced = g_model.count;
	require_same();
}

/* An operation that fails must change nothing, unless it was cut short by a crash. */
static void
op_run(void)
{
	uint64_t failures = g_disk.failures;
	struct op op;
	int rc;

	do {
		model_choose(&op);
	} while (op.type == OP_ZERO && g_hazards & (FILLS | FAILS));
	rc = model_apply(&op);
	if (has_ended()) {
		g_model.ops[g_model.count++] = op;
	} else if (rc == -ENOSPC) {
		UT_REQUIRE(g_disk.full && op.type != OP_UNLINK && op.type != OP_RMDIR);
		UT_REQUIRE(op.type != OP_TRUNCATE || op.offset > 0);
		g_seen.refusals++;
	} else if (rc == -EIO) {
		UT_REQUIRE(g_disk.failures > failures || g_model.fs->sealer.undecided);
		g_seen.failures++;
	} else {
		UT_REQUIRE(rc == model_apply_to_reference(&op));
		g_model.ops[g_model.count++] = op;
	}
}

static void
ops_overlap(void)
{
	for (uint64_t count = ut_random_below(8); count > 0 && !has_ended(); count--) {
		op_run();
		g_seen.overlaps++;
	}
}

/* Only one thread runs, so a call in the middle of a seal must not need a seal itself. */
static void
sync_run(void)
{
	uint64_t failures = g_disk.failures;
	uint32_t count = g_model.count;
	int rc;

	g_disk.meanwhile = g_disk.full ? NULL : ops_overlap;
	rc = pacfs_sync(g_model.fs);
	g_disk.meanwhile = NULL;
	UT_REQUIRE(rc == 0 || g_disk.dead || g_disk.anchor_down || g_disk.failures > failures);
	g_model.synced = rc == 0 ? count : g_model.synced;
}

static void
hazards_arm(void)
{
	if (g_hazards & CRASHES && g_disk.dies_at == 0 && ut_random_below(4) == 0) {
		g_disk.dies_at = g_disk.events + 1 + ut_random_below(ut_random_below(2) ? 40 : 200);
	}
	if (g_hazards & FILLS && ut_random_below(30) == 0) {
		g_disk.full = !g_disk.full;
	}
	if (g_hazards & FAILS && g_disk.fails_at == 0) {
		g_disk.fails_at = g_disk.events + 1 + ut_random_below(60);
	}
	if (g_hazards & FAILS && ut_random_below(g_disk.anchor_down ? 10 : 100) == 0) {
		g_disk.anchor_down = !g_disk.anchor_down;
		/* As the timer would, repeat a seal whose outcome is unknown. */
		g_disk.fails_at = 0;
		sync_run();
	}
}

static void
remount(void)
{
	bool ended = has_ended();
	struct pac_error err;

	g_disk.fails_at = 0;
	if (pacfs_close(g_model.fs, &err) == 0) {
		g_model.synced = g_model.count;
	} else {
		UT_REQUIRE(ended || g_disk.dead || g_disk.anchor_down);
	}
	crash_recover(false);
}

static void
seeds_run(unsigned int hazards, uint64_t seeds)
{
	g_hazards = hazards;
	memset(&g_seen, 0, sizeof(g_seen));
	for (uint64_t seed = 0; seed < seeds; seed++) {
		model_begin(hazards * 1000 + seed);
		for (int i = 0; i < OPS; i++) {
			uint64_t point = ut_random_below(100);

			hazards_arm();
			if (has_ended()) {
				crash_recover(true);
			} else if (point == 0) {
				remount();
			} else if (point < 10) {
				sync_run();
			} else {
				op_run();
			}
		}
		remount();
		model_end();
	}
}

static void
test_crashes(void)
{
	seeds_run(CRASHES, 8);
	CU_ASSERT(g_seen.crashes > 50 && g_seen.overlaps > 100);
}

static void
test_a_full_store(void)
{
	seeds_run(FILLS, 3);
	CU_ASSERT(g_seen.refusals > 20);
}

static void
test_crashes_of_a_full_store(void)
{
	seeds_run(CRASHES | FILLS, 3);
	CU_ASSERT(g_seen.crashes > 10 && g_seen.refusals > 10);
}

static void
test_a_failing_disk_and_anchor(void)
{
	seeds_run(CRASHES | FAILS, 4);
	CU_ASSERT(g_seen.failures > 10);
}

UT_SUITE(UT_TEST(test_crashes), UT_TEST(test_a_full_store), UT_TEST(test_crashes_of_a_full_store),
	 UT_TEST(test_a_failing_disk_and_anchor));
