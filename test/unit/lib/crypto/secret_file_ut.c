/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "ut.h"
#include "crypto/secret_file.h"

#include <grp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define SECRET "s3cret\r\n"
#define LENGTH (sizeof(SECRET) - 1)

static const char *
secret_write(const char *name, mode_t mode)
{
	const char *path = ut_path(name);

	ut_write_file(path, SECRET, LENGTH);
	UT_REQUIRE(chmod(path, mode) == 0);
	return path;
}

static bool
is_read(const char *path, unsigned flags)
{
	char buffer[LENGTH];
	struct pac_error err = {};

	return pac_secret_file_read_with(path, "password file", flags, buffer, LENGTH, &err) ==
		       LENGTH &&
	       memcmp(buffer, SECRET, LENGTH) == 0;
}

static bool
is_refused(const char *path, unsigned flags, const char *cause, const char *remedy)
{
	char buffer[LENGTH];
	struct pac_error err = {};

	return pac_secret_file_read_with(path, "password file", flags, buffer, LENGTH, &err) ==
		       PAC_E_NO_KEY &&
	       strstr(err.message, "password file") != NULL && strstr(err.message, path) != NULL &&
	       strstr(err.message, cause) != NULL && strstr(err.message, remedy) != NULL;
}

static void
test_length(void)
{
	const char *path = secret_write("secret", 0600);
	char buffer[2 * LENGTH];
	struct pac_error err = {};

	CU_ASSERT(pac_secret_file_read(path, "file", buffer, sizeof(buffer), &err) == LENGTH);
	CU_ASSERT(pac_secret_file_read(path, "file", buffer, LENGTH - 1, &err) ==
		  PAC_E_KEY_MALFORMED);
	CU_ASSERT(strstr(err.message, "larger than 7 bytes") != NULL);
	CU_ASSERT(pac_is_zero(buffer, LENGTH - 1));
	CU_ASSERT(pac_secret_file_read("/dev/zero", "file", buffer, LENGTH, &err) ==
		  PAC_E_KEY_MALFORMED);
	ut_write_file(ut_path("empty"), "", 0);
	CU_ASSERT(pac_secret_file_read(ut_path("empty"), "file", buffer, LENGTH, &err) == 0);
}

static void
test_only_a_private_file_needs_a_mode(void)
{
	const unsigned private = PAC_SECRET_FILE_PRIVATE;

	CU_ASSERT(is_read(secret_write("a", 0644), 0));
	CU_ASSERT(is_read(secret_write("b", 0600), private));
	CU_ASSERT(is_read(secret_write("c", 0400), private));
	CU_ASSERT(is_refused(secret_write("d", 0644), private, "mode 0644", "chmod 600"));
	CU_ASSERT(is_refused(secret_write("e", 0640), private, "its group", "chmod 600"));
	CU_ASSERT(is_refused(secret_write("f", 0602), private, "every user", "chmod 600"));
	CU_ASSERT(is_refused("secret", private, "relative", "absolute"));
}

static void
test_layout_of_kubernetes(void)
{
	const char *path = ut_path("secret");

	UT_REQUIRE(mkdir(ut_path("..2026_01_01"), 0755) == 0);
	UT_REQUIRE(symlink("..2026_01_01", ut_path("..data")) == 0);
	UT_REQUIRE(symlink("..data/secret", path) == 0);
	CU_ASSERT(is_refused(path, 0, "link to '..data/secret'", "does not exist"));
	secret_write("..data/secret", 0644);
	CU_ASSERT(is_read(path, 0));
	CU_ASSERT(is_refused(path, PAC_SECRET_FILE_PRIVATE, "mode 0644", "defaultMode: 0400"));
	UT_REQUIRE(chmod(path, 0400) == 0);
	CU_ASSERT(is_read(path, PAC_SECRET_FILE_PRIVATE));
	CU_ASSERT(is_refused(ut_path(""), 0, "is a folder", "a file inside it"));
}

