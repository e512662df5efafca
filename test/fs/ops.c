/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Choosing an operation, and applying it to the file system and to the reference. */

#include "fs/ondisk/format.h"
#include "model.h"
#include "ut.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/xattr.h>
#include <unistd.h>

static char g_bytes[PACFS_MAX_IO + 1];

static const char *
bytes_of(const struct op *op)
{
	for (size_t done = 0; done < op->length; done += 16) {
		/* No byte is zero, so that it can be a link's target. */
		uint64_t word = ((op->choice + 1ULL) * 0x9e3779b97f4a7c15 + done * 0x10001) |
				0x0101010101010101;

		memcpy(g_bytes + done + 8, &word, 8);
		memcpy(g_bytes + done, DISK_SECRET, sizeof(DISK_SECRET) - 1);
	}
	g_bytes[op->length] = '\0';
	return g_bytes;
}

static const char *
xattr_of(const struct op *op)
{
	static const char *const names[] = { "user." DISK_SECRET, "user.b", "user.c" };

	return names[op->choice % PAC_COUNTOF(names)];
}

static int
flags_of(const struct op *op)
{
	return op->choice / 8 % 8 < 3 ? op->choice / 8 % 8 : 0;
}

static mode_t
mode_of(const struct op *op)
{
	return S_IRWXU | (op->choice & (S_IRWXG | S_IRWXO));
}

static int
reference_change(const struct op *op, const char *path)
{
	int fd = open(path, O_WRONLY), rc;

	if (op->type == OP_WRITE) {
		lseek(fd, op->offset, SEEK_SET);
		rc = write(fd, bytes_of(op), op->length) == (ssize_t)op->length ? 0 : -1;
	} else {
		rc = __real_fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, op->offset,
				      op->length);
	}
	UT_REQUIRE(rc == 0);
	return close(fd);
}

static int
reference_call(const struct op *op, const char *path, const char *other)
{
	switch (op->type) {
	case OP_CREATE:
		return mknod(path, S_IFREG | mode_of(op), 0);
	case OP_MKDIR:
		return mkdir(path, mode_of(op));
	case OP_SYMLINK:
		return symlink(bytes_of(op), path);
	case OP_LINK:
		return link(other, path);
	case OP_RENAME:
		return renameat2(AT_FDCWD, other, AT_FDCWD, path, flags_of(op));
	case OP_UNLINK:
		return unlink(path);
	case OP_RMDIR:
		return rmdir(path);
	case OP_TRUNCATE:
		return truncate(path, op->offset);
	case OP_CHMOD:
		return chmod(path, mode_of(op));
	case OP_SETXATTR:
		return setxattr(path, xattr_of(op), bytes_of(op), op->length, flags_of(op));
	case OP_REMOVEXATTR:
		return removexattr(path, xattr_of(op));
	default:
		return reference_change(op, path);
	}
}

int
model_apply_to_reference(const struct op *op)
{
	char path[PATH_MAX + MODEL_PATH], other[PATH_MAX + MODEL_PATH];

	snprintf(path, sizeof(path), "%s%s", g_model.reference, op->path);
	snprintf(other, sizeof(other), "%s%s", g_model.reference, op->other);
	return reference_call(op, path, other) == 0 ? 0 : -errno;
}

struct place {
	char text[MODEL_PATH];
	uint64_t directory;
	const char *name;
	/* 0 if the name is free. */
	uint64_t inode;
};

static int
place_find(struct place *place, const char *path)
{
	struct stat status = { .st_ino = PACFS_ROOT_INODE };
	char *rest = strcpy(place->text, path) + 1;
	int rc = 0;

	while (rest != NULL && rc == 0) {
		place->name = strsep(&rest, "/");
		place->directory = status.st_ino;
		rc = pacfs_lookup(g_model.fs, place->directory, place->name, &status);
	}
	place->inode = rc == 0 ? status.st_ino : 0;
	return rc == -ENOENT && rest == NULL ? 0 : rc;
}

static int
file_call(const struct op *op, uint64_t inode)
{
	struct stat status = { .st_mode = mode_of(op), .st_size = op->offset };
	struct pacfs *fs = g_model.fs;
	int rc;

	switch (op->type) {
	case OP_WRITE:
		rc = pacfs_write(fs, inode, bytes_of(op), op->length, op->offset);
		return rc == (int)op->length ? 0 : rc;
	case OP_TRUNCATE:
		return pacfs_set(fs, inode, PACFS_SET_SIZE, &status);
	case OP_ZERO:
		return pacfs_zero(fs, inode, op->offset, op->length);
	case OP_CHMOD:
		return pacfs_set(fs, inode, PACFS_SET_MODE, &status);
	case OP_SETXATTR:
		return pacfs_xattr_set(fs, inode, xattr_of(op), bytes_of(op), op->length,
				       flags_of(op));
	default:
		return pacfs_xattr_remove(fs, inode, xattr_of(op));
	}
}

