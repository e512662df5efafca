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

#include "engine/alloc/space.h"
#include "engine/journal/pending.h"
#include "engine/merkle/cache.h"
#include "engine/merkle/map.h"
#include "engine/pac.h"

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
	struct pac_runtime *rt;
	struct pac_superblock *sb;
	struct pac_disk *disk;
	struct pac_flusher *flusher;
	struct pac_swap *swap;
	struct pac_map *maps;
	struct pac_tree *tree;
	struct pac_journal *journal;
	struct pac_pending *pending;
	struct pac_space *space;
	struct pac_parking *parking;
	struct pac_lookup *lookup;
	struct pac_checkpointer *checkpointer;
	struct pac_reencryption *reencryption;

	enum pac_amender_state state;
	uint32_t paused;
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

/* As pac_volume_amend(). */
void pac_amend_request(struct pac_amender *amender, struct pac_amendment *amendment);

void pac_amend_init(struct pac_amender *amender);
bool pac_amend_poll(struct pac_amender *amender);
void pac_amend_fini(struct pac_amender *amender);

/*
 * The plans change the amender's copy of the header, unless there is nothing to do, and make what
 * the switch needs. They return 0 or the code in err.
 */

/* grow.c */
int pac_grow_plan(struct pac_amender *amender, const struct pac_amendment *amendment,
		  struct pac_error *err);
void pac_grow_switch(struct pac_amender *amender, struct pac_growth *growth);
void pac_grow_free(struct pac_growth *growth);

/* rekey.c */
int pac_rekey_plan(struct pac_amender *amender, const struct pac_amendment *amendment,
		   struct pac_error *err);
/* Drop the previous volume key. */
int pac_rekey_plan_drop(struct pac_amender *amender, struct pac_error *err);

#endif
