/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The store's three fixed files. "header.a" and "header.b" are copies of the header, which holds
 * the keys. "stamp" holds the stamp, and its lock keeps a second mount out.
 */

#ifndef PACFS_IDENTITY_H
#define PACFS_IDENTITY_H

#include "fs/core/state.h"

/* Make the keys and the header, for the key in fs->keys->user, and write both copies. */
int pacfs_header_create(struct pacfs *fs, struct pac_header *header, struct pac_error *err);

bool pacfs_header_exists(const struct pacfs *fs);

/* Read both copies, and zero one that is not whole. Fails if neither is. store is for messages. */
int pacfs_headers_read(struct pacfs *fs, const char *store, struct pac_header headers[2],
		       struct pac_error *err);

/* Returns the copy that fs->record names, or NULL. */
const struct pac_header *pacfs_header_choose(struct pacfs *fs, const struct pac_header headers[2],
					     struct pac_error *err);

/* Report a copy that differs from the chosen one, and replace it if the store is writable. */
void pacfs_headers_repair(struct pacfs *fs, const struct pac_header headers[2],
			  const struct pac_header *chosen);

/* Lock the store. Waits for an owner that is closing, and fails for any other. */
int pacfs_lock_take(struct pacfs *fs, struct pac_error *err);

/* Tell those who want the lock that it is about to be released. */
void pacfs_lock_announce_close(struct pacfs *fs);
void pacfs_lock_release(struct pacfs *fs);

/* Returns false unless the store has a genuine stamp. */
bool pacfs_stamp_read(struct pacfs *fs, struct pacfs_stamp *stamp);

/* Undo a pacfs_create() that has certainly failed, so that the folder is empty again. */
void pacfs_store_clear(struct pacfs *fs);

#endif
