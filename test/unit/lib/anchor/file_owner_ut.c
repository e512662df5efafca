/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Who owns a file: anchor, and where its path leads. */

#include "file_rig.h"

#include <linux/magic.h>

static void
test_record_outlives_anchor(void)
{
	int descriptors = count_entries("/proc/self/fd");
	struct pac_anchor *anchor = anchor_holding(1);
	struct stat status;

	CU_ASSERT(anchor_swap(anchor, 1, 2) == 0);
	pac_anchor_release(anchor);
	CU_ASSERT(load_afresh("a") == 2);
	CU_ASSERT(stat(g_path, &status) == 0 && status.st_mode == (S_IFREG | 0600));
	CU_ASSERT(count_entries(ut_path("")) == 1);
	CU_ASSERT(count_entries("/proc/self/fd") == descriptors);
}

static void
test_one_owner_at_a_time(void)
{
	struct pac_anchor *owner = anchor_holding(1), *other = anchor_at("a");

	CU_ASSERT(anchor_load(other) == PAC_E_IN_USE && message_names("locked"));
	CU_ASSERT(anchor_swap(other, NONE, 1) == PAC_E_IN_USE);
	CU_ASSERT(anchor_swap(owner, 1, 2) == 0);
	CU_ASSERT(anchor_swap(owner, 7, 8) == PAC_E_IN_USE);
	CU_ASSERT(anchor_swap(other, 2, 3) == PAC_E_IN_USE);
	pac_anchor_release(owner);
	CU_ASSERT(anchor_load(other) == 2);
	CU_ASSERT(load_afresh("a") == PAC_E_IN_USE);
	pac_anchor_release(other);
}

static struct pac_anchor *g_owner;

static int
owner_swaps(void)
{
	return anchor_swap(g_owner, 1, 2);
}

static void
test_lock_on_a_replaced_file_does_not_count(void)
{
	g_owner = anchor_finding(1);
	hook('l', owner_swaps);
	CU_ASSERT(load_afresh("a") == PAC_E_IN_USE);
	CU_ASSERT(anchor_load(g_owner) == 2);
	pac_anchor_release(g_owner);
}

static int
file_appears(void)
{
	write_record(g_path, 9);
	return 0;
}

static void
test_create_does_not_clobber(void)
{
	struct pac_anchor *anchor = anchor_at("a");

	hook('r', file_appears);
	CU_ASSERT(anchor_swap(anchor, NONE, 1) == PAC_E_IN_USE && message_names("exists"));
	CU_ASSERT(anchor_swap(anchor, NONE, 1) == PAC_E_IN_USE);
	CU_ASSERT(load_afresh("a") == 9);
	CU_ASSERT(count_entries(ut_path("")) == 1);
	pac_anchor_release(anchor);
}

static void
test_what_is_no_anchor(void)
{
	static const char *const names[] = { "empty", "short", "long", "directory", "fifo" };
	uint8_t bytes[PAC_ANCHOR_SIZE + 1] = {};

	CU_ASSERT(load_afresh("a") == PAC_E_ANCHOR_MISSING && message_names("does not exist"));
	CU_ASSERT(load_afresh("no/a") == PAC_E_ANCHOR_MISSING);
	CU_ASSERT(count_entries(ut_path("")) == 0);

	ut_write_file(ut_path("empty"), bytes, 0);
	ut_write_file(ut_path("short"), bytes, PAC_ANCHOR_SIZE - 1);
	ut_write_file(ut_path("long"), bytes, PAC_ANCHOR_SIZE + 1);
	UT_REQUIRE(mkdir(ut_path("directory"), 0700) == 0 && mkfifo(ut_path("fifo"), 0600) == 0);
	for (size_t i = 0; i < PAC_COUNTOF(names); i++) {
		struct pac_anchor *anchor = anchor_at(names[i]);

		CU_ASSERT(anchor_swap(anchor, NONE, 0) == PAC_E_IN_USE);
		CU_ASSERT(load_afresh(names[i]) == PAC_E_ANCHOR_DAMAGED &&
			  message_names("512 bytes"));
		pac_anchor_release(anchor);
	}
}

