/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "fs/core/identity.h"

#include "engine/ondisk/slots.h"
#include "posix/host.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#define LOCK_NAME "stamp"

/* An unmount returns before the owner hears of it, so a held lock is watched for this long. */
#define LOCK_WAIT_US 1000000
#define LOCK_POLL_US 5000

/* The byte after the stamp is 1 while the owner is closing. */
#define CLOSING_OFFSET sizeof(struct pacfs_stamp)

static const char *const g_header_names[2] = { "header.a", "header.b" };

static int
file_failed(struct pac_error *err, const char *action, const char *name, int rc)
{
	return pac_error_set(err, PAC_E_IO, "cannot %s %s in the store: %s", action, name,
			     pacfs_store_strerror(rc));
}

static int
header_write(struct pacfs *fs, int copy, const struct pac_header *header)
{
	int fd, rc = 0;

	unlinkat(fs->store.folder, g_header_names[copy], 0);
	fd = pacfs_store_open(&fs->store, g_header_names[copy], O_WRONLY | O_CREAT | O_EXCL);
	if (fd < 0) {
		return fd;
	}
	/* A short write sets no errno. */
	errno = ENOSPC;
	if (pwrite(fd, header, sizeof(*header), 0) != sizeof(*header) || fdatasync(fd) != 0) {
		rc = -errno;
	}
	close(fd);
	fs->store.folder_is_dirty = true;
	return rc;
}

int
pacfs_header_create(struct pacfs *fs, struct pac_header *header, struct pac_error *err)
{
	static const struct pac_host_ops ops = { .random = pac_posix_random };
	static const struct pac_host host = { .ops = &ops };
	struct pac_key_list list = { .count = 1 };
	struct pac_keys *keys = fs->keys;
	int rc;

	*header = (struct pac_header){
		.version = PACFS_VERSION,
		.cipher = PAC_CIPHER_AES_256_GCM,
		.tree = fs->opts.tree ?: PAC_TREE_DMT,
		.arity = 2,
		.generation_shift = fs->opts.limits.generation_shift,
	};
	pac_posix_random(NULL, header->uuid, sizeof(header->uuid));
	pac_posix_random(NULL, keys->volume, sizeof(keys->volume));
	pac_posix_random(NULL, keys->kept.lasting, sizeof(keys->kept.lasting));
	memcpy(keys->uuid, header->uuid, sizeof(keys->uuid));
	rc = pac_slots_identify(keys->user, keys->uuid, &list.each[0]);
	rc = rc							?:
		     pac_slots_fill(&host, keys, &list, header) ?:
								  pac_slots_keep(&host, keys, header);
	if (rc != 0) {
		return pac_error_set(err, rc, "there is no memory for the keys");
	}
	pacfs_header_checksum(header);
	for (int copy = 0; copy < 2; copy++) {
		rc = header_write(fs, copy, header);
		if (rc != 0) {
			return file_failed(err, "write", g_header_names[copy], rc);
		}
	}
	return 0;
}