static int
name_call(const struct op *op, const struct place *place, const struct place *other)
{
	struct pacfs_new how = { mode_of(op) | (op->type == OP_MKDIR ? S_IFDIR : S_IFREG) };
	struct pacfs *fs = g_model.fs;
	struct stat status;

	switch (op->type) {
	case OP_LINK:
		return other->inode == 0 ?
			       -ENOENT :
			       pacfs_link(fs, other->inode, place->directory, place->name, &status);
	case OP_RENAME:
		return pacfs_rename(fs, other->directory, other->name, place->directory,
				    place->name, flags_of(op));
	case OP_UNLINK:
	case OP_RMDIR:
		return pacfs_unlink(fs, place->directory, place->name, op->type == OP_RMDIR);
	case OP_SYMLINK:
		how = (struct pacfs_new){ S_IFLNK | ACCESSPERMS, .target = bytes_of(op) };
		break;
	default:
		break;
	}
	return pacfs_make(fs, place->directory, place->name, &how, &status);
}

/* Now and then a file is not forgotten, as if it were open. A close or a recovery must free it. */
int
model_apply(const struct op *op)
{
	struct place place, other = {};
	int rc = place_find(&place, op->path) ?: op->other[0] ? place_find(&other, op->other) : 0;

	if (rc == 0) {
		rc = op->type >= OP_WRITE ? file_call(op, place.inode) :
					    name_call(op, &place, &other);
	}
	if (op->choice % 7 != 0) {
		pacfs_forget(g_model.fs, place.inode);
	}
	return rc;
}

static int
is_name(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

/* Append a name that the directory has, and return its type, or DT_UNKNOWN if it has none. */
static int
name_choose(char *path)
{
	char full[PATH_MAX + MODEL_PATH];
	struct dirent **entries;
	int count, type = DT_UNKNOWN;

	snprintf(full, sizeof(full), "%s%s", g_model.reference, path);
	count = scandir(full, &entries, is_name, alphasort);
	UT_REQUIRE(count >= 0);
	if (count > 0) {
		/* The first few get most of the work. */
		const struct dirent *entry =
			entries[ut_random_below(ut_random_below(2) ? count : PAC_MIN(count, 4))];

		sprintf(path + strlen(path), "/%s", entry->d_name);
		type = entry->d_type;
	}
	while (count > 0) {
		free(entries[--count]);
	}
	free(entries);
	return type;
}

/* Returns the type of what the path names, or DT_UNKNOWN for a name that is likely to be free. */
static int
path_choose(char *path, bool is_new)
{
	int type = DT_DIR;

	path[0] = '\0';
	while (type == DT_DIR && strlen(path) < MODEL_PATH - 2 * (NAME_MAX + 2) &&
	       (path[0] == '\0' || ut_random_below(4) != 0)) {
		type = name_choose(path);
	}
	if (type == DT_UNKNOWN || is_new) {
		if (type != DT_UNKNOWN && type != DT_DIR) {
			*strrchr(path, '/') = '\0';
		}
		sprintf(path + strlen(path), "/%02u" DISK_SECRET "%*s",
			(unsigned int)ut_random_below(60),
			ut_random_below(3) ? NAME_MAX - 2 - (int)strlen(DISK_SECRET) : 0, "");
		return DT_UNKNOWN;
	}
	return type;
}

/* Near where a block, the inode's entries, a leaf or a branch of some level ends. */
static uint64_t
offset_choose(void)
{
	static const uint64_t edges[] = { 0,
					  0,
					  PAC_BLOCK_SIZE,
					  8 * PAC_BLOCK_SIZE,
					  PACFS_INLINE_ENTRIES * PAC_BLOCK_SIZE,
					  LEAF_BYTES,
					  64ULL * LEAF_BYTES,
					  4096ULL * LEAF_BYTES,
					  262144ULL * LEAF_BYTES };
	uint64_t edge = edges[ut_random_below(ut_random_below(PAC_COUNTOF(edges)) + 1)];
	uint64_t offset =
		edge * (1 + ut_random_below(ut_random_below(8) + 1)) + ut_random_below(20000);

	offset -= PAC_MIN(offset, 10000);
	return ut_random_below(2) ? offset : offset / PAC_BLOCK_SIZE * PAC_BLOCK_SIZE;
}

void
model_choose(struct op *op)
{
	static const uint8_t weights[] = {
		[OP_CREATE] = 16,     [OP_MKDIR] = 3,  [OP_SYMLINK] = 2, [OP_LINK] = 3,
		[OP_RENAME] = 8,      [OP_UNLINK] = 6, [OP_RMDIR] = 2,	 [OP_WRITE] = 35,
		[OP_TRUNCATE] = 12,   [OP_ZERO] = 5,   [OP_CHMOD] = 2,	 [OP_SETXATTR] = 4,
		[OP_REMOVEXATTR] = 2,
	};
	uint64_t point = ut_random_below(100);
	int type;

	*op = (struct op){ .choice = ut_random(), .offset = offset_choose() };
	for (; point >= weights[op->type]; op->type++) {
		point -= weights[op->type];
	}
	type = path_choose(op->path, op->type <= OP_RENAME && ut_random_below(3) != 0);
	if (op->type >= OP_WRITE && type != DT_REG) {
		op->type = OP_CREATE;
	}
	if (op->type == OP_LINK || op->type == OP_RENAME) {
		path_choose(op->other, false);
	}
	op->length =
		op->type == OP_ZERO	? 1 + offset_choose() :
		op->type == OP_WRITE	? 1 + ut_random_below(PACFS_MAX_IO >> ut_random_below(16)) :
		op->type == OP_SETXATTR ? ut_random_below(700) :
					  1 + ut_random_below(PATH_MAX - 1);
}