static void
test_create_needs_the_directory(void)
{
	struct pac_anchor *anchor = anchor_at("dir/a");

	CU_ASSERT(anchor_swap(anchor, NONE, 1) == PAC_E_ANCHOR_DOWN);
	CU_ASSERT(message_names("directory must exist"));
	UT_REQUIRE(mkdir(ut_path("dir"), 0700) == 0);
	CU_ASSERT(anchor_swap(anchor, NONE, 1) == 0);
	pac_anchor_release(anchor);
}

static void
test_directory_that_goes_and_returns(void)
{
	struct pac_anchor *anchor = anchor_at("dir/a");

	UT_REQUIRE(mkdir(ut_path("dir"), 0700) == 0 && anchor_swap(anchor, NONE, 1) == 0);
	UT_REQUIRE(rename(ut_path("dir"), ut_path("away")) == 0);
	CU_ASSERT(anchor_swap(anchor, 1, 2) == PAC_E_ANCHOR_DOWN);
	CU_ASSERT(message_names("directory must exist"));
	CU_ASSERT(anchor_remove(anchor, 1) == PAC_E_ANCHOR_DOWN);
	CU_ASSERT(load_afresh("away/a") == PAC_E_IN_USE);
	UT_REQUIRE(rename(ut_path("away"), ut_path("dir")) == 0);
	CU_ASSERT(swap_takes(anchor, 1, 2, "lfrd"));
	pac_anchor_release(anchor);
}

static void
test_symbolic_links(void)
{
	struct pac_anchor *anchor = anchor_at("outer");
	struct stat status;

	UT_REQUIRE(mkdir(ut_path("dir"), 0700) == 0);
	UT_REQUIRE(symlink(ut_path("dir/inner"), ut_path("outer")) == 0);
	UT_REQUIRE(symlink("real", ut_path("dir/inner")) == 0);
	CU_ASSERT(anchor_load(anchor) == PAC_E_ANCHOR_MISSING);
	CU_ASSERT(anchor_swap(anchor, NONE, 1) == 0);
	CU_ASSERT(swap_takes(anchor, 1, 2, "ws"));
	CU_ASSERT(load_afresh("dir/real") == PAC_E_IN_USE);

	write_record(ut_path("other"), 2);
	UT_REQUIRE(unlink(ut_path("dir/inner")) == 0);
	UT_REQUIRE(symlink("../other", ut_path("dir/inner")) == 0);
	CU_ASSERT(anchor_swap(anchor, 2, 3) == 0);
	pac_anchor_release(anchor);
	CU_ASSERT(load_afresh("dir/real") == 2 && load_afresh("other") == 3);
	CU_ASSERT(lstat(ut_path("outer"), &status) == 0 && S_ISLNK(status.st_mode));

	UT_REQUIRE(symlink("loop", ut_path("loop")) == 0);
	CU_ASSERT(load_afresh("loop") == PAC_E_ANCHOR_DOWN && message_names(strerror(ELOOP)));
}

static void
test_swap_sees_what_the_path_holds_now(void)
{
	struct pac_anchor *anchor = anchor_holding(1);
	const char *copy = ut_path("copy");

	write_record(copy, 1);
	UT_REQUIRE(rename(copy, g_path) == 0);
	CU_ASSERT(anchor_swap(anchor, 1, 2) == 0);

	write_record(copy, 1);
	UT_REQUIRE(rename(copy, g_path) == 0);
	CU_ASSERT(anchor_swap(anchor, 2, 3) == PAC_E_IN_USE && message_names("overwritten"));

	write_record(g_path, 5);
	CU_ASSERT(anchor_swap(anchor, 1, 3) == PAC_E_IN_USE);

	/* Somebody else has been there, so the owner's record may be an old one. */
	UT_REQUIRE(unlink(g_path) == 0);
	CU_ASSERT(anchor_swap(anchor, 2, 3) == PAC_E_IN_USE && message_names("removed"));
	CU_ASSERT(count_entries(ut_path("")) == 0);
	pac_anchor_release(anchor);
}

