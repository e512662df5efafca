/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Making a live volume from a writable copy of a snapshot. The open checks the copy against the
 * snapshot's record, as it would against the volume's own, and then claims the volume's anchor.
 *
 * A revert is complete with that claim. A clone is complete with the open's checkpoint, which goes
 * to spare slots under the new header and keys. Until the anchor has taken that checkpoint, the
 * base keeps one copy of the old header and is still the snapshot, so the clone can be repeated.
 */

#include "engine/ondisk/slots.h"
#include "engine/volume/open.h"

/*
 * A clone's generations start this far past the snapshot's. A recovery may have kept entries whose
 * nonces no seal has counted, and those must still fall to the ancestor. The odd number gives
 * neighbours in a lineage different slots in a cipher.
 */
#define GENERATION_GAP 65537

/* Whether the volume's anchor holds the snapshot's very state, as after an interrupted revert. */
static bool
anchor_names_snapshot(const struct pac_anchor_client *anchor)
{
	const struct pac_seal *held = &anchor->held, *snapshot = &anchor->snapshot;

	return anchor->exists && held->state == PAC_SEAL_JOURNAL_CLOSED &&
	       pac_hash_equal(&held->header_digest, &snapshot->header_digest) &&
	       memcmp(&held->checkpoint, &snapshot->checkpoint, sizeof(held->checkpoint)) == 0 &&
	       memcmp(&held->sealed, &snapshot->sealed, sizeof(held->sealed)) == 0;
}

void
pac_derive_begin(struct pac_volume *vol)
{
	const struct pac_anchor_client *anchor = &vol->anchor;
	const struct pac_seal *held = &anchor->held, *snapshot = &anchor->snapshot;

	if (PAC_MUTATE("derive-needs-snapshot", snapshot->state != PAC_SEAL_SNAPSHOT, false)) {
		PAC_REFUSE(&vol->rt, PAC_E_SNAPSHOT,
			   "the anchor that was named as the snapshot's is a live volume's: name "
			   "the anchor that the freeze wrote");
	} else if (pac_open_repeats_clone(vol) && held->state != PAC_SEAL_CLONING) {
		PAC_REFUSE(&vol->rt, PAC_E_ANCHOR_TAKEN,
			   "the clone's anchor already belongs to a volume: name a new anchor; if "
			   "an earlier call made this clone, open it as any other volume");
	} else if (!pac_open_clones(vol) && anchor->exists &&
		   memcmp(held->uuid, snapshot->uuid, PAC_UUID_SIZE) != 0) {
		PAC_REFUSE(&vol->rt, PAC_E_ANCHOR_TAKEN,
			   "the anchor belongs to another volume than the snapshot, which a revert "
			   "would destroy: name the snapshot's own volume's anchor, or a new one");
	}
	vol->sb.anchored = *snapshot;
	if (anchor_names_snapshot(anchor)) {
		vol->sb.anchored.counter = PAC_MAX(held->counter, snapshot->counter);
	}
}

/* The first generation that is the clone's own. */
static uint64_t
generation_start(const struct pac_volume *vol)
{
	return (vol->sb.anchored.nonces >> vol->sb.header.generation_shift) + GENERATION_GAP;
}

static int
limits_check(const struct pac_volume *vol, const uint8_t uuid[PAC_UUID_SIZE], struct pac_error *err)
{
	const struct pac_header *origin = &vol->sb.header;

	if (memcmp(uuid, origin->uuid, PAC_UUID_SIZE) == 0 ||
	    pac_header_has_ancestor(origin, uuid)) {
		return pac_error_set_parameter(err, PAC_E_INVALID, "uuid",
					       "a clone needs another uuid than the volumes that "
					       "it descends from: leave uuid out");
	}
	if (origin->ancestors == PAC_MAX_ANCESTORS) {
		return pac_error_set(err, PAC_E_INVALID,
				     "the snapshot is of a clone with %d ancestors, which is the "
				     "limit: re-encrypt that clone, and take another snapshot",
				     PAC_MAX_ANCESTORS);
	}
	if (origin->growths > PAC_MAX_CLONE_GROWTHS ||
	    generation_start(vol) >= PAC_GENERATION_PARITY / 2) {
		return pac_error_set(err, PAC_E_INVALID,
				     "the snapshot's volume has grown more than %d times, or has "
				     "come through over 16,000 clonings, so it cannot be cloned: "
				     "export it, and import it into a new volume",
				     PAC_MAX_CLONE_GROWTHS);
	}
	return 0;
}

/* The snapshot's volume becomes the youngest ancestor, with its previous key if it has one. */
static void
heritage_extend(struct pac_heritage *heritage, const struct pac_keys *origin, uint32_t end)
{
	uint32_t i = heritage->count++;

	memcpy(heritage->ancestors[i].uuid, origin->uuid, PAC_UUID_SIZE);
	heritage->ancestors[i].end = end;
	for (uint32_t parity = 0; parity < 2; parity++) {
		uint32_t generation = parity * PAC_GENERATION_PARITY + end;

		memcpy(heritage->volume[i][parity], pac_keys_author(origin, generation).volume,
		       PAC_KEY_SIZE);
	}
}

