/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Where a file: anchor's path leads, and the files and directories there. Functions that return an
 * int give 0, or a descriptor, or a negative errno.
 */

#ifndef PAC_FILE_SITE_H
#define PAC_FILE_SITE_H

#include <limits.h>
#include <stdbool.h>
#include <sys/stat.h>

/* Where the path leads at the time of one call. */
struct pac_file_site {
	int dir_fd;
	const char *name;
	char resolved[PATH_MAX];
	char directory[PATH_MAX];
};

/* The path is absolute, and its file need not exist. After a success the caller closes dir_fd. */
int pac_file_site_open(struct pac_file_site *site, const char *path);

/* Whether the open file has this name in the site's directory. */
bool pac_file_has_name(const struct pac_file_site *site, const char *name, int fd);

/*
 * Whether the path leads to this file, and its sector can be overwritten safely. Another hard link
 * is a backup, which must not change. With DAX there are no sectors, so a power cut tears a write.
 */
bool pac_file_suits_overwrite(const char *path, const struct stat *file);

/* Fails with -EWOULDBLOCK if the file has another owner. */
int pac_file_open_locked(const struct pac_file_site *site, const char *name, int flags);

/*
 * Fails with -ENODEV if the directory is on another file system, as a mount point is once its disk
 * has gone. The record is still on that disk, and would be an old one when the disk returned.
 */
int pac_file_check_device(const struct pac_file_site *site, dev_t device);

/* Durably make the directories that the path lacks, but only on this file system. */
int pac_file_make_directories(const char *path, dev_t device);

#endif
