/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Adoption: the operator trusts the base in place of an anchor. The anchor record that is built
 * here goes through every check of an open, and reaches the anchor only if it passes them.
 *
 * A checkpoint record's MAC needs the volume key, and covers the header's digest. So the adopted
 * state is one that the volume did have. Only that it is the latest is taken on trust.
 */

#include "engine/ondisk/slots.h"
#include "engine/volume/open.h"

/* Set headers[i] if checkpoint record i is genuine and for header. Returns as pac_slots_open(). */
static int
header_try(struct pac_volume *vol, const struct pac_header *header,
	   const struct pac_header *headers[2])
{
	struct pac_hasher *hasher;
	int rc = pac_slots_open(vol->sb.keys, header);

	if (rc != 0) {
		return rc;
	}
	hasher = pac_keys_journal_hasher(vol->sb.keys);
	if (hasher == NULL) {
		return PAC_E_NO_MEMORY;
	}
	for (int i = 0; i < 2; i++) {
		const struct pac_ckpt_record *ckpt = &vol->opening->ckpt_records[i];

		if (pac_ckpt_record_verify(ckpt, hasher) &&
		    pac_hash_equal(&ckpt->header_digest, &header->digest)) {
			headers[i] = header;
		}
	}
	pac_hasher_free(hasher);
	return 0;
}

static void
record_make(struct pac_volume *vol, const struct pac_header *header,
	    const struct pac_ckpt_record *ckpt)
{
	const struct pac_seal *held = &vol->anchor.held;

	if (vol->anchor.exists && memcmp(held->uuid, header->uuid, PAC_UUID_SIZE) != 0) {
		PAC_REFUSE(&vol->rt, PAC_E_ANCHOR_TAKEN,
			   "the anchor belongs to another volume, which adopting would destroy: "
			   "name this volume's anchor, or a new one");
		return;
	}
	if (held->header_revision > header->revision) {
		pac_log(&vol->rt, PAC_LOG_ERROR,
			"the base has an older header than the anchor knew, so adopting it undoes "
			"later rekeys: if an earlier key was exposed, its holder may have forged "
			"this state, and the volume must be re-encrypted again");
	}
	/* The journal's scan raises the counter and the sealed position as far as records prove. */
	vol->sb.anchored = (struct pac_seal){
		.version = header->version,
		.state = PAC_SEAL_READY,
		.flags = header->version >= 2 ? held->flags : 0,
		.counter = held->counter,
		.nonces = PAC_MAX(held->nonces, ckpt->nonces),
		.header_digest = header->digest,
		.checkpoint = ckpt->checkpoint,
		.sealed = ckpt->checkpoint.cut,
		.header_revision = header->revision,
		.high_water = PAC_MAX(held->high_water, ckpt->high_water),
	};
	memcpy(vol->sb.anchored.uuid, header->uuid, PAC_UUID_SIZE);
	/* A checkpoint record is written ahead of the seal that carries it. */
	vol->recovery.disk_counter = ckpt->counter + 1;
	vol->recovery.anchor_counter = held->counter;
}

void
pac_adopt_header_area(struct pac_volume *vol)
{
	const struct pac_ckpt_record *ckpts = vol->opening->ckpt_records;
	const struct pac_header *headers[2] = { NULL, NULL };
	bool whole = false, unlocked = false;
	int chosen;

	for (int copy = 0; copy < 2; copy++) {
		const struct pac_header *header = &vol->opening->headers[copy];
		int rc;

		if (!pac_header_is_whole(header)) {
			continue;
		}
		rc = header_try(vol, header, headers);
		if (rc == PAC_E_NO_MEMORY) {
			pac_stop_no_memory(&vol->rt);
		}
		whole = true;
		unlocked |= rc == 0;
	}
	/* Without a whole header, the open's own check says what the base holds instead. */
	if (!whole) {
		return;
	}

	chosen = headers[0] == NULL ||
		 (headers[1] != NULL && ckpts[1].checkpoint.number > ckpts[0].checkpoint.number);
	chosen ^= vol->rt.opts.adopt == PAC_ADOPT_PREVIOUS;
	if (!unlocked) {
		pac_stop_unwrap(&vol->rt, PAC_E_WRONG_KEY);
	} else if (headers[chosen] == NULL) {
		PAC_REFUSE(&vol->rt, PAC_E_ROLLBACK,
			   "the base holds no genuine %s that goes with its header, so there is "
			   "nothing to adopt: restore it from a backup",
			   headers[!chosen] != NULL ? "previous checkpoint" : "checkpoint");
	} else {
		record_make(vol, headers[chosen], &ckpts[chosen]);
	}
}
