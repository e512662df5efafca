/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Owning the anchor keeps out only programs that name the same anchor. If the anchor is lost, or a
 * copy is named, the base itself must show that a target is using it. A target locks the base of an
 * open volume, but SPDK does not lock a plain base bdev, so this file also looks for processes that
 * have the base open for writing. It cannot see writers on other machines, but NFS does
 * show it their locks.
 */

#include "posix/device.h"
#include "util/remote.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define IN_USE_ADVICE                                                                    \
	"Stop that first. For a volume in /dev/pac, run pacctl close. In pac_tgt, call " \
	"bdev_pac_offline, and afterwards bdev_pac_retry. "                              \
	"A base bdev that belongs to no volume has to be removed, as with bdev_aio_delete."

bool
pac_posix_path_is(const char *path, const struct stat *file)
{
	struct stat named;

	if (path == NULL || stat(path, &named) != 0) {
		return false;
	}
	if (S_ISBLK(named.st_mode) && S_ISBLK(file->st_mode)) {
		return named.st_rdev == file->st_rdev;
	}
	return named.st_dev == file->st_dev && named.st_ino == file->st_ino;
}

/* Returns a process that has the file open for writing, or 0. Only root sees all processes. */
static int
writer_find(const struct stat *file)
{
	struct stat link;
	glob_t links;
	int pid = 0;

	if (glob("/proc/[0-9]*/fd/*", GLOB_NOSORT, NULL, &links) != 0) {
		return 0;
	}
	for (size_t i = 0; i < links.gl_pathc && pid == 0; i++) {
		/* The permissions of the link show how the descriptor was opened. */
		if (lstat(links.gl_pathv[i], &link) == 0 && (link.st_mode & S_IWUSR) &&
		    pac_posix_path_is(links.gl_pathv[i], file)) {
			pid = atoi(links.gl_pathv[i] + strlen("/proc/"));
		}
	}
	globfree(&links);
	return pid;
}

/*
 * The kernel refuses a read lease on a regular file that has a writer, in whichever container.
 * NFS and SMB also refuse one whenever their server has not delegated the file.
 */
static bool
writer_is_hidden(const char *path)
{
	int fd = open(path, O_RDONLY);
	bool refused;

	if (fd < 0) {
		return false;
	}
	refused = pac_remote_file_system(path) == NULL && fcntl(fd, F_SETLEASE, F_RDLCK) != 0 &&
		  errno == EAGAIN;
	close(fd);
	return refused;
}

static int
writers_refuse(const char *path, const struct stat *file, struct pac_error *err)
{
	int pid = writer_find(file);

	if (pid != 0) {
		return pac_error_set(
			err, PAC_E_IN_USE,
			"'%s' is in use: process %d has it open for writing. " IN_USE_ADVICE, path,
			pid);
	}
	if (S_ISREG(file->st_mode) && writer_is_hidden(path)) {
		return pac_error_set(
			err, PAC_E_IN_USE,
			"'%s' is in use: a loop device, or a process of another user or "
			"container, has it open for writing. " IN_USE_ADVICE,
			path);
	}
	return 0;
}

/*
 * A block device is claimed by O_EXCL instead of a lock, because udev takes locks on those. That
 * claim cannot be shared, so a snapshot's reader makes none. A reader's lock is shared, because NFS
 * gives an exclusive one only to a writer.
 */
static int
device_claim(struct pac_posix_device *device, const char *path, enum pac_posix_access access,
	     bool block, struct pac_error *err)
{
	int flags = access == PAC_POSIX_WRITE ? O_RDWR : O_RDONLY;
	int fd = open(path, flags | (block && access != PAC_POSIX_SHARE ? O_EXCL : 0));
	int lock = access == PAC_POSIX_WRITE ? LOCK_EX : LOCK_SH;
	off_t size;

	if (fd >= 0 && (block || flock(fd, lock | LOCK_NB) == 0) &&
	    (size = lseek(fd, 0, SEEK_END)) >= 0) {
		*device = (struct pac_posix_device){ .path = path, .fd = fd, .size = size };
		return 0;
	}
	if (errno == EBUSY || errno == EWOULDBLOCK) {
		pac_error_set(err, PAC_E_IN_USE,
			      "'%s' is in use: it is mounted, or held by a target, another pacctl "
			      "or some other program. Let that end first.",
			      path);
	} else if (errno == ENOLCK) {
		pac_error_set(err, PAC_E_IO, "'%s' cannot be locked: " PAC_REMOTE_LOCK_ADVICE,
			      path);
	} else {
		pac_error_from_errno(err, "open", path);
	}
	if (fd >= 0) {
		close(fd);
	}
	return err->code;
}

int
pac_posix_device_open(struct pac_posix_device *device, const char *path,
		      enum pac_posix_access access, struct pac_error *err)
{
	struct stat file;

	if (stat(path, &file) != 0) {
		return pac_error_from_errno(err, "open", path);
	}
	if (!S_ISREG(file.st_mode) && !S_ISBLK(file.st_mode)) {
		return pac_error_set(err, PAC_E_INVALID,
				     "'%s' is neither a regular file nor a block device", path);
	}
	if ((access != PAC_POSIX_SHARE && writers_refuse(path, &file, err) != 0) ||
	    device_claim(device, path, access, S_ISBLK(file.st_mode), err) != 0) {
		return err->code;
	}
	/* Drop cached pages: another machine may have written to the disk since. */
	posix_fadvise(device->fd, 0, 0, POSIX_FADV_DONTNEED);
	return 0;
}

void
pac_posix_device_close(struct pac_posix_device *device)
{
	if (device->path != NULL) {
		close(device->fd);
		device->path = NULL;
	}
}

static int
served_read(const struct pac_posix_device *device, const struct iovec *iov, int iovcnt,
	    uint64_t offset)
{
	int rc = 0;

	for (int i = 0; i < iovcnt && rc == 0; offset += iov[i++].iov_len) {
		rc = device->read(device->ctx, iov[i].iov_base, offset, iov[i].iov_len);
	}
	return rc;
}

int
pac_posix_device_transfer(const struct pac_posix_device *device, bool write,
			  const struct iovec *iov, int iovcnt, uint64_t offset)
{
	if (device->read != NULL) {
		return write ? -EROFS : served_read(device, iov, iovcnt, offset);
	}
	for (const struct iovec *end = iov + iovcnt; iov < end; iov++) {
		for (size_t done = 0; done < iov->iov_len;) {
			char *at = (char *)iov->iov_base + done;
			size_t rest = iov->iov_len - done;
			ssize_t moved = write ? pwrite(device->fd, at, rest, offset) :
						pread(device->fd, at, rest, offset);

			if (moved > 0) {
				done += moved;
				offset += moved;
			} else if (moved == 0 || errno != EINTR) {
				return moved == 0 ? -EIO : -errno;
			}
		}
	}
	return 0;
}
