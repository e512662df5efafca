/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "crypto/secret_file.h"
#include "crypto/key.h"
#include "util/path.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <openssl/asn1.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

struct secret_file {
	const char *path;
	const char *what;
	unsigned flags;
	struct pac_error *err;
};

/* The format goes on from "the key file 'PATH' ". */
static int __attribute__((format(printf, 2, 3)))
file_refuse(const struct secret_file *file, const char *format, ...)
{
	/* Longer than a message, so that only pac_error_set() cuts it. */
	char cause[2 * sizeof(file->err->message)];
	va_list args;

	va_start(args, format);
	vsnprintf(cause, sizeof(cause), format, args);
	va_end(args);
	/* A link may hold any bytes, and JSON can carry only UTF-8. */
	for (char *at = cause; *at != '\0'; at++) {
		int width = UTF8_getc((uint8_t *)at, strlen(at), &(unsigned long){ 0 });

		if (width <= 0) {
			*at = '?';
		}
		at += PAC_MAX(width, 1) - 1;
	}
	return pac_error_set(file->err, PAC_E_NO_KEY, "the %s '%s' %s", file->what, file->path,
			     cause);
}

static bool
path_is_read_only(const char *path)
{
	struct statvfs mount;

	return statvfs(path, &mount) == 0 && (mount.f_flag & ST_RDONLY) != 0;
}

/*
 * Whether chmod and chown are no remedy. Kubernetes keeps a secret's files in a folder whose name
 * begins with two dots. A file that is mounted alone shows only by being read-only.
 */
static bool
path_is_mounted_secret(const char *path)
{
	char real[PATH_MAX];

	return path_is_read_only(path) ||
	       (realpath(path, real) != NULL && strstr(real, "/..") != NULL);
}

static int
explain_folder(const struct secret_file *file)
{
	DIR *folder = opendir(file->path);
	const struct dirent *entry = NULL;
	bool mounted = pac_path_has_attribute(file->path, STATX_ATTR_MOUNT_ROOT);
	const char *kind = mounted ? "a folder and a mount point" : "a folder";
	int rc;

	while (folder != NULL && (entry = readdir(folder)) != NULL && entry->d_name[0] == '.') {
	}
	if (entry != NULL) {
		rc = file_refuse(file,
				 "is %s, not a file: name a file inside it. Kubernetes mounts a "
				 "secret as a folder, with a file for each entry",
				 kind);
	} else {
		rc = file_refuse(file,
				 "is %s, not a file, and shows no file: check what should be "
				 "mounted there. A container gets an empty folder when the source "
				 "of its mount is missing",
				 kind);
	}
	if (folder != NULL) {
		closedir(folder);
	}
	return rc;
}

static int
explain_denial(const struct secret_file *file, const struct stat *status)
{
	mode_t needed = status->st_uid == geteuid()				    ? S_IRUSR :
			status->st_gid == getegid() || group_member(status->st_gid) ? S_IRGRP :
										      S_IROTH;
	const char *remedy =
		needed == S_IRUSR ? "run 'chmod 600' on it" : "give it to this user with chown";

	if ((status->st_mode & needed) != 0) {
		return file_refuse(file,
				   "is denied to this process, though its mode and its owner allow "
				   "it: check its ACL, and the rules of SELinux or AppArmor");
	}
	if (path_is_mounted_secret(file->path)) {
		remedy = "mount it for this user. In Kubernetes, set 'fsGroup' in the pod's "
			 "securityContext, and 'defaultMode: 0440' on the secret's volume";
	}
	return file_refuse(file,
			   "has owner %u, group %u and mode %04o, so this user (%u) may not read "
			   "it: %s",
			   status->st_uid, status->st_gid, status->st_mode & ALLPERMS, geteuid(),
			   remedy);
}

/* Explain a path's first part, if the way ends there. Returns 0 if it does not. */
static int
explain_step(const struct secret_file *file, const char *step, bool last)
{
	char target[PATH_MAX] = {};
	struct stat status;

	if (stat(step, &status) != 0) {
		int cause = errno;

		if (readlink(step, target, sizeof(target) - 1) > 0) {
			return file_refuse(file,
					   "%s a symbolic link to '%s', which %s: mend the link, "
					   "or check what it should lead to",
					   last ? "is" : "is behind", target,
					   cause == ENOENT ? "does not exist" :
					   cause == ELOOP  ? "leads in a circle" :
							     "this user cannot reach");
		}
		if (cause == ENOENT && !last) {
			return file_refuse(file,
					   "does not exist, nor does the folder '%s': check the "
					   "path, and that its file system is mounted",
					   step);
		}
		return 0;
	}
	if (!last && !S_ISDIR(status.st_mode)) {
		return file_refuse(
			file, "does not exist, because '%s' is not a folder: check the path", step);
	}
	if (!last && eaccess(step, X_OK) != 0) {
		return file_refuse(file,
				   "is in the folder '%s', which has owner %u and mode %04o, so "
				   "this user (%u) may not enter it: move the file, or change the "
				   "folder's owner",
				   step, status.st_uid, status.st_mode & ALLPERMS, geteuid());
	}
	return 0;
}

