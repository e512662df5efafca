/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Nothing else changes the file system, so the kernel may keep what it has been told. It checks
 * permissions and keeps locks itself. It passes each write on at once, so that a full store fails
 * the write that meets it. It caches no listing, since that can end one early while names change.
 */

#include "requests.h"

#include "control.h"

#include <limits.h>
#include <malloc.h>
#include <unistd.h>

#define CACHE_SECONDS 86400.0

static void
on_init(void *fs, struct fuse_conn_info *conn)
{
	conn->want &=
		~(FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_HANDLE_KILLPRIV | FUSE_CAP_AUTO_INVAL_DATA);
	conn->want |= conn->capable & FUSE_CAP_CACHE_SYMLINKS;
	conn->max_write = PACFS_MAX_IO;
}

static struct fuse_entry_param
entry_of(const struct stat *status)
{
	return (struct fuse_entry_param){ .ino = status->st_ino,
					  .attr = *status,
					  .attr_timeout = CACHE_SECONDS,
					  .entry_timeout = CACHE_SECONDS };
}

static void
reply_entry(fuse_req_t req, int rc, const struct stat *status)
{
	struct fuse_entry_param entry;

	if (rc != 0) {
		fuse_reply_err(req, -rc);
		return;
	}
	entry = entry_of(status);
	fuse_reply_entry(req, &entry);
}

static void
reply_status(fuse_req_t req, int rc, const struct stat *status)
{
	if (rc != 0) {
		fuse_reply_err(req, -rc);
	} else {
		fuse_reply_attr(req, status, CACHE_SECONDS);
	}
}

/* Frees the buffer, which is NULL if there was no memory for it. */
static void
reply_buffer(fuse_req_t req, int length, char *buffer)
{
	if (length < 0) {
		fuse_reply_err(req, -length);
	} else {
		fuse_reply_buf(req, buffer, length);
	}
	free(buffer);
}

/* An entry with the inode 0 lets the kernel remember that the name is free. */
static void
on_lookup(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	struct stat status = {};
	int rc = pacfs_lookup(fuse_req_userdata(req), parent, name, &status);

	reply_entry(req, rc == -ENOENT ? 0 : rc, &status);
}

static void
on_forget(fuse_req_t req, fuse_ino_t inode, uint64_t lookups)
{
	pacfs_forget(fuse_req_userdata(req), inode);
	fuse_reply_none(req);
}

static void
on_getattr(fuse_req_t req, fuse_ino_t inode, struct fuse_file_info *file)
{
	struct stat status;

	reply_status(req, pacfs_stat(fuse_req_userdata(req), inode, &status), &status);
}

static void
on_setattr(fuse_req_t req, fuse_ino_t inode, struct stat *status, int set,
	   struct fuse_file_info *file)
{
	unsigned int fields = (set & FUSE_SET_ATTR_MODE ? PACFS_SET_MODE : 0) |
			      (set & FUSE_SET_ATTR_UID ? PACFS_SET_UID : 0) |
			      (set & FUSE_SET_ATTR_GID ? PACFS_SET_GID : 0) |
			      (set & FUSE_SET_ATTR_SIZE ? PACFS_SET_SIZE : 0) |
			      (set & FUSE_SET_ATTR_ATIME ? PACFS_SET_ATIME : 0) |
			      (set & FUSE_SET_ATTR_MTIME ? PACFS_SET_MTIME : 0);

	if (set & FUSE_SET_ATTR_ATIME_NOW) {
		status->st_atim.tv_nsec = UTIME_NOW;
	}
	if (set & FUSE_SET_ATTR_MTIME_NOW) {
		status->st_mtim.tv_nsec = UTIME_NOW;
	}
	reply_status(req, pacfs_set(fuse_req_userdata(req), inode, fields, status), status);
}

static void
on_readlink(fuse_req_t req, fuse_ino_t inode)
{
	char target[PATH_MAX];
	int length = pacfs_read(fuse_req_userdata(req), inode, target, sizeof(target) - 1, 0);

	if (length < 0) {
		fuse_reply_err(req, -length);
		return;
	}
	target[length] = '\0';
	fuse_reply_readlink(req, target);
}

