/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Re-encryption: rewrite the blocks that are under the previous volume key, wipe what else that key
 * has left on the bases, and then drop the key from the header.
 *
 * The entries show which blocks are done, so after a restart the sweep simply begins again.
 */

#ifndef PAC_REENCRYPT_H
#define PAC_REENCRYPT_H

#include "engine/maintenance/task.h"

enum pac_reencryption_state {
	PAC_REENCRYPTION_IDLE,
	PAC_REENCRYPTION_DATA,
	PAC_REENCRYPTION_WIPE,
	PAC_REENCRYPTION_DROP,
};

struct pac_reencryption {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_header_updater *header_updater;
	struct pac_wiper *wiper;
	struct pac_task task;

	enum pac_reencryption_state state;

	struct pac_header_update drop;
	bool dropping;
};

/* pac_task_init() must have succeeded for the re-encryption's task. */
void pac_reencrypt_start(struct pac_reencryption *reencryption);

/* Start if the header asks for a re-encryption, none is running, and the volume takes writes. */
void pac_reencrypt_resume(struct pac_reencryption *reencryption);

bool pac_reencrypt_poll(struct pac_reencryption *reencryption);

#endif
