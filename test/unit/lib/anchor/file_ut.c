/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "calls.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/*
 * These replace libc's functions, to log the anchor's steps and to act before one of them:
 * (l)ock, sync a (f)ile, (r)ename, sync a (d)irectory, over(w)rite, (s)ync the data, (e)vict from
 * the cache. The hook runs once; it returns an errno.
 */
static char g_steps[64];
static char g_hooked_step;
static int (*g_hook)(void);

static bool
step_fails(char step)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	size_t count;
	bool hooked;

	pthread_mutex_lock(&lock);
	count = strlen(g_steps) % (sizeof(g_steps) - 1);
	g_steps[count] = step;
	g_steps[count + 1] = '\0';
	hooked = step == g_hooked_step;
	if (hooked) {
		g_hooked_step = '\0';
	}
	pthread_mutex_unlock(&lock);

	if (!hooked) {
		return false;
	}
	errno = g_hook();
	return errno != 0;
}

int
flock(int fd, int operation)
{
	return step_fails('l') ? -1 : syscall(SYS_flock, fd, operation);
}

int
fsync(int fd)
{
	struct stat status;

	return fstat(fd, &status) != 0 || step_fails(S_ISDIR(status.st_mode) ? 'd' : 'f') ? -1 : 0;
}

int
renameat2(int old_dir, const char *old, int new_dir, const char *new, unsigned int flags)
{
	return step_fails('r') ? -1 : syscall(SYS_renameat2, old_dir, old, new_dir, new, flags);
}

ssize_t
pwrite(int fd, const void *data, size_t length, off_t offset)
{
	return step_fails('w') ? -1 : syscall(SYS_pwrite64, fd, data, length, offset);
}

int
fdatasync(int fd __attribute__((unused)))
{
	return step_fails('s') ? -1 : 0;
}

int
posix_fadvise(int fd __attribute__((unused)), off_t offset, off_t length, int advice)
{
	CU_ASSERT(offset == 0 && length == 0 && advice == POSIX_FADV_DONTNEED);
	return step_fails('e') ? errno : 0;
}

/* Every file has these attributes too. */
static uint64_t g_attributes;

int
statx(int dir, const char *path, int flags, unsigned int mask, struct statx *status)
{
	int rc = syscall(SYS_statx, dir, path, flags, mask, status);

	status->stx_attributes |= g_attributes;
	return rc;
}

/* No file can be read. */
static bool g_unreadable;

ssize_t
pread(int fd, void *data, size_t length, off_t offset)
{
	if (g_unreadable) {
		errno = EIO;
		return -1;
	}
	return syscall(SYS_pread64, fd, data, length, offset);
}

static void
hook(char step, int (*function)(void))
{
	g_hooked_step = step;
	g_hook = function;
}

/* The latest anchor's path. */
static const char *g_path;

static struct pac_anchor *
anchor_at(const char *name)
{
	char uri[PATH_MAX];

	g_path = ut_path(name);
	snprintf(uri, sizeof(uri), "file:%s", g_path);
	return anchor_create(uri);
}

static struct pac_anchor *
anchor_holding(int record)
{
	struct pac_anchor *anchor = anchor_at("a");

	UT_REQUIRE(anchor_swap(anchor, NONE, record) == 0);
	return anchor;
}

/* What a new opener gets. */
static int
load_afresh(const char *name)
{
	struct pac_anchor *anchor = anchor_at(name);
	int result = anchor_load(anchor);

	pac_anchor_release(anchor);
	return result;
}

static void
write_record(const char *path, int record)
{
	ut_write_file(path, swap_call(NONE, record).record, PAC_ANCHOR_SIZE);
}

/* Whether the swap succeeds, by exactly these steps. */
static bool
swap_takes(struct pac_anchor *anchor, int expected, int record, const char *steps)
{
	g_steps[0] = '\0';
	return anchor_swap(anchor, expected, record) == 0 && strcmp(g_steps, steps) == 0;
}

/* An owner whose next swap replaces the file, because it did not make it. */
static struct pac_anchor *
anchor_finding(int record)
{
	struct pac_anchor *anchor = anchor_at("a");

	write_record(g_path, record);
	UT_REQUIRE(anchor_load(anchor) == record);
	return anchor;
}

static int
count_entries(const char *path)
{
	DIR *dir = opendir(path);
	int count = 0;

	UT_REQUIRE(dir != NULL);
	while (readdir(dir) != NULL) {
		count++;
	}
	closedir(dir);
	return count - 2;
}

static bool
message_names(const char *cause)
{
	return strstr(g_outcome.error.message, g_path) && strstr(g_outcome.error.message, cause);
}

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

static int
disk_fails(void)
{
	return EIO;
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

UT_SUITE(UT_TEST(test_record_outlives_anchor), UT_TEST(test_order_of_steps),
	 UT_TEST(test_one_owner_at_a_time), UT_TEST(test_lock_on_a_replaced_file_does_not_count),
	 UT_TEST(test_create_does_not_clobber), UT_TEST(test_what_is_no_anchor),
	 UT_TEST(test_create_needs_the_directory), UT_TEST(test_directory_that_goes_and_returns),
	 UT_TEST(test_symbolic_links), UT_TEST(test_swap_sees_what_the_path_holds_now),
	 UT_TEST(test_failed_step_can_be_repeated), UT_TEST(test_killed_owner),
	 UT_TEST(test_record_that_may_not_be_durable_is_written_again),
	 UT_TEST(test_overwrite_by_another_is_noticed), UT_TEST(test_hard_link_keeps_its_record),
	 UT_TEST(test_file_with_dax_is_never_overwritten), UT_TEST(test_read_only_file),
	 UT_TEST(test_failed_overwrite_is_repeated_in_a_new_file),
	 UT_TEST(test_short_overwrite_is_undone),
	 UT_TEST(test_damage_by_a_failed_overwrite_is_repaired),
	 UT_TEST(test_repair_does_not_clobber), UT_TEST(test_load_does_not_trust_the_cache),
	 UT_TEST(test_temporary_file_that_cannot_be_removed),
	 UT_TEST(test_deleted_file_is_restored), UT_TEST(test_restore_does_not_clobber),
	 UT_TEST(test_deleted_or_replaced_directory_is_restored),
	 UT_TEST(test_record_is_not_restored_on_another_file_system),
	 UT_TEST(test_release_does_not_wait_for_the_disk));
