/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * A bad label looks just like the wrong disk, which an open must never write to. So the label is
 * written again only if something else shows that the base holds the volume's data.
 */

#include "engine/ondisk/keys.h"
#include "engine/volume/open.h"

enum pass {
	PASS_JOURNAL,
	PASS_TREE,
	PASS_READ,
	PASS_JUDGE,
};

/* Half of the MAC is proof enough, so a label with one flipped bit needs no other proof. */
static bool
label_is_nearly_right(struct pac_volume *vol)
{
	const struct pac_label *found = &vol->opening->label;
	const size_t half = sizeof(found->mac) / 2;
	struct pac_label label;

	pac_label_make(&label, vol->sb.header.uuid, vol->sb.tree_hasher);
	return memcmp(found->mac.bytes, label.mac.bytes, half) == 0 ||
	       memcmp(found->mac.bytes + half, label.mac.bytes + half, half) == 0;
}

/* Take an entry as a sample, unless replay.blocks shows that a later sealed entry replaced it. */
static void
sample_offer(struct pac_volume *vol, uint64_t block, const struct pac_entry *entry)
{
	struct pac_label_proof *proof = &vol->opening->label_proof;

	if (proof->count < PAC_LABEL_SAMPLES && entry != NULL && entry->pblock != 0 &&
	    entry->pblock != PAC_PBLOCK_LOST &&
	    !pac_bitset_has(&vol->opening->replay.blocks, block)) {
		proof->blocks[proof->count] = block;
		proof->entries[proof->count++] = *entry;
	}
}

static void
records_sample(struct pac_volume *vol)
{
	struct pac_replay *replay = &vol->opening->replay;
	const struct pac_change *changes[PAC_RECORD_CHANGES];

	for (uint32_t record = pac_replay_sealed(vol);
	     record > 0 && vol->opening->label_proof.count < PAC_LABEL_SAMPLES; record--) {
		for (uint32_t n = pac_record_list(&replay->records[record - 1], changes); n > 0;) {
			const struct pac_change *change = changes[--n];

			for (uint32_t i = 0; i < change->count; i++) {
				bool writes = change->type == PAC_CHANGE_WRITE;

				sample_offer(vol, change->block + i,
					     writes ? &change->entries[i] : NULL);
				pac_bitset_add(&replay->blocks, change->block + i);
			}
		}
	}
}

static uint64_t
leaf_next(const struct pac_volume *vol, uint64_t leaf)
{
	return vol->opening->label_proof.count < PAC_LABEL_SAMPLES ? pac_walk_stored(vol, leaf) :
								     vol->sb.layout.leaves;
}

static void
leaf_sample(struct pac_volume *vol, uint64_t leaf, struct pac_frame *frame)
{
	for (uint32_t i = 0; frame != NULL && i < PAC_LEAF_ENTRIES; i++) {
		sample_offer(vol, leaf * PAC_LEAF_ENTRIES + i,
			     &pac_cache_page(&vol->tree.cache, frame)->entries[i]);
	}
}

static void
sample_arrived(void *arg, uint64_t i, const void *buf)
{
	struct pac_volume *vol = arg;
	struct pac_label_proof *proof = &vol->opening->label_proof;
	uint8_t copy[PAC_BLOCK_SIZE];
	int rc;

	proof->in_flight--;
	if (buf == NULL) {
		return;
	}
	rc = pac_cipher_verify(vol->opening->replay.cipher, &proof->entries[i], proof->blocks[i],
			       memcpy(copy, buf, sizeof(copy)));
	PAC_OMIT("label-needs-no-operator", proof->proven |= rc == 0);
	if (rc != 0 && rc != -EBADMSG) {
		pac_stop_no_memory(&vol->rt);
	}
}

/* Bad leaves and unsealed records may hold data that gave no sample. */
static bool
volume_is_empty(const struct pac_volume *vol)
{
	const struct pac_opening *opening = vol->opening;

	return opening->label_proof.count == 0 && opening->walker.bad_leaves == 0 &&
	       opening->replay.chained == pac_replay_sealed(vol);
}

static void
label_judge(struct pac_volume *vol)
{
	const struct pac_label_proof *proof = &vol->opening->label_proof;
	struct pac_bad_sector bad = pac_header_area_sector(vol, PAC_DEV_DATA, PAC_LABEL_BLOCK);

	/* A volume with no data has no proof to give. The wrong disk would be readable. */
	if (proof->proven || label_is_nearly_right(vol) || (proof->count == 0 && bad.unreadable) ||
	    (volume_is_empty(vol) && vol->rt.opts.repair)) {
		pac_sector_repaired(&vol->rt, &bad, "the data base's label");
	} else if (volume_is_empty(vol)) {
		PAC_REFUSE(&vol->rt, PAC_E_NOT_A_VOLUME,
			   "the volume is empty, so only its label shows which base is its own, "
			   "and %s: check both names. If they are right, run pacctl recover "
			   "--mark-lost",
			   pac_sector_fault(&vol->rt, &bad).text);
	} else if (bad.unreadable) {
		pac_sector_refuse(&vol->rt, &bad, "data base's label",
				  "check the names of both bases");
	} else {
		PAC_REFUSE(&vol->rt, PAC_E_NOT_A_VOLUME,
			   "the base bdev does not hold the data that goes with this metadata "
			   "bdev: check both names");
	}
}

enum pac_step
pac_label_step(struct pac_volume *vol)
{
	static const struct pac_walk leaves = { leaf_next, leaf_sample };
	struct pac_label_proof *proof = &vol->opening->label_proof;
	enum pac_step step;

	if (!vol->opening->label_is_bad) {
		return PAC_STEP_DONE;
	}
	switch (vol->opening->cursor.pass) {
	case PASS_JOURNAL:
		records_sample(vol);
		break;
	case PASS_TREE:
		step = pac_walk_step(vol, &leaves);
		if (step != PAC_STEP_DONE) {
			return step;
		}
		break;
	case PASS_READ:
		for (; proof->in_flight < proof->count; proof->in_flight++) {
			pac_disk_read(&vol->disk, PAC_DEV_DATA,
				      proof->entries[proof->in_flight].pblock, sample_arrived, vol,
				      proof->in_flight);
		}
		break;
	default:
		if (proof->in_flight > 0) {
			return PAC_STEP_WAIT;
		}
		label_judge(vol);
		return PAC_STEP_DONE;
	}
	vol->opening->cursor.pass++;
	return PAC_STEP_AGAIN;
}
