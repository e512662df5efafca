/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/store/store.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#define BYTES(blocks) ((off_t)(blocks)*PAC_BLOCK_SIZE)

/* A file server that has a lease on a file gets 45 s to give it up. */
#define LEASE_POLL_US 10000
#define LEASE_TRIES   5000

struct pacfs_handle {
	struct pac_idmap_link id;
	TAILQ_ENTRY(pacfs_handle) link;
	int fd;
	bool dirty;
	/* Why it was opened for reading only, as a negative errno, or 0. */
	int refusal;
};

void
pacfs_store_init(struct pacfs_store *store, struct pacfs_health *health, int folder, bool writable)
{
	*store = (struct pacfs_store){ .health = health, .folder = folder, .writable = writable };
	/* A killed owner may have made or removed files, and not synced that. */
	store->folder_is_dirty = true;
	TAILQ_INIT(&store->clean);
	TAILQ_INIT(&store->dirty);
}

static struct pacfs_handles *
list_of(struct pacfs_store *store, const struct pacfs_handle *handle)
{
	return handle->dirty ? &store->dirty : &store->clean;
}

/* Returns the descriptor, which is then the caller's. */
static int
handle_take(struct pacfs_store *store, struct pacfs_handle *handle)
{
	int fd = handle->fd;

	TAILQ_REMOVE(list_of(store, handle), handle, link);
	pac_idmap_remove(&store->handles, &handle->id);
	store->dirty_count -= handle->dirty;
	free(handle);
	return fd;
}

static struct pacfs_handle *
handle_oldest(const struct pacfs_store *store)
{
	return TAILQ_FIRST(&store->clean) ?: TAILQ_FIRST(&store->dirty);
}

void
pacfs_store_fini(struct pacfs_store *store)
{
	while (store->handles.count > 0) {
		close(handle_take(store, handle_oldest(store)));
	}
	pac_idmap_free(&store->handles);
	close(store->folder);
}

/*
 * Opening a device can act on it, so the name is looked at first. The flags and the second look
 * deal with a name that is replaced in between.
 */