static int
keys_make(struct pac_volume *vol, struct pac_cloning *cloning)
{
	const struct pac_keys *origin = vol->sb.keys;
	struct pac_keys *keys = cloning->keys;
	struct pac_header *header = &cloning->header;
	struct pac_key_list list = { 1 };
	int rc = pac_slots_identify(keys->user, header->uuid, &list.each[0]);

	*keys = *origin;
	keys->user_public = list.each[0];
	heritage_extend(&keys->heritage, origin, generation_start(vol));
	memcpy(keys->uuid, header->uuid, PAC_UUID_SIZE);
	memcpy(keys->tree_uuid, header->tree_uuid, PAC_UUID_SIZE);
	PAC_OMIT("clone-has-fresh-key", pac_random(&vol->rt, keys->volume, PAC_KEY_SIZE));
	pac_wipe(keys->kept.previous, PAC_KEY_SIZE);
	pac_wipe(keys->previous_metadata, PAC_KEY_SIZE);
	keys->has_previous = false;

	rc = rc ?: pac_slots_fill(&vol->rt.host, keys, &list, header);
	rc = rc ?: pac_slots_keep(&vol->rt.host, keys, header);
	rc = rc ?: pac_keys_derive_metadata(keys);
	return rc ?: pac_keys_derive_secret(keys, header);
}

static void
clone_plan(struct pac_volume *vol, struct pac_cloning *cloning)
{
	struct pac_header *header = &cloning->header;
	struct pac_error err;

	*header = vol->sb.header;
	pac_open_choose_uuid(vol, header->uuid);
	if (limits_check(vol, header->uuid, &err) != 0) {
		pac_fail(&vol->rt, &err);
		return;
	}
	if (pac_is_zero(header->tree_uuid, PAC_UUID_SIZE)) {
		memcpy(header->tree_uuid, vol->sb.header.uuid, PAC_UUID_SIZE);
	}
	pac_header_upgrade(header);
	PAC_OMIT("clone-has-fresh-secret", header->secret_from = 0);
	header->rewrapped = 0;
	header->revision++;
	header->lineage.born = vol->sb.anchored.checkpoint.number + 1;

	if (keys_make(vol, cloning) != 0 ||
	    (cloning->journal_hasher = pac_keys_journal_hasher(cloning->keys)) == NULL ||
	    (header->converting && !pac_task_init(&vol->reencryption.task))) {
		pac_stop_no_memory(&vol->rt);
		return;
	}
	pac_header_checksum(header);
	pac_owner_accept(&vol->owner, header);
}

void
pac_derive_plan(struct pac_volume *vol)
{
	if (pac_open_clones(vol)) {
		clone_plan(vol, &vol->opening->cloning);
	} else {
		pac_owner_accept(&vol->owner, &vol->sb.header);
	}
}

/* The new keys read all that the old ones did. The journal's records are in memory by now. */
static void
clone_claim(struct pac_volume *vol, struct pac_seal *next)
{
	struct pac_cloning *cloning = &vol->opening->cloning;
	struct pac_superblock *sb = &vol->sb;

	PAC_OMIT("clone-skips-generations", next->nonces = generation_start(vol)
							   << sb->header.generation_shift);
	sb->header = cloning->header;
	sb->own_key = cloning->keys->user_public;
	cloning->keys->replaced = sb->keys;
	sb->keys = cloning->keys;
	cloning->keys = NULL;
	pac_cipher_follow(&sb->meta_cipher->slots, sb->keys);
	PAC_SWAP(sb->journal_hasher, cloning->journal_hasher);

	next->state = PAC_SEAL_CLONING;
	next->version = sb->header.version;
	next->header_digest = sb->header.digest;
	next->header_revision = sb->header.revision;
	memcpy(next->uuid, sb->header.uuid, PAC_UUID_SIZE);
}

static void
revert_claim(struct pac_volume *vol, struct pac_seal *next)
{
	const struct pac_seal *held = &vol->anchor.held;

	if (held->header_revision > next->header_revision) {
		pac_log(&vol->rt, PAC_LOG_ERROR,
			"the volume now has the size and the keys that it had at the snapshot: if "
			"a key was revoked since then, revoke it again");
	}
	next->state = PAC_SEAL_JOURNAL_CLOSED;
	next->flags = next->version >= 2 ? held->flags : 0;
	next->counter = PAC_MAX(next->counter, held->counter);
	next->nonces = PAC_MAX(next->nonces, held->nonces);
}

void
pac_derive_claim(struct pac_volume *vol, struct pac_seal *next)
{
	if (pac_open_clones(vol)) {
		clone_claim(vol, next);
	} else {
		revert_claim(vol, next);
	}
}
