/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * What one owner of a volume leaves for the next. The update thread owns this.
 *
 * Its writes may still be on their way when it ends. So the anchor says whether it has let go, and
 * on which machine it ran, and an owner on another machine needs the bases fenced.
 *
 * Its clients may outlive it, and never learn of the restart. So it keeps a witness of the writes
 * that it has completed, and a recovery that falls short of the witness keeps every client out. The
 * witness ends with the machine, as local clients do. For remote ones the anchor has a flag. It
 * also says where the witness is, so that one which is merely out of reach does not pass for a
 * reboot.
 */

#ifndef PAC_OWNER_H
#define PAC_OWNER_H

#include "engine/ondisk/format.h"
#include "engine/pac.h"
#include "engine/shared.h"

enum pac_fence_state {
	PAC_FENCE_UNTRIED,
	PAC_FENCE_PENDING,
	PAC_FENCE_ENDED,
};

struct pac_owner {
	struct pac_runtime *rt;
	const struct pac_superblock *sb;
	struct pac_disk *disk;
	struct pac_anchor_client *anchor;
	struct pac_allocator *allocator;

	struct pac_witness_home home;
	/* Zero until the volume claims the anchor. */
	uint8_t id[PAC_OWNER_SIZE];
	/* NULL until then, and if the host keeps none. */
	struct pac_witness *witness;
	/* What the last owner's witness and record demand of this one. */
	struct pac_witness inherited;
	/* All zeroes, unless this process had the volume open before, under the same clients. */
	struct pac_handover handover;
	/* The witness's position, also where the host keeps no witness. */
	uint64_t completed;
	/* That witness should exist, and is in a folder that this process does not have. */
	bool witness_lost;
	enum pac_kept_out kept_out;

	enum pac_fence_state fence;
	/* The last owner ran on another machine, and never let go. */
	bool foreign;
	/* The swap that lets go has begun. */
	bool letting_go;
};

void pac_owner_fini(struct pac_owner *owner);

/* As the pac_volume_* functions of the same names. */
void pac_owner_hand_over(const struct pac_owner *owner, struct pac_handover *handover);
void pac_owner_take_over(struct pac_owner *owner, const struct pac_handover *handover);
void pac_owner_fence_done(struct pac_owner *owner, bool fenced, const struct pac_error *err);
void pac_owner_clients_restarted(struct pac_owner *owner);

/* Opening calls these in order. A failure stops the volume. */

/* Ask the host whether it takes the volume in owner->sb->header. */
void pac_owner_accept(struct pac_owner *owner);

/* The last record in which the last owner is known to have completed a write, or 0. Changes
 * nothing. */
uint64_t pac_owner_completed(const struct pac_owner *owner);

/* Learn about the last owner, and start to shut it out, unless this open has done so. */
void pac_owner_fence(struct pac_owner *owner);

/* Start the swap that stores this record, with this owner in it. */
void pac_owner_claim(struct pac_owner *owner, struct pac_seal *next);

/* Recovery keeps the records up to this one. */
void pac_owner_recovered(struct pac_owner *owner, uint64_t position);

/* Fill in the owner's part of a seal's record. */
void pac_owner_stamp(const struct pac_owner *owner, struct pac_seal *next);

/* The anchor has taken the record that is now owner->sb->anchored. */
void pac_owner_acknowledged(struct pac_owner *owner);

/* Start the last swap of a close. Everything is sealed, and the bases are idle. */
void pac_owner_let_go(struct pac_owner *owner);

/*
 * Returns whether that swap has ended or is given up. If it met another owner, that error replaces
 * the outcome. Removes a witness that nobody needs.
 */
bool pac_owner_leave(struct pac_owner *owner, struct pac_error *outcome);

/* Why clients are kept out. */
void pac_owner_explain(const struct pac_owner *owner, struct pac_error *err);

/* A client is about to learn that a write in this record is complete. */
static inline void
pac_owner_witness(struct pac_owner *owner, uint64_t seq)
{
	owner->completed = seq;
	if (owner->witness != NULL) {
		pac_store(&owner->witness->position, seq);
	}
}

#endif
