/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "ut.h"
#include "rig.h"

#include "engine/maintenance/footprint.h"

#define GIB (1ULL << 30)

static uint64_t g_before;

static void
begin(void)
{
	rig_init();
	g_before = rig_resident();
}

static uint64_t
resident_mib(void)
{
	uint64_t now = rig_resident();

	return (now - PAC_MIN(now, g_before)) / RIG_MIB;
}

/* Whether the last operation has left little resident, and has taken few polls. */
static bool
was_light(void)
{
	uint64_t polls = g_rig.meter.polls;

	g_rig.meter.polls = 0;
	return resident_mib() <= 32 && polls <= 1000;
}

static void
test_capacity_costs_nothing(void)
{
	static const uint64_t tibs[] = { 64, 1024 };

	for (size_t i = 0; i < PAC_COUNTOF(tibs); i++) {
		uint64_t mib = tibs[i] * RIG_TIB_MIBS;
		const struct rig_scatter low = { 10, 2, 1024 * PAC_MIB_BLOCKS };
		const struct rig_scatter all = { 10, 2, mib * PAC_MIB_BLOCKS };

		begin();
		/* The rig has no limit on memory, so nothing would bound the default cache. */
		g_rig.opts.tuning.cache_mib = 2048;
		UT_REQUIRE(rig_format(1024) == 0 && was_light());
		rig_write(&low, 1);
		/* The second growth leaves the first one's metadata between physical blocks. */
		UT_REQUIRE(rig_grow(mib / 2) == 0 && was_light());
		UT_REQUIRE(rig_grow(mib) == 0 && was_light());
		CU_ASSERT(rig_holds(&low, 1));
		rig_write(&all, 2);
		UT_REQUIRE(rig_close() == 0 && was_light());
		UT_REQUIRE(rig_open() == 0 && was_light());
		CU_ASSERT(pac_space_available(&g_rig.vol->space) ==
			  g_rig.vol->sb.layout.pblocks - (2 * 10 * 2 - 2));
		CU_ASSERT(rig_resize_cache(32) == 0 && was_light());
		CU_ASSERT(rig_scrub(true) == 0 && was_light());
		CU_ASSERT(rig_holds(&all, 2));
		rig_discard_all();
		CU_ASSERT(rig_holds(&all, 0) && rig_holds(&low, 0) && resident_mib() <= 32);
		CU_ASSERT(rig_destroy() == 0 && resident_mib() <= 4);
		rig_fini();
	}
}

static void
test_scattered_writes_cost_a_few_pages_each(void)
{
	const struct rig_scatter scatter = { 4000, 1, PAC_MAX_BLOCKS };

	begin();
	g_rig.opts.tuning.cache_mib = 1;
	UT_REQUIRE(rig_format(1024 * RIG_TIB_MIBS) == 0);
	rig_write(&scatter, 1);
	rig_crash();
	UT_REQUIRE(rig_open() == 0);
	CU_ASSERT(rig_holds(&scatter, 1));
	CU_ASSERT(resident_mib() <= 16 + scatter.leaves * 7 * PAC_BLOCK_SIZE / RIG_MIB);
	rig_fini();
}

static void
test_a_full_volume_opens_in_slices_and_keeps_to_its_footprint(void)
{
	const struct rig_scatter scatter = { 100, 2, RIG_TIB_MIBS * PAC_MIB_BLOCKS };
	uint64_t available, pblocks, footprint_mib, bit_pages;

	begin();
	g_rig.opts.tuning.cache_mib = 1;
	g_rig.opts.tuning.queue_size = 1024;
	UT_REQUIRE(rig_format(RIG_TIB_MIBS) == 0);
	rig_write(&scatter, 1);
	UT_REQUIRE(rig_close() == 0 && rig_open() == 0);
	rig_pretend_full();
	UT_REQUIRE(rig_close() == 0);

	g_rig.meter.surveys = 0;
	UT_REQUIRE(rig_open() == 0);
	pblocks = g_rig.vol->sb.layout.pblocks;
	available = pac_space_available(&g_rig.vol->space);
	footprint_mib = pac_footprint(&g_rig.vol->sb.layout, &g_rig.opts) / RIG_MIB;
	CU_ASSERT(g_rig.meter.surveys >= pblocks >> 22);
	CU_ASSERT(available > pblocks / 20 && available < pblocks / 12);
	CU_ASSERT(resident_mib() > footprint_mib * 3 / 4 && resident_mib() <= footprint_mib + 12);

	/* Here the bitmaps gain a level, and the tables are large enough to be remapped. */
	bit_pages = g_rig.vol->sb.layout.bitmaps[PAC_BITMAP_ALLOCATED].first[1];
	UT_REQUIRE(rig_grow(64 * RIG_TIB_MIBS) == 0);
	CU_ASSERT(pac_is_zero(&g_rig.vol->bitmaps[PAC_BITMAP_ALLOCATED].pages[bit_pages],
			      PAC_BLOCK_SIZE));
	CU_ASSERT(resident_mib() <= footprint_mib + 12);
	available += g_rig.vol->sb.layout.pblocks - pblocks;
	CU_ASSERT(pac_space_available(&g_rig.vol->space) == available);
	UT_REQUIRE(rig_close() == 0 && rig_open() == 0);
	CU_ASSERT(pac_space_available(&g_rig.vol->space) == available);
	CU_ASSERT(rig_holds(&scatter, 1));
	CU_ASSERT(rig_close() == 0 && resident_mib() <= 4);
	rig_fini();
}

/* The size that a refusal ends with. */
static uint64_t
advised_mib(void)
{
	return strtoull(strrchr(g_rig.error.message, ' '), NULL, 10);
}

static void
test_only_a_format_or_a_growth_is_refused_for_memory(void)
{
	const struct rig_scatter scatter = { 10, 1, 64 * RIG_TIB_MIBS * PAC_MIB_BLOCKS };
	uint64_t seals, advised;

	begin();
	/* About what the kernel leaves of 8 GiB. */
	g_rig.memory_limit = 7 * GIB + GIB / 2;
	CU_ASSERT(rig_format(128 * RIG_TIB_MIBS) == PAC_E_NO_MEMORY);
	CU_ASSERT(strstr(g_rig.error.message, "only 6720,") != NULL);
	CU_ASSERT(rig_open() == PAC_E_ANCHOR_MISSING);
	UT_REQUIRE(rig_format(64 * RIG_TIB_MIBS) == 0);
	rig_write(&scatter, 1);

	UT_REQUIRE(rig_checkpoint() == 0);
	seals = g_rig.vol->sb.anchored.counter;
	UT_REQUIRE(rig_grow(128 * RIG_TIB_MIBS) == PAC_E_NO_MEMORY);
	advised = advised_mib();
	CU_ASSERT(rig_grow(advised + advised / 50) == PAC_E_NO_MEMORY);
	CU_ASSERT(g_rig.vol->sb.anchored.counter == seals && g_rig.vol->sb.header.growths == 0);
	CU_ASSERT(rig_grow(advised) == 0);

	g_rig.memory_limit = GIB / 4;
	UT_REQUIRE(rig_close() == 0 && rig_open() == 0);
	CU_ASSERT(rig_grow(advised) == 0 && rig_holds(&scatter, 1));
	rig_fini();
}

UT_SUITE(UT_TEST(test_capacity_costs_nothing), UT_TEST(test_scattered_writes_cost_a_few_pages_each),
	 UT_TEST(test_a_full_volume_opens_in_slices_and_keeps_to_its_footprint),
	 UT_TEST(test_only_a_format_or_a_growth_is_refused_for_memory));
