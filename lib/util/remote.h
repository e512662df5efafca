/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* File systems whose files, locks and caches are shared with other machines through a server. */

#ifndef PAC_REMOTE_H
#define PAC_REMOTE_H

/* "NFS" or "SMB" if the path leads to one of those, and otherwise NULL. Keeps errno. */
const char *pac_remote_file_system(const char *path);

/* What to do about ENOLCK, which is what NFS version 3 gives if its lock service is down. */
#define PAC_REMOTE_LOCK_ADVICE                                                                 \
	"its file system gives no locks. On NFS, mount it with vers=4, or start rpc.statd on " \
	"both machines"

#endif
