/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* What opening a volume needs besides its bases: the user's key, and an anchor. */

#ifndef SPDK_VBDEV_PAC_CREDENTIALS_H
#define SPDK_VBDEV_PAC_CREDENTIALS_H

#include "vbdev_pac_config.h"

#include "anchor/anchor.h"
#include "crypto/key.h"

/* Tells one key from another, and cannot be turned back into the key. */
struct vbdev_pac_fingerprint {
	uint8_t bytes[PAC_KEY_SIZE];
};

/* Belongs to the app thread, and lives in secret memory. */
struct vbdev_pac_credentials {
	uint8_t key[PAC_KEY_SIZE];
	uint8_t key_file[PAC_KEY_FILE_MAX];
	struct vbdev_pac_fingerprint fingerprint;
	uint8_t origin_key[PAC_KEY_SIZE]; /* only for a clone */
	/* A caller that takes ownership of an anchor sets its field to NULL. */
	struct pac_anchor *anchor;
	struct pac_anchor *snapshot_anchor; /* only for a clone or a revert */
};

/*
 * Calls pac_process_guard(), reads the keys and creates the anchors, without contacting a store.
 * For a new volume, the key must be random. Returns NULL, with err, on failure.
 */
struct vbdev_pac_credentials *vbdev_pac_credentials_get(const struct vbdev_pac_config *config,
							struct pac_error *err);

/*
 * Create the anchor of a snapshot, which must be persistent, without contacting its store. Returns
 * NULL on failure, with an err that names the parameter.
 */
struct pac_anchor *vbdev_pac_snapshot_anchor_create(const struct vbdev_pac_config *config,
						    const char *parameter, const char *uri,
						    struct pac_error *err);

/* Read only the key, without checking that it is random. */
struct vbdev_pac_credentials *vbdev_pac_credentials_get_key(const char *key_name,
							    struct pac_error *err);

/*
 * Before a volume comes to depend on a key, make sure that the next start will find it: sync its
 * file, or run its command again. Returns 0 and calls done later, or the code in err.
 */
int vbdev_pac_key_sync(const char *key_name, pac_done_fn done, void *arg, struct pac_error *err);

/*
 * For a key that is held in memory: what was last found wrong with its source, or NULL. Call it
 * often, for as long as a volume depends on the key. It asks the source only now and then.
 */
const struct pac_error *vbdev_pac_key_check_source(const char *key_name);

/* Wipes the keys, and releases the anchors. Accepts NULL. */
void vbdev_pac_credentials_free(struct vbdev_pac_credentials *credentials);

#endif
