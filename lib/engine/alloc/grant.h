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

#include "engine/pac.h"
#include "engine/runtime/dispatch.h"

struct pac_granter {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_disk *disk;
	struct pac_outage *outage;
	struct pac_journal *journal;
	struct pac_pending *pending;
	struct pac_space *space;
	struct pac_ceiling *ceiling;

	struct pac_msg_queue waiting;
	/* Writes that failed while a reset was running, which may not have fenced them. */
	struct pac_msg_queue failed;
	STAILQ_HEAD(, pac_request) resets;
	bool reset_failed;
};

void pac_grant_init(struct pac_granter *granter);
bool pac_grant_poll(struct pac_granter *granter);

/* An op's places came from its channel's stock, or would have: refill that if it is due. */
void pac_grant_spent(struct pac_granter *granter, const struct pac_op *op);

/* Take back a channel's stocks, or every channel's. */
void pac_grant_recall(struct pac_granter *granter, struct pac_port *port);
void pac_grant_recall_all(struct pac_granter *granter);

/* Quarantine the places of a write that the base failed, and answer it. */
void pac_grant_write_failed(struct pac_granter *granter, struct pac_op *op);

/* Whether the drain should hurry, because it is what finds most replaced places. */
bool pac_grant_wants_drain(const struct pac_granter *granter);

/* Whether a seal is worth its cost for the places that it frees. */
bool pac_grant_wants_seal(const struct pac_granter *granter);

/* Queue a PAC_MSG_PLACES. */
static inline void
pac_grant_receive(struct pac_granter *granter, struct pac_op *op)
{
	STAILQ_INSERT_TAIL(&granter->waiting, &op->msg, link);
}

/* As pac_volume_reset(). */
void pac_grant_reset(struct pac_granter *granter, struct pac_request *req);

/* Whether a write has failed, and no reset since has kept it from landing: on one base, or any. */
bool pac_grant_has_strays_on(const struct pac_granter *granter, enum pac_dev dev);
bool pac_grant_has_stray_writes(const struct pac_granter *granter);

/* Ask for a reset of each base on which a failed write can still land. */
void pac_grant_fence_strays(struct pac_granter *granter);

#endif
