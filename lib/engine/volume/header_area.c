/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/* An open's work on the header area: the headers, the checkpoint records and the label. */

#include "engine/ondisk/slots.h"
#include "engine/volume/open.h"

#include <inttypes.h>

/* Where a block of the header area is, and where its private copy goes. */
struct area_block {
	enum pac_dev dev;
	uint32_t block;
	void *copy;
	size_t length;
};

#define BLOCKS_TO_READ 5

static struct area_block
area_block(const struct pac_volume *vol, uint32_t i)
{
	struct pac_opening *opening = vol->opening;
	enum pac_dev meta = vol->sb.layout.meta;

	return (struct area_block[BLOCKS_TO_READ]){
		{ meta, PAC_HEADER_BLOCK(0), &opening->headers[0], PAC_BLOCK_SIZE },
		{ meta, PAC_CKPT_RECORD_BLOCK(0), &opening->ckpt_records[0],
		  sizeof(struct pac_ckpt_record) },
		{ meta, PAC_HEADER_BLOCK(1), &opening->headers[1], PAC_BLOCK_SIZE },
		{ meta, PAC_CKPT_RECORD_BLOCK(1), &opening->ckpt_records[1],
		  sizeof(struct pac_ckpt_record) },
		{ PAC_DEV_DATA, PAC_LABEL_BLOCK, &opening->label, sizeof(struct pac_label) },
	}[i];
}

/* A block that cannot be read is taken for zeroes. */
static void
block_arrived(void *arg, uint64_t i, const void *buf)
{
	struct pac_volume *vol = arg;
	struct area_block at = area_block(vol, i);

	if (buf != NULL) {
		memcpy(at.copy, buf, at.length);
	} else if (pac_disk_is_down(&vol->disk)) {
		pac_stop_unreadable(&vol->rt);
	} else {
		memset(at.copy, 0, at.length);
		vol->opening->unreadable[at.dev] |= 1u << at.block;
	}
}

void
pac_header_area_read(struct pac_volume *vol)
{
	struct pac_opening *opening = vol->opening;
	enum pac_dev meta = vol->sb.layout.meta;

	if (PAC_MIN(vol->rt.host.dev_blocks[PAC_DEV_DATA], vol->rt.host.dev_blocks[meta]) <
	    PAC_HEADER_AREA_BLOCKS) {
		PAC_REFUSE(&vol->rt, PAC_E_BASE_TOO_SMALL,
			   "the base is too small to hold a volume: check the bdev's name");
		return;
	}
	memset(opening->unreadable, 0, sizeof(opening->unreadable));
	for (uint32_t i = 0; i < BLOCKS_TO_READ; i++) {
		struct area_block at = area_block(vol, i);

		pac_disk_read(&vol->disk, at.dev, at.block, block_arrived, vol, i);
	}
}

