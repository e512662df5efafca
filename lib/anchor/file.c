/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * file:PATH, a record in a file on a trusted disk.
 *
 * A swap overwrites the record in place if this anchor made the file and nothing has disturbed it.
 * The record is one sector, which a disk writes whole or not at all. There is no second slot,
 * because damage to the newer of two would pass for an unfinished write and roll a seal back.
 * Every other swap writes a temporary file and renames it over the old one.
 *
 * The owner is whoever holds flock() on the file that the path names. A new file is locked before
 * it gets that name and the old one is unlocked afterwards, so ownership has no gap. Such a lock
 * belongs to an open file: it excludes other anchors in this process too, and it dies with the
 * process. A file server's locks do not hold like that, so NFS and SMB are refused. A peek takes no
 * lock, and so works there too.
 *
 * The temporary file has a fixed name, so a killed process leaves at most one behind. Only the
 * holder of its lock renames or removes it.
 *
 * Functions that take a site return 0, or a descriptor, or a negative errno.
 */

#include "anchor/file_fault.h"
#include "anchor/file_site.h"
#include "anchor/store.h"
#include "util/remote.h"
#include "util/util.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_TEMP_FORMAT ".%s.pac-swap"
/* How many reads in a row may each find a new record, before a peek gives up. */
#define FILE_PEEK_READS 10000

struct file_store {
	/* Holds the lock, or is -1. */
	int fd;
	/* The locked file and its directory entry have been synced. */
	bool durable;
	/* The file system that held the directory when the file was synced. */
	dev_t device;
	/* This anchor made the locked file, whose status was then made, and may overwrite it. */
	bool reusable;
	struct stat made;
	/* An overwrite of the locked file failed, and may have damaged it. */
	bool spoilt;
	char path[];
};

static void *
file_create(const char *path, const struct pac_anchor_opts *opts __attribute__((unused)),
	    struct pac_error *err)
{
	size_t length = strlen(path);
	struct file_store *file;

	if (length >= PATH_MAX) {
		pac_error_set(err, PAC_E_INVALID, "The anchor's path is longer than %d bytes.",
			      PATH_MAX - 1);
		return NULL;
	}
	if (path[0] != '/' || path[length - 1] == '/') {
		pac_error_set(err, PAC_E_INVALID,
			      "The anchor 'file:%s' %s: give the absolute path of a file, as in "
			      "file:/var/lib/pac/pac0.",
			      path,
			      path[0] == '/' ? "names a directory" :
			      path[0] == '~' ? "has a '~', which only a shell expands" :
					       "has a relative path");
		return NULL;
	}
	file = calloc(1, sizeof(*file) + length + 1);
	if (file == NULL) {
		pac_error_set(err, PAC_E_NO_MEMORY, "There is no memory for the anchor.");
		return NULL;
	}
	file->fd = -1;
	memcpy(file->path, path, length + 1);
	return file;
}

/* Hold this lock, or none if it is -1, in place of the present one. */
static void
file_set_lock(struct file_store *file, int fd)
{
	if (file->fd >= 0) {
		close(file->fd);
	}
	file->fd = fd;
	file->durable = false;
	file->reusable = false;
	file->spoilt = false;
}

static void
file_destroy(void *store)
{
	file_set_lock(store, -1);
	free(store);
}

/* Fails with -EUCLEAN if the open file cannot be a record. */
static int
file_read_record(int fd, uint8_t record[PAC_ANCHOR_SIZE])
{
	struct stat status;
	ssize_t length;

	if (fstat(fd, &status) != 0) {
		return -errno;
	}
	if (!S_ISREG(status.st_mode) || status.st_size != PAC_ANCHOR_SIZE) {
		return -EUCLEAN;
	}
	length = pread(fd, record, PAC_ANCHOR_SIZE, 0);
	if (length < 0) {
		return -errno;
	}
	return length == PAC_ANCHOR_SIZE ? 0 : -EUCLEAN;
}

/*
 * A read that overlaps the owner's overwrite may return parts of both records, so two reads must
 * agree. A write that stalls halfway could look the same to both. But it holds the inode's lock,
 * which a seek for data waits for on the file systems whose reads do not.
 */
static int
file_read_steadily(int fd, uint8_t record[PAC_ANCHOR_SIZE])
{
	uint8_t earlier[PAC_ANCHOR_SIZE];
	int rc = file_read_record(fd, record);

	for (int reads = 1; rc == 0 && reads < FILE_PEEK_READS; reads++) {
		memcpy(earlier, record, PAC_ANCHOR_SIZE);
		lseek(fd, 0, SEEK_DATA);
		rc = file_read_record(fd, record);
		if (memcmp(earlier, record, PAC_ANCHOR_SIZE) == 0) {
			return rc;
		}
	}
	return rc ?: -EINPROGRESS;
}

