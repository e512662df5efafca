/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A freeze holds the bases still in a sealed state, so that a copy of them is a snapshot. The
 * update thread owns this.
 *
 * Reactors never learn of a freeze. They can write only to physical blocks that they were given, so
 * the freezer takes those back, and writes wait for more as they do on a full volume. No checkpoint
 * is made, because that can take seconds: the snapshot is what a power loss would leave.
 */

#ifndef PAC_FREEZE_H
#define PAC_FREEZE_H

#include "engine/pac.h"

enum pac_freezer_state {
	PAC_FREEZER_IDLE,
	PAC_FREEZER_QUEUED, /* a header update or a reconfiguration runs to its end */
	PAC_FREEZER_AHEAD, /* most of what is unsealed is sealed while writes still go on */
	PAC_FREEZER_RECALL, /* the writes that have physical blocks go into the journal */
	PAC_FREEZER_SEAL,
	PAC_FREEZER_SETTLE, /* the update thread's own writes end */
	PAC_FREEZER_FROZEN,
};

struct pac_freezer {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_disk *disk;
	struct pac_outage *outage;
	struct pac_journal *journal;
	struct pac_space *space;
	struct pac_allocator *allocator;
	struct pac_sealer *sealer;
	struct pac_reconfig *reconfig;
	struct pac_header_updater *header_updater;
	struct pac_stamper *stamper;

	enum pac_freezer_state state;
	uint32_t paused;
	/* The request in progress, until it is answered; and the requests that came meanwhile. */
	struct pac_freeze *current;
	STAILQ_HEAD(, pac_request) queue;
	uint64_t deadline;
	/* The target of the seal ahead, and how long the one before it waited for the bases. */
	uint64_t ahead_seq;
	uint64_t ahead_us;
	/* When writes began to wait, and for how long the last freeze that has ended held them. */
	uint64_t held_since;
	uint64_t held_last_us;
	/* What a thaw reports. */
	struct pac_error outcome;
};

void pac_freeze_init(struct pac_freezer *freezer);
bool pac_freeze_poll(struct pac_freezer *freezer);

/* As pac_volume_freeze() and pac_volume_thaw(). */
void pac_freeze_request(struct pac_freezer *freezer, struct pac_freeze *freeze);
int pac_freeze_thaw(struct pac_freezer *freezer, struct pac_error *err);

static inline bool
pac_freeze_is_idle(const struct pac_freezer *freezer)
{
	return freezer->state == PAC_FREEZER_IDLE && STAILQ_EMPTY(&freezer->queue);
}

#endif