/* Neither copy matches the anchor. Their contents are untrusted, and only choose the message. */
static void
header_refuse(struct pac_volume *vol)
{
	const struct pac_opening *opening = vol->opening;
	const struct pac_header *header =
		&opening->headers[!pac_header_is_whole(&opening->headers[0])];
	bool magic = memcmp(opening->headers[0].magic, PAC_HEADER_MAGIC, PAC_MAGIC_SIZE) == 0 ||
		     memcmp(opening->headers[1].magic, PAC_HEADER_MAGIC, PAC_MAGIC_SIZE) == 0;
	bool whole = pac_header_is_whole(header);
	struct pac_bad_sector bad = pac_meta_sector(vol, PAC_HEADER_BLOCK(0));

	if (!bad.unreadable) {
		bad = pac_meta_sector(vol, PAC_HEADER_BLOCK(1));
	}
	if (whole && !bad.unreadable && pac_header_has_ancestor(header, vol->sb.anchored.uuid)) {
		PAC_REFUSE(
			&vol->rt, PAC_E_ANCHOR_FOREIGN,
			"the base has been made into a clone of the anchor's volume, and opens "
			"only with that clone's anchor: check that the anchor and the base bdev go "
			"together");
		return;
	}
	/* An interrupted clone leaves its own header beside the snapshot's, one revision apart. */
	if (whole && memcmp(header->uuid, vol->sb.anchored.uuid, PAC_UUID_SIZE) != 0 &&
	    !(bad.unreadable && header->revision + 1 - vol->sb.anchored.header_revision <= 2)) {
		PAC_REFUSE(&vol->rt, PAC_E_ANCHOR_FOREIGN,
			   "the anchor belongs to another volume than the one on the base: check "
			   "that the anchor and the base bdev go together");
	} else if (bad.unreadable) {
		pac_sector_refuse(&vol->rt, &bad, "header", "restore the base from a backup");
	} else if (whole && header->revision > vol->sb.anchored.header_revision &&
		   pac_open_has_snapshot(vol)) {
		pac_open_refuse_moved_on(vol);
	} else if (whole && header->revision > vol->sb.anchored.header_revision) {
		PAC_REFUSE(&vol->rt, PAC_E_ANCHOR_BEHIND,
			   "the anchor is behind its disk, whose header has changed since: use the "
			   "current anchor, restore disk and anchor from the same backup, or trust "
			   "the disk with pacctl adopt");
	} else if (whole && header->revision < vol->sb.anchored.header_revision) {
		pac_stop_rolled_back(&vol->rt, "header");
	} else if (magic) {
		PAC_REFUSE(&vol->rt, PAC_E_HEADER,
			   "the volume's header was tampered with: neither copy matches the "
			   "anchor; restore the base from a backup");
	} else if (vol->sb.layout.meta == PAC_DEV_DATA &&
		   memcmp(opening->label.magic, PAC_LABEL_MAGIC, PAC_MAGIC_SIZE) == 0) {
		pac_fail(&vol->rt, &(struct pac_error){ .code = PAC_E_INVALID,
							.message = "this volume keeps its metadata "
								   "on a second bdev: name it in "
								   "meta_bdev_name",
							.parameter = "meta_bdev_name" });
	} else {
		PAC_REFUSE(&vol->rt, PAC_E_NOT_A_VOLUME,
			   "the %s bdev holds no bdev_pac volume: it is the wrong one, or was "
			   "wiped; opening never formats",
			   vol->sb.layout.meta == PAC_DEV_META ? "metadata" : "base");
	}
}

static bool
header_choose(struct pac_volume *vol)
{
	uint32_t good = 0;

	for (int i = 0; i < 2; i++) {
		const struct pac_header *header = &vol->opening->headers[i];

		if (pac_header_is_whole(header) &&
		    pac_hash_equal(&header->digest, &vol->sb.anchored.header_digest)) {
			vol->sb.header = *header;
			vol->opening->first_header = good == 0 && i == 0;
			good++;
		}
	}
	if (good == 0) {
		header_refuse(vol);
	}
	return good > 0;
}

static void
headers_note_damage(struct pac_volume *vol)
{
	for (int copy = 0; copy < 2; copy++) {
		const struct pac_header *header = &vol->opening->headers[copy];
		struct pac_bad_sector bad = pac_meta_sector(vol, PAC_HEADER_BLOCK(copy));

		if (memcmp(header, &vol->sb.header, sizeof(*header)) != 0 &&
		    !pac_header_is_neighbour(header, &vol->sb.header)) {
			pac_sector_repaired(&vol->rt, &bad, "one copy of the header");
		}
	}
}

/* size_mib if the volume has ever had that size, since a saved config outlives a growth. */
static uint64_t
size_to_match(const struct pac_header *header, uint64_t size_mib)
{
	for (uint32_t i = 0; i < header->growths; i++) {
		if (header->earlier[i].blocks / PAC_MIB_BLOCKS == size_mib) {
			return size_mib;
		}
	}
	return header->blocks / PAC_MIB_BLOCKS;
}