/* Own what the path names now, and read it. */
static int
file_read(struct file_store *file, const struct pac_file_site *site,
	  uint8_t record[PAC_ANCHOR_SIZE])
{
	if (file->fd < 0 || !pac_file_has_name(site, site->name, file->fd)) {
		int fd = pac_file_open_locked(site, site->name, O_RDONLY);

		if (fd < 0) {
			return fd;
		}
		file_set_lock(file, fd);
	}
	return file_read_record(file->fd, record);
}

/* The last step in making the locked file durable. */
static int
file_sync_name(struct file_store *file, const struct pac_file_site *site)
{
	struct stat status;

	if (fsync(site->dir_fd) != 0 || fstat(site->dir_fd, &status) != 0) {
		return -errno;
	}
	file->device = status.st_dev;
	file->durable = true;
	return 0;
}

/* Fails with -ENOTEMPTY if something that cannot be removed has the name. */
static int
file_create_temp(const struct pac_file_site *site, const char *temp)
{
	int fd = pac_file_open_locked(site, temp, O_RDWR | O_CREAT | O_EXCL);

	if (fd != -EEXIST) {
		return fd;
	}
	/* If the temporary file can be locked, the process that wrote it is dead. */
	fd = pac_file_open_locked(site, temp, O_RDONLY);
	if (fd == -EWOULDBLOCK) {
		return fd;
	}
	if (fd >= 0) {
		unlinkat(site->dir_fd, temp, 0);
		close(fd);
	}
	fd = pac_file_open_locked(site, temp, O_RDWR | O_CREAT | O_EXCL);
	return fd == -EEXIST ? -ENOTEMPTY : fd;
}

static int
file_write(struct file_store *file, const struct pac_file_site *site,
	   const uint8_t record[PAC_ANCHOR_SIZE], unsigned int rename_flags)
{
	char temp[PATH_MAX + sizeof(FILE_TEMP_FORMAT)];
	int fd, rc;

	snprintf(temp, sizeof(temp), FILE_TEMP_FORMAT, site->name);
	fd = file_create_temp(site, temp);
	if (fd < 0) {
		return fd;
	}

	/* A short write sets no errno. */
	errno = ENOSPC;
	if (write(fd, record, PAC_ANCHOR_SIZE) != PAC_ANCHOR_SIZE || fsync(fd) != 0 ||
	    renameat2(site->dir_fd, temp, site->dir_fd, site->name, rename_flags) != 0) {
		rc = -errno;
		unlinkat(site->dir_fd, temp, 0);
		close(fd);
		return rc;
	}
	file_set_lock(file, fd);
	rc = file_sync_name(file, site);
	file->reusable = rc == 0 && fstat(fd, &file->made) == 0;
	return rc;
}

/* Whether the swap may overwrite the locked file: the path names it, and it holds expected. */
static bool
file_can_overwrite(const struct file_store *file, const struct pac_anchor_call *call)
{
	uint8_t found[PAC_ANCHOR_SIZE + 1];

	return file->reusable && !call->create &&
	       pac_file_suits_overwrite(file->path, &file->made) &&
	       pread(file->fd, found, sizeof(found), 0) == PAC_ANCHOR_SIZE &&
	       memcmp(found, call->expected, PAC_ANCHOR_SIZE) == 0;
}

static int
file_overwrite(struct file_store *file, const struct pac_anchor_call *call)
{
	ssize_t length;
	int rc;

	if (memcmp(call->expected, call->record, PAC_ANCHOR_SIZE) == 0) {
		return 0;
	}
	/* A short write sets no errno. */
	errno = ENOSPC;
	length = pwrite(file->fd, call->record, PAC_ANCHOR_SIZE, 0);
	if (length == PAC_ANCHOR_SIZE && fdatasync(file->fd) == 0) {
		return 0;
	}
	rc = -errno;
	file->durable = false;
	file->reusable = false;
	file->spoilt = true;

	/* Undo a short write now, because the process may end before the swap is repeated. */
	if (length > 0 && length < PAC_ANCHOR_SIZE &&
	    pwrite(file->fd, call->expected, length, 0) < 0) {
		return -errno;
	}
	return rc;
}

/*
 * Whether the path names what a failed overwrite may leave: a sector that cannot be read, or a
 * mixture of the swap's two records. Anything else was put there by somebody else.
 */
