/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Handing places to channels. The update thread owns this.
 *
 * While there are plenty, each channel has stocks. When a write finds too few, all stocks are
 * recalled, and writes are served in order, each in full, as the drain and seals free places.
 * Only the places beneath the ceiling count.
 */

#ifndef PAC_GRANT_H
#define PAC_GRANT_H

#include "engine/ceiling.h"
#include "engine/channel.h"
#include "engine/reuse.h"

struct pac_granter {
	struct pac_ceiling ceiling;
	struct pac_msg_queue waiting;
	/* Writes that failed while a reset was running, which may not have fenced them. */
	struct pac_msg_queue failed;
	STAILQ_HEAD(, pac_request) resets;
	bool reset_failed;
	struct pac_reuse reuse;
};

void pac_grant_init(struct pac_granter *granter);
bool pac_grant_poll(struct pac_volume *vol);

/* An op's places came from its channel's stock, or would have: refill that if it is due. */
void pac_grant_spent(struct pac_volume *vol, const struct pac_op *op);

/* Take back a channel's stocks, or every channel's. */
void pac_grant_recall(struct pac_volume *vol, struct pac_channel *ch);
void pac_grant_recall_all(struct pac_volume *vol);

/* Quarantine the places of a write that the base failed, and answer it. */
void pac_grant_write_failed(struct pac_volume *vol, struct pac_op *op);

/* A reset of the data base has ended. */
void pac_grant_reset_done(struct pac_volume *vol, int status);

/* Whether the drain should hurry, because it is what finds most replaced places. */
bool pac_grant_wants_drain(const struct pac_volume *vol);

/* Whether a seal is worth its cost for the places that it frees. */
bool pac_grant_wants_seal(const struct pac_volume *vol);

#endif