/* Whether the options agree with what was fixed at format. */
static int
options_match(const struct pac_volume *vol, struct pac_error *err)
{
	const struct pac_header *header = &vol->sb.header;
	const struct pac_options *opts = &vol->rt.opts;
	const struct {
		const char *name;
		uint64_t given, stored;
		const char *const *words;
	} fixed[] = {
		{ "size_mib", opts->size_mib, size_to_match(header, opts->size_mib), NULL },
		{ "block_size", opts->block_size, header->block_size, NULL },
		{ "cipher", opts->cipher, header->cipher, pac_ciphers.words },
		{ "tree", opts->tree, header->tree, pac_trees.words },
		{ "arity", opts->arity, header->arity, NULL },
		{ "leaves", opts->leaves, pac_header_leaves(header), pac_leaf_types.words },
	};

	if ((vol->sb.layout.meta == PAC_DEV_META) != (vol->rt.host.dev_blocks[PAC_DEV_META] != 0)) {
		return pac_error_set_parameter(
			err, PAC_E_INVALID, "meta_bdev_name", "%s",
			vol->sb.layout.meta == PAC_DEV_META ?
				"the base bdev holds only this volume's metadata: name it in "
				"meta_bdev_name, and the data's bdev as the base" :
				"this volume was formatted on one bdev: name that as the base, "
				"and leave out meta_bdev_name");
	}
	for (size_t i = 0; i < PAC_COUNTOF(fixed); i++) {
		if (fixed[i].given == 0 || fixed[i].given == fixed[i].stored) {
			continue;
		}
		if (fixed[i].words != NULL) {
			return pac_error_set_parameter(
				err, PAC_E_INVALID, fixed[i].name,
				"%s is %s, but the volume was formatted with %s: leave it out",
				fixed[i].name, fixed[i].words[fixed[i].given],
				fixed[i].words[fixed[i].stored]);
		}
		return pac_error_set_parameter(err, PAC_E_INVALID, fixed[i].name,
					       "%s is %" PRIu64
					       ", but the volume was formatted with %" PRIu64
					       ": leave it out",
					       fixed[i].name, fixed[i].given, fixed[i].stored);
	}
	if (!pac_is_zero(opts->uuid, PAC_UUID_SIZE) &&
	    (!pac_open_has_snapshot(vol) || opts->derive == PAC_DERIVE_REVERT) &&
	    memcmp(opts->uuid, header->uuid, PAC_UUID_SIZE) != 0) {
		return pac_error_set_parameter(
			err, PAC_E_INVALID, "uuid",
			"uuid is not that of the volume on the base: check the base bdev and "
			"the anchor, or leave it out");
	}
	return pac_tuning_check(&opts->tuning, header->tree, err);
}

/* Take the layout and the keys from the header. A volume that was just formatted has them. */
static void
header_take(struct pac_volume *vol)
{
	struct pac_error err;
	int rc;

	if (!header_choose(vol) || vol->rt.opts.format) {
		return;
	}
	if (pac_header_parse(&vol->sb.header, &vol->sb.layout, &err) != 0 ||
	    options_match(vol, &err) != 0 ||
	    pac_layout_check(&vol->sb.layout, vol->rt.host.dev_blocks, &err) != 0) {
		pac_fail(&vol->rt, &err);
		return;
	}

	rc = pac_slots_open(vol->sb.keys, &vol->sb.header);
	if (rc != 0) {
		pac_stop_unwrap(&vol->rt, rc);
	} else {
		pac_parts_init(vol);
	}
}

/*
 * The header says which secret vouches for the anchor record. If the holder of an earlier key may
 * know that secret, a checkpoint record's MAC must vouch for the header.
 */
static bool
header_needs_ckpt_record(const struct pac_volume *vol)
{
	return vol->anchor.guarded &&
	       pac_keys_secret_is_lasting(&vol->sb.header, vol->sb.header.key_number);
}

/* A genuine checkpoint record that differs shows another state. A spoilt one is a bad sector. */
static void
ckpt_records_check(struct pac_volume *vol)
{
	struct pac_opening *opening = vol->opening;
	const struct pac_checkpoint *checkpoint = &vol->sb.anchored.checkpoint;
	const struct pac_ckpt_record *own = &opening->ckpt_records[checkpoint->number % 2];
	struct pac_bad_sector bad = pac_meta_sector(vol, PAC_CKPT_RECORD_BLOCK(checkpoint->number));
	bool vouched = false;

	for (int i = 0; i < 2; i++) {
		const struct pac_ckpt_record *ckpt = &opening->ckpt_records[i];

		if (pac_ckpt_record_verify(ckpt, vol->sb.journal_hasher)) {
			pac_open_see_counter(vol, ckpt->counter);
			vouched |= pac_hash_equal(&ckpt->header_digest, &vol->sb.header.digest);
		}
	}
	opening->ckpt_record_is_bad = !pac_ckpt_record_verify(own, vol->sb.journal_hasher);
	if (opening->ckpt_record_is_bad ?
		    header_needs_ckpt_record(vol) && !vouched :
		    memcmp(&own->checkpoint, checkpoint, sizeof(*checkpoint)) != 0 ||
			    !pac_hash_equal(&own->header_digest, &vol->sb.header.digest)) {
		pac_sector_refuse(&vol->rt, &bad, "checkpoint", PAC_ROLLBACK_ADVICE);
	} else if (opening->ckpt_record_is_bad && pac_can_write(&vol->rt)) {
		pac_sector_repaired(&vol->rt, &bad, "the checkpoint record");
	} else {
		opening->root_outline = own->root_outline;
	}
}

