/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Header updates change an open volume's size, keys or format. The update thread owns this.
 *
 * Changes wait, and a checkpoint empties the journal. The volume then switches in memory, writes
 * the header's second copy, and makes another checkpoint, whose seal names the new header. Only
 * then is the first copy replaced. So the base always has the header that the anchor names, and no
 * record is ever read under another layout or key than it was written with.
 */

#ifndef PAC_HEADER_UPDATE_H
#define PAC_HEADER_UPDATE_H

#include "engine/alloc/space.h"
#include "engine/journal/pending.h"
#include "engine/merkle/cache.h"
#include "engine/merkle/bitmap.h"
#include "engine/pac.h"

enum pac_updater_state {
	PAC_UPDATER_IDLE,
	/* Ask if the anchor would take the new secret. If not, no seal could follow the switch. */
	PAC_UPDATER_ASK,
	PAC_UPDATER_CONSENT,
	PAC_UPDATER_PUBLISH, /* admitted changes are on their way to the pending table */
	PAC_UPDATER_REFRESH, /* the first copy is rewritten unchanged */
	PAC_UPDATER_EMPTY, /* a checkpoint empties the journal */
	PAC_UPDATER_SWITCH, /* new lookups wait too, until the running ones have ended */

	/* There is no way back from here on. */
	PAC_UPDATER_SPARE_COPY,
	PAC_UPDATER_SEAL,
	PAC_UPDATER_MAIN_COPY,
	PAC_UPDATER_FLUSH,
};

/* The tables for the larger volume. After the switch, the tables that they replaced. */
struct pac_growth {
	struct pac_layout layout;
	struct pac_bitmap bitmaps[PAC_BITMAPS];
	struct pac_cache cache;
	struct pac_pending pending;
	struct pac_space space;
	struct pac_bitset moved;
	struct pac_bitset touched;
	struct pac_bitset parked;
};

struct pac_header_updater {
	struct pac_runtime *rt;
	struct pac_superblock *sb;
	struct pac_disk *disk;
	struct pac_flusher *flusher;
	struct pac_anchor_client *anchor;
	struct pac_bitmap *bitmaps;
	struct pac_tree *tree;
	struct pac_journal *journal;
	struct pac_pending *pending;
	struct pac_space *space;
	struct pac_parking *parking;
	struct pac_lookup *lookup;
	struct pac_checkpointer *checkpointer;
	struct pac_reencryption *reencryption;

	enum pac_updater_state state;
	uint32_t paused;
	STAILQ_HEAD(, pac_request) queue;
	/* NULL once the request has been answered. */
	struct pac_header_update *current;
	bool by_operator;
	bool writing;
	uint64_t flush;

	/* All that the switch needs is made first, so that a lack of memory changes nothing. */
	struct pac_header header;
	struct pac_public_key own_key;
	struct pac_growth *growth;
	struct pac_keys *keys;
	struct pac_hasher *journal_hasher;
};

/* header_update.c */

void pac_header_update_init(struct pac_header_updater *updater);
void pac_header_update_fini(struct pac_header_updater *updater);
bool pac_header_update_poll(struct pac_header_updater *updater);

/* As pac_volume_update_header(). */
void pac_header_update_request(struct pac_header_updater *updater,
			       struct pac_header_update *update);

/*
 * Each plan changes updater->header, unless there is nothing to do, and allocates what the switch
 * needs. It returns 0 or the code in err.
 */

/* grow.c */
int pac_grow_plan(struct pac_header_updater *updater, const struct pac_header_update *update,
		  struct pac_error *err);
void pac_grow_switch(struct pac_header_updater *updater, struct pac_growth *growth);
void pac_grow_free(struct pac_growth *growth);

/* rekey.c */
int pac_rekey_plan(struct pac_header_updater *updater, const struct pac_header_update *update,
		   struct pac_error *err);
int pac_rekey_plan_add(struct pac_header_updater *updater, const struct pac_header_update *update,
		       struct pac_error *err);
int pac_rekey_plan_remove(struct pac_header_updater *updater,
			  const struct pac_header_update *update, struct pac_error *err);
/* Move the volume's one key from its slot of format 1 to one of format 2. */
int pac_rekey_plan_upgrade(struct pac_header_updater *updater, struct pac_error *err);
/* Drop the keys that a re-encryption has replaced, and the flag of an unfinished conversion. */
int pac_rekey_plan_drop(struct pac_header_updater *updater, struct pac_error *err);

#endif
