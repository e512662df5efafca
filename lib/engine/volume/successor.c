/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Finishing the seal that begins a re-encryption, on a store that demands a secret.
 *
 * That seal changes the secret and then the record. After a crash between the two, the store has
 * the old record under the new header's secret. Only the volume can have put it so, and it had
 * flushed the new header and its checkpoint first. So the open goes on from those.
 */

#include "engine/ondisk/keys.h"
#include "engine/volume/open.h"

static bool
ckpt_record_follows(const struct pac_ckpt_record *ckpt_record, const struct pac_header *header,
		    const struct pac_seal *seal)
{
	return pac_hash_equal(&ckpt_record->header_digest, &header->digest) &&
	       ckpt_record->checkpoint.number == seal->checkpoint.number + 1 &&
	       memcmp(&ckpt_record->checkpoint.cut, &seal->sealed, sizeof(seal->sealed)) == 0;
}

/*
 * A growth during a re-encryption keeps the secret, so the store's answer would not show that its
 * checkpoint was flushed. If the anchor's own header is gone, there is nothing else to open.
 */
static bool
key_is_kept(const struct pac_volume *vol, const struct pac_header *header)
{
	const struct pac_header *old = &vol->opening->headers[0];

	return pac_header_is_whole(old) &&
	       pac_hash_equal(&old->digest, &vol->sb.anchored.header_digest) &&
	       old->key_number == header->key_number;
}

/* An amendment writes the second copy first. */
void
pac_successor_ask(struct pac_volume *vol)
{
	struct pac_opening *opening = vol->opening;
	const struct pac_header *header = &opening->headers[1];
	const struct pac_ckpt_record *ckpt_record =
		&opening->ckpt_records[(vol->sb.anchored.checkpoint.number + 1) % 2];
	struct pac_hasher *hasher;
	int rc;

	if (!vol->anchor.guarded || vol->rt.opts.format || vol->rt.opts.adopt != PAC_ADOPT_NONE ||
	    !pac_header_is_whole(header) || header->version < 2 ||
	    header->reencrypting != PAC_REENCRYPTING || header->key_number < header->secret_from ||
	    !ckpt_record_follows(ckpt_record, header, &vol->sb.anchored) ||
	    header->revision != vol->sb.anchored.header_revision + 1 ||
	    PAC_MUTATE("successor-has-new-key", key_is_kept(vol, header), false)) {
		return;
	}
	rc = pac_keys_unwrap(vol->sb.keys, header) ?: pac_keys_derive_secret(vol->sb.keys, header);
	if (rc == PAC_E_WRONG_KEY) {
		pac_anchor_client_doubt_key(&vol->anchor, true);
		return;
	}
	hasher = rc == 0 ? pac_keys_journal_hasher(vol->sb.keys) : NULL;
	if (hasher == NULL) {
		pac_stop_no_memory(&vol->rt);
		return;
	}
	if (pac_ckpt_record_verify(ckpt_record, hasher)) {
		PAC_OMIT("half-swap-finished", opening->successor = ckpt_record);
		pac_anchor_client_ask(&vol->anchor, false);
	}
	pac_hasher_free(hasher);
}

void
pac_successor_take(struct pac_volume *vol)
{
	const struct pac_ckpt_record *ckpt_record = vol->opening->successor;
	const struct pac_error *answer = &vol->anchor.answer;
	struct pac_seal *anchored = &vol->sb.anchored;

	if (ckpt_record == NULL ||
	    PAC_MUTATE("successor-needs-secret", answer->code == PAC_E_ANCHOR_FOREIGN, false)) {
		return;
	}
	if (answer->code != 0 &&
	    PAC_MUTATE("successor-needs-secret", true, answer->code != PAC_E_ANCHOR_FOREIGN)) {
		pac_fail(&vol->rt, answer);
		return;
	}
	anchored->counter++;
	anchored->nonces = PAC_MAX(anchored->nonces, ckpt_record->nonces);
	anchored->checkpoint = ckpt_record->checkpoint;
	anchored->header_digest = ckpt_record->header_digest;
	anchored->header_revision++;
}

void
pac_successor_explain(struct pac_volume *vol)
{
	struct pac_error cause = vol->rt.health.last_error, err;
	struct pac_bad_sector bad =
		pac_header_area_sector(vol, vol->sb.layout.meta, PAC_HEADER_BLOCK(1));

	if (!bad.unreadable) {
		bad = pac_header_area_sector(
			vol, vol->sb.layout.meta,
			PAC_CKPT_RECORD_BLOCK(vol->sb.anchored.checkpoint.number + 1));
	}
	if (bad.unreadable && vol->anchor.guarded &&
	    (cause.code == PAC_E_WRONG_KEY || cause.code == PAC_E_ANCHOR_FOREIGN)) {
		pac_error_set(
			&err, PAC_E_IO,
			"%s, and an interrupted rekey may need it: fix the base; otherwise, %s",
			pac_sector_fault(&vol->rt, &bad).text, cause.message);
		pac_health_show(&vol->rt, &err);
	}
}
