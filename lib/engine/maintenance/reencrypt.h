/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Re-encryption: rewrite the blocks and the leaves that are under the previous volume key, wipe
 * what else that key has left on the bases, and then drop the key from the header.
 *
 * The conversion that follows an upgrade is the same work, without the data: rewrite the clear
 * leaves, wipe their old slots and the clear journal, and then drop the header's flag.
 *
 * Entries and hashes show what is done, so after a restart the sweeps simply begin again.
 */

#ifndef PAC_REENCRYPT_H
#define PAC_REENCRYPT_H

#include "engine/maintenance/task.h"

enum pac_reencryption_state {
	PAC_REENCRYPTION_IDLE,
	PAC_REENCRYPTION_DATA,
	PAC_REENCRYPTION_LEAVES,
	PAC_REENCRYPTION_WIPE,
	PAC_REENCRYPTION_DROP,
};

struct pac_reencryption {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_header_updater *header_updater;
	struct pac_leaf_sweep *leaf_sweep;
	struct pac_wiper *wiper;
	struct pac_task task;

	enum pac_reencryption_state state;
	const char *name; /* of the work, for the log */
	/* The header has asked for more since this run began. The run halts, and begins again.
	 */
	bool outdated;

	struct pac_header_update drop;
	bool dropping;
};

static inline bool
pac_reencrypt_is_owed(const struct pac_header *header)
{
	return header->reencrypting || header->converting;
}

/* Start, or begin again. pac_task_init() must have succeeded for the re-encryption's task. */
void pac_reencrypt_start(struct pac_reencryption *reencryption);

/* Start if the header asks for it, nothing is running, and the volume takes writes. */
void pac_reencrypt_resume(struct pac_reencryption *reencryption);

bool pac_reencrypt_poll(struct pac_reencryption *reencryption);

#endif
