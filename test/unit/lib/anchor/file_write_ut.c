/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* How a file: anchor writes, and what is left when a write fails or its process dies. */

#include "file_rig.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

static void
test_order_of_steps(void)
{
	struct pac_anchor *anchor = anchor_holding(1);

	CU_ASSERT(swap_takes(anchor, 1, 2, "ws"));
	CU_ASSERT(swap_takes(anchor, 2, 2, ""));
	CU_ASSERT(swap_takes(anchor, 2, 3, "ws"));
	CU_ASSERT(swap_takes(anchor, 2, 3, ""));
	pac_anchor_release(anchor);

	anchor = anchor_at("a");
	g_steps[0] = '\0';
	CU_ASSERT(anchor_load(anchor) == 3);
	CU_ASSERT_STRING_EQUAL(g_steps, "lfed");
	CU_ASSERT(swap_takes(anchor, 3, 3, ""));
	CU_ASSERT(swap_takes(anchor, 3, 4, "lfrd"));
	CU_ASSERT(swap_takes(anchor, 4, 5, "ws"));
	pac_anchor_release(anchor);
}

static void
test_file_with_dax_is_never_overwritten(void)
{
	struct pac_anchor *anchor = anchor_holding(1);

	g_attributes = STATX_ATTR_DAX;
	CU_ASSERT(swap_takes(anchor, 1, 2, "lfrd"));
	CU_ASSERT(swap_takes(anchor, 2, 3, "lfrd"));
	g_attributes = 0;
	pac_anchor_release(anchor);
}

static void
test_failed_step_can_be_repeated(void)
{
	struct pac_anchor *anchor = anchor_holding(0);

	for (int i = 0; i < 3; i++) {
		char step = "frd"[i];

		CU_ASSERT(anchor_load(anchor) == i);
		hook(step, disk_fails);
		CU_ASSERT(anchor_swap(anchor, i, i + 1) == PAC_E_ANCHOR_DOWN);
		CU_ASSERT(message_names(strerror(EIO)));
		CU_ASSERT(count_entries(ut_path("")) == 1);
		CU_ASSERT(load_afresh("a") == PAC_E_IN_USE);
		CU_ASSERT(anchor_load(anchor) == (step == 'd' ? i + 1 : i));
		CU_ASSERT(anchor_swap(anchor, i, i + 1) == 0);
	}
	hook('d', disk_fails);
	CU_ASSERT(anchor_load(anchor) == PAC_E_ANCHOR_DOWN);
	CU_ASSERT(load_afresh("a") == PAC_E_IN_USE);
	pac_anchor_release(anchor);
}

static void
test_failed_overwrite_is_repeated_in_a_new_file(void)
{
	struct pac_anchor *anchor = anchor_holding(0);

	for (int i = 0; i < 2; i++) {
		hook("ws"[i], disk_fails);
		CU_ASSERT(anchor_swap(anchor, i, i + 1) == PAC_E_ANCHOR_DOWN);
		CU_ASSERT(message_names(strerror(EIO)));
		CU_ASSERT(load_afresh("a") == PAC_E_IN_USE);
		CU_ASSERT(swap_takes(anchor, i, i + 1, "lfrd"));
	}
	CU_ASSERT(swap_takes(anchor, 2, 3, "ws"));
	pac_anchor_release(anchor);
}

static void
test_short_overwrite_is_undone(void)
{
	struct pac_anchor *anchor = anchor_holding(1);
	struct rlimit usual;
	int rc;

	signal(SIGXFSZ, SIG_IGN);
	UT_REQUIRE(getrlimit(RLIMIT_FSIZE, &usual) == 0);
	UT_REQUIRE(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 100, usual.rlim_max }) == 0);
	rc = anchor_swap(anchor, 1, 2);
	UT_REQUIRE(setrlimit(RLIMIT_FSIZE, &usual) == 0);
	CU_ASSERT(rc == PAC_E_ANCHOR_DOWN);
	pac_anchor_release(anchor);
	CU_ASSERT(load_afresh("a") == 1);
}

