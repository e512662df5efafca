/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "anchor/file_fault.h"
#include "anchor/call.h"
#include "anchor/file_site.h"
#include "util/path.h"
#include "util/remote.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define MOUNTED_ALONE                                                                          \
	"it is a mount point, and a seal has to replace the file. Mount a directory, not the " \
	"file alone, and keep the anchor inside it"

/* The paths that a fault may lie with, and the text that blames one of them. */
struct fault {
	const char *file;
	char directory[PATH_MAX];
	bool peek;
	struct pac_error cause;
};

#define BLAME(fault, ...) pac_error_set(&(fault)->cause, PAC_E_ANCHOR_DOWN, __VA_ARGS__)

/* These return 0 if they find nothing to blame. */
static int
blame_mode(struct fault *fault, const char *path, int access, const char *need)
{
	struct stat status;

	if (eaccess(path, access) == 0 || errno != EACCES || stat(path, &status) != 0) {
		return 0;
	}
	return BLAME(fault,
		     "%s has owner %u, group %u and mode %04o, so this user (%u) may not %s it. %s",
		     path, status.st_uid, status.st_gid, status.st_mode & ALLPERMS, geteuid(), need,
		     status.st_uid == geteuid() ?
			     (S_ISDIR(status.st_mode) ? "Run 'chmod u+rwx' on it" :
							"Run 'chmod 600' on it") :
			     "Give it to this user with chown or, in Kubernetes, with fsGroup");
}

static int
blame_permissions(struct fault *fault)
{
	char *above = strdupa(fault->directory);
	int rc = blame_mode(fault, fault->file, R_OK, "read");

	if (fault->peek) {
		rc = rc ?: blame_mode(fault, fault->directory, X_OK, "enter");
	} else {
		rc = rc	   ?:
			     blame_mode(fault, fault->directory, R_OK | W_OK | X_OK,
					"list and write to");
	}
	while (rc == 0 && strcmp(above, "/") != 0) {
		above = dirname(above);
		rc = blame_mode(fault, above, X_OK, "enter");
	}
	return rc;
}

static int
blame_protection(struct fault *fault)
{
	const uint64_t fixed = STATX_ATTR_IMMUTABLE | STATX_ATTR_APPEND;
	struct stat file, directory;

	if (pac_path_has_attribute(fault->file, fixed) ||
	    pac_path_has_attribute(fault->directory, fixed)) {
		return BLAME(fault, "it or its directory is immutable. Run 'chattr -ia' on both");
	}
	if (stat(fault->file, &file) == 0 && file.st_uid != geteuid() &&
	    stat(fault->directory, &directory) == 0 && (directory.st_mode & S_ISVTX) != 0) {
		return BLAME(fault,
			     "its owner is user %u, and its directory is sticky, so this user (%u) "
			     "may not replace it. Give it to this user with chown",
			     file.st_uid, geteuid());
	}
	return 0;
}

/*
 * The server gives a lock away if its holder is cut off, and then still takes the holder's rename.
 * That would put an old record over the next owner's.
 */
static int
blame_server(struct fault *fault)
{
	const char *name =
		pac_remote_file_system(fault->file) ?: pac_remote_file_system(fault->directory);

	if (name == NULL) {
		return 0;
	}
	return BLAME(fault,
		     "it is on %s, where a lock can be lost unnoticed, so that an old owner could "
		     "undo a seal. Keep the anchor on a local disk, or use an etcd:// anchor for a "
		     "volume that moves between machines",
		     name);
}

static int
blame_errno(struct fault *fault, int cause)
{
	switch (cause) {
	case EBUSY:
		return BLAME(fault, MOUNTED_ALONE);
	case EROFS:
		if (pac_path_has_attribute(fault->file, STATX_ATTR_MOUNT_ROOT)) {
			return BLAME(fault, MOUNTED_ALONE);
		}
		return BLAME(
			fault,
			"%s is on a read-only mount, and each seal writes the anchor. Mount it "
			"for writing, or use another directory. A Kubernetes secret cannot be "
			"an anchor, and a systemd unit may need ReadWritePaths",
			fault->directory);
	case EACCES:
	case EPERM:
		if ((!fault->peek && blame_protection(fault) != 0) ||
		    blame_permissions(fault) != 0) {
			return fault->cause.code;
		}
		return BLAME(fault,
			     "%s, though modes and owners allow it. Check the ACLs, and the "
			     "rules of SELinux or AppArmor",
			     strerror(cause));
	case ENOENT:
	case ENOTDIR:
		return BLAME(
			fault,
			"there is no directory %s. Its directory must exist: make it, or mount "
			"its disk",
			fault->directory);
	case ELOOP:
	case ENAMETOOLONG:
		return BLAME(fault, "%s. Mend the path, or its links", strerror(cause));
	case ENOSPC:
	case EDQUOT:
		return BLAME(fault, "%s. Make room on its disk", strerror(cause));
	case EINVAL:
	case ENOLCK:
	case EOPNOTSUPP:
		return BLAME(fault,
			     "its file system cannot lock, sync or rename files as an anchor needs "
			     "(%s). Keep the anchor on a local disk",
			     strerror(cause));
	default:
		return BLAME(fault, "%s. Check that its disk works, and has free space",
			     strerror(cause));
	}
}

static int
fault_report(const char *path, bool peek, int rc, const char *action, struct pac_error *err)
{
	struct pac_file_site site;
	struct fault fault = { .file = path, .peek = peek };

	/* The directory that counts is the one that the links lead to. */
	if (pac_file_site_open(&site, path) == 0) {
		close(site.dir_fd);
	}
	snprintf(fault.directory, sizeof(fault.directory), "%s", dirname(site.resolved));
	if (peek || blame_server(&fault) == 0) {
		blame_errno(&fault, -rc);
	}
	return pac_error_set(err, PAC_E_ANCHOR_DOWN, "Cannot %s the anchor %s: %s.", action, path,
			     fault.cause.message);
}

int
pac_file_fault_report(const char *path, int rc, const char *action, struct pac_error *err)
{
	return fault_report(path, false, rc, action, err);
}

int
pac_file_fault_report_peek(const char *path, int rc, struct pac_error *err)
{
	return fault_report(path, true, rc, "read", err);
}

int
pac_file_fault_report_kind(const char *path, struct pac_error *err)
{
	bool mounted = pac_path_has_attribute(path, STATX_ATTR_MOUNT_ROOT);
	const char *rest = "Check the path. For a new volume, name a file that does not exist";
	struct stat status;

	if (stat(path, &status) == 0 && S_ISDIR(status.st_mode)) {
		rest = mounted ? "It is a directory and a mount point: name a file inside it" :
				 "It is a directory: name a file inside it";
	} else if (mounted) {
		rest = "Also, " MOUNTED_ALONE;
	}
	return pac_error_set(err, PAC_E_ANCHOR_DAMAGED,
			     "%s is not an anchor, which is a regular file of %d bytes. %s.", path,
			     PAC_ANCHOR_SIZE, rest);
}