int
pacfs_store_open(const struct pacfs_store *store, const char *name, int flags)
{
	struct stat status;
	int fd, rc = 0;

	if (fstatat(store->folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
	    !S_ISREG(status.st_mode)) {
		return -ENXIO;
	}
	flags |= O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
	for (int tries = LEASE_TRIES; (fd = openat(store->folder, name, flags, 0666)) < 0 &&
				      errno == EWOULDBLOCK && tries > 0;
	     tries--) {
		usleep(LEASE_POLL_US);
	}
	if (fd < 0) {
		return -errno;
	}
	if (fstat(fd, &status) != 0) {
		rc = -errno;
	} else if (!S_ISREG(status.st_mode)) {
		rc = -ENXIO;
	} else if (status.st_nlink > 1 && (flags & O_ACCMODE) != O_RDONLY) {
		rc = -EMLINK;
	}
	if (rc != 0) {
		close(fd);
	}
	return rc ?: fd;
}

const char *
pacfs_store_strerror(int rc)
{
	switch (-rc) {
	case ENXIO:
		return "it is not a regular file";
	case EMLINK:
		return "it has another hard link, which a write would change too: replace one of "
		       "them with a copy";
	case EOWNERDEAD:
		return "the anchor's lease has run out";
	case ENODATA:
		return "it is too short";
	default:
		return strerror(-rc);
	}
}

static int
failure(struct pacfs_store *store, const char *action, struct pacfs_file file, int rc)
{
	if (rc == -ENOSPC || rc == -EDQUOT) {
		return -ENOSPC;
	}
	store->health->io_errors += rc != -ENOENT && rc != -ENODATA && rc != -ENXIO;
	pacfs_log(store->health, "cannot %s %s in the store: %s", action,
		  pacfs_file_name(file).text, pacfs_store_strerror(rc));
	return -EIO;
}

static uint64_t
id_of(struct pacfs_file file)
{
	return file.number * PACFS_FILE_KINDS + file.kind;
}

static struct pacfs_handle *
handle_find(struct pacfs_store *store, struct pacfs_file file)
{
	return (struct pacfs_handle *)pac_idmap_find(&store->handles, id_of(file));
}

/* A failed writeback shows only on a descriptor that stayed open, so a dirty one is synced first.
 */
static void
handle_evict(struct pacfs_store *store)
{
	struct pacfs_handle *handle = handle_oldest(store);

	if (handle->dirty && fdatasync(handle->fd) != 0) {
		pacfs_stop(store->health, "sync the store", strerror(errno));
	}
	close(handle_take(store, handle));
}

static int
handle_open(struct pacfs_store *store, struct pacfs_file file, int flags,
	    struct pacfs_handle **opened)
{
	struct pacfs_handle *handle = calloc(1, sizeof(*handle));
	struct pacfs_file_name name = pacfs_file_name(file);
	int fd = handle != NULL ? pacfs_store_open(store, name.text, flags) : -ENOMEM;

	if (flags == O_RDWR && (fd == -EMLINK || fd == -EACCES || fd == -EROFS)) {
		handle->refusal = fd;
		fd = pacfs_store_open(store, name.text, O_RDONLY);
	}
	if (fd < 0) {
		free(handle);
		return fd;
	}
	if (store->handles.count == PACFS_STORE_HANDLES) {
		handle_evict(store);
	}
	handle->fd = fd;
	pac_idmap_add(&store->handles, &handle->id, id_of(file));
	TAILQ_INSERT_TAIL(&store->clean, handle, link);
	*opened = handle;
	return 0;
}

static bool
may_change(struct pacfs_store *store)
{
	bool is_owned = store->is_owned == NULL || store->is_owned(store->owner);

	store->refusals += !is_owned;
	return is_owned;
}

enum use {
	USE_READ,
	/* A change that need not be durable. */
	USE_TRIM,
	USE_WRITE,
};

/* Returns a descriptor that is valid until the next call, or a negative errno. */
static int
file_use(struct pacfs_store *store, struct pacfs_file file, enum use use)
{
	struct pacfs_handle *handle = handle_find(store, file);
	bool dirty = use == USE_WRITE;

	if (use != USE_READ && !may_change(store)) {
		return -EOWNERDEAD;
	}
	/* The cause may have gone since. */
	if (handle != NULL && handle->refusal != 0 && use != USE_READ) {
		close(handle_take(store, handle));
		handle = NULL;
	}
	if (handle == NULL) {
		int rc = handle_open(store, file, store->writable ? O_RDWR : O_RDONLY, &handle);

		if (rc != 0) {
			return rc;
		}
	}
	if (use != USE_READ && handle->refusal != 0) {
		return handle->refusal;
	}
	TAILQ_REMOVE(list_of(store, handle), handle, link);
	store->dirty_count += dirty && !handle->dirty;
	handle->dirty |= dirty;
	TAILQ_INSERT_TAIL(list_of(store, handle), handle, link);
	return handle->fd;
}

void
pacfs_store_remove(struct pacfs_store *store, struct pacfs_file file)
{
	struct pacfs_handle *handle = handle_find(store, file);

	if (handle != NULL) {
		close(handle_take(store, handle));
	}
	if (may_change(store) && unlinkat(store->folder, pacfs_file_name(file).text, 0) != 0 &&
	    errno != ENOENT) {
		failure(store, "remove", file, -errno);
	}
	store->folder_is_dirty = true;
}

int
pacfs_store_create(struct pacfs_store *store, struct pacfs_file file)
{
	struct pacfs_handle *handle;
	int rc;

	pacfs_store_remove(store, file);
	rc = may_change(store) ? handle_open(store, file, O_RDWR | O_CREAT | O_EXCL, &handle) :
				 -EOWNERDEAD;
	return rc != 0 ? failure(store, "create", file, rc) : 0;
}

int
pacfs_store_stat(const struct pacfs_store *store, struct pacfs_file file, struct stat *status)
{
	if (fstatat(store->folder, pacfs_file_name(file).text, status, AT_SYMLINK_NOFOLLOW) != 0) {
		return -errno;
	}
	return !S_ISREG(status->st_mode) ? -ENOENT : status->st_nlink > 1 ? -EMLINK : 0;
}

static int
transfer(struct pacfs_store *store, struct pacfs_file file, off_t offset, size_t length,
	 char *buffer, bool write)
{
	int fd = file_use(store, file, write ? USE_WRITE : USE_READ), rc = PAC_MIN(fd, 0);

	for (size_t done = 0; rc == 0 && done < length;) {
		ssize_t moved = write ? pwrite(fd, buffer + done, length - done, offset + done) :
					pread(fd, buffer + done, length - done, offset + done);

		if (moved > 0) {
			done += moved;
		} else if (moved == 0 || errno != EINTR) {
			rc = moved == 0 ? -ENODATA : -errno;
		}
	}
	return rc != 0 ? failure(store, write ? "write" : "read", file, rc) : 0;
}

int
pacfs_store_read(struct pacfs_store *store, struct pacfs_file file, uint32_t first, uint32_t count,
		 void *buffer)
{
	return transfer(store, file, BYTES(first), BYTES(count), buffer, false) != 0 ? -EIO : 0;
}

void
pacfs_store_prefetch(struct pacfs_store *store, struct pacfs_file file, uint32_t first,
		     uint32_t count)
{
	posix_fadvise(file_use(store, file, USE_READ), BYTES(first), BYTES(count),
		      POSIX_FADV_WILLNEED);
}

bool
pacfs_store_try_read(struct pacfs_store *store, struct pacfs_file file, uint32_t first,
		     uint32_t count, void *buffer, struct pacfs_miss *miss)
{
	const struct iovec iov = { buffer, BYTES(count) };
	int fd = file_use(store, file, USE_READ);

	if (fd >= 0 && preadv2(fd, &iov, 1, BYTES(first), RWF_NOWAIT) == BYTES(count)) {
		return true;
	}
	if (miss->fd >= 0) {
		close(miss->fd);
	}
	*miss = (struct pacfs_miss){ fd >= 0 ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1, first, count };
	return false;
}

void
pacfs_miss_await(struct pacfs_miss *miss, void *scratch)
{
	if (miss->fd >= 0) {
		while (pread(miss->fd, scratch, BYTES(miss->count), BYTES(miss->first)) < 0 &&
		       errno == EINTR) {
		}
		close(miss->fd);
	}
}

int
pacfs_store_write(struct pacfs_store *store, struct pacfs_file file, uint32_t first, uint32_t count,
		  const void *buffer)
{
	store->blocks_written += count;
	return transfer(store, file, BYTES(first), BYTES(count), (char *)buffer, true);
}

int
pacfs_store_reserve(struct pacfs_store *store, struct pacfs_file file, uint32_t first,
		    uint32_t count)
{
	int fd = file_use(store, file, USE_WRITE);
	int rc = fd < 0 ? fd : -posix_fallocate(fd, BYTES(first), BYTES(count));

	return rc != 0 ? failure(store, "extend", file, rc) : 0;
}

void
pacfs_store_punch(struct pacfs_store *store, struct pacfs_file file, uint32_t first, uint32_t count)
{
	int fd = file_use(store, file, USE_TRIM);

	if (fd >= 0) {
		fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, BYTES(first),
			  BYTES(count));
	}
}