/* Leaves a mixture of records 1 and 2. */
static int
disk_tears(void)
{
	struct pac_anchor_call call = swap_call(1, 2);

	memcpy(call.record, call.expected, 100);
	ut_write_file(g_path, call.record, PAC_ANCHOR_SIZE);
	return EIO;
}

static void
test_damage_by_a_failed_overwrite_is_repaired(void)
{
	struct pac_anchor *anchor = anchor_holding(1);

	hook('s', disk_tears);
	CU_ASSERT(anchor_swap(anchor, 1, 2) == PAC_E_ANCHOR_DOWN);
	hook('f', disk_fails);
	CU_ASSERT(anchor_swap(anchor, 1, 2) == PAC_E_ANCHOR_DOWN);
	CU_ASSERT(swap_takes(anchor, 1, 2, "lfrd"));

	hook('s', disk_fails);
	CU_ASSERT(anchor_swap(anchor, 2, 3) == PAC_E_ANCHOR_DOWN);
	g_unreadable = true;
	CU_ASSERT(swap_takes(anchor, 2, 3, "lfrd"));
	/* No overwrite of the new file has failed. */
	CU_ASSERT(anchor_swap(anchor, 3, 4) == PAC_E_ANCHOR_DOWN);
	g_unreadable = false;
	CU_ASSERT(anchor_load(anchor) == 3);
	pac_anchor_release(anchor);
}

static void
test_repair_does_not_clobber(void)
{
	struct pac_anchor *anchor = anchor_holding(1);

	hook('s', disk_fails);
	CU_ASSERT(anchor_swap(anchor, 1, 2) == PAC_E_ANCHOR_DOWN);
	write_record(g_path, 9);
	CU_ASSERT(anchor_swap(anchor, 1, 2) == PAC_E_IN_USE);

	write_record(g_path, 2);
	write_record(ut_path("other"), 9);
	UT_REQUIRE(rename(ut_path("other"), g_path) == 0);
	CU_ASSERT(anchor_swap(anchor, 1, 2) == PAC_E_IN_USE);
	pac_anchor_release(anchor);
	CU_ASSERT(load_afresh("a") == 9);
}

static int
disk_shows_old_record(void)
{
	write_record(g_path, 1);
	return 0;
}

static void
test_load_does_not_trust_the_cache(void)
{
	struct pac_anchor *anchor = anchor_holding(1);

	hook('s', disk_fails);
	CU_ASSERT(anchor_swap(anchor, 1, 2) == PAC_E_ANCHOR_DOWN);
	pac_anchor_release(anchor);
	hook('e', disk_shows_old_record);
	CU_ASSERT(load_afresh("a") == 1);
}

static void
test_record_that_may_not_be_durable_is_written_again(void)
{
	struct pac_anchor *anchor = anchor_finding(1);
	const char *copy = ut_path("copy");

	hook('d', disk_fails);
	CU_ASSERT(anchor_swap(anchor, 1, 2) == PAC_E_ANCHOR_DOWN);
	g_steps[0] = '\0';
	CU_ASSERT(anchor_swap(anchor, 1, 2) == 0);
	CU_ASSERT_STRING_EQUAL(g_steps, "lfrd");

	write_record(copy, 2);
	UT_REQUIRE(rename(copy, g_path) == 0);
	g_steps[0] = '\0';
	CU_ASSERT(anchor_swap(anchor, 2, 2) == 0);
	CU_ASSERT_STRING_EQUAL(g_steps, "llfrd");
	CU_ASSERT(load_afresh("a") == PAC_E_IN_USE);

	/* An overwrite would leave the file's name unsynced. */
	CU_ASSERT(anchor_load(anchor) == 2);
	hook('d', disk_fails);
	CU_ASSERT(anchor_swap(anchor, 2, 3) == PAC_E_ANCHOR_DOWN);
	CU_ASSERT(swap_takes(anchor, 3, 4, "lfrd"));
	pac_anchor_release(anchor);
}

