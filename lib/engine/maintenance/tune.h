/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Changing the tuning while I/O runs. The update thread owns this.
 *
 * Most values just take effect. A new size for the cache or the pending table takes new ones,
 * which are made first, so that a lack of memory changes nothing. They are put in when the old
 * ones hold nothing that is not on the base, and no reactor is looking into them.
 */

#ifndef PAC_TUNE_H
#define PAC_TUNE_H

#include "engine/journal/pending.h"
#include "engine/merkle/cache.h"
#include "engine/pac.h"

enum pac_tuner_state {
	PAC_TUNER_IDLE,
	PAC_TUNER_QUEUED, /* behind an amendment, which may change the layout */
	PAC_TUNER_EMPTY, /* changes wait, while the tree takes in the pending ones and is written */
	PAC_TUNER_EXCHANGE, /* lookups wait too, until those under way have ended */
	PAC_TUNER_ANSWER,
};

struct pac_tuner {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_tree *tree;
	struct pac_journal *journal;
	struct pac_pending *pending;
	struct pac_space *space;
	struct pac_drain *drain;
	struct pac_lookup *lookup;
	struct pac_admission *admission;
	struct pac_checkpointer *checkpointer;

	enum pac_tuner_state state;
	uint32_t paused;
	struct pac_request *request;
	struct pac_error err;
	struct pac_tuning tuning;
	/* The new ones, and after the exchange the old. */
	struct pac_cache cache;
	struct pac_pending new_pending;
};

/* Derive from tuner->rt->opts.tuning what the other parts use. */
void pac_tune_apply(struct pac_tuner *tuner);

/* As pac_volume_tune(). */
void pac_tune_request(struct pac_tuner *tuner, const struct pac_tuning *tuning,
		      struct pac_request *req);

bool pac_tune_poll(struct pac_tuner *tuner);
void pac_tune_fini(struct pac_tuner *tuner);

/* The most places that can wait for a seal. */
uint32_t pac_tune_max_replaced(const struct pac_tuner *tuner, const struct pac_tuning *tuning);

static inline bool
pac_tune_resizing(const struct pac_tuner *tuner)
{
	return tuner->state == PAC_TUNER_EMPTY || tuner->state == PAC_TUNER_EXCHANGE;
}

#endif