bool
pacfs_header_exists(const struct pacfs *fs)
{
	return faccessat(fs->store.folder, g_header_names[0], F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

static int
header_read(const struct pacfs *fs, int copy, struct pac_header *header)
{
	int fd = pacfs_store_open(&fs->store, g_header_names[copy], O_RDONLY), rc = PAC_MIN(fd, 0);

	*header = (struct pac_header){};
	if (fd >= 0) {
		rc = pread(fd, header, sizeof(*header), 0) < 0 ? -errno : 0;
		close(fd);
	}
	if (rc == 0 && !pacfs_header_is_whole(header)) {
		*header = (struct pac_header){};
		rc = PAC_E_HEADER;
	}
	return rc;
}

int
pacfs_headers_read(struct pacfs *fs, const char *store, struct pac_header headers[2],
		   struct pac_error *err)
{
	int first = header_read(fs, 0, &headers[0]), second = header_read(fs, 1, &headers[1]);

	if (first == 0 || second == 0) {
		return 0;
	}
	if (first == -ENOENT && second == -ENOENT) {
		return pac_error_set(
			err, PAC_E_NOT_A_VOLUME,
			"the store %s has no header: check its path. A new one needs pacfs init",
			store);
	}
	if (first == PAC_E_HEADER || second == PAC_E_HEADER) {
		return pac_error_set(err, PAC_E_HEADER,
				     "both copies of the store's header are damaged: restore "
				     "header.a from any backup");
	}
	return file_failed(err, "read", g_header_names[0], first);
}

const struct pac_header *
pacfs_header_choose(struct pacfs *fs, const struct pac_header headers[2], struct pac_error *err)
{
	for (int copy = 0; copy < 2; copy++) {
		if (pacfs_header_is_whole(&headers[copy]) &&
		    pac_hash_equal(&headers[copy].digest, &fs->record.header_digest)) {
			return &headers[copy];
		}
	}
	pac_error_set(err, PAC_E_ANCHOR_FOREIGN,
		      "the anchor belongs to another file system, or the store's header was "
		      "replaced: check the names of the store and the anchor");
	return NULL;
}

void
pacfs_headers_repair(struct pacfs *fs, const struct pac_header headers[2],
		     const struct pac_header *chosen)
{
	for (int copy = 0; copy < 2; copy++) {
		if (memcmp(&headers[copy], chosen, sizeof(*chosen)) != 0) {
			pacfs_bad_copy(&fs->health, g_header_names[copy],
				       fs->store.writable && header_write(fs, copy, chosen) == 0);
		}
	}
}

static bool
closing_get(const struct pacfs *fs)
{
	uint8_t closing = 0;

	return pread(fs->lock_fd, &closing, 1, CLOSING_OFFSET) == 1 && closing == 1;
}

static bool
closing_set(const struct pacfs *fs, uint8_t closing)
{
	return fs->store.writable && closing_get(fs) != closing &&
	       pwrite(fs->lock_fd, &closing, 1, CLOSING_OFFSET) == 1;
}

void
pacfs_lock_announce_close(struct pacfs *fs)
{
	closing_set(fs, 1);
}

void
pacfs_lock_release(struct pacfs *fs)
{
	if (fs->lock_fd >= 0) {
		closing_set(fs, 0);
		close(fs->lock_fd);
	}
}

/* An owner that was killed while it closed leaves the byte set, and a reader cannot clear it. */
static bool
owner_is_closing(const struct pacfs *fs)
{
	return closing_get(fs) &&
	       (flock(fs->lock_fd, LOCK_SH | LOCK_NB) != 0 || flock(fs->lock_fd, LOCK_UN) != 0);
}

static int
lock_await(const struct pacfs *fs)
{
	for (int waited = 0; waited <= LOCK_WAIT_US; usleep(LOCK_POLL_US)) {
		if (flock(fs->lock_fd, (fs->store.writable ? LOCK_EX : LOCK_SH) | LOCK_NB) == 0) {
			return 0;
		}
		if (errno != EWOULDBLOCK) {
			return -errno;
		}
		waited += owner_is_closing(fs) ? 0 : LOCK_POLL_US;
	}
	return -EWOULDBLOCK;
}

int
pacfs_lock_take(struct pacfs *fs, struct pac_error *err)
{
	bool writable = fs->store.writable;
	int fd = pacfs_store_open(&fs->store, LOCK_NAME, writable ? O_RDWR | O_CREAT : O_RDONLY);
	int rc;

	if (writable && (fd == -EROFS || fd == -EACCES)) {
		return pac_error_set(err, PAC_E_IO,
				     "cannot write to the store: %s. Only verify, and a mount with "
				     "--read-only, work without that",
				     strerror(-fd));
	}
	/* No owner can have a lock that is not there, and the anchor keeps a new one out. */
	if (fd < 0) {
		return fd == -ENOENT && !writable ? 0 : file_failed(err, "open", LOCK_NAME, fd);
	}
	fs->lock_fd = fd;
	rc = lock_await(fs);
	if (rc == 0) {
		closing_set(fs, 0);
		return 0;
	}
	close(fd);
	fs->lock_fd = -1;
	if (rc != -EWOULDBLOCK) {
		return file_failed(err, "lock", LOCK_NAME, rc);
	}
	return pac_error_set(err, PAC_E_IN_USE,
			     "the store is in use: it is mounted already, or is being verified");
}

bool
pacfs_stamp_read(struct pacfs *fs, struct pacfs_stamp *stamp)
{
	struct pac_hash mac;

	if (pread(fs->lock_fd, stamp, sizeof(*stamp), 0) != sizeof(*stamp)) {
		return false;
	}
	mac = pacfs_stamp_mac(&stamp->record, fs->hasher);
	return pac_hash_equal(&mac, &stamp->mac);
}

static int
file_remove(void *arg, struct pacfs_file file)
{
	pacfs_store_remove(arg, file);
	return 0;
}

void
pacfs_store_clear(struct pacfs *fs)
{
	pacfs_store_list(&fs->store, file_remove, &fs->store);
	unlinkat(fs->store.folder, g_header_names[0], 0);
	unlinkat(fs->store.folder, g_header_names[1], 0);
	unlinkat(fs->store.folder, LOCK_NAME, 0);
}