/* The open's checkpoint replaces the spare record, which may be under another key, or unwritten. */
static void
spare_ckpt_record_note_damage(struct pac_volume *vol)
{
	uint64_t number = vol->sb.anchored.checkpoint.number + 1;
	const struct pac_ckpt_record *ckpt = &vol->opening->ckpt_records[number % 2];
	struct pac_bad_sector bad = pac_meta_sector(vol, PAC_CKPT_RECORD_BLOCK(number));
	const struct pac_header *header = &vol->sb.header;
	bool other_key = header->reencrypting || pac_open_repeats_clone(vol) ||
			 pac_header_is_neighbour(&vol->opening->headers[1], header) ||
			 (header->ancestors > 0 && header->lineage.born == number - 1);

	if (bad.unreadable ||
	    (number > 1 && !other_key && !pac_ckpt_record_verify(ckpt, vol->sb.journal_hasher))) {
		pac_sector_repaired(&vol->rt, &bad, "the previous checkpoint record");
	}
}

/* Clones share their origin's tree key and blocks, so only the uuid tells their data bases apart.
 */
static void
label_check(struct pac_volume *vol)
{
	const struct pac_label *label = &vol->opening->label;
	bool own = memcmp(label->uuid, vol->sb.header.uuid, PAC_UUID_SIZE) == 0 ||
		   (pac_open_repeats_clone(vol) &&
		    memcmp(label->uuid, vol->anchor.held.uuid, PAC_UUID_SIZE) == 0);

	vol->opening->label_is_bad = !pac_label_verify(label, vol->sb.tree_hasher);
	if (!vol->opening->label_is_bad && PAC_MUTATE("label-names-its-volume", !own, false)) {
		PAC_REFUSE(&vol->rt, PAC_E_NOT_A_VOLUME,
			   "the base bdev holds the data of a clone or an origin of the volume on "
			   "this metadata bdev: check both names");
	}
}

/* Have the host accept the volume, and the anchor prove its record. */
static void
volume_confirm(struct pac_volume *vol)
{
	const struct pac_options *opts = &vol->rt.opts;

	if (opts->derive != PAC_DERIVE_NONE) {
		pac_derive_plan(vol);
	} else {
		pac_owner_accept(&vol->owner, &vol->sb.header);
	}
	/* An adoption does not trust the anchor. */
	if (!pac_can_write(&vol->rt) || opts->adopt != PAC_ADOPT_NONE) {
		return;
	}
	if (opts->derive != PAC_DERIVE_NONE) {
		PAC_OMIT("snapshot-verified",
			 pac_anchor_client_call_snapshot(&vol->anchor, PAC_ANCHOR_VERIFY));
	} else {
		PAC_OMIT("record-verified", pac_anchor_client_verify(&vol->anchor));
	}
}

void
pac_header_area_check(struct pac_volume *vol)
{
	if (vol->rt.opts.adopt != PAC_ADOPT_NONE) {
		pac_adopt_header_area(vol);
	}
	if (pac_can_write(&vol->rt)) {
		header_take(vol);
	}
	if (pac_can_write(&vol->rt)) {
		ckpt_records_check(vol);
	}
	if (pac_can_write(&vol->rt)) {
		headers_note_damage(vol);
		spare_ckpt_record_note_damage(vol);
	}
	if (pac_can_write(&vol->rt) && vol->sb.layout.meta == PAC_DEV_META) {
		label_check(vol);
	}
	/* A format has done that, or has no need to. */
	if (pac_can_write(&vol->rt) && !vol->rt.opts.format) {
		volume_confirm(vol);
	}
}

static void
stamp_arrived(void *arg, uint64_t tag, const void *buf)
{
	struct pac_volume *vol = arg;
	struct pac_stamp stamp = {};

	(void)tag;
	if (buf != NULL) {
		memcpy(&stamp, buf, sizeof(stamp));
	}
	if (memcmp(stamp.magic, PAC_STAMP_MAGIC, PAC_MAGIC_SIZE) == 0 &&
	    stamp.complement == ~stamp.counter &&
	    memcmp(stamp.uuid, vol->sb.anchored.uuid, PAC_UUID_SIZE) == 0) {
		pac_open_see_counter(vol, stamp.counter);
	}
}

void
pac_header_area_check_stamp(struct pac_volume *vol)
{
	pac_disk_read(&vol->disk, PAC_DEV_DATA, PAC_STAMP_BLOCK, stamp_arrived, vol, 0);
}