static int
file_make(fuse_req_t req, fuse_ino_t parent, const char *name, struct pacfs_new how,
	  struct stat *status)
{
	how.uid = fuse_req_ctx(req)->uid;
	how.gid = fuse_req_ctx(req)->gid;
	return pacfs_make(fuse_req_userdata(req), parent, name, &how, status);
}

static void
on_mknod(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode, dev_t device)
{
	struct pacfs_new how = { mode, .device = device };
	struct stat status;

	reply_entry(req, file_make(req, parent, name, how, &status), &status);
}

static void
on_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode)
{
	on_mknod(req, parent, name, mode | S_IFDIR, 0);
}

static void
on_symlink(fuse_req_t req, const char *target, fuse_ino_t parent, const char *name)
{
	struct pacfs_new how = { S_IFLNK | ACCESSPERMS, .target = target };
	struct stat status;

	reply_entry(req, file_make(req, parent, name, how, &status), &status);
}

/* This is kept as the file's handle, for its release. */
static enum pacfs_access
access_choose(struct fuse_file_info *file)
{
	file->fh = (file->flags & O_ACCMODE) == O_RDWR ? PACFS_OPEN_MAPPABLE : PACFS_OPEN;
	return file->fh;
}

static void
on_create(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
	  struct fuse_file_info *file)
{
	struct pacfs *fs = fuse_req_userdata(req);
	struct pacfs_new how = { mode, .access = access_choose(file) };
	struct fuse_entry_param entry;
	struct stat status;
	int rc = file_make(req, parent, name, how, &status);

	if (rc != 0) {
		fuse_reply_err(req, -rc);
		return;
	}
	entry = entry_of(&status);
	file->keep_cache = true;
	if (fuse_reply_create(req, &entry, file) != 0) {
		pacfs_unhold(fs, entry.ino, file->fh);
	}
}

static void
on_link(fuse_req_t req, fuse_ino_t inode, fuse_ino_t parent, const char *name)
{
	struct stat status;

	reply_entry(req, pacfs_link(fuse_req_userdata(req), inode, parent, name, &status), &status);
}

static void
on_unlink(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	fuse_reply_err(req, -pacfs_unlink(fuse_req_userdata(req), parent, name, false));
}

static void
on_rmdir(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	fuse_reply_err(req, -pacfs_unlink(fuse_req_userdata(req), parent, name, true));
}

static void
on_rename(fuse_req_t req, fuse_ino_t from, const char *name, fuse_ino_t to, const char *new_name,
	  unsigned int flags)
{
	fuse_reply_err(req, -pacfs_rename(fuse_req_userdata(req), from, name, to, new_name, flags));
}

static void
on_open(fuse_req_t req, fuse_ino_t inode, struct fuse_file_info *file)
{
	struct pacfs *fs = fuse_req_userdata(req);
	bool keeps_cache;
	int rc = pacfs_hold(fs, inode, access_choose(file), &keeps_cache);

	file->keep_cache = keeps_cache;
	if (rc != 0) {
		fuse_reply_err(req, -rc);
	} else if (fuse_reply_open(req, file) != 0) {
		pacfs_unhold(fs, inode, file->fh);
	}
}

static void
on_release(fuse_req_t req, fuse_ino_t inode, struct fuse_file_info *file)
{
	pacfs_unhold(fuse_req_userdata(req), inode, file->fh);
	fuse_reply_err(req, 0);
}

static void
on_read(fuse_req_t req, fuse_ino_t inode, size_t size, off_t offset, struct fuse_file_info *file)
{
	char *buffer = malloc(size);

	reply_buffer(req,
		     buffer ? pacfs_read(fuse_req_userdata(req), inode, buffer, size, offset) :
			      -ENOMEM,
		     buffer);
}