static void
test_overwrite_by_another_is_noticed(void)
{
	struct pac_anchor *anchor = anchor_holding(1);

	write_record(g_path, 5);
	CU_ASSERT(anchor_swap(anchor, 1, 2) == PAC_E_IN_USE && message_names("overwritten"));
	CU_ASSERT(anchor_swap(anchor, 5, 6) == 0);
	UT_REQUIRE(truncate(g_path, PAC_ANCHOR_SIZE + 1) == 0);
	CU_ASSERT(anchor_swap(anchor, 6, 7) == PAC_E_IN_USE && message_names("overwritten"));
	pac_anchor_release(anchor);
}

static void
test_hard_link_keeps_its_record(void)
{
	struct pac_anchor *anchor = anchor_holding(1);

	UT_REQUIRE(link(g_path, ut_path("backup")) == 0);
	CU_ASSERT(swap_takes(anchor, 1, 1, ""));
	CU_ASSERT(swap_takes(anchor, 1, 2, "lfrd"));
	CU_ASSERT(swap_takes(anchor, 2, 3, "ws"));
	UT_REQUIRE(link(g_path, ut_path("later")) == 0);
	CU_ASSERT(anchor_swap(anchor, 3, 4) == 0);
	CU_ASSERT(load_afresh("backup") == 1 && load_afresh("later") == 3);
	pac_anchor_release(anchor);
}

static void
test_read_only_file(void)
{
	/* Permissions do not bind root. */
	uid_t self = geteuid(), user = self ?: 65534;
	struct pac_anchor *anchor;

	UT_REQUIRE(chown(ut_path(""), user, -1) == 0 && seteuid(user) == 0);
	anchor = anchor_at("a");
	write_record(g_path, 1);
	CU_ASSERT(chmod(g_path, 0400) == 0 && chmod(ut_path(""), 0500) == 0);
	CU_ASSERT(anchor_load(anchor) == 1);
	CU_ASSERT(swap_takes(anchor, 1, 1, ""));

	CU_ASSERT(chmod(ut_path(""), 0700) == 0);
	CU_ASSERT(swap_takes(anchor, 1, 2, "lfrd"));
	CU_ASSERT(chmod(g_path, 0400) == 0);
	CU_ASSERT(swap_takes(anchor, 2, 3, "ws"));
	pac_anchor_release(anchor);
	CU_ASSERT(load_afresh("a") == 3);
	UT_REQUIRE(seteuid(self) == 0);
}

static void
test_deleted_file_is_restored(void)
{
	struct pac_anchor *anchor = anchor_holding(1);

	UT_REQUIRE(unlink(g_path) == 0);
	CU_ASSERT(anchor_swap(anchor, 1, 1) == 0 && g_outcome.restored);
	CU_ASSERT(load_afresh("a") == PAC_E_IN_USE);
	CU_ASSERT(anchor_swap(anchor, 1, 1) == 0 && !g_outcome.restored);

	/* The call that ends the loss reports it, even if an earlier one stored the record. */
	UT_REQUIRE(unlink(g_path) == 0);
	hook('d', disk_fails);
	CU_ASSERT(anchor_swap(anchor, 1, 2) == PAC_E_ANCHOR_DOWN && !g_outcome.restored);
	CU_ASSERT(anchor_swap(anchor, 1, 2) == 0 && g_outcome.restored);
	pac_anchor_release(anchor);
	CU_ASSERT(load_afresh("a") == 2);
}

static void
test_restore_does_not_clobber(void)
{
	struct pac_anchor *anchor = anchor_holding(1);

	UT_REQUIRE(unlink(g_path) == 0);
	hook('r', file_appears);
	CU_ASSERT(anchor_swap(anchor, 1, 2) == PAC_E_ANCHOR_DOWN);
	CU_ASSERT(anchor_swap(anchor, 1, 2) == PAC_E_IN_USE);
	pac_anchor_release(anchor);
	CU_ASSERT(load_afresh("a") == 9);
}

