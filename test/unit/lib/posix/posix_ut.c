/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "ut.h"
#include "posix/posix.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#define BASE_BYTES  (32u << 20)
#define VOLUME_MIB  8
#define DATA_OFFSET (3 * PAC_BLOCK_SIZE)
#define DATA_BLOCKS 300
#define DATA_BYTES  (DATA_BLOCKS * PAC_BLOCK_SIZE)

static struct pac_posix g_volume;
static struct pac_posix_params g_params;
static struct pac_options g_opts;
static struct pac_error g_err;
static uint8_t g_data[DATA_BYTES], g_read[DATA_BYTES];
static char g_warning[1024];

static void
warning_keep(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(g_warning, sizeof(g_warning), format, args);
	va_end(args);
}

static const char *
base_make(const char *name)
{
	const char *path = ut_path(name);

	ut_write_file(path, "", 0);
	UT_REQUIRE(truncate(path, BASE_BYTES) == 0);
	return path;
}

static void
key_make(void)
{
	uint8_t key[PAC_KEY_SIZE];

	ut_random_fill(key, sizeof(key));
	ut_write_file(g_params.key_file, key, sizeof(key));
}

static void
files_make(void)
{
	static char anchor[PATH_MAX];

	setenv("PAC_RUNTIME_DIR", ut_path("run"), 1);
	snprintf(anchor, sizeof(anchor), "file:%s", ut_path("anchor"));
	g_params = (struct pac_posix_params){ .base = base_make("base"),
					      .key_file = ut_path("key"),
					      .anchor = anchor,
					      .writable = true,
					      .warn = warning_keep };
	key_make();
	pac_options_init(&g_opts);
	g_warning[0] = '\0';
}

static int
volume_start(void)
{
	return pac_posix_attach(&g_volume, &g_params, &g_opts, &g_err) ?:
		       pac_posix_open(&g_volume, &g_volume.anchor, &g_opts, &g_err);
}

static void
volume_stop(void)
{
	CU_ASSERT(pac_posix_detach(&g_volume, 0, &g_err) == 0);
}

/* Format the files, write g_data, and leave the volume open. */
static void
volume_fill(void)
{
	g_opts.format = true;
	g_opts.size_mib = VOLUME_MIB;
	UT_REQUIRE(volume_start() == 0);
	g_opts.format = false;
	ut_random_fill(g_data, DATA_BYTES);
	UT_REQUIRE(pac_posix_write(&g_volume, DATA_OFFSET, g_data, DATA_BYTES, &g_err) == 0);
}

static bool
volume_holds_data(void)
{
	memset(g_read, 0xff, DATA_BYTES);
	return pac_posix_read(&g_volume, DATA_OFFSET, g_read, DATA_BYTES, &g_err) == 0 &&
	       memcmp(g_read, g_data, DATA_BYTES) == 0;
}

static void
round_trip(void)
{
	volume_fill();
	CU_ASSERT(pac_posix_zero(&g_volume, DATA_OFFSET, 2 * PAC_BLOCK_SIZE, &g_err) == 0);
	memset(g_data, 0, 2 * PAC_BLOCK_SIZE);
	CU_ASSERT(volume_holds_data());
	volume_stop();

	UT_REQUIRE(volume_start() == 0);
	CU_ASSERT(g_volume.info.size == VOLUME_MIB << 20);
	CU_ASSERT(pac_posix_check_online(&g_volume, &g_err) == 0);
	CU_ASSERT(volume_holds_data());
	volume_stop();
	CU_ASSERT_STRING_EQUAL(g_warning, "");
}

static void
test_writes_and_zeroes_outlast_a_reopen(void)
{
	files_make();
	round_trip();
}

static void
test_two_bases_outlast_a_reopen(void)
{
	files_make();
	g_params.meta = base_make("meta");
	round_trip();
}

static void
test_flush_seals_the_writes(void)
{
	struct pac_stats before, after;

	files_make();
	g_opts.tuning.seal_interval_ms = 0;
	volume_fill();
	pac_volume_get_stats(g_volume.host.vol, &before);
	CU_ASSERT(pac_posix_flush(&g_volume, &g_err) == 0);
	pac_volume_get_stats(g_volume.host.vol, &after);
	CU_ASSERT(before.unsealed_blocks == DATA_BLOCKS);
	CU_ASSERT(after.unsealed_blocks == 0);
	CU_ASSERT(after.seal_counter > before.seal_counter);
	volume_stop();
}

