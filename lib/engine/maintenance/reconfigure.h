/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Changing the tuning while I/O runs. The update thread owns this.
 *
 * Most values just take effect. A new size needs a new cache and pending table, which are allocated
 * first, so that a lack of memory changes nothing. They replace the old tables once everything in
 * the old tables is on the base, and no reactor is reading them.
 *
 * A default cache also changes its size unasked, when the volume's share of the budget changes.
 */

#ifndef PAC_RECONFIGURE_H
#define PAC_RECONFIGURE_H

#include "engine/journal/pending.h"
#include "engine/maintenance/budget.h"
#include "engine/merkle/cache.h"
#include "engine/pac.h"

enum pac_reconfig_state {
	PAC_RECONFIG_IDLE,
	PAC_RECONFIG_QUEUED, /* behind a header update, which may change the layout */
	PAC_RECONFIG_EMPTY, /* changes wait, while pending entries are applied and written */
	PAC_RECONFIG_EXCHANGE, /* new lookups wait too, until the running ones have ended */
	PAC_RECONFIG_ANSWER,
};

struct pac_reconfig {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_tree *tree;
	struct pac_journal *journal;
	struct pac_pending *pending;
	struct pac_space *space;
	struct pac_applier *applier;
	struct pac_lookup *lookup;
	struct pac_admission *admission;
	struct pac_checkpointer *checkpointer;

	enum pac_reconfig_state state;
	uint32_t paused;
	/* The operator's request, and whether it is the change under way. */
	struct pac_request *request;
	struct pac_tuning asked;
	bool serving;
	struct pac_error err;
	struct pac_tuning tuning;

	uint64_t memory_limit;
	struct pac_claim claim;
	uint64_t claimed_blocks;
	/* The size of the cache that was last tried for. */
	uint32_t cache_mib;
	/* When the cache may grow, if the budget has room for that; else 0. */
	uint64_t grow_at;
	/* The new tables. After the exchange, the old ones. */
	struct pac_cache cache;
	struct pac_pending new_pending;
};

/* Claim the volume's memory, and return the size for its first cache. */
uint32_t pac_reconfig_init(struct pac_reconfig *reconfig);

/* Pass the values in rt->opts.tuning on to the parts that use them. */
void pac_reconfig_apply(struct pac_reconfig *reconfig);

/* As pac_volume_reconfigure(). */
void pac_reconfig_request(struct pac_reconfig *reconfig, const struct pac_tuning *tuning,
			  struct pac_request *req);

bool pac_reconfig_poll(struct pac_reconfig *reconfig);
void pac_reconfig_fini(struct pac_reconfig *reconfig);

/* The most replaced physical blocks that can be waiting for a seal. */
uint32_t pac_reconfig_max_replaced(const struct pac_reconfig *reconfig,
				   const struct pac_tuning *tuning);

static inline bool
pac_reconfig_resizing(const struct pac_reconfig *reconfig)
{
	return reconfig->state == PAC_RECONFIG_EMPTY || reconfig->state == PAC_RECONFIG_EXCHANGE;
}

#endif
