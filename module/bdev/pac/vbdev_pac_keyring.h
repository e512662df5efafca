/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A module of SPDK's keyring. Its keys come from a file, a systemd credential, the kernel's keyring
 * or a command, and a failure comes with its cause. A saved config names the sources alone.
 */

#ifndef SPDK_VBDEV_PAC_KEYRING_H
#define SPDK_VBDEV_PAC_KEYRING_H

#include "vbdev_pac_key_command.h"

#include "spdk/keyring.h"

/* One of the pointers is set. All sources but a command are read anew at each use. */
struct vbdev_pac_key_source {
	char *path;
	char *credential;
	char *kernel_key;
	struct vbdev_pac_key_command *command; /* after its first run */
	/* The key came by keyring_file_add_key, and is listed and saved as SPDK's module would. */
	bool as_keyring_file;
};

void vbdev_pac_key_source_free(struct vbdev_pac_key_source *source);

/* Returns the length, or the code in err: PAC_E_KEY_MALFORMED if it is above size. Any thread. */
int vbdev_pac_key_source_read(const struct vbdev_pac_key_source *source, void *buffer, size_t size,
			      struct pac_error *err);

/* Fails if the source cannot be read now. On success the keyring has it, and *source is zeroed. */
int vbdev_pac_keyring_add(const char *name, struct vbdev_pac_key_source *source,
			  struct pac_error *err);

int vbdev_pac_keyring_remove(const char *name, struct pac_error *err);

/* NULL if the key is another module's. The key must not have been removed. */
const struct vbdev_pac_key_source *vbdev_pac_keyring_get_source(struct spdk_key *key);

#endif
