/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* Matches a volume's key slots with the keys in SPDK's keyring. It runs on the app thread. */

#ifndef PAC_VBDEV_PAC_SLOTS_H
#define PAC_VBDEV_PAC_SLOTS_H

#include "vbdev_pac_volume.h"

/* The id that a key of the keyring has on this open volume. Returns 0 or the code in err. */
int vbdev_pac_slots_get_id(const struct vbdev_pac *pac, const char *key_name, struct pac_key_id *id,
			   struct pac_error *err);

/* The keyring's name for one of the volume's other keys, or NULL. The caller frees it. */
char *vbdev_pac_slots_find_successor(const struct vbdev_pac *pac);

/* Write the result of bdev_pac_get_keys. */
void vbdev_pac_slots_write(struct spdk_json_write_ctx *w, const struct vbdev_pac *pac,
			   const struct pac_info *info);

#endif
