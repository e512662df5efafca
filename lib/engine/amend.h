/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Changing the header of an open volume: its size, its keys or its format. The update thread owns
 * this.
 *
 * Changes wait, and a checkpoint empties the journal. The volume then switches in memory, writes
 * the header's second copy, and makes another checkpoint, whose seal names the new header. Only
 * then is the first copy replaced. So the base always has the header that the anchor names, and
 * no record is ever read under another layout or key than it was written with.
 */

#ifndef PAC_AMEND_H
#define PAC_AMEND_H

#include "engine/channel.h"
#include "engine/map.h"
#include "engine/pending.h"
#include "engine/space.h"

enum pac_amender_state {
	PAC_AMENDER_IDLE,
	/* A store that would not take the new secret could seal nothing after the switch. */
	PAC_AMENDER_ASK,
	PAC_AMENDER_CONSENT,
	PAC_AMENDER_PUBLISH, /* what was admitted is on its way to the pending table */
	PAC_AMENDER_REFRESH, /* the first copy is written again as it is */
	PAC_AMENDER_EMPTY,
	PAC_AMENDER_SWITCH, /* lookups wait too, until those under way have ended */

	/* There is no way back from here on. */
	PAC_AMENDER_SPARE_COPY,
	PAC_AMENDER_SEAL,
	PAC_AMENDER_MAIN_COPY,
	PAC_AMENDER_FLUSH,
};

/* What a larger volume needs in place of what it has; after the switch, what it had. */
struct pac_growth {
	struct pac_layout layout;
	struct pac_map maps[PAC_MAPS];
	struct pac_cache cache;
	struct pac_pending pending;
	struct pac_space space;
	struct pac_bitset moved;
	struct pac_bitset touched;
	struct pac_bitset parked;
};

struct pac_amender {
	enum pac_amender_state state;
	STAILQ_HEAD(, pac_request) queue;
	/* NULL once it has been answered. */
	struct pac_amendment *current;
	bool by_operator;
	bool writing;
	uint64_t flush;

	/* All that the switch needs is made first, so that a lack of memory changes nothing. */
	struct pac_header header;
	struct pac_growth *growth;
	struct pac_keys *keys;
	struct pac_hasher *journal_hasher;
};

/* amend.c */

/* Whether no checkpoint may begin, because the amendment has tables or I/O of its own. */
static inline bool
pac_amend_bars_checkpoint(const struct pac_amender *amender)
{
	return amender->state >= PAC_AMENDER_SWITCH && amender->state != PAC_AMENDER_SEAL;
}

bool pac_amend_poll(struct pac_volume *vol);
void pac_amend_fini(struct pac_amender *amender);

/* The header that goes with the checkpoint that is being made. */
const struct pac_header *pac_amend_next_header(const struct pac_volume *vol);

/*
 * The plans change the amender's copy of the header, unless there is nothing to do, and make what
 * the switch needs. They return 0 or the code in err.
 */

/* grow.c */
int pac_grow_plan(struct pac_volume *vol, const struct pac_amendment *amendment,
		  struct pac_error *err);
void pac_grow_switch(struct pac_volume *vol, struct pac_growth *growth);
void pac_grow_free(struct pac_growth *growth);

/* rekey.c */
int pac_rekey_plan(struct pac_volume *vol, const struct pac_amendment *amendment,
		   struct pac_error *err);
/* Drop the previous volume key. */
int pac_rekey_plan_drop(struct pac_volume *vol, struct pac_error *err);

/*
 * Put the kept keys in a header, and with_slot the volume key too, under the user's. Returns 0 or
 * PAC_E_NO_MEMORY.
 */
int pac_rekey_store(const struct pac_volume *vol, struct pac_keys *keys, struct pac_header *header,
		    bool with_slot);

#endif
