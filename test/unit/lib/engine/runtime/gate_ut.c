/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* The gate's counted pauses, and what reactors see of them. */

#include "ut.h"

#include "engine/runtime/runtime.h"

#define HOLDERS 4

static void
test_an_activity_resumes_when_its_last_holder_lets_go(void)
{
	struct pac_runtime rt = {};
	uint32_t first = 0, second = 0;

	pac_gate_hold(&rt, &first, PAC_GATE_APPLY | PAC_GATE_SEALS);
	pac_gate_hold(&rt, &second, PAC_GATE_APPLY);
	pac_gate_hold(&rt, &first, 0);
	CU_ASSERT(pac_is_paused(&rt, PAC_GATE_APPLY) && !pac_is_paused(&rt, PAC_GATE_SEALS));
	pac_gate_hold(&rt, &second, 0);
	CU_ASSERT(!pac_is_paused(&rt, PAC_GATE_APPLY));
}

static void
test_a_holder_counts_once(void)
{
	struct pac_runtime rt = {};
	uint32_t held = 0;

	pac_gate_hold(&rt, &held, PAC_GATE_CHANGES);
	pac_gate_hold(&rt, &held, PAC_GATE_CHANGES);
	pac_gate_hold(&rt, &held, 0);
	CU_ASSERT(!pac_is_paused(&rt, PAC_GATE_CHANGES));
}

static void
test_what_is_paused_is_what_anybody_holds(void)
{
	struct pac_runtime rt = {};
	uint32_t held[HOLDERS] = {}, asked[HOLDERS] = {};

	for (int step = 0; step < 1000; step++) {
		uint32_t holder = ut_random_below(HOLDERS), all = 0;

		asked[holder] = ut_random_below(2) ? ut_random_below(1u << PAC_ACTIVITIES) : 0;
		pac_gate_hold(&rt, &held[holder], asked[holder]);
		for (int i = 0; i < HOLDERS; i++) {
			all |= asked[i];
		}
		UT_REQUIRE(rt.gate.paused == all);
		UT_REQUIRE(rt.shared.lookups_paused == ((all & PAC_GATE_LOOKUPS) != 0));
	}
}

static void
test_reactors_of_a_fenced_volume_never_resume_lookups(void)
{
	struct pac_runtime rt = {};
	uint32_t held = 0;

	pac_gate_hold(&rt, &held, PAC_GATE_LOOKUPS);
	rt.state = PAC_STATE_FENCED;
	pac_gate_hold(&rt, &held, 0);
	CU_ASSERT(!pac_is_paused(&rt, PAC_GATE_LOOKUPS) && rt.shared.lookups_paused);
}

UT_SUITE(UT_TEST(test_an_activity_resumes_when_its_last_holder_lets_go),
	 UT_TEST(test_a_holder_counts_once), UT_TEST(test_what_is_paused_is_what_anybody_holds),
	 UT_TEST(test_reactors_of_a_fenced_volume_never_resume_lookups));