static void
test_temporary_file_that_cannot_be_removed(void)
{
	struct pac_anchor *anchor = anchor_finding(1);

	UT_REQUIRE(mkdir(ut_path(".a.pac-swap"), 0700) == 0);
	CU_ASSERT(anchor_swap(anchor, 1, 2) == PAC_E_ANCHOR_DOWN && message_names(".a.pac-swap"));
	UT_REQUIRE(rmdir(ut_path(".a.pac-swap")) == 0);
	CU_ASSERT(anchor_swap(anchor, 1, 2) == 0);
	pac_anchor_release(anchor);
}

static int
process_dies(void)
{
	return kill(getpid(), SIGKILL);
}

/* Swap in record, and then overwrite it with the next one. */
static void
swap_and_die(char step, int expected, int record)
{
	const char *dir = ut_path("");
	pid_t child = fork();
	int status;

	if (child == 0) {
		struct pac_anchor *anchor = anchor_at("a");

		hook(step, process_dies);
		_exit(anchor_swap(anchor, expected, record) ?:
			      anchor_swap(anchor, record, record + 1));
	}
	UT_REQUIRE(child > 0 && waitpid(child, &status, 0) == child);
	CU_ASSERT(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
	CU_ASSERT(count_entries(dir) <= 2);
}

static void
test_killed_owner(void)
{
	swap_and_die('r', NONE, 1);
	CU_ASSERT(load_afresh("a") == PAC_E_ANCHOR_MISSING);
	swap_and_die('d', NONE, 1);
	swap_and_die('f', 1, 2);
	swap_and_die('r', 1, 2);
	CU_ASSERT(load_afresh("a") == 1);
	swap_and_die('d', 1, 2);
	CU_ASSERT(load_afresh("a") == 2);
	swap_and_die('w', 2, 3);
	CU_ASSERT(load_afresh("a") == 3);
	swap_and_die('s', 3, 4);
	CU_ASSERT(load_afresh("a") == 5);
	CU_ASSERT(count_entries(ut_path("")) == 1);
}

static sem_t g_stalled, g_resume;

static int
disk_stalls(void)
{
	sem_post(&g_stalled);
	return sem_wait(&g_resume);
}

static void
test_release_does_not_wait_for_the_disk(void)
{
	struct pac_anchor *anchor = anchor_holding(1), *next = anchor_at("a");
	struct pac_anchor_call call = swap_call(1, 2);
	int result;
	sem_t done;

	sem_init(&g_stalled, 0, 0);
	sem_init(&g_resume, 0, 0);
	sem_init(&done, 0, 0);
	hook('s', disk_stalls);
	pac_anchor_submit(anchor, &call, anchor_done, &done);
	sem_wait(&g_stalled);
	pac_anchor_release(anchor);
	result = anchor_load(next);
	CU_ASSERT(result == PAC_E_IN_USE);

	sem_post(&g_resume);
	for (int waited_ms = 0; result == PAC_E_IN_USE && waited_ms < 30000; waited_ms++) {
		usleep(1000);
		result = anchor_load(next);
	}
	CU_ASSERT(result == 2);
	CU_ASSERT(sem_trywait(&done) != 0);
	pac_anchor_release(next);
}

UT_SUITE(UT_TEST(test_order_of_steps), UT_TEST(test_file_with_dax_is_never_overwritten),
	 UT_TEST(test_failed_step_can_be_repeated),
	 UT_TEST(test_failed_overwrite_is_repeated_in_a_new_file),
	 UT_TEST(test_short_overwrite_is_undone),
	 UT_TEST(test_damage_by_a_failed_overwrite_is_repaired),
	 UT_TEST(test_repair_does_not_clobber), UT_TEST(test_load_does_not_trust_the_cache),
	 UT_TEST(test_record_that_may_not_be_durable_is_written_again),
	 UT_TEST(test_temporary_file_that_cannot_be_removed), UT_TEST(test_killed_owner),
	 UT_TEST(test_release_does_not_wait_for_the_disk));
