/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

#include "util/remote.h"

#include <errno.h>
#include <linux/magic.h>
#include <stddef.h>
#include <sys/vfs.h>

const char *
pac_remote_file_system(const char *path)
{
	struct statfs fs;
	int cause = errno;
	unsigned int type = statfs(path, &fs) == 0 ? fs.f_type : 0;

	errno = cause;
	switch (type) {
	case NFS_SUPER_MAGIC:
		return "NFS";
	case CIFS_SUPER_MAGIC:
	case SMB2_SUPER_MAGIC:
		return "SMB";
	default:
		return NULL;
	}
}