void
pacfs_store_cut(struct pacfs_store *store, struct pacfs_file file, uint32_t first)
{
	int fd = file_use(store, file, USE_TRIM);
	struct stat status;

	if (fd >= 0 && fstat(fd, &status) == 0 && status.st_size > BYTES(first) &&
	    ftruncate(fd, BYTES(first)) != 0) {
		failure(store, "shorten", file, -errno);
	}
}

int
pacfs_store_list(struct pacfs_store *store, int (*visit)(void *arg, struct pacfs_file file),
		 void *arg)
{
	DIR *folder = fdopendir(openat(store->folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	const struct dirent *entry;
	struct pacfs_file file;
	int rc = 0;

	if (folder == NULL) {
		pacfs_log(store->health, "cannot list the store: %s", strerror(errno));
		return -EIO;
	}
	while (rc == 0 && (entry = readdir(folder)) != NULL) {
		rc = pacfs_file_name_parse(entry->d_name, &file) ? visit(arg, file) : 0;
	}
	closedir(folder);
	return rc;
}

/* Later writes open each file anew, so a sync of theirs cannot take an error away from this one. */
void
pacfs_store_flush_begin(struct pacfs_store *store, struct pacfs_flush *flush)
{
	flush->folder = store->folder_is_dirty ? store->folder : -1;
	store->folder_is_dirty = false;
	for (flush->count = 0; !TAILQ_EMPTY(&store->dirty); flush->count++) {
		flush->files[flush->count] = handle_take(store, TAILQ_FIRST(&store->dirty));
	}
}

int
pacfs_flush_run(struct pacfs_flush *flush)
{
	int error = 0;

	/* Starting them all first lets the files share the disk's time, and a journal's commits. */
	for (uint32_t i = 0; i < flush->count; i++) {
		sync_file_range(flush->files[i], 0, 0, SYNC_FILE_RANGE_WRITE);
	}
	for (uint32_t i = 0; i < flush->count; i++) {
		error = error ?: fdatasync(flush->files[i]) != 0 ? errno : 0;
		close(flush->files[i]);
	}
	/* EINVAL says that this kind of folder has nothing to sync. */
	if (error == 0 && flush->folder >= 0 && fsync(flush->folder) != 0 && errno != EINVAL) {
		error = errno;
	}
	*flush = (struct pacfs_flush){ .folder = -1 };
	return error;
}
