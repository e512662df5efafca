/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Re-encryption: rewrite the blocks that are under the previous volume key, zero the free places,
 * which may hold older versions under it, and then drop that key from the header.
 *
 * The entries say how far it has come, so after a restart it simply begins again.
 */

#ifndef PAC_REENCRYPT_H
#define PAC_REENCRYPT_H

#include "engine/task.h"

enum pac_reencryption_state {
	PAC_REENCRYPTION_IDLE,
	PAC_REENCRYPTION_DATA,
	PAC_REENCRYPTION_SETTLE, /* a checkpoint frees the old places, a reset those in quarantine
				  */
	PAC_REENCRYPTION_WIPE,
	PAC_REENCRYPTION_DROP,
};

struct pac_reencryption {
	enum pac_reencryption_state state;
	struct pac_task task;
	uint64_t target;
	struct pac_amendment drop;
	bool dropping;
};

/* The task has been equipped. */
void pac_reencrypt_start(struct pac_volume *vol);

/* Start it if the header asks for it, the volume takes writes, and it is not running. */
void pac_reencrypt_resume(struct pac_volume *vol);

bool pac_reencrypt_poll(struct pac_volume *vol);

/*
 * Whether unmaps and compaction have to pause. They may take free places and give them back
 * unwritten, and the wipe would miss those.
 */
static inline bool
pac_reencrypt_wipes(const struct pac_reencryption *reencryption)
{
	return reencryption->state == PAC_REENCRYPTION_SETTLE ||
	       reencryption->state == PAC_REENCRYPTION_WIPE;
}

#endif