static void
test_bad_ranges_are_refused(void)
{
	files_make();
	volume_fill();
	CU_ASSERT(pac_posix_read(&g_volume, 1, g_read, PAC_BLOCK_SIZE, &g_err) == PAC_E_INVALID);
	CU_ASSERT(pac_posix_write(&g_volume, DATA_OFFSET, g_read, 100, &g_err) == PAC_E_INVALID);
	CU_ASSERT(pac_posix_zero(&g_volume, g_volume.info.size, PAC_BLOCK_SIZE, &g_err) ==
		  PAC_E_INVALID);
	CU_ASSERT(volume_holds_data());
	volume_stop();
}

static void
test_inspected_volume_takes_no_writes(void)
{
	files_make();
	volume_fill();
	volume_stop();

	g_params.writable = false;
	g_opts.inspect = true;
	UT_REQUIRE(volume_start() == 0);
	CU_ASSERT(pac_posix_zero(&g_volume, DATA_OFFSET, DATA_BYTES, &g_err) == PAC_E_READ_ONLY);
	CU_ASSERT(volume_holds_data());
	volume_stop();
}

static void
test_base_has_one_user(void)
{
	struct pac_posix rival;

	files_make();
	volume_fill();
	CU_ASSERT(pac_posix_attach(&rival, &g_params, &g_opts, &g_err) == PAC_E_IN_USE);
	CU_ASSERT(pac_posix_detach(&rival, PAC_E_IN_USE, &g_err) == PAC_E_IN_USE);
	CU_ASSERT(volume_holds_data());
	volume_stop();
}

static void
test_wrong_key_is_refused(void)
{
	files_make();
	volume_fill();
	volume_stop();

	key_make();
	CU_ASSERT(volume_start() == PAC_E_WRONG_KEY);
	volume_stop();
}

/* Without a cipher, a block can be found in the base by its contents. */
static void
first_block_damage(void)
{
	int fd = open(g_params.base, O_RDWR);
	off_t at = -(off_t)PAC_BLOCK_SIZE;

	do {
		at += PAC_BLOCK_SIZE;
		UT_REQUIRE(pread(fd, g_read, PAC_BLOCK_SIZE, at) == PAC_BLOCK_SIZE);
	} while (memcmp(g_read, g_data, PAC_BLOCK_SIZE) != 0);
	g_read[0] ^= 1;
	CU_ASSERT(pwrite(fd, g_read, 1, at) == 1);
	close(fd);
}

static void
range_keep(void *arg, const struct pac_range *range)
{
	*(struct pac_range *)arg = *range;
}

static int
watch_go_on(const struct pac_progress *progress, struct pac_error *err)
{
	(void)err;
	CU_ASSERT(progress->state == PAC_TASK_RUNNING);
	return 0;
}

static int
watch_stop(const struct pac_progress *progress, struct pac_error *err)
{
	return pac_error_set(err, -EINTR, "stopped in %s", progress->phase);
}

static void
test_damage_fails_a_read_and_shows_in_a_scrub(void)
{
	struct pac_range bad = {};
	const struct pac_scrub_options scrub = { .bad = range_keep, .arg = &bad };

	files_make();
	g_opts.cipher = PAC_CIPHER_NONE;
	volume_fill();
	volume_stop();
	first_block_damage();

	UT_REQUIRE(volume_start() == 0);
	CU_ASSERT(pac_posix_read(&g_volume, DATA_OFFSET, g_read, DATA_BYTES, &g_err) ==
		  PAC_E_DAMAGED);
	CU_ASSERT(pac_posix_scrub(&g_volume, &scrub, watch_go_on, &g_err) == 0);
	CU_ASSERT(bad.block == DATA_OFFSET / PAC_BLOCK_SIZE && bad.count == 1);
	CU_ASSERT(strstr(g_warning, "block 3 is not what was written") != NULL);
	volume_stop();
}

static void
test_watcher_stops_a_scrub(void)
{
	const struct pac_scrub_options scrub = {};
	struct pac_stats stats;

	files_make();
	volume_fill();
	CU_ASSERT(pac_posix_scrub(&g_volume, &scrub, watch_stop, &g_err) == -EINTR);
	pac_volume_get_stats(g_volume.host.vol, &stats);
	CU_ASSERT(stats.scrub.state == PAC_TASK_STOPPED);
	volume_stop();
}

UT_SUITE(UT_TEST(test_writes_and_zeroes_outlast_a_reopen), UT_TEST(test_two_bases_outlast_a_reopen),
	 UT_TEST(test_flush_seals_the_writes), UT_TEST(test_bad_ranges_are_refused),
	 UT_TEST(test_inspected_volume_takes_no_writes), UT_TEST(test_base_has_one_user),
	 UT_TEST(test_wrong_key_is_refused), UT_TEST(test_damage_fails_a_read_and_shows_in_a_scrub),
	 UT_TEST(test_watcher_stops_a_scrub));
