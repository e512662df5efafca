/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Preloaded into pacctl or a target, this makes sectors of a file fail their reads until they are
 * written, as a disk's do. Each is an empty file named INODE.SECTOR, in the folder that
 * UNREADABLE_SECTORS names. So a test can add one at any time, and they outlast the process.
 */

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <libaio.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define SECTOR_SIZE 4096

static bool
transfer_fails(int fd, bool write, uint64_t offset, uint64_t length)
{
	const char *path = getenv("UNREADABLE_SECTORS");
	const struct dirent *entry;
	uint64_t inode, sector;
	bool fails = false;
	struct stat file;
	DIR *folder;

	if (path == NULL || fstat(fd, &file) != 0 || (folder = opendir(path)) == NULL) {
		return false;
	}
	while ((entry = readdir(folder)) != NULL) {
		if (sscanf(entry->d_name, "%" SCNu64 ".%" SCNu64, &inode, &sector) != 2 ||
		    inode != file.st_ino || sector < offset / SECTOR_SIZE ||
		    sector * SECTOR_SIZE >= offset + length) {
			continue;
		}
		if (write) {
			unlinkat(dirfd(folder), entry->d_name, 0);
		}
		fails = !write;
	}
	closedir(folder);
	return fails;
}

ssize_t
pread(int fd, void *buf, size_t length, off_t offset)
{
	if (transfer_fails(fd, false, offset, length)) {
		errno = EIO;
		return -1;
	}
	return syscall(SYS_pread64, fd, buf, length, offset);
}

ssize_t
pwrite(int fd, const void *buf, size_t length, off_t offset)
{
	transfer_fails(fd, true, offset, length);
	return syscall(SYS_pwrite64, fd, buf, length, offset);
}

static bool
iocb_fails(const struct iocb *iocb)
{
	const struct iovec single = { iocb->u.c.buf, iocb->u.c.nbytes };
	short opcode = iocb->aio_lio_opcode;
	bool vector = opcode == IO_CMD_PREADV || opcode == IO_CMD_PWRITEV;
	const struct iovec *iovs = vector ? iocb->u.c.buf : &single;
	uint64_t length = 0;

	for (size_t i = 0; i < (vector ? iocb->u.c.nbytes : 1); i++) {
		length += iovs[i].iov_len;
	}
	return transfer_fails(iocb->aio_fildes, opcode == IO_CMD_PWRITE || opcode == IO_CMD_PWRITEV,
			      iocb->u.c.offset, length);
}

/* Like the kernel, this submits those before the first that it refuses. */
int
io_submit(io_context_t ctx, long count, struct iocb *iocbs[])
{
	long good = 0, rc;

	while (good < count && !iocb_fails(iocbs[good])) {
		good++;
	}
	if (good == 0 && count > 0) {
		return -EIO;
	}
	rc = syscall(SYS_io_submit, ctx, good, iocbs);
	return rc < 0 ? -errno : rc;
}
