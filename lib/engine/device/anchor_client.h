/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The volume's calls to its anchor. The update thread owns this.
 *
 * One is outstanding at a time. A swap whose outcome is unknown is repeated with the same record
 * until it is known. Until then swap->sb->anchored is the old record, and whoever relies on it
 * keeps both states intact.
 *
 * A deleted record can be stored again only while the volume is open. So an anchor that no seal
 * has used for a while gets a check, which is a swap of the record for itself.
 */

#ifndef PAC_ANCHOR_CLIENT_H
#define PAC_ANCHOR_CLIENT_H

#include "engine/ondisk/format.h"
#include "engine/runtime/step.h"
#include "util/timeout.h"

enum pac_call_state {
	PAC_CALL_IDLE,
	PAC_CALL_OUTSTANDING,
	PAC_CALL_PAUSED,
};

struct pac_anchor_client {
	struct pac_runtime *rt;
	struct pac_superblock *sb;

	/* The anchor has taken a record, which is now the superblock's. */
	struct pac_hook on_stored;

	enum pac_call_state state;
	uint64_t errors;
	struct pac_anchor_call call;
	/* Whether the anchor holds a record, and which. Opening may work from another. */
	bool exists;
	struct pac_seal held;
	/* A check is to begin without waiting for its time; one has begun, and not yet succeeded.
	 */
	bool check_wanted;
	bool checking;
	/* How many swaps have found the record deleted. */
	uint64_t restorations;
	/* The store demands the secret. If it refuses a verify, the user's key is the likely cause.
	 */
	bool guarded;
	bool key_in_doubt;
	bool asking;
	struct pac_error answer;
	uint64_t started;
	struct pac_timeout timeout;
	uint64_t retry_at;
	uint64_t pause;
	/* The error for I/O once the anchor is overdue, with the store's own remedy if it has named
	 * one. */
	struct pac_error delay;
};

/* These have ended when the state is idle again, and worked unless the volume has stopped. */
void pac_anchor_client_load(struct pac_anchor_client *anchor);
void pac_anchor_client_verify(struct pac_anchor_client *anchor);
void pac_anchor_client_store(struct pac_anchor_client *anchor, struct pac_seal *next);
void pac_anchor_client_remove(struct pac_anchor_client *anchor);

/*
 * A verify whose failure stops nothing, with this value of pac_anchor_call.new_secret. It is not
 * repeated, and once the state is idle again its outcome is in answer.
 */
void pac_anchor_client_ask(struct pac_anchor_client *anchor, bool new_secret);

/* Hand a lease over, if there is one. Returns whether that has ended, or is given up. */
bool pac_anchor_client_release(struct pac_anchor_client *anchor);

bool pac_anchor_client_poll(struct pac_anchor_client *anchor);

/* The outcome of the call that is outstanding. */
void pac_anchor_client_done(struct pac_anchor_client *anchor,
			    const struct pac_anchor_call *outcome);

/* Have the next check begin without waiting for its time. */
static inline void
pac_anchor_client_check_soon(struct pac_anchor_client *anchor)
{
	anchor->check_wanted = true;
}

/* With doubt, a store that refuses a verify is put down to the user's key. */
static inline void
pac_anchor_client_doubt_key(struct pac_anchor_client *anchor, bool doubt)
{
	anchor->key_in_doubt = doubt;
}

static inline bool
pac_anchor_client_is_idle(const struct pac_anchor_client *anchor)
{
	return anchor->state == PAC_CALL_IDLE;
}

#endif
