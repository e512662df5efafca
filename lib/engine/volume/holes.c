/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Holes: sealed records that are missing from the journal. The records before a hole chain forwards
 * from the cut, and the records after it backwards from the anchor. Nothing says which blocks a
 * missing record changed, so going on without the record needs the operator's consent.
 */

#include "engine/volume/open.h"

/* Whether the volume wrote this record, at this position in some chain. */
static bool
record_is_genuine(const struct pac_volume *vol, uint32_t index)
{
	const struct pac_record *record = &vol->opening->replay.records[index];

	return record->seq == vol->sb.anchored.checkpoint.cut.seq + 1 + index &&
	       pac_record_verify(record, vol->sb.journal_hasher, &vol->sb.layout);
}

void
pac_holes_find_sealed(struct pac_volume *vol)
{
	const struct pac_replay *replay = &vol->opening->replay;
	const struct pac_record *records = replay->records;
	const struct pac_position *held = &vol->anchor.held.sealed;
	struct pac_position *found = &vol->sb.anchored.sealed;
	uint32_t sealed = 0;

	for (uint32_t index = replay->chained; index < replay->loaded; index++) {
		const struct pac_record *record = &records[index];

		if (!record_is_genuine(vol, index)) {
			continue;
		}
		if (pac_hash_equal(&record->mac, &held->chain)) {
			sealed = PAC_MAX(sealed, index + 1);
		} else if (record->unsealed <= index) {
			sealed = PAC_MAX(sealed, index + 1 - record->unsealed);
		}
	}
	/* The chain value of a missing record is in the one after it. */
	while (sealed > replay->chained && !record_is_genuine(vol, sealed - 1)) {
		if (sealed < replay->loaded && record_is_genuine(vol, sealed)) {
			*found = (struct pac_position){ records[sealed].seq - 1,
							records[sealed].previous };
			return;
		}
		sealed--;
	}
	if (sealed > replay->chained) {
		*found = (struct pac_position){ records[sealed - 1].seq, records[sealed - 1].mac };
	}
}

static void
hole_fill(struct pac_volume *vol, uint32_t index, const struct pac_hash *mac)
{
	struct pac_bad_sector bad = pac_replay_sector(vol, index);

	if (vol->recovery.unknown_records++ < PAC_LISTED_RANGES) {
		pac_log(&vol->rt, PAC_LOG_ERROR, "a sealed journal record is given up: %s",
			pac_sector_fault(&vol->rt, &bad).text);
	}
	vol->opening->replay.records[index] = (struct pac_record){
		.mac = *mac,
		.seq = vol->sb.anchored.checkpoint.cut.seq + 1 + index,
	};
}

void
pac_holes_bridge(struct pac_volume *vol)
{
	struct pac_replay *replay = &vol->opening->replay;
	uint32_t sealed = pac_replay_sealed(vol);
	struct pac_hash expected = vol->sb.anchored.sealed.chain;
	bool linked = true;

	if (PAC_MUTATE("hole-needs-consent", !vol->rt.opts.accept_rollback, false) &&
	    vol->rt.opts.adopt == PAC_ADOPT_NONE) {
		struct pac_bad_sector bad = pac_replay_sector(vol, replay->chained);

		pac_sector_refuse(&vol->rt, &bad, "journal",
				  "pacctl recover --accept-rollback keeps every other record, "
				  "though any block may then be stale; or " PAC_ROLLBACK_ADVICE);
		return;
	}
	for (uint32_t index = sealed; index-- > replay->chained;) {
		const struct pac_record *record = &replay->records[index];

		linked = PAC_MUTATE("hole-keeps-later-records", record_is_genuine(vol, index),
				    false) &&
			 (!linked || pac_hash_equal(&record->mac, &expected));
		if (linked) {
			expected = record->previous;
		} else {
			hole_fill(vol, index, &expected);
		}
	}
	/* Every record may be genuine, with the one before the break from another chain. */
	vol->recovery.unknown_records = PAC_MAX(vol->recovery.unknown_records, 1);
	replay->chained = replay->checked = sealed;
}