static void
test_deleted_or_replaced_directory_is_restored(void)
{
	struct pac_anchor *anchor = anchor_at("top//dir/a");

	UT_REQUIRE(mkdir(ut_path("top"), 0700) == 0 && mkdir(ut_path("top/dir"), 0700) == 0);
	UT_REQUIRE(anchor_swap(anchor, NONE, 1) == 0);
	UT_REQUIRE(unlink(g_path) == 0 && rmdir(ut_path("top/dir")) == 0);
	UT_REQUIRE(rmdir(ut_path("top")) == 0);
	g_steps[0] = '\0';
	CU_ASSERT(anchor_swap(anchor, 1, 1) == 0 && g_outcome.restored);
	CU_ASSERT_STRING_EQUAL(g_steps, "ddlfrd");

	UT_REQUIRE(rename(ut_path("top/dir"), ut_path("away")) == 0);
	UT_REQUIRE(mkdir(ut_path("top/dir"), 0700) == 0);
	CU_ASSERT(anchor_swap(anchor, 1, 2) == 0 && g_outcome.restored);
	pac_anchor_release(anchor);
	CU_ASSERT(load_afresh("top/dir/a") == 2);
}

/* The link stands for a mount point, and leads to another file system while the disk is away. */
static void
test_record_is_not_restored_on_another_file_system(void)
{
	struct pac_anchor *anchor = anchor_at("mount/a");
	const char *mount = ut_path("mount");
	char other[] = "/dev/shm/pac_ut.XXXXXX";

	UT_REQUIRE(mkdir(ut_path("disk"), 0700) == 0 && symlink("disk", mount) == 0);
	UT_REQUIRE(anchor_swap(anchor, NONE, 1) == 0);
	UT_REQUIRE(mkdtemp(other) != NULL);
	UT_REQUIRE(unlink(mount) == 0 && symlink(other, mount) == 0);
	CU_ASSERT(anchor_swap(anchor, 1, 2) == PAC_E_ANCHOR_DOWN);
	CU_ASSERT(message_names("another file system"));
	CU_ASSERT(rmdir(other) == 0);
	UT_REQUIRE(unlink(mount) == 0 && symlink("disk", mount) == 0);
	CU_ASSERT(anchor_swap(anchor, 1, 2) == 0);
	pac_anchor_release(anchor);
}

static void
test_file_server_is_refused(void)
{
	static const struct {
		long type;
		const char *name;
	} servers[] = { { NFS_SUPER_MAGIC, "on NFS" }, { SMB2_SUPER_MAGIC, "on SMB" } };
	struct pac_anchor *anchor = anchor_at("a");

	for (size_t i = 0; i < PAC_COUNTOF(servers); i++) {
		g_file_system = servers[i].type;
		CU_ASSERT(anchor_load(anchor) == PAC_E_ANCHOR_DOWN &&
			  message_names(servers[i].name));
		CU_ASSERT(anchor_swap(anchor, NONE, 1) == PAC_E_ANCHOR_DOWN &&
			  message_names("local disk"));
	}
	g_file_system = 0;
	CU_ASSERT(count_entries(ut_path("")) == 0);
	pac_anchor_release(anchor);
}

static void
test_denial_names_what_denies(void)
{
	/* Permissions do not bind root. */
	uid_t self = geteuid(), user = self ?: 65534;
	struct pac_anchor *anchor;

	UT_REQUIRE(chown(ut_path(""), user, -1) == 0 && seteuid(user) == 0);
	UT_REQUIRE(mkdir(ut_path("top"), 0700) == 0 && mkdir(ut_path("top/dir"), 0500) == 0);
	UT_REQUIRE(symlink("top/dir/a", ut_path("link")) == 0);
	anchor = anchor_at("link");
	CU_ASSERT(anchor_swap(anchor, NONE, 1) == PAC_E_ANCHOR_DOWN);
	CU_ASSERT(message_names("top/dir has owner") && message_names("mode 0500"));

	CU_ASSERT(chmod(ut_path("top/dir"), 0700) == 0);
	write_record(g_path, 1);
	CU_ASSERT(chmod(g_path, 0200) == 0);
	CU_ASSERT(anchor_load(anchor) == PAC_E_ANCHOR_DOWN);
	CU_ASSERT(message_names("mode 0200") && message_names("chmod 600"));

	CU_ASSERT(chmod(ut_path("top"), 0600) == 0);
	CU_ASSERT(anchor_load(anchor) == PAC_E_ANCHOR_DOWN);
	CU_ASSERT(message_names("top has owner") && message_names("may not enter"));
	CU_ASSERT(chmod(ut_path("top"), 0700) == 0);
	pac_anchor_release(anchor);
	UT_REQUIRE(seteuid(self) == 0);
}