static void
on_write(fuse_req_t req, fuse_ino_t inode, const char *bytes, size_t size, off_t offset,
	 struct fuse_file_info *file)
{
	struct pacfs *fs = fuse_req_userdata(req);
	int length = pacfs_write(fs, inode, bytes, size, offset);
	int rc = PAC_MIN(length, 0);

	/* The kernel follows a synchronous write with an fsync, unless it is direct and queued. */
	if (rc == 0 && file->flags & O_DSYNC) {
		rc = pacfs_sync(fs);
	}
	if (rc != 0) {
		fuse_reply_err(req, -rc);
	} else {
		fuse_reply_write(req, length);
	}
}

static void
on_fsync(fuse_req_t req, fuse_ino_t inode, int data_only, struct fuse_file_info *file)
{
	fuse_reply_err(req, -pacfs_sync(fuse_req_userdata(req)));
}

struct listing {
	fuse_req_t req;
	bool plus;
	char *buffer;
	size_t size, used;
};

static bool
listing_take(void *arg, const char *name, const struct stat *status, bool whole, uint64_t next)
{
	struct listing *listing = arg;
	struct fuse_entry_param entry = entry_of(status);
	size_t room = listing->size - listing->used, length;
	char *at = listing->buffer + listing->used;

	entry.ino = whole ? entry.ino : 0;
	length = listing->plus ?
			 fuse_add_direntry_plus(listing->req, at, room, name, &entry, next) :
			 fuse_add_direntry(listing->req, at, room, name, status, next);
	listing->used += length <= room ? length : 0;
	return length <= room;
}

/* The names before a damaged page are given first. The next request then fails. */
static void
directory_list(fuse_req_t req, fuse_ino_t inode, size_t size, off_t offset, bool plus)
{
	struct listing listing = { req, plus, malloc(size), size };
	int rc = listing.buffer == NULL ? -ENOMEM :
					  pacfs_list(fuse_req_userdata(req), inode, offset, plus,
						     listing_take, &listing);

	reply_buffer(req, listing.used > 0 ? (int)listing.used : rc, listing.buffer);
}

static void
on_readdir(fuse_req_t req, fuse_ino_t inode, size_t size, off_t offset, struct fuse_file_info *file)
{
	directory_list(req, inode, size, offset, false);
}

static void
on_readdirplus(fuse_req_t req, fuse_ino_t inode, size_t size, off_t offset,
	       struct fuse_file_info *file)
{
	directory_list(req, inode, size, offset, true);
}

static void
on_statfs(fuse_req_t req, fuse_ino_t inode)
{
	struct statvfs status;
	int rc = pacfs_statvfs(fuse_req_userdata(req), &status);

	if (rc != 0) {
		fuse_reply_err(req, -rc);
	} else {
		fuse_reply_statfs(req, &status);
	}
}

/* An attribute's value or, without a name, the list of names. A size of 0 asks for the length. */
static void
on_getxattr(fuse_req_t req, fuse_ino_t inode, const char *name, size_t size)
{
	struct pacfs *fs = fuse_req_userdata(req);
	char buffer[XATTR_SIZE_MAX];
	int length;

	size = PAC_MIN(size, sizeof(buffer));
	length = name != NULL ? pacfs_xattr_get(fs, inode, name, buffer, size) :
				pacfs_xattr_list(fs, inode, buffer, size);
	if (length < 0) {
		fuse_reply_err(req, -length);
	} else if (size == 0) {
		fuse_reply_xattr(req, length);
	} else {
		fuse_reply_buf(req, buffer, length);
	}
}

static void
on_listxattr(fuse_req_t req, fuse_ino_t inode, size_t size)
{
	on_getxattr(req, inode, NULL, size);
}

static void
on_setxattr(fuse_req_t req, fuse_ino_t inode, const char *name, const char *value, size_t size,
	    int flags)
{
	fuse_reply_err(req,
		       -pacfs_xattr_set(fuse_req_userdata(req), inode, name, value, size, flags));
}

