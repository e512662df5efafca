/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "disk.h"

#include "posix/anchor.h"
#include "ut.h"
#include "util/idmap.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#define SECTOR 512

enum change_type {
	CHANGE_BYTES,
	CHANGE_CREATE,
	CHANGE_UNLINK,
};

/* What undoes one change that has not been synced. */
struct change {
	enum change_type type;
	/* Keeps the file alive, and its inode number from being reused. */
	int fd;
	bool owns_fd;
	ino_t inode;
	char name[32];
	off_t size, offset;
	size_t length;
	uint8_t *old;
};

struct disk g_disk;
static struct change g_changes[1 << 17];
static size_t g_count;
static int g_store = -1;
static struct pac_idmap g_nonces;
/* Every other death is a takeover: the process goes on, but has lost its lease. */
static uint64_t g_lease_end;

int __real_openat(int folder, const char *name, int flags, ...);
int __real_unlinkat(int folder, const char *name, int flags);
ssize_t __real_pread(int fd, void *buffer, size_t length, off_t offset);
ssize_t __real_pwrite(int fd, const void *buffer, size_t length, off_t offset);
int __real_ftruncate(int fd, off_t size);
void __real_pac_gcm_encrypt(const struct pac_gcm_key *key, const uint8_t *nonce, const void *aad,
			    size_t aad_len, struct pac_iov_cursor *src, void *dst, size_t len,
			    uint8_t *tag);

static struct stat
status_of(int fd)
{
	struct stat status;

	UT_REQUIRE(fstat(fd, &status) == 0);
	return status;
}

static struct change *
change_add(enum change_type type, int fd, const char *name)
{
	struct stat status = status_of(fd);
	struct change change = { type, -1, .inode = status.st_ino, .size = status.st_size };
	char path[32];

	for (size_t i = g_count; type == CHANGE_BYTES && change.fd < 0 && i-- > 0;) {
		if (g_changes[i].type == type && g_changes[i].inode == change.inode) {
			change.fd = g_changes[i].fd;
		}
	}
	if (change.fd < 0) {
		/* Opened anew, so that it holds no lock. */
		snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
		change.fd = open(path, O_RDWR);
		change.owns_fd = true;
	}
	snprintf(change.name, sizeof(change.name), "%s", name);
	UT_REQUIRE(change.fd >= 0 && g_count < PAC_COUNTOF(g_changes));
	g_changes[g_count] = change;
	return &g_changes[g_count++];
}

static void
bytes_save(struct change *change, off_t offset, size_t length)
{
	change->offset = offset;
	change->length = length;
	change->old = calloc(1, length + 1);
	UT_REQUIRE(change->old != NULL);
	UT_REQUIRE(__real_pread(change->fd, change->old, length, offset) >= 0);
}

/* Forget the changes to one file's bytes or, for the inode 0, to the folder. */
static void
changes_keep(ino_t inode, bool all)
{
	size_t kept = 0;

	for (size_t i = 0; i < g_count; i++) {
		struct change *change = &g_changes[i];

		if (all || (change->type == CHANGE_BYTES ? change->inode : 0) == inode) {
			close(change->owns_fd ? change->fd : -1);
			free(change->old);
		} else {
			g_changes[kept++] = *change;
		}
	}
	g_count = kept;
}

static void
bytes_undo(const struct change *change)
{
	bool tears = ut_random_below(4) == 0;

	for (size_t done = 0; done < change->length; done += SECTOR) {
		if (!tears || ut_random_below(2)) {
			__real_pwrite(change->fd, change->old + done,
				      PAC_MIN(SECTOR, change->length - done),
				      change->offset + done);
		}
	}
	if (ut_random_below(2)) {
		__real_ftruncate(change->fd, change->size);
	}
}

static void
change_undo(const struct change *change)
{
	int fd;

	if (change->type == CHANGE_BYTES) {
		bytes_undo(change);
		return;
	}
	__real_unlinkat(g_store, change->name, 0);
	if (change->type == CHANGE_UNLINK) {
		fd = __real_openat(g_store, change->name, O_WRONLY | O_CREAT, 0600);
		__real_pwrite(fd, change->old, change->length, 0);
		close(fd);
	}
}

