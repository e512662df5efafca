/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "anchor/file_site.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define FILE_LINKS_MAX 40

/*
 * A rename must replace a symbolic link's target, not the link. realpath() will not do, because
 * the target does not exist before the first swap.
 */
int
pac_file_site_open(struct pac_file_site *site, const char *path)
{
	char *resolved = strcpy(site->resolved, path);
	char target[PATH_MAX];
	ssize_t length;

	for (int links = 0; (length = readlink(resolved, target, sizeof(target))) > 0; links++) {
		size_t kept = target[0] == '/' ? 0 : strrchr(resolved, '/') + 1 - resolved;

		if (links == FILE_LINKS_MAX) {
			return -ELOOP;
		}
		if (kept + length >= PATH_MAX) {
			return -ENAMETOOLONG;
		}
		memcpy(resolved + kept, target, length);
		resolved[kept + length] = '\0';
	}

	site->name = strrchr(resolved, '/') + 1;
	snprintf(site->directory, sizeof(site->directory), "%.*s", (int)(site->name - resolved),
		 resolved);
	site->dir_fd = open(site->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return site->dir_fd < 0 ? -errno : 0;
}

bool
pac_file_has_name(const struct pac_file_site *site, const char *name, int fd)
{
	struct stat named, opened;

	return fstatat(site->dir_fd, name, &named, AT_SYMLINK_NOFOLLOW) == 0 &&
	       fstat(fd, &opened) == 0 && named.st_dev == opened.st_dev &&
	       named.st_ino == opened.st_ino;
}

bool
pac_file_suits_overwrite(const char *path, const struct stat *file)
{
	struct statx named;

	return statx(AT_FDCWD, path, 0, STATX_INO | STATX_NLINK, &named) == 0 &&
	       makedev(named.stx_dev_major, named.stx_dev_minor) == file->st_dev &&
	       named.stx_ino == file->st_ino && named.stx_nlink == 1 &&
	       (named.stx_attributes & STATX_ATTR_DAX) == 0;
}

int
pac_file_open_locked(const struct pac_file_site *site, const char *name, int flags)
{
	/* O_NONBLOCK keeps a FIFO of that name from hanging the thread. */
	int fd = openat(site->dir_fd, name, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
	int rc;

	if (fd < 0) {
		return -errno;
	}
	if (flock(fd, LOCK_EX | LOCK_NB) != 0) {
		rc = -errno;
	} else if (!pac_file_has_name(site, name, fd)) {
		/* Its owner replaced it between the open and the lock. */
		rc = -EWOULDBLOCK;
	} else {
		return fd;
	}
	close(fd);
	return rc;
}

int
pac_file_check_device(const struct pac_file_site *site, dev_t device)
{
	struct stat status;

	if (fstat(site->dir_fd, &status) != 0) {
		return -errno;
	}
	return status.st_dev == device ? 0 : -ENODEV;
}

/* Durably make the directory that the site names. */
static int
file_make_directory(const struct pac_file_site *site, dev_t device)
{
	int rc = pac_file_check_device(site, device);

	if (rc != 0 || mkdirat(site->dir_fd, site->name, 0700) != 0) {
		return rc ?: -errno;
	}
	if (fsync(site->dir_fd) != 0) {
		rc = -errno;
		/* Remove the directory, or the next try would assume that it is durable. */
		unlinkat(site->dir_fd, site->name, AT_REMOVEDIR);
	}
	return rc;
}

/* Make the outermost directory that the path lacks. Returns 1 if it lacks none. */
static int
file_make_first_missing(const char *path, dev_t device)
{
	struct pac_file_site site;
	char missing[PATH_MAX] = "";
	int rc = pac_file_site_open(&site, path);

	/* Each turn drops a name, but may meet a symbolic link that adds some. */
	for (int turns = 0; rc == -ENOENT && turns < PATH_MAX; turns++) {
		snprintf(missing, sizeof(missing), "%.*s", (int)(site.name - 1 - site.resolved),
			 site.resolved);
		rc = pac_file_site_open(&site, missing);
	}
	if (rc == 0) {
		rc = missing[0] == '\0' ? 1 : file_make_directory(&site, device);
		close(site.dir_fd);
	}
	return rc;
}

int
pac_file_make_directories(const char *path, dev_t device)
{
	int rc;

	do {
		rc = file_make_first_missing(path, device);
	} while (rc == 0);
	return rc > 0 ? 0 : rc;
}
