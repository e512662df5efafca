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

#include "engine/cache.h"
#include "engine/pac.h"
#include "engine/pending.h"

enum pac_tuner_state {
	PAC_TUNER_IDLE,
	PAC_TUNER_QUEUED, /* behind an amendment, which may change the layout */
	PAC_TUNER_EMPTY, /* changes wait, while the tree takes in the pending ones and is written */
	PAC_TUNER_EXCHANGE, /* lookups wait too, until those under way have ended */
	PAC_TUNER_ANSWER,
};

struct pac_tuner {
	enum pac_tuner_state state;
	struct pac_request *request;
	struct pac_error err;
	struct pac_tuning tuning;
	/* The new ones, and after the exchange the old. */
	struct pac_cache cache;
	struct pac_pending pending;
};

/* Derive from vol->opts.tuning what the other parts use. */
void pac_tune_apply(struct pac_volume *vol);

bool pac_tune_poll(struct pac_volume *vol);
void pac_tune_fini(struct pac_tuner *tuner);

/* The most places that can wait for a seal. */
uint32_t pac_tune_max_replaced(const struct pac_volume *vol, const struct pac_tuning *tuning);

static inline bool
pac_tune_resizing(const struct pac_tuner *tuner)
{
	return tuner->state == PAC_TUNER_EMPTY || tuner->state == PAC_TUNER_EXCHANGE;
}

#endif