static bool
file_needs_repair(const struct file_store *file, const struct pac_file_site *site,
		  const struct pac_anchor_call *call)
{
	uint8_t found[PAC_ANCHOR_SIZE + 1];
	ssize_t length;

	if (!file->spoilt || call->create || !pac_file_has_name(site, site->name, file->fd)) {
		return false;
	}
	length = pread(file->fd, found, sizeof(found), 0);
	if (length != PAC_ANCHOR_SIZE) {
		return length < 0;
	}
	for (size_t i = 0; i < PAC_ANCHOR_SIZE; i++) {
		if (found[i] != call->expected[i] && found[i] != call->record[i]) {
			return false;
		}
	}
	return true;
}

/*
 * The last owner may have died before a sync, or after one that failed. A failed sync leaves a
 * record in the cache that no later sync writes, so the record is read again from the disk.
 */
static int
file_read_durably(struct file_store *file, const struct pac_file_site *site,
		  struct pac_anchor_call *call)
{
	int rc = file_read(file, site, call->record);

	if (rc != 0) {
		return rc;
	}
	if (fsync(file->fd) != 0) {
		return -errno;
	}
	rc = -posix_fadvise(file->fd, 0, 0, POSIX_FADV_DONTNEED);
	rc = rc ?: file_read(file, site, call->record);
	return rc ?: file_sync_name(file, site);
}

/* Fails with -EEXIST if the path holds another record. */
static int
file_compare_and_write(struct file_store *file, const struct pac_file_site *site,
		       struct pac_anchor_call *call)
{
	uint8_t found[PAC_ANCHOR_SIZE];
	int rc;

	if (file_needs_repair(file, site, call)) {
		return file_write(file, site, call->record, 0);
	}
	rc = file_read(file, site, found);
	if (rc == -ENOENT && call->create) {
		return file_write(file, site, call->record, RENAME_NOREPLACE);
	}
	if (rc != 0) {
		return rc;
	}
	if (memcmp(found, call->record, PAC_ANCHOR_SIZE) == 0) {
		/* After a failed fsync, a second fsync proves nothing, so write again. */
		return file->durable ? 0 : file_write(file, site, call->record, 0);
	}
	if (!call->create && memcmp(found, call->expected, PAC_ANCHOR_SIZE) == 0) {
		return file_write(file, site, call->record, 0);
	}
	return -EEXIST;
}

static int
file_write_afresh(struct file_store *file, const struct pac_file_site *site,
		  struct pac_anchor_call *call)
{
	int rc = pac_file_check_device(site, file->device);

	return rc ?: file_write(file, site, call->record, RENAME_NOREPLACE);
}

/* Fails with -EEXIST if the path holds another record. */
static int
file_compare_and_unlink(struct file_store *file, const struct pac_file_site *site,
			struct pac_anchor_call *call)
{
	uint8_t found[PAC_ANCHOR_SIZE];
	int rc = file_read(file, site, found);

	if (rc == 0) {
		if (memcmp(found, call->expected, PAC_ANCHOR_SIZE) != 0) {
			return -EEXIST;
		}
		rc = unlinkat(site->dir_fd, site->name, 0) != 0 ? -errno : 0;
	}
	if (rc != 0 && rc != -ENOENT) {
		return rc;
	}
	file_set_lock(file, -1);
	return fsync(site->dir_fd) != 0 ? -errno : 0;
}

static bool
file_was_deleted(const struct file_store *file)
{
	struct stat status;

	return fstat(file->fd, &status) == 0 && status.st_nlink == 0;
}

static int
file_call(struct file_store *file, struct pac_anchor_call *call,
	  int (*step)(struct file_store *, const struct pac_file_site *, struct pac_anchor_call *))
{
	bool was_owner = file->fd >= 0;
	struct pac_file_site site;
	int rc;

	/* If the file was moved away and back, only a new file makes its name durable again. */
	file->reusable = false;
	rc = pac_file_site_open(&site, file->path);
	if (rc != 0) {
		/* To an owner, a directory that was moved is an outage: it may return. */
		return rc == -ENOENT && was_owner && !file_was_deleted(file) ? -ENOTDIR : rc;
	}
	rc = pac_remote_file_system(site.directory) != NULL ? -EREMOTE : step(file, &site, call);
	close(site.dir_fd);
	if (rc != 0 && !was_owner) {
		file_set_lock(file, -1);
	}
	return rc;
}