static void
test_paths_that_lead_to_no_file(void)
{
	UT_REQUIRE(mkdir(ut_path("folder"), 0700) == 0);
	UT_REQUIRE(symlink("circle", ut_path("circle")) == 0);
	secret_write("file", 0600);

	CU_ASSERT(is_refused(ut_path("folder"), 0, "is a folder,", "source of its mount"));
	CU_ASSERT(is_refused("/proc", 0, "mount point", "a file inside it"));
	CU_ASSERT(is_refused(ut_path("folder/x"), 0, "does not exist", "check the path"));
	CU_ASSERT(is_refused(ut_path("folder/x/y/z"), 0, "/folder/x':", "is mounted"));
	CU_ASSERT(is_refused(ut_path("file/x"), 0, "/file' is not a folder", "check the path"));
	CU_ASSERT(is_refused(ut_path("circle"), 0, "in a circle", "mend the link"));
	CU_ASSERT(is_refused("no such file", 0, "relative", "starts at '/"));
	CU_ASSERT(is_refused("~/no such file", 0, "only a shell", "whole path"));
}

static void
test_pipes(void)
{
	char path[32];
	int ends[2];

	UT_REQUIRE(mkfifo(ut_path("fifo"), 0600) == 0);
	CU_ASSERT(is_refused(ut_path("fifo"), 0, "nothing in it", "regular file"));
	CU_ASSERT(is_refused(ut_path("fifo"), PAC_SECRET_FILE_PRIVATE, "pipe", "regular file"));

	UT_REQUIRE(pipe(ends) == 0);
	snprintf(path, sizeof(path), "/dev/fd/%d", ends[0]);
	CU_ASSERT(is_refused(path, 0, "nothing in it", "regular file"));
	UT_REQUIRE(write(ends[1], SECRET, LENGTH) == LENGTH);
	CU_ASSERT(is_read(path, 0));
	close(ends[0]);
	close(ends[1]);
}

static void
secret_give(const char *name, uid_t owner, gid_t group, mode_t mode)
{
	UT_REQUIRE(chown(secret_write(name, mode), owner, group) == 0);
}

/* A pod that runs as USER, with FS_GROUP as its fsGroup. */
static void
test_secrets_of_a_pod_that_is_not_root(void)
{
	enum {
		USER = 1000,
		OTHER = 1001,
		FS_GROUP = 2000
	};
	const unsigned private = PAC_SECRET_FILE_PRIVATE;

	if (geteuid() != 0 || unshare(CLONE_NEWNS) != 0) {
		fputs("  SKIP   secrets of other users: only root can mount them\n", stderr);
		return;
	}
	UT_REQUIRE(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
	UT_REQUIRE(mount("none", ut_path(""), "tmpfs", 0, "mode=0755") == 0);
	secret_give("own", USER, 0, 0400);
	secret_give("group", 0, FS_GROUP, 0440);
	secret_give("default", 0, FS_GROUP, 0644);
	secret_give("no_group", 0, 0, 0400);
	secret_give("foreign", OTHER, FS_GROUP, 0440);
	secret_give("foreign_group", USER, OTHER, 0440);
	UT_REQUIRE(mkdir(ut_path("closed"), 0700) == 0);
	secret_give("closed/own", USER, 0, 0400);
	UT_REQUIRE(mount(NULL, ut_path(""), NULL, MS_REMOUNT | MS_RDONLY, NULL) == 0);
	UT_REQUIRE(setgroups(1, &(gid_t){ FS_GROUP }) == 0 && setegid(USER) == 0 &&
		   seteuid(USER) == 0);

	CU_ASSERT(is_read(ut_path("own"), private));
	CU_ASSERT(is_read(ut_path("group"), private));
	CU_ASSERT(is_read(ut_path("default"), 0));
	CU_ASSERT(is_refused(ut_path("default"), private, "mode 0644", "defaultMode"));
	CU_ASSERT(is_refused(ut_path("no_group"), 0, "owner 0, group 0 and mode 0400", "fsGroup"));
	CU_ASSERT(is_refused(ut_path("foreign"), private, "user (1001)", "this user (1000)"));
	CU_ASSERT(is_refused(ut_path("foreign_group"), private, "its group", "mode 0400"));
	CU_ASSERT(is_refused(ut_path("closed/own"), 0, "/closed', which has owner 0", "move"));

	UT_REQUIRE(seteuid(0) == 0 && setegid(0) == 0 && umount(ut_path("")) == 0);
}

UT_SUITE(UT_TEST(test_secrets_of_a_pod_that_is_not_root), UT_TEST(test_length),
	 UT_TEST(test_only_a_private_file_needs_a_mode), UT_TEST(test_layout_of_kubernetes),
	 UT_TEST(test_paths_that_lead_to_no_file), UT_TEST(test_pipes));
