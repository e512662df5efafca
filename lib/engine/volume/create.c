/*   SPDX-License-Identifier: BSD-3-Clause
 *   Copyright (C) 2026 The bdev_pac authors.
 */

/*
 * Formatting. The anchor says FORMATTING from before the first write until the bases are flushed,
 * so an interrupted format is never taken for a volume, and can be run again.
 */

#include "engine/maintenance/footprint.h"
#include "engine/ondisk/slots.h"
#include "engine/volume/open.h"

#include <inttypes.h>

static void
format_plan(struct pac_volume *vol)
{
	struct pac_error err;

	if (vol->anchor.exists && vol->sb.anchored.state != PAC_SEAL_FORMATTING &&
	    vol->sb.anchored.state != PAC_SEAL_CLONING) {
		PAC_REFUSE(&vol->rt, PAC_E_ANCHOR_TAKEN,
			   "the anchor already belongs to a volume, which formatting would "
			   "destroy: leave out format, or pacctl's --create, to use that volume, "
			   "or name a new anchor");
		return;
	}
	if (pac_layout_plan(&vol->sb.layout, &vol->rt.opts, vol->rt.host.dev_blocks, &err) != 0 ||
	    pac_footprint_check(&vol->sb.layout, &vol->rt.opts, &vol->rt.host, &err) != 0) {
		pac_fail(&vol->rt, &err);
		return;
	}
	if (!vol->rt.opts.force) {
		pac_ends_start(&vol->stage.ends, PAC_ENDS_CHECK, vol->rt.host.dev_blocks);
	}
}

static enum pac_step
ends_check(struct pac_volume *vol)
{
	struct pac_ends *ends = &vol->stage.ends;
	enum pac_step step = pac_ends_step(vol);

	if (step == PAC_STEP_DONE && ends->found) {
		PAC_REFUSE(&vol->rt, PAC_E_BASE_NOT_BLANK,
			   "the %s bdev is not blank: it holds data in the sector at byte %" PRIu64
			   "; check its name, or add force to destroy what is on it",
			   ends->found_dev == PAC_DEV_META ? "metadata" : "base",
			   ends->found_offset);
	}
	return step;
}

static int
keys_store(struct pac_volume *vol, struct pac_header *header)
{
	struct pac_keys *keys = vol->sb.keys;
	int rc = pac_slots_identify(keys->user, keys->uuid, &keys->user_public);
	const struct pac_key_list list = { 1, { keys->user_public } };

	rc = rc ?: pac_slots_fill(&vol->rt.host, keys, &list, header);
	return rc ?: pac_slots_keep(&vol->rt.host, keys, header);
}

static void
format_prepare(struct pac_volume *vol)
{
	struct pac_header *header = &vol->sb.header;

	*header = (struct pac_header){
		.version = vol->rt.opts.limits.format_version,
		.features = vol->sb.layout.meta == PAC_DEV_META ? PAC_FEATURE_TWO_BASES : 0,
		.blocks = vol->sb.layout.blocks,
		.pblocks = vol->sb.layout.pblocks,
		.journal_blocks = vol->sb.layout.journal_blocks,
		.block_size = vol->rt.opts.block_size ? vol->rt.opts.block_size : PAC_BLOCK_SIZE,
		.cipher = vol->rt.opts.cipher ? vol->rt.opts.cipher : PAC_CIPHER_AES_256_GCM,
		.tree = pac_options_tree(&vol->rt.opts),
		.arity = pac_options_arity(&vol->rt.opts),
		.generation_shift = vol->rt.opts.limits.generation_shift,
		.spare_percent = vol->rt.opts.spare_percent,
	};
	header->leaves = header->version >= 2 ? pac_options_leaves(&vol->rt.opts) : 0;
	pac_open_choose_uuid(vol, header->uuid);
	memcpy(vol->sb.keys->uuid, header->uuid, PAC_UUID_SIZE);
	/* Finishing a destroy may have unwrapped the previous volume's keys. */
	vol->sb.keys->number = 0;
	vol->sb.keys->has_previous = false;
	memset(&vol->sb.keys->kept, 0, sizeof(vol->sb.keys->kept));
	memset(&vol->sb.keys->heritage, 0, sizeof(vol->sb.keys->heritage));
	memset(vol->sb.keys->tree_uuid, 0, PAC_UUID_SIZE);
	pac_random(&vol->rt, vol->sb.keys->volume, PAC_KEY_SIZE);
	pac_random(&vol->rt, vol->sb.keys->kept.lasting, PAC_KEY_SIZE);
	if (keys_store(vol, header) != 0) {
		pac_stop_no_memory(&vol->rt);
		return;
	}
	pac_header_checksum(header);
	pac_parts_init(vol);
	if (pac_can_write(&vol->rt)) {
		pac_owner_accept(&vol->owner, header);
	}
	if (pac_can_write(&vol->rt)) {
		pac_owner_fence(&vol->owner);
	}
}

static void
format_claim(struct pac_volume *vol)
{
	struct pac_seal seal = { .version = vol->sb.header.version,
				 .state = PAC_MUTATE("format-claims-first", PAC_SEAL_FORMATTING,
						     PAC_SEAL_READY) };

	memcpy(seal.uuid, vol->sb.header.uuid, PAC_UUID_SIZE);
	seal.header_digest = vol->sb.header.digest;
	pac_random(&vol->rt, &seal.sealed.chain, sizeof(seal.sealed.chain));
	seal.checkpoint.cut = seal.sealed;
	pac_owner_claim(&vol->owner, &seal);
}

static void
ends_clear(struct pac_volume *vol)
{
	pac_ends_start(&vol->stage.ends, PAC_ENDS_CLEAR, vol->rt.host.dev_blocks);
}

/* An empty tree and empty bitmaps have zero hashes and no pages, so nothing else is written. */
static void
format_write(struct pac_volume *vol)
{
	for (int copy = 0; copy < 2; copy++) {
		pac_disk_write(&vol->disk, vol->sb.layout.meta, PAC_HEADER_BLOCK(copy),
			       &vol->sb.header, PAC_BLOCK_SIZE, NULL, NULL, 0);
	}
	pac_checkpoint_write_record(&vol->checkpointer, &vol->sb.anchored.checkpoint);
	if (vol->sb.layout.meta == PAC_DEV_META) {
		pac_disk_write_label(&vol->disk, NULL, NULL, 0);
	}
}

static void
format_commit(struct pac_volume *vol)
{
	struct pac_seal seal = vol->sb.anchored;

	seal.state = PAC_SEAL_READY;
	pac_anchor_client_store(&vol->anchor, &seal);
}

static bool
is_forced(const struct pac_volume *vol)
{
	return vol->rt.opts.force;
}

static void
stubs_write(struct pac_volume *vol)
{
	PAC_OMIT("format-stubs-first", pac_ends_write_stubs(vol));
}

static const struct pac_volume_step g_steps[] = {
	{ "plan the layout", .then = format_plan },
	{ "check that the ends are blank", .run = ends_check },
	{ "make the header, and fence the bases", .then = format_prepare },
	{ "mark the anchor as formatting", .then = format_claim },
	{ "clear the ends", .write = ends_clear, .only_if = is_forced },
	{ "write the stubs", .write = stubs_write },
	{ "write the headers", .write = format_write },
	{ "mark the anchor as ready", .then = format_commit },
	{ NULL },
};

enum pac_step
pac_create_step(struct pac_volume *vol)
{
	return pac_volume_is_idle(vol) ? pac_steps_run(vol, g_steps, &vol->opening->format) :
					 PAC_STEP_WAIT;
}
