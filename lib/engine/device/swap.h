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

#ifndef PAC_SWAP_H
#define PAC_SWAP_H

#include "engine/ondisk/format.h"
#include "engine/runtime/step.h"
#include "util/patience.h"

enum pac_swap_state {
	PAC_SWAP_IDLE,
	PAC_SWAP_CALLING,
	PAC_SWAP_PAUSED,
};

struct pac_swap {
	struct pac_runtime *rt;
	struct pac_superblock *sb;

	/* The anchor has taken a record, which is now the superblock's. */
	struct pac_hook on_stored;

	enum pac_swap_state state;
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
	struct pac_patience patience;
	uint64_t retry_at;
	uint64_t pause;
	/* The error for I/O once the anchor is overdue, with the store's own remedy if it has named
	 * one. */
	struct pac_error delay;
};

/* These have ended when the state is idle again, and worked unless the volume has stopped. */
void pac_swap_load(struct pac_swap *swap);
void pac_swap_verify(struct pac_swap *swap);
void pac_swap_start(struct pac_swap *swap, struct pac_seal *next);
void pac_swap_remove(struct pac_swap *swap);

/*
 * A verify whose failure stops nothing, with this value of pac_anchor_call.new_secret. It is not
 * repeated, and once the state is idle again its outcome is in answer.
 */
void pac_swap_ask(struct pac_swap *swap, bool new_secret);

/* Hand a lease over, if there is one. Returns whether that has ended, or is given up. */
bool pac_swap_release(struct pac_swap *swap);

bool pac_swap_poll(struct pac_swap *swap);

/* The outcome of the call that is outstanding. */
void pac_swap_done(struct pac_swap *swap, const struct pac_anchor_call *outcome);

/* Have the next check begin without waiting for its time. */
static inline void
pac_swap_check_soon(struct pac_swap *swap)
{
	swap->check_wanted = true;
}

/* With doubt, a store that refuses a verify is put down to the user's key. */
static inline void
pac_swap_doubt_key(struct pac_swap *swap, bool doubt)
{
	swap->key_in_doubt = doubt;
}

static inline bool
pac_swap_is_idle(const struct pac_swap *swap)
{
	return swap->state == PAC_SWAP_IDLE;
}

#endif
