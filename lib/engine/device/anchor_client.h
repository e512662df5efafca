/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * The anchor client, which makes the volume's calls to its anchor. The update thread owns it.
 *
 * One call is outstanding at a time. A compare-and-swap whose outcome is unknown is repeated with
 * the same record until the outcome is known. Until then sb->anchored is the old record, and the
 * rest of the engine must keep both the old state and the new one intact.
 *
 * A deleted record can be stored again only while the volume is open. So an anchor that no seal has
 * used for a while gets a check: a compare-and-swap that replaces the record with itself.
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

	/* Called when the anchor has stored a record, which is now in sb->anchored. */
	struct pac_hook on_stored;

	enum pac_call_state state;
	uint64_t errors;
	struct pac_anchor_call call;
	/* Whether the anchor holds a record, and which. In an open, sb->anchored may differ. */
	bool exists;
	struct pac_seal held;
	/* The record in the anchor of the snapshot that a clone or a revert starts from. */
	struct pac_seal snapshot;
	/* A check is to begin early; a check has begun, and has not succeeded yet. */
	bool check_wanted;
	bool checking;
	/* How many anchor writes have found the record deleted. */
	uint64_t restorations;
	/* The anchor's store demands the secret. */
	bool guarded;
	bool key_in_doubt; /* see pac_anchor_client_doubt_key() */
	bool asking; /* see pac_anchor_client_ask() */
	struct pac_error answer;
	uint64_t started;
	struct pac_timeout timeout;
	uint64_t retry_at;
	uint64_t pause;
	/* The error for I/O once the anchor is overdue, with the store's own remedy, if any. */
	struct pac_error delay;
};

/* Each call has ended when the client is idle again, and worked unless the volume has stopped. */
void pac_anchor_client_load(struct pac_anchor_client *anchor);
void pac_anchor_client_peek(struct pac_anchor_client *anchor);
void pac_anchor_client_verify(struct pac_anchor_client *anchor);
void pac_anchor_client_store(struct pac_anchor_client *anchor, struct pac_seal *next);
void pac_anchor_client_remove(struct pac_anchor_client *anchor);

/* The same, for a peek or a verify of the anchor of a clone's or a revert's snapshot. */
void pac_anchor_client_call_snapshot(struct pac_anchor_client *anchor,
				     enum pac_anchor_call_type type);

/*
 * A verify, with this value of pac_anchor_call.new_secret, whose failure does not stop the volume.
 * The call is not repeated. Once the client is idle again, the outcome is in anchor->answer.
 */
void pac_anchor_client_ask(struct pac_anchor_client *anchor, bool new_secret);

/* Release the lease, if there is one. Returns true once the release has ended or is given up. */
bool pac_anchor_client_release(struct pac_anchor_client *anchor);

bool pac_anchor_client_poll(struct pac_anchor_client *anchor);

/* Deliver the outcome of the outstanding call. */
void pac_anchor_client_done(struct pac_anchor_client *anchor,
			    const struct pac_anchor_call *outcome);

/* Have the next check begin without waiting for its time. */
static inline void
pac_anchor_client_check_soon(struct pac_anchor_client *anchor)
{
	anchor->check_wanted = true;
}

/* While doubt is set, a refused verify is blamed on the user's key, its likeliest cause. */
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
