/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * pacfs: a file system in an untrusted folder, called the store. docs/design.md explains it.
 *
 * Files are named by inode numbers, which are never reused. The caller checks permissions. Any
 * thread may make any call, and each call is sealed whole or not at all, except pacfs_zero().
 * Calls that take no pac_error return 0, a length, or the negative errno of their POSIX namesake.
 */

#ifndef PACFS_H
#define PACFS_H

#include "crypto/key.h"
#include "engine/options.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

/* The most that one call reads or writes. */
#define PACFS_MAX_IO (1024 * 1024)

struct pacfs;

struct pacfs_params {
	const char *store;
	const char *anchor;
	const uint8_t *key;
	/* pacfs uses tree, read_only, adopt, base_fenced, update_mode, the anchor's and the tuning.
	 */
	struct pac_options opts;
	void (*log)(const char *line);
};

/* Make a file system in an empty folder. Its root belongs to the caller. */
int pacfs_create(const struct pacfs_params *params, struct pac_error *err);

/* Take the store and the anchor, and recover from a crash. */
int pacfs_open(const struct pacfs_params *params, struct pacfs **fs, struct pac_error *err);

/*
 * Start the thread that seals by time and by amount. Without it, only calls seal. A call that is
 * about to wait while other calls could go on first calls before_wait, on its own thread.
 */
int pacfs_start(struct pacfs *fs, void (*before_wait)(void), struct pac_error *err);

/* Seal and free the file system. It is freed even if the seal fails. Only then is err changed. */
int pacfs_close(struct pacfs *fs, struct pac_error *err);

/* Seal every change so far. */
int pacfs_sync(struct pacfs *fs);

int pacfs_lookup(struct pacfs *fs, uint64_t directory, const char *name, struct stat *status);

enum pacfs_access {
	PACFS_CLOSED,
	PACFS_OPEN,
	/* For reading and writing, so it may get a writable mapping. */
	PACFS_OPEN_MAPPABLE,
};

struct pacfs_new {
	mode_t mode;
	uid_t uid;
	gid_t gid;
	dev_t device;
	const char *target; /* of a symbolic link */
	/* Open the file too, as pacfs_hold() does. */
	enum pacfs_access access;
};

int pacfs_make(struct pacfs *fs, uint64_t directory, const char *name, const struct pacfs_new *how,
	       struct stat *status);
int pacfs_link(struct pacfs *fs, uint64_t inode, uint64_t directory, const char *name,
	       struct stat *status);
int pacfs_unlink(struct pacfs *fs, uint64_t directory, const char *name, bool is_directory);
int pacfs_rename(struct pacfs *fs, uint64_t from, const char *name, uint64_t to,
		 const char *new_name, unsigned int flags);

/*
 * Takes one name, and returns false if it had no room for it. Unless whole is set, status has only
 * the inode and the type. next is the offset of the names that follow.
 */
typedef bool (*pacfs_list_fn)(void *arg, const char *name, const struct stat *status, bool whole,
			      uint64_t next);

/*
 * List from an offset on, which is 0 at first. The newest name comes first, so a listing ends
 * however many are added meanwhile. With whole, try to give each name's whole status.
 */
int pacfs_list(struct pacfs *fs, uint64_t directory, uint64_t offset, bool whole,
	       pacfs_list_fn take, void *arg);

/*
 * A file without a name lasts until it is forgotten while nothing holds it open. Unless keeps_cache
 * is set, the caller must drop what it has cached of the file's contents.
 */
int pacfs_hold(struct pacfs *fs, uint64_t inode, enum pacfs_access access, bool *keeps_cache);
void pacfs_unhold(struct pacfs *fs, uint64_t inode, enum pacfs_access access);
void pacfs_forget(struct pacfs *fs, uint64_t inode);

int pacfs_stat(struct pacfs *fs, uint64_t inode, struct stat *status);

enum pacfs_set {
	PACFS_SET_MODE = 1 << 0,
	PACFS_SET_UID = 1 << 1,
	PACFS_SET_GID = 1 << 2,
	PACFS_SET_SIZE = 1 << 3,
	PACFS_SET_ATIME = 1 << 4,
	PACFS_SET_MTIME = 1 << 5,
};

/* Set some of the fields in status, and then fill in all of it. A time may be UTIME_NOW. */
int pacfs_set(struct pacfs *fs, uint64_t inode, unsigned int fields, struct stat *status);

/* A read also gives a symbolic link's target. After a failure the buffer holds no plaintext. */
int pacfs_read(struct pacfs *fs, uint64_t inode, void *buffer, size_t size, uint64_t offset);
int pacfs_write(struct pacfs *fs, uint64_t inode, const void *buffer, size_t size, uint64_t offset);

/* Make a range read as zeroes, and free its blocks. Keeps the size. */
int pacfs_zero(struct pacfs *fs, uint64_t inode, uint64_t offset, uint64_t length);

/* Make the file at least this large. */
int pacfs_extend(struct pacfs *fs, uint64_t inode, uint64_t size);

/* As lseek() with SEEK_DATA or SEEK_HOLE. While a mapping may have filled a hole, all is data. */
int pacfs_seek(struct pacfs *fs, uint64_t inode, bool data, uint64_t *offset);

int pacfs_xattr_get(struct pacfs *fs, uint64_t inode, const char *name, void *value, size_t size);
int pacfs_xattr_list(struct pacfs *fs, uint64_t inode, char *list, size_t size);
int pacfs_xattr_set(struct pacfs *fs, uint64_t inode, const char *name, const void *value,
		    size_t size, int flags);
int pacfs_xattr_remove(struct pacfs *fs, uint64_t inode, const char *name);

int pacfs_statvfs(struct pacfs *fs, struct statvfs *status);

struct pacfs_status {
	struct pac_tuning tuning;
	uint32_t tree;
	bool read_only, stopped, unsealed;
	uint64_t files, seals, violations, bad_copies;
	uint64_t cache_bytes, cache_hits, cache_misses;
	uint64_t blocks_written, hashes, splays, updates, update_depths;
};

/* A row for each field after the tuning. */
extern const struct pac_field pacfs_status_fields[];

void pacfs_status(struct pacfs *fs, struct pacfs_status *status);
int pacfs_tune(struct pacfs *fs, const struct pac_tuning *tuning, struct pac_error *err);

struct pacfs_findings {
	uint64_t files, damaged;
	/* Some of the catalog is lost, with whatever names and records of space it held. */
	bool catalog_damaged;
	/* Some page or header is good in only one of its two copies. A writable store mends that.
	 */
	bool bad_copies;
};

/* Check everything, in a file system that was just opened. Reports each damaged file's path. */
int pacfs_verify(struct pacfs *fs, void (*report)(void *arg, const char *path), void *arg,
		 struct pacfs_findings *findings);

#endif
