/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "vbdev_pac_file.h"

#include "machine/machine.h"
#include "util/remote.h"

#include "spdk/endian.h"
#include "spdk/string.h"

#include <sys/file.h>

/* Like pacctl, rely on O_EXCL for a block device, because udev takes its own locks on those. */
static int
lock_whole(int fd, bool read_only)
{
	struct stat st;

	if (fstat(fd, &st) != 0) {
		return -1;
	}
	return S_ISBLK(st.st_mode) ? 0 : flock(fd, (read_only ? LOCK_SH : LOCK_EX) | LOCK_NB);
}

static uint64_t
uuid_fold(const struct spdk_uuid *uuid)
{
	return from_le64(uuid->u.raw) ^ from_be64(uuid->u.raw + 8);
}

/* Each volume in a shared file locks one byte, at an offset that comes from its identity. */
static int
lock_share(int fd, uint64_t identity, bool read_only)
{
	const struct flock byte = {
		.l_type = read_only ? F_RDLCK : F_WRLCK,
		.l_whence = SEEK_SET,
		.l_start = identity % INT64_MAX,
		.l_len = 1,
	};

	return fcntl(fd, F_OFD_SETLK, &byte);
}

int
vbdev_pac_file_lock(const struct vbdev_pac_medium *medium, const struct spdk_uuid *volume,
		    bool read_only, struct pac_error *err)
{
	/* NFS gives only a writer an exclusive lock. O_EXCL means nothing to a regular file. */
	int fd = open(medium->path,
		      (read_only ? O_RDONLY : O_RDWR) | O_CLOEXEC | (medium->shared ? 0 : O_EXCL));

	if (fd >= 0 && (medium->shared ? lock_share(fd, uuid_fold(volume), read_only) :
					 lock_whole(fd, read_only)) == 0) {
		return fd;
	}
	if (errno == EBUSY || errno == EWOULDBLOCK) {
		pac_error_set(err, PAC_E_IN_USE,
			      "'%s', beneath bdev '%s', is mounted, or is open in pacctl or as a "
			      "volume: end that use first",
			      medium->path, spdk_bdev_get_name(medium->bdev));
	} else if (errno == ENOLCK) {
		pac_error_set(err, PAC_E_IO,
			      "'%s', beneath bdev '%s', cannot be locked: " PAC_REMOTE_LOCK_ADVICE,
			      medium->path, spdk_bdev_get_name(medium->bdev));
	} else {
		pac_error_set(err, PAC_E_IO,
			      "'%s', beneath bdev '%s', cannot be locked: %s. If it has moved, "
			      "create the bdev again",
			      medium->path, spdk_bdev_get_name(medium->bdev), spdk_strerror(errno));
	}
	if (fd >= 0) {
		close(fd);
	}
	return err->code;
}

bool
vbdev_pac_file_suits_readers(const struct vbdev_pac_medium *medium)
{
	struct stat st;

	return medium->kind == VBDEV_PAC_MEDIUM_FILE && !medium->shared &&
	       stat(medium->path, &st) == 0 && S_ISREG(st.st_mode);
}

int
vbdev_pac_file_lock_proxy(const char *bdev_name, const struct spdk_uuid *medium,
			  const struct spdk_uuid *volume, struct pac_error *err)
{
	int fd = pac_machine_open_locks(err);

	if (fd < 0 || lock_share(fd, uuid_fold(medium) ^ uuid_fold(volume), false) == 0) {
		return fd;
	}
	if (errno == EWOULDBLOCK) {
		pac_error_set(err, PAC_E_IN_USE,
			      "another process on this machine has the volume open on '%s', and "
			      "its writes could still land: end that process first",
			      bdev_name);
	} else {
		pac_error_set(err, PAC_E_IO, "bdev '%s' cannot be locked: %s", bdev_name,
			      spdk_strerror(errno));
	}
	close(fd);
	return err->code;
}

/* Whether another descriptor of this process is open on the same file. */
static bool
is_open_twice(int fd)
{
	DIR *folder = opendir("/proc/self/fd");
	const struct dirent *entry;
	struct stat own, other;
	bool found = false;

	if (folder == NULL) {
		return false;
	}
	while (!found && (entry = readdir(folder)) != NULL) {
		long number = spdk_strtol(entry->d_name, 10);

		found = number >= 0 && number != fd && fstat(fd, &own) == 0 &&
			fstat(number, &other) == 0 && own.st_dev == other.st_dev &&
			own.st_ino == other.st_ino;
	}
	closedir(folder);
	return found;
}

int
vbdev_pac_file_open_for_sync(const struct vbdev_pac_medium *medium, struct pac_error *err)
{
	int fd = open(medium->path, O_RDWR | O_CLOEXEC);

	if (fd >= 0 && is_open_twice(fd)) {
		return fd;
	}
	pac_error_set(err, PAC_E_UNSUPPORTED,
		      "bdev '%s' has no flush, and '%s' cannot be flushed in its place: %s. Create "
		      "the bdev again",
		      spdk_bdev_get_name(medium->bdev), medium->path,
		      fd < 0 ? spdk_strerror(errno) :
			       "it is no longer the file that the bdev uses");
	if (fd >= 0) {
		close(fd);
	}
	return err->code;
}