static int
file_fail(const struct file_store *file, int rc, const char *action, struct pac_error *err)
{
	if (rc == -EWOULDBLOCK) {
		return pac_error_set(
			err, PAC_E_IN_USE,
			"The anchor %s is locked: its volume is open, in this process or "
			"another. Close it there first.",
			file->path);
	}
	if (rc == -ENOTEMPTY) {
		return pac_error_set(err, PAC_E_ANCHOR_DOWN,
				     "Cannot %s the anchor %s: its temporary file " FILE_TEMP_FORMAT
				     " exists, and this user cannot remove it. Remove it.",
				     action, file->path, strrchr(file->path, '/') + 1);
	}
	return pac_file_fault_report(file->path, rc, action, err);
}

/* The outcome of a load or a peek whose read has returned rc. */
static int
file_conclude_read(const struct file_store *file, struct pac_anchor_call *call, int rc)
{
	switch (rc) {
	case 0:
		return 0;
	case -ENOENT:
		return pac_error_set(
			&call->error, PAC_E_ANCHOR_MISSING,
			"The anchor %s does not exist. Check the path, and that its disk "
			"is mounted. If a volume's own anchor is lost, see pacctl adopt. Only a "
			"new volume needs format.",
			file->path);
	case -EUCLEAN:
		return pac_file_fault_report_kind(file->path, &call->error);
	case -EINPROGRESS:
		return pac_error_set(&call->error, PAC_E_ANCHOR_DOWN,
				     "The anchor %s changes faster than it can be read. Try again.",
				     file->path);
	default:
		return call->type == PAC_ANCHOR_PEEK ?
			       pac_file_fault_report_peek(file->path, rc, &call->error) :
			       file_fail(file, rc, "read", &call->error);
	}
}

static int
file_load(void *store, struct pac_anchor_call *call)
{
	return file_conclude_read(store, call, file_call(store, call, file_read_durably));
}

static int
file_peek(void *store, struct pac_anchor_call *call)
{
	const struct file_store *file = store;
	/* O_NONBLOCK keeps a FIFO of that name from hanging the thread. */
	int fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	int rc = fd >= 0 ? file_read_steadily(fd, call->record) : -errno;

	if (fd >= 0) {
		close(fd);
	}
	return file_conclude_read(file, call, rc);
}

static int
file_swap(void *store, struct pac_anchor_call *call)
{
	struct file_store *file = store;
	int rc = file_can_overwrite(file, call) ? file_overwrite(file, call) :
						  file_call(file, call, file_compare_and_write);
	bool holds_other = rc == -EEXIST || rc == -EUCLEAN;

	if (call->create && holds_other) {
		return pac_error_set(
			&call->error, PAC_E_IN_USE,
			"The anchor %s exists already. Name a file that does not exist.",
			file->path);
	}
	if (!call->create && (holds_other || rc == -ENOENT)) {
		return pac_error_set(
			&call->error, holds_other ? PAC_E_IN_USE : PAC_E_ANCHOR_MISSING,
			"The anchor %s was %s while its volume was open. Find out by what, "
			"then close the volume and open it with its latest anchor.",
			file->path, holds_other ? "overwritten" : "removed");
	}
	return rc == 0 ? 0 : file_fail(file, rc, "write", &call->error);
}

static int
file_restore(void *store, struct pac_anchor_call *call)
{
	struct file_store *file = store;
	int rc = pac_file_make_directories(file->path, file->device);

	rc = rc ?: file_call(file, call, file_write_afresh);
	switch (rc) {
	case 0:
		return 0;
	case -EEXIST:
		return pac_error_set(&call->error, PAC_E_ANCHOR_DOWN,
				     "The anchor %s was deleted, and something else is making it "
				     "too. Find out what.",
				     file->path);
	case -ENODEV:
		return pac_error_set(&call->error, PAC_E_ANCHOR_DOWN,
				     "The anchor %s is missing, and its path now leads to another "
				     "file system. Mount the anchor's disk there again.",
				     file->path);
	default:
		return file_fail(file, rc, "restore", &call->error);
	}
}

static int
file_remove(void *store, struct pac_anchor_call *call)
{
	struct file_store *file = store;
	int rc = file_call(file, call, file_compare_and_unlink);

	if (rc == -EEXIST || rc == -EUCLEAN) {
		return pac_error_set(&call->error, PAC_E_IN_USE,
				     "The anchor %s no longer holds this volume's record, and was "
				     "left alone. Find out what overwrote it.",
				     file->path);
	}
	return rc == 0 || rc == -ENOENT ? 0 : file_fail(file, rc, "remove", &call->error);
}

const struct pac_anchor_store_ops pac_anchor_file_ops = {
	.scheme = "file:",
	.exclusive = true,
	.persistent = true,
	.create = file_create,
	.load = file_load,
	.peek = file_peek,
	.swap = file_swap,
	.restore = file_restore,
	.remove = file_remove,
	.destroy = file_destroy,
};