static void
probe_arrived(void *arg, uint64_t dev, const void *buf)
{
	struct pac_volume *vol = arg;

	if (buf != NULL) {
		pac_disk_write(&vol->disk, dev, PAC_SCRATCH_BLOCK, buf, PAC_BLOCK_SIZE, NULL, NULL,
			       0);
	} else if (!pac_disk_is_down(&vol->disk)) {
		struct pac_bad_sector bad = { dev, PAC_SCRATCH_BLOCK, true };

		pac_sector_repaired(&vol->rt, &bad, "a spare block");
		pac_open_blank(vol, &bad);
	}
}

void
pac_header_area_probe(struct pac_volume *vol)
{
	for (enum pac_dev dev = 0; dev <= vol->sb.layout.meta; dev++) {
		pac_disk_read(&vol->disk, dev, PAC_SCRATCH_BLOCK, probe_arrived, vol, dev);
	}
}

/* The base must stay the snapshot until the clone's checkpoint, which takes the other record. */
static void
ckpt_record_repair(struct pac_volume *vol)
{
	if (pac_open_clones(vol)) {
		pac_checkpoint_write_origin_record(&vol->checkpointer, &vol->anchor.snapshot,
						   vol->opening->cloning.journal_hasher);
	} else {
		pac_checkpoint_write_record(&vol->checkpointer, &vol->sb.anchored.checkpoint);
	}
}

/* A clone always takes the first copy, so that no repeat can take the snapshot's last. */
void
pac_header_area_keep_origin(struct pac_volume *vol)
{
	pac_disk_write(&vol->disk, vol->sb.layout.meta, PAC_HEADER_BLOCK(1),
		       &vol->opening->headers[0], PAC_BLOCK_SIZE, NULL, NULL, 0);
}

/*
 * A header update may overwrite either copy only while the other is whole. A copy that reads as
 * whole may be so on only one leg of a mirror, so both are written, the bad one first.
 */
void
pac_header_area_repair(struct pac_volume *vol, int turn)
{
	int first = pac_open_clones(vol) ? 0 : vol->opening->first_header;

	pac_disk_write(&vol->disk, vol->sb.layout.meta, PAC_HEADER_BLOCK(first ^ turn),
		       &vol->sb.header, PAC_BLOCK_SIZE, NULL, NULL, 0);
	if (turn == 0 && vol->opening->ckpt_record_is_bad) {
		ckpt_record_repair(vol);
	}
	if (turn == 0 && (vol->opening->label_is_bad ||
			  (pac_open_clones(vol) && vol->sb.layout.meta == PAC_DEV_META))) {
		pac_disk_write_label(&vol->disk, NULL, NULL, 0);
	}
}

void
pac_header_area_check_remains(struct pac_volume *vol)
{
	const struct pac_bad_sector sectors[] = {
		pac_meta_sector(vol, PAC_HEADER_BLOCK(0)),
		pac_meta_sector(vol, PAC_HEADER_BLOCK(1)),
		pac_header_area_sector(vol, PAC_DEV_DATA, PAC_LABEL_BLOCK),
	};

	for (size_t i = 0; i < PAC_COUNTOF(sectors); i++) {
		if (sectors[i].unreadable &&
		    (sectors[i].dev != vol->sb.layout.meta || vol->destroyer.spare_headers)) {
			PAC_REFUSE(&vol->rt, PAC_E_IO,
				   "the volume is being destroyed, and %s: fix the base, or "
				   "overwrite that sector, then try again",
				   pac_sector_fault(&vol->rt, &sectors[i]).text);
		}
	}
}

/*
 * While a header is whole the volume could still open, so a record that says DESTROYING must be
 * genuine. The wrong key gives no secret, and only an anchor that needs none then vouches for it.
 */
void
pac_header_area_verify_remains(struct pac_volume *vol)
{
	bool whole = false;

	for (int copy = 0; copy < 2; copy++) {
		const struct pac_header *header = &vol->opening->headers[copy];
		int rc;

		if (!pac_header_is_whole(header) ||
		    memcmp(header->uuid, vol->sb.anchored.uuid, PAC_UUID_SIZE) != 0) {
			continue;
		}
		whole = true;
		rc = pac_slots_open(vol->sb.keys, header) ?:
			     pac_keys_derive_secret(vol->sb.keys, header);
		if (rc == PAC_E_NO_MEMORY) {
			pac_stop_no_memory(&vol->rt);
			return;
		}
	}
	if (whole) {
		pac_anchor_client_doubt_key(&vol->anchor, pac_is_zero(vol->sb.keys->anchor_secret,
								      PAC_ANCHOR_SECRET_SIZE));
		pac_anchor_client_verify(&vol->anchor);
	}
}
