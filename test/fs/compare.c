/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Comparing the file system with the reference. */

#include "fs/ondisk/format.h"
#include "model.h"
#include "ut.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/xattr.h>
#include <unistd.h>

#define DIFFERS 1
#define PIECE	(64 * 1024)

struct walk {
	struct verdict verdict;
	/* In the reference. The file system's own path starts at own. */
	char path[4 * PATH_MAX];
	const char *own;
};

uint64_t
model_path_hash(const char *path)
{
	struct pac_hash hash;
	uint64_t word;

	pac_sha256(path, strlen(path), &hash);
	memcpy(&word, &hash, sizeof(word));
	return word;
}

/* These return 0, DIFFERS or the file system's error. */

static int
contents_compare(int fd, uint64_t inode, uint64_t size)
{
	static char ours[PIECE], theirs[PIECE];

	for (uint64_t offset = 0; offset < size; offset += PIECE) {
		uint64_t expected = lseek(fd, offset, SEEK_DATA);
		int length = pacfs_seek(g_model.fs, inode, true, &offset);

		if (length != 0 && length != -ENXIO) {
			return length;
		}
		offset = PAC_MIN(length == 0 ? offset : size, expected);
		/* Not aligned, now and then. */
		offset -= offset > 0 && inode % 3 == 0;
		length = pacfs_read(g_model.fs, inode, ours, PIECE, offset);
		lseek(fd, offset, SEEK_SET);
		if (length < 0 || read(fd, theirs, PIECE) != length ||
		    memcmp(ours, theirs, length)) {
			return length < 0 ? length : DIFFERS;
		}
	}
	return 0;
}

static int
xattrs_compare(const char *path, uint64_t inode)
{
	char names[1024], ours[1024], theirs[1024];
	int size = pacfs_xattr_list(g_model.fs, inode, names, sizeof(names));

	if (size < 0 || size != llistxattr(path, NULL, 0)) {
		return size < 0 ? size : DIFFERS;
	}
	for (const char *name = names; name < names + size; name += strlen(name) + 1) {
		int length = pacfs_xattr_get(g_model.fs, inode, name, ours, sizeof(ours));

		if (length < 0 || lgetxattr(path, name, theirs, sizeof(theirs)) != length ||
		    memcmp(ours, theirs, length) != 0) {
			return length < 0 ? length : DIFFERS;
		}
	}
	return 0;
}

static int
target_compare(const char *path, uint64_t inode)
{
	char ours[PATH_MAX], theirs[PATH_MAX];
	int length = pacfs_read(g_model.fs, inode, ours, sizeof(ours), 0);

	if (length < 0) {
		return length;
	}
	return readlink(path, theirs, sizeof(theirs)) != length ||
	       memcmp(ours, theirs, length) != 0;
}

/* Takes a few names at a time, as the kernel does. */
struct listing {
	uint64_t next, sum;
	uint32_t room;
};

static bool
listing_take(void *arg, const char *name, const struct stat *status, bool whole, uint64_t next)
{
	struct listing *listing = arg;

	if (listing->room == 0) {
		return false;
	}
	listing->room--;
	listing->next = next;
	listing->sum += model_path_hash(name) * (1 + IFTODT(status->st_mode));
	return true;
}

static void name_compare(struct walk *walk, uint64_t directory, const char *name);

static int
directory_compare(struct walk *walk, uint64_t inode)
{
	struct listing listing = {};
	DIR *folder = opendir(walk->path);
	const struct dirent *entry;
	uint64_t sum = 0;
	int rc = 0;

	UT_REQUIRE(folder != NULL);
	while (rc == 0 && listing.room == 0) {
		listing.room = 7;
		rc = pacfs_list(g_model.fs, inode, listing.next, inode % 2, listing_take, &listing);
	}
	while (!walk->verdict.differs && (entry = readdir(folder)) != NULL) {
		sum += model_path_hash(entry->d_name) * (1 + entry->d_type);
		if (entry->d_name[0] != '.') {
			name_compare(walk, inode, entry->d_name);
		}
	}
	closedir(folder);
	return rc ?: sum != listing.sum;
}

static int
file_compare(struct walk *walk, const struct stat *ours)
{
	struct stat theirs;
	int rc, fd;

	UT_REQUIRE(lstat(walk->path, &theirs) == 0);
	if (ours->st_mode != theirs.st_mode ||
	    (!S_ISDIR(ours->st_mode) && ours->st_size != theirs.st_size) ||
	    (ours->st_nlink != theirs.st_nlink &&
	     !(S_ISDIR(ours->st_mode) && theirs.st_nlink == 1))) {
		return DIFFERS;
	}
	if (!S_ISREG(ours->st_mode)) {
		return S_ISDIR(ours->st_mode) ? directory_compare(walk, ours->st_ino) :
						target_compare(walk->path, ours->st_ino);
	}
	fd = open(walk->path, O_RDONLY);
	rc = xattrs_compare(walk->path, ours->st_ino) ?:
		     contents_compare(fd, ours->st_ino, ours->st_size);
	close(fd);
	return rc;
}

static void
outcome_note(struct walk *walk, int rc, uint64_t inode)
{
	struct verdict *verdict = &walk->verdict;

	verdict->differs |= rc != 0 && rc != -EIO;
	if (rc == -EIO) {
		verdict->lowest_failed =
			verdict->failed++ ? PAC_MIN(verdict->lowest_failed, inode) : inode;
		verdict->highest_failed = PAC_MAX(verdict->highest_failed, inode);
		verdict->failed_paths += model_path_hash(walk->own);
	}
}

static void
name_compare(struct walk *walk, uint64_t directory, const char *name)
{
	size_t length = strlen(walk->path);
	struct stat status = {};
	int rc;

	snprintf(walk->path + length, sizeof(walk->path) - length, "/%s", name);
	rc = pacfs_lookup(g_model.fs, directory, name, &status) ?: file_compare(walk, &status);
	outcome_note(walk, rc, status.st_ino);
	walk->path[length] = '\0';
}

struct verdict
model_compare(void)
{
	struct walk walk = { .own = walk.path + strlen(g_model.reference) };

	strcpy(walk.path, g_model.reference);
	outcome_note(&walk, directory_compare(&walk, PACFS_ROOT_INODE), PACFS_ROOT_INODE);
	return walk.verdict;
}