static void
on_removexattr(fuse_req_t req, fuse_ino_t inode, const char *name)
{
	fuse_reply_err(req, -pacfs_xattr_remove(fuse_req_userdata(req), inode, name));
}

/* Every write goes to new space, so none can be set aside. A request for more than is free fails.
 */
static int
range_allocate(struct pacfs *fs, fuse_ino_t inode, int mode, uint64_t offset, uint64_t length)
{
	bool zeroes = mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE);
	struct statvfs space;
	struct stat status;
	int rc;

	if (mode & ~(FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE | FALLOC_FL_KEEP_SIZE)) {
		return -EOPNOTSUPP;
	}
	rc = zeroes		       ? pacfs_zero(fs, inode, offset, length) :
	     pacfs_statvfs(fs, &space) ?:
					 pacfs_stat(fs, inode, &status);
	if (rc == 0 && !zeroes && space.f_blocks > 0 &&
	    length > space.f_bavail * space.f_frsize + status.st_blocks * 512) {
		return -ENOSPC;
	}
	return rc ?: mode & FALLOC_FL_KEEP_SIZE ? 0 : pacfs_extend(fs, inode, offset + length);
}

static void
on_fallocate(fuse_req_t req, fuse_ino_t inode, int mode, off_t offset, off_t length,
	     struct fuse_file_info *file)
{
	fuse_reply_err(req, -range_allocate(fuse_req_userdata(req), inode, mode, offset, length));
}

static void
on_lseek(fuse_req_t req, fuse_ino_t inode, off_t offset, int whence, struct fuse_file_info *file)
{
	uint64_t found = offset;
	int rc = pacfs_seek(fuse_req_userdata(req), inode, whence == SEEK_DATA, &found);

	if (rc != 0) {
		fuse_reply_err(req, -rc);
	} else {
		fuse_reply_lseek(req, found);
	}
}

static void
on_ioctl(fuse_req_t req, fuse_ino_t inode, unsigned int command, void *arg,
	 struct fuse_file_info *file, unsigned flags, const void *in, size_t in_size,
	 size_t out_size)
{
	struct pacfs *fs = fuse_req_userdata(req);
	uid_t caller = fuse_req_ctx(req)->uid;
	struct pacfs_status status;
	struct pac_error err;

	if (command != CLI_IOCTL_STATUS && command != CLI_IOCTL_TUNE) {
		fuse_reply_err(req, ENOTTY);
	} else if (caller != 0 && caller != geteuid()) {
		fuse_reply_err(req, EPERM);
	} else if (command == CLI_IOCTL_STATUS) {
		pacfs_status(fs, &status);
		fuse_reply_ioctl(req, 0, &status, sizeof(status));
	} else if (in_size != sizeof(struct pac_tuning) || pacfs_tune(fs, in, &err) != 0) {
		fuse_reply_err(req, EINVAL);
	} else {
		malloc_trim(0);
		fuse_reply_ioctl(req, 0, NULL, 0);
	}
}

const struct fuse_lowlevel_ops cli_requests = {
	.init = on_init,
	.lookup = on_lookup,
	.forget = on_forget,
	.getattr = on_getattr,
	.setattr = on_setattr,
	.readlink = on_readlink,
	.mknod = on_mknod,
	.mkdir = on_mkdir,
	.symlink = on_symlink,
	.create = on_create,
	.link = on_link,
	.unlink = on_unlink,
	.rmdir = on_rmdir,
	.rename = on_rename,
	.open = on_open,
	.release = on_release,
	.read = on_read,
	.write = on_write,
	.fsync = on_fsync,
	.readdir = on_readdir,
	.readdirplus = on_readdirplus,
	.fsyncdir = on_fsync,
	.statfs = on_statfs,
	.getxattr = on_getxattr,
	.listxattr = on_listxattr,
	.setxattr = on_setxattr,
	.removexattr = on_removexattr,
	.fallocate = on_fallocate,
	.lseek = on_lseek,
	.ioctl = on_ioctl,
};
