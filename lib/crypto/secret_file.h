/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Reading a file that holds a key or a password, and telling the user why that failed. */

#ifndef PAC_SECRET_FILE_H
#define PAC_SECRET_FILE_H

#include "util/error.h"

/* Wait for a pipe's writer, for as long as it takes. Only a tool may do that. */
#define PAC_SECRET_FILE_WAIT (1u << 0)
/*
 * Take only a regular file, by an absolute path, that is closed to other users. It belongs to this
 * user or to root. Its group may read it only on a read-only mount, and only if the group is root's
 * or one of this process's: that is how Kubernetes and systemd hand a secret to a service.
 */
#define PAC_SECRET_FILE_PRIVATE (1u << 1)

/*
 * Read all of a file into buffer, as it is, and leave no other copy. Links are followed. Any file
 * that this process can read is taken, and of a pipe only what is in it already. what names the
 * file in messages, such as "key file" or "password file".
 *
 * Returns the length, which may be 0. Fails with PAC_E_KEY_MALFORMED if the file has more than size
 * bytes, and otherwise with PAC_E_NO_KEY. The buffer is then wiped, and the message names the path,
 * the cause and the remedy.
 */
int pac_secret_file_read(const char *path, const char *what, void *buffer, size_t size,
			 struct pac_error *error);

/* The same, with PAC_SECRET_FILE_ flags. */
int pac_secret_file_read_with(const char *path, const char *what, unsigned flags, void *buffer,
			      size_t size, struct pac_error *error);

#endif