static void
test_peek_only_reads(void)
{
	/* Permissions do not bind root. */
	uid_t self = geteuid(), user = self ?: 65534;
	struct pac_anchor *anchor = anchor_at("dir/a");

	UT_REQUIRE(chown(ut_path(""), user, -1) == 0 && seteuid(user) == 0);
	UT_REQUIRE(mkdir(ut_path("dir"), 0700) == 0);
	write_record(g_path, 1);
	UT_REQUIRE(chmod(g_path, 0400) == 0 && chmod(ut_path("dir"), 0100) == 0);
	g_file_system = NFS_SUPER_MAGIC;
	g_steps[0] = '\0';
	CU_ASSERT(anchor_peek(anchor) == 1);
	CU_ASSERT_STRING_EQUAL(g_steps, "");

	CU_ASSERT(chmod(g_path, 0200) == 0);
	CU_ASSERT(anchor_peek(anchor) == PAC_E_ANCHOR_DOWN && message_names("mode 0200"));
	CU_ASSERT(chmod(ut_path("dir"), 0600) == 0);
	CU_ASSERT(anchor_peek(anchor) == PAC_E_ANCHOR_DOWN && message_names("may not enter"));
	g_file_system = 0;
	CU_ASSERT(chmod(ut_path("dir"), 0700) == 0);
	pac_anchor_release(anchor);
	UT_REQUIRE(seteuid(self) == 0);
}

static void
test_peek_gives_no_torn_record(void)
{
	struct pac_anchor *owner = anchor_holding(1), *reader = anchor_at("a");

	g_torn_reads = 20;
	CU_ASSERT(anchor_peek(reader) == 1);
	g_torn_reads = INT_MAX;
	CU_ASSERT(anchor_peek(reader) == PAC_E_ANCHOR_DOWN && message_names("Try again"));
	g_torn_reads = 0;
	pac_anchor_release(reader);
	pac_anchor_release(owner);
}

static void
test_peek_at_what_is_no_anchor(void)
{
	struct pac_anchor *anchor = anchor_at("a");

	UT_REQUIRE(mkfifo(g_path, 0600) == 0);
	CU_ASSERT(anchor_peek(anchor) == PAC_E_ANCHOR_DAMAGED);
	UT_REQUIRE(unlink(g_path) == 0 && mkdir(g_path, 0700) == 0);
	CU_ASSERT(anchor_peek(anchor) == PAC_E_ANCHOR_DAMAGED && message_names("directory"));
	pac_anchor_release(anchor);
}

UT_SUITE(UT_TEST(test_record_outlives_anchor), UT_TEST(test_one_owner_at_a_time),
	 UT_TEST(test_lock_on_a_replaced_file_does_not_count),
	 UT_TEST(test_create_does_not_clobber), UT_TEST(test_what_is_no_anchor),
	 UT_TEST(test_create_needs_the_directory), UT_TEST(test_directory_that_goes_and_returns),
	 UT_TEST(test_symbolic_links), UT_TEST(test_swap_sees_what_the_path_holds_now),
	 UT_TEST(test_overwrite_by_another_is_noticed), UT_TEST(test_hard_link_keeps_its_record),
	 UT_TEST(test_read_only_file), UT_TEST(test_deleted_file_is_restored),
	 UT_TEST(test_restore_does_not_clobber),
	 UT_TEST(test_deleted_or_replaced_directory_is_restored),
	 UT_TEST(test_record_is_not_restored_on_another_file_system),
	 UT_TEST(test_file_server_is_refused), UT_TEST(test_denial_names_what_denies),
	 UT_TEST(test_peek_only_reads), UT_TEST(test_peek_gives_no_torn_record),
	 UT_TEST(test_peek_at_what_is_no_anchor));