/* After a kill the kernel still has what was not synced, and a later power cut can lose it. */
void
disk_restart(bool power_cut)
{
	uint64_t odds = ut_random_below(4) + 1;

	for (size_t i = g_count; power_cut && i-- > 0;) {
		if (ut_random_below(4) < odds) {
			change_undo(&g_changes[i]);
		}
	}
	if (power_cut) {
		changes_keep(0, true);
	}
	g_lease_end = UINT64_MAX;
	g_disk.dead = g_disk.anchor_down = false;
	g_disk.dies_at = g_disk.fails_at = 0;
	g_disk.meanwhile = NULL;
}

void
disk_reset(const char *store)
{
	changes_keep(0, true);
	pac_idmap_free(&g_nonces);
	g_disk = (struct disk){ .entropy = { ut_random(), ut_random() } };
	g_lease_end = UINT64_MAX;
	close(g_store);
	g_store = open(store, O_RDONLY | O_DIRECTORY);
}

void
disk_set_lease(bool holds)
{
	g_lease_end = holds ? UINT64_MAX : PAC_LEASE_LOST + 1;
}

/* Returns false, with errno, if the process has died. */
static bool
event_happens(void)
{
	if (++g_disk.events == g_disk.dies_at) {
		g_disk.dead = true;
		g_lease_end = g_disk.events % 2 ? PAC_LEASE_LOST : g_lease_end;
	}
	errno = EIO;
	return !g_disk.dead;
}

/* An owner that wakes without its lease may finish the change that it was in, and start no other.
 */
static bool
change_happens(void)
{
	UT_REQUIRE(g_lease_end != PAC_LEASE_LOST);
	return event_happens();
}

static bool
fails_now(void)
{
	bool fails = g_disk.fails_at != 0 && g_disk.events >= g_disk.fails_at;

	if (fails) {
		g_disk.fails_at = 0;
		g_disk.failures++;
		errno = EIO;
	}
	return fails;
}

static void
meanwhile_run(void)
{
	void (*meanwhile)(void) = g_disk.meanwhile;

	g_disk.meanwhile = NULL;
	if (meanwhile != NULL) {
		meanwhile();
	}
}

int
__wrap_openat(int folder, const char *name, int flags, mode_t mode)
{
	bool creates = flags & O_CREAT && faccessat(folder, name, F_OK, AT_SYMLINK_NOFOLLOW) != 0;
	int fd = creates && !change_happens() ? -1 : __real_openat(folder, name, flags, mode);

	if (creates && fd >= 0) {
		change_add(CHANGE_CREATE, fd, name);
	}
	return fd;
}

int
__wrap_unlinkat(int folder, const char *name, int flags)
{
	int fd;

	if (!change_happens()) {
		return -1;
	}
	fd = __real_openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
	if (fd >= 0) {
		if (S_ISREG(status_of(fd).st_mode)) {
			bytes_save(change_add(CHANGE_UNLINK, fd, name), 0, status_of(fd).st_size);
		}
		close(fd);
	}
	return __real_unlinkat(folder, name, flags);
}

ssize_t
__wrap_pread(int fd, void *buffer, size_t length, off_t offset)
{
	if (g_disk.read_time.tv_nsec > 0) {
		nanosleep(&g_disk.read_time, NULL);
	}
	return fails_now() ? -1 : __real_pread(fd, buffer, length, offset);
}

/* A write that fails may have been done in part. */
ssize_t
__wrap_pwrite(int fd, const void *buffer, size_t length, off_t offset)
{
	bool fails;

	UT_REQUIRE(memmem(buffer, length, DISK_SECRET, strlen(DISK_SECRET)) == NULL);
	/* A single byte is the lock's sign of a close, which needs no lease. */
	if (!(length == 1 ? event_happens() : change_happens())) {
		return -1;
	}
	if (g_disk.full && offset + (off_t)length > status_of(fd).st_size) {
		errno = ENOSPC;
		return -1;
	}
	fails = fails_now();
	bytes_save(change_add(CHANGE_BYTES, fd, ""), offset, length);
	UT_REQUIRE(__real_pwrite(fd, buffer, fails ? length / 2 : length, offset) >= 0);
	errno = EIO;
	return fails ? -1 : (ssize_t)length;
}

int
__wrap_ftruncate(int fd, off_t size)
{
	if (!change_happens()) {
		return -1;
	}
	bytes_save(change_add(CHANGE_BYTES, fd, ""), size, status_of(fd).st_size - size);
	return __real_ftruncate(fd, size);
}

