/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Finishing the seal that begins a re-encryption, on an anchor that demands a secret.
 *
 * That seal changes the secret and then the record. After a crash between the two, the anchor has
 * the old record under the new header's secret. Only the volume can have done that, and it flushed
 * the new header and its checkpoint first. So the open goes on from this successor state.
 */

#include "engine/ondisk/slots.h"
#include "engine/volume/open.h"

static bool
ckpt_record_follows(const struct pac_ckpt_record *ckpt, const struct pac_header *header,
		    const struct pac_seal *seal)
{
	return pac_hash_equal(&ckpt->header_digest, &header->digest) &&
	       ckpt->checkpoint.number == seal->checkpoint.number + 1 &&
	       memcmp(&ckpt->checkpoint.cut, &seal->sealed, sizeof(seal->sealed)) == 0;
}

/*
 * A growth during a re-encryption keeps the secret, so the anchor's answer would not show that the
 * growth's checkpoint was flushed. If the anchored header is gone, there is nothing else to open.
 */
static bool
key_is_kept(const struct pac_volume *vol, const struct pac_header *header)
{
	const struct pac_header *old = &vol->opening->headers[0];

	return pac_header_is_whole(old) &&
	       pac_hash_equal(&old->digest, &vol->sb.anchored.header_digest) &&
	       old->key_number == header->key_number;
}

/* A header update writes the second copy first. */
void
pac_successor_ask(struct pac_volume *vol)
{
	struct pac_opening *opening = vol->opening;
	const struct pac_header *header = &opening->headers[1];
	const struct pac_ckpt_record *ckpt =
		&opening->ckpt_records[(vol->sb.anchored.checkpoint.number + 1) % 2];
	struct pac_hasher *hasher;
	int rc;

	if (!vol->anchor.guarded || vol->rt.opts.format || pac_open_has_snapshot(vol) ||
	    vol->rt.opts.adopt != PAC_ADOPT_NONE || !pac_header_is_whole(header) ||
	    header->version < 2 || header->reencrypting != PAC_REENCRYPTING ||
	    header->key_number < header->secret_from ||
	    !ckpt_record_follows(ckpt, header, &vol->sb.anchored) ||
	    header->revision != vol->sb.anchored.header_revision + 1 ||
	    PAC_MUTATE("successor-has-new-key", key_is_kept(vol, header), false)) {
		return;
	}
	rc = pac_slots_open(vol->sb.keys, header) ?: pac_keys_derive_secret(vol->sb.keys, header);
	if (rc == PAC_E_WRONG_KEY) {
		pac_anchor_client_doubt_key(&vol->anchor, true);
		return;
	}
	hasher = rc == 0 ? pac_keys_journal_hasher(vol->sb.keys) : NULL;
	if (hasher == NULL) {
		pac_stop_no_memory(&vol->rt);
		return;
	}
	if (pac_ckpt_record_verify(ckpt, hasher)) {
		PAC_OMIT("half-swap-finished", opening->successor = ckpt);
		pac_anchor_client_ask(&vol->anchor, false);
	}
	pac_hasher_free(hasher);
}

void
pac_successor_take(struct pac_volume *vol)
{
	const struct pac_ckpt_record *ckpt = vol->opening->successor;
	const struct pac_error *answer = &vol->anchor.answer;
	struct pac_seal *anchored = &vol->sb.anchored;

	if (ckpt == NULL ||
	    PAC_MUTATE("successor-needs-secret", answer->code == PAC_E_ANCHOR_FOREIGN, false)) {
		return;
	}
	if (answer->code != 0 &&
	    PAC_MUTATE("successor-needs-secret", true, answer->code != PAC_E_ANCHOR_FOREIGN)) {
		pac_fail(&vol->rt, answer);
		return;
	}
	anchored->counter++;
	anchored->nonces = PAC_MAX(anchored->nonces, ckpt->nonces);
	anchored->checkpoint = ckpt->checkpoint;
	anchored->header_digest = ckpt->header_digest;
	anchored->header_revision++;
}

void
pac_successor_explain(struct pac_volume *vol)
{
	struct pac_error cause = vol->rt.health.last_error, err;
	struct pac_bad_sector bad = pac_meta_sector(vol, PAC_HEADER_BLOCK(1));

	if (!bad.unreadable) {
		bad = pac_meta_sector(
			vol, PAC_CKPT_RECORD_BLOCK(vol->sb.anchored.checkpoint.number + 1));
	}
	if (bad.unreadable && vol->anchor.guarded &&
	    (cause.code == PAC_E_WRONG_KEY || cause.code == PAC_E_ANCHOR_FOREIGN)) {
		pac_error_set(&err, PAC_E_IO,
			      "%s, and an interrupted rekey may need it: fix the base; "
			      "otherwise, %s",
			      pac_sector_fault(&vol->rt, &bad).text, cause.message);
		pac_health_show(&vol->rt, &err);
	}
}
