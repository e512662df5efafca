/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * What one owner of a volume leaves for the next. The update thread owns this.
 *
 * An owner's writes may still be in flight when it ends. So the anchor says whether the owner let
 * go, and on which machine it ran. If it did not, an owner on another machine must fence the bases.
 *
 * Clients may outlive an owner, and never learn of the restart. So the owner keeps a witness of the
 * writes that it has completed, and a recovery that falls short of the witness keeps every client
 * out. The witness ends with the machine, as local clients do. For remote clients the anchor has a
 * flag. The anchor also says where the witness is, so that an unreachable witness is not mistaken
 * for a reboot.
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
	/* NULL until the claim, and if the host keeps no witnesses. */
	struct pac_witness *witness;
	/* What the last owner's witness and anchor record demand of this owner. */
	struct pac_witness inherited;
	/* All zeroes, unless this process had the volume open before, under the same clients. */
	struct pac_handover handover;
	/* The last record with a completed write, even if the host keeps no witnesses. */
	uint64_t completed;
	/* The last owner's witness should exist, but in a folder that this process lacks. */
	bool witness_lost;
	enum pac_kept_out kept_out;

	enum pac_fence_state fence;
	/* The last owner ran on another machine, and never let go. */
	bool foreign;
	/* The anchor write that gives up ownership has begun. */
	bool letting_go;
};

void pac_owner_fini(struct pac_owner *owner);

/* As the pac_volume_* functions of the same names. */
void pac_owner_hand_over(const struct pac_owner *owner, struct pac_handover *handover);
void pac_owner_take_over(struct pac_owner *owner, const struct pac_handover *handover);
void pac_owner_fence_done(struct pac_owner *owner, bool fenced, const struct pac_error *err);
void pac_owner_clients_restarted(struct pac_owner *owner);

/* An open calls the next five in order. A failure stops the volume. */

/* Ask the host whether it takes the volume with this header. */
void pac_owner_accept(struct pac_owner *owner, const struct pac_header *header);

/* The last record in which the last owner is known to have completed a write, or 0. */
uint64_t pac_owner_last_completed(const struct pac_owner *owner);

/* Learn about the last owner, and start to fence it, unless this open has done so. */
void pac_owner_fence(struct pac_owner *owner);

/* Put this owner into next, and start to write next to the anchor. */
void pac_owner_claim(struct pac_owner *owner, struct pac_seal *next);

/* Recovery keeps the records up to position. Keep clients out if completed writes are missing. */
void pac_owner_recovered(struct pac_owner *owner, uint64_t position);

/* Fill in the owner's part of a seal's record. */
void pac_owner_stamp(const struct pac_owner *owner, struct pac_seal *next);

/* The anchor has taken the record that is now owner->sb->anchored. */
void pac_owner_acknowledged(struct pac_owner *owner);

/* Start the last anchor write of a close. Everything must be sealed, and the bases idle. */
void pac_owner_release(struct pac_owner *owner);

/*
 * Returns whether the write of pac_owner_release() has ended or is given up. If the write met
 * another owner, that error replaces *outcome. Removes the witness if nobody needs it.
 */
bool pac_owner_leave(struct pac_owner *owner, struct pac_error *outcome);

/* Whether a client that outlived the last owner may have completed writes that are in no seal. */
bool pac_owner_owes_seal(const struct pac_owner *owner);

/* Why clients are kept out. */
void pac_owner_explain(const struct pac_owner *owner, struct pac_error *err);

/* A client is about to learn that a write in this record is complete. */
static inline void
pac_owner_note_write(struct pac_owner *owner, uint64_t seq)
{
	owner->completed = seq;
	if (owner->witness != NULL) {
		pac_store(&owner->witness->position, seq);
	}
}

#endif