static int
explain_open(const struct secret_file *file, int cause)
{
	const char *path = file->path;
	size_t length = strlen(path);
	char step[PATH_MAX];
	struct stat status;

	if (length >= sizeof(step)) {
		return pac_error_set(file->err, PAC_E_NO_KEY,
				     "the %s's path has %zu bytes, which is too long", file->what,
				     length);
	}
	if (cause == EACCES && stat(path, &status) == 0) {
		return S_ISDIR(status.st_mode) ? explain_folder(file) :
						 explain_denial(file, &status);
	}
	if (cause == ENOENT && path[0] == '~') {
		return file_refuse(file, "does not exist: only a shell expands '~', so give the "
					 "whole path");
	}
	for (size_t end = 1; end <= length; end++) {
		if (end == length || path[end] == '/') {
			*(char *)mempcpy(step, path, end) = '\0';
			if (explain_step(file, step, end == length) != 0) {
				return file->err->code;
			}
		}
	}
	if (cause != ENOENT) {
		return file_refuse(file, "cannot be opened: %s", strerror(cause));
	}
	if (path[0] != '/' && getcwd(step, sizeof(step)) != NULL) {
		return file_refuse(file, "does not exist: the path is relative, and starts at '%s'",
				   step);
	}
	return file_refuse(file, "does not exist: check the path");
}

static int
check_private(const struct secret_file *file, const struct stat *status)
{
	mode_t mode = status->st_mode & ALLPERMS, shared = mode & (S_IRWXG | S_IRWXO);
	bool our_group =
		status->st_gid == 0 || status->st_gid == getegid() || group_member(status->st_gid);

	if (!S_ISREG(status->st_mode)) {
		return file_refuse(file, "is a pipe or a device: name a regular file");
	}
	if (status->st_uid != 0 && status->st_uid != geteuid()) {
		return file_refuse(file,
				   "has another user (%u) as its owner, who can read and change "
				   "it: make this user (%u) its owner%s",
				   status->st_uid, geteuid(),
				   path_is_read_only(file->path) ? " where it is mounted from" :
								   " with chown");
	}
	if (shared == 0 || (shared == S_IRGRP && our_group && path_is_read_only(file->path))) {
		return 0;
	}
	return file_refuse(file, "has mode %04o, which opens it to %s: %s", mode,
			   (shared & S_IRWXO) != 0 ? "every user" : "its group",
			   path_is_mounted_secret(file->path) ?
				   "mount it read-only with mode 0400. In Kubernetes, set "
				   "'defaultMode: 0400' on the secret's volume, and 'fsGroup' in "
				   "the pod's securityContext unless it runs as root" :
				   "run 'chmod 600' on it");
}

static int
file_read(const struct secret_file *file, int fd, uint8_t *buffer, size_t size)
{
	struct stat status;
	size_t length = 0;
	uint8_t beyond;
	ssize_t count;

	if (fstat(fd, &status) != 0) {
		return file_refuse(file, "cannot be read: %s", strerror(errno));
	}
	if (S_ISDIR(status.st_mode)) {
		return explain_folder(file);
	}
	if ((file->flags & PAC_SECRET_FILE_PRIVATE) != 0 && check_private(file, &status) != 0) {
		return file->err->code;
	}
	do {
		count = TEMP_FAILURE_RETRY(length < size ?
						   read(fd, buffer + length, size - length) :
						   read(fd, &beyond, 1));
		length += PAC_MAX(count, 0);
	} while (count > 0 && length <= size);
	pac_wipe(&beyond, sizeof(beyond));

	if (count < 0 && errno != EAGAIN) {
		return file_refuse(file, "cannot be read: %s", strerror(errno));
	}
	if (length > size) {
		file_refuse(file,
			    "is larger than %zu bytes: name a file that holds the secret alone",
			    size);
		return file->err->code = PAC_E_KEY_MALFORMED;
	}
	if (length == 0 && S_ISFIFO(status.st_mode) && (file->flags & PAC_SECRET_FILE_WAIT) == 0) {
		return file_refuse(file, "is a pipe with nothing in it: name a regular file");
	}
	return length;
}

int
pac_secret_file_read_with(const char *path, const char *what, unsigned flags, void *buffer,
			  size_t size, struct pac_error *error)
{
	const struct secret_file file = { path, what, flags, error };
	int waiting = (flags & PAC_SECRET_FILE_WAIT) != 0 ? 0 : O_NONBLOCK;
	int fd, rc;

	if ((flags & PAC_SECRET_FILE_PRIVATE) != 0 && path[0] != '/') {
		rc = file_refuse(&file, "has a relative path: give its absolute path, from '/'");
	} else if ((fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | waiting)) < 0) {
		rc = explain_open(&file, errno);
	} else {
		rc = file_read(&file, fd, buffer, size);
		close(fd);
	}
	if (rc < 0) {
		pac_wipe(buffer, size);
	}
	return rc;
}

int
pac_secret_file_read(const char *path, const char *what, void *buffer, size_t size,
		     struct pac_error *error)
{
	return pac_secret_file_read_with(path, what, 0, buffer, size, error);
}
