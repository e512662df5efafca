/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "ut.h"
#include "engine/options.h"

static bool
is_refused(const struct pac_options *opts, const char *name)
{
	struct pac_error err = {};

	return pac_options_check(opts, &err) == PAC_E_INVALID && strstr(err.message, name) != NULL;
}

/* With the other options at their defaults, good is accepted, and bad is refused by name. */
#define CHECK_EDGE(field, good, bad)                            \
	do {                                                    \
		struct pac_options opts;                        \
		struct pac_error err;                           \
		pac_options_init(&opts);                        \
		opts.field = (good);                            \
		CU_ASSERT(pac_options_check(&opts, &err) == 0); \
		opts.field = (bad);                             \
		CU_ASSERT(is_refused(&opts, #field));           \
	} while (0)

static void
test_ranges(void)
{
	CHECK_EDGE(size_mib, 1ULL << 30, (1ULL << 30) + 1);
	CHECK_EDGE(size_mib, 0, UINT64_MAX);
	CHECK_EDGE(block_size, 512, 520);
	CHECK_EDGE(block_size, 4096, 1024);
	CHECK_EDGE(spare_percent, 100, 101);
	CHECK_EDGE(anchor_timeout_ms, 1, 0);
	CHECK_EDGE(cache_mib, 1, 0);
	CHECK_EDGE(cache_mib, 65536, UINT32_MAX);
	CHECK_EDGE(queue_size, 64, 63);
	CHECK_EDGE(queue_size, 1048576, 1048577);
	CHECK_EDGE(high_watermark, 100, 101);
	CHECK_EDGE(update_rate, 0, UINT32_MAX);
	CHECK_EDGE(seal_interval_ms, 0, UINT32_MAX);
}

static void
test_options_that_depend_on_others(void)
{
	CHECK_EDGE(low_watermark, opts.high_watermark - 1, opts.high_watermark);
	CHECK_EDGE(high_watermark, opts.low_watermark + 1, opts.low_watermark);
	CHECK_EDGE(force, false, true);
}

static void
test_defaults_are_safe(void)
{
	struct pac_options opts;

	memset(&opts, 0xff, sizeof(opts));
	pac_options_init(&opts);
	CU_ASSERT(!opts.format && !opts.force);
	CU_ASSERT(opts.write_mode == PAC_WRITE_JOURNALED && opts.seal_mode == PAC_SEAL_JOURNAL);
	CU_ASSERT(opts.seal_interval_ms > 0);
	CU_ASSERT(opts.limits.generation_shift <= 32);
}

static void
test_mode_names(void)
{
	enum pac_write_mode write_mode = PAC_WRITE_JOURNALED;
	enum pac_seal_mode seal_mode = PAC_SEAL_JOURNAL;
	struct pac_error err;

	CU_ASSERT(pac_seal_mode_parse("Root", &seal_mode, &err) == 0 && seal_mode == PAC_SEAL_ROOT);
	CU_ASSERT(pac_seal_mode_parse("roo", &seal_mode, &err) == PAC_E_INVALID);
	CU_ASSERT(seal_mode == PAC_SEAL_ROOT && strstr(err.message, "journal") != NULL);
	CU_ASSERT_STRING_EQUAL(pac_seal_mode_name(PAC_SEAL_JOURNAL), "journal");

	for (enum pac_write_mode mode = 0; mode <= PAC_WRITE_THROUGH; mode++) {
		CU_ASSERT(pac_write_mode_parse(pac_write_mode_name(mode), &write_mode, &err) == 0);
		CU_ASSERT(write_mode == mode);
		CU_ASSERT(pac_write_mode_parse("", &write_mode, &err) == PAC_E_INVALID);
		CU_ASSERT(strstr(err.message, pac_write_mode_name(mode)) != NULL);
	}
	CU_ASSERT_STRING_EQUAL(pac_write_mode_name(PAC_WRITE_BACK), "write_back");
	CU_ASSERT_STRING_EQUAL(pac_write_mode_name(PAC_WRITE_THROUGH), "write_through");
}

UT_SUITE(UT_TEST(test_ranges), UT_TEST(test_options_that_depend_on_others),
	 UT_TEST(test_defaults_are_safe), UT_TEST(test_mode_names));