int
__wrap_fallocate(int fd, int mode, off_t offset, off_t length)
{
	if (!change_happens()) {
		return -1;
	}
	bytes_save(change_add(CHANGE_BYTES, fd, ""), offset, length);
	return __real_fallocate(fd, mode, offset, length);
}

int
__wrap_posix_fallocate(int fd, off_t offset, off_t length)
{
	if (!change_happens() || (g_disk.full && offset + length > status_of(fd).st_size)) {
		return g_disk.dead ? EIO : ENOSPC;
	}
	bytes_save(change_add(CHANGE_BYTES, fd, ""), offset, 0);
	return __real_fallocate(fd, 0, offset, length) == 0 ? 0 : errno;
}

/* After a failed sync, the kernel has dropped some of the data and the next sync succeeds. */
int
__wrap_fdatasync(int fd)
{
	ino_t inode = status_of(fd).st_ino;
	bool fails;

	meanwhile_run();
	if (!event_happens()) {
		return -1;
	}
	fails = fails_now();
	for (size_t i = g_count; fails && i-- > 0;) {
		if (g_changes[i].type == CHANGE_BYTES && g_changes[i].inode == inode) {
			bytes_undo(&g_changes[i]);
		}
	}
	changes_keep(inode, false);
	errno = EIO;
	return -fails;
}

int
__wrap_fsync(int fd)
{
	UT_REQUIRE(S_ISDIR(status_of(fd).st_mode));
	if (!event_happens()) {
		return -1;
	}
	changes_keep(0, false);
	return 0;
}

int
__wrap_sync_file_range(int fd, off_t offset, off_t length, unsigned int flags)
{
	return 0;
}

static int
anchor_swap(const struct pac_anchor_call *call)
{
	meanwhile_run();
	if (!event_happens() || (g_disk.anchor_down && ut_random_below(2))) {
		return PAC_E_ANCHOR_DOWN;
	}
	if (g_disk.has_record && memcmp(g_disk.record, call->record, PAC_ANCHOR_SIZE) != 0 &&
	    (call->create || memcmp(g_disk.record, call->expected, PAC_ANCHOR_SIZE) != 0)) {
		return PAC_E_IN_USE;
	}
	g_disk.has_record = true;
	memcpy(g_disk.record, call->record, PAC_ANCHOR_SIZE);
	return !event_happens() || g_disk.anchor_down ? PAC_E_ANCHOR_DOWN : 0;
}

int
__wrap_pac_posix_anchor_call(struct pac_posix_anchor *anchor, struct pac_anchor_call *call,
			     struct pac_error *err)
{
	*err = (struct pac_error){};
	if (call->type == PAC_ANCHOR_SWAP) {
		err->code = anchor_swap(call);
	} else if (call->type == PAC_ANCHOR_LOAD || call->type == PAC_ANCHOR_PEEK) {
		memcpy(call->record, g_disk.record, PAC_ANCHOR_SIZE);
		err->code = g_disk.has_record ? 0 : PAC_E_ANCHOR_MISSING;
	}
	return err->code;
}

const uint64_t *
__wrap_pac_anchor_lease_end(const struct pac_anchor *anchor)
{
	return &g_lease_end;
}

/* With no call on the real anchor, its thread ends here, and cannot outlive the leak check. */
void
__wrap_pac_posix_anchor_close(struct pac_posix_anchor *anchor)
{
	pac_anchor_release(anchor->store);
}

/* The keys order the catalog's names, so a seed repeats only if they do. */
void
__wrap_pac_posix_random(void *ctx, void *buffer, size_t length)
{
	for (size_t i = 0; i < length; i++) {
		((uint8_t *)buffer)[i] = nrand48(g_disk.entropy) >> 16;
	}
}

void
__wrap_pac_gcm_encrypt(const struct pac_gcm_key *key, const uint8_t *nonce, const void *aad,
		       size_t aad_len, struct pac_iov_cursor *src, void *dst, size_t len,
		       uint8_t *tag)
{
	struct pac_idmap_link *link = malloc(sizeof(*link));
	uint64_t words[2];

	memcpy(&words[0], key->schedule, sizeof(uint64_t));
	memcpy(&words[1], nonce, sizeof(uint64_t));
	UT_REQUIRE(link != NULL && pac_idmap_find(&g_nonces, words[0] ^ words[1]) == NULL);
	pac_idmap_add(&g_nonces, link, words[0] ^ words[1]);
	__real_pac_gcm_encrypt(key, nonce, aad, aad_len, src, dst, len, tag);
}
